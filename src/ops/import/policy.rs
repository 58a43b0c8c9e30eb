//! The starting policy for imported servers, and its tests.

use serde_json::json;

use crate::base::error::{Error, Result};
use crate::model::catalog::{Access, Action, Catalog};

/// The one account of a person who guards their own client.
pub const USER: &str = "me";
pub const AGENT: &str = "assistant";

const PERMIT: &str = r#"@id("imported")
@reason("The imported servers may be used.")
permit (principal, action in Action::"upstream-tool", resource);

@id("ask-first")
@reason("A person approves each call.")
forbid (principal, action in Action::"upstream-tool", resource)
"#;

/// The policy, and its tests.
pub fn files(catalog: &Catalog, trust_hints: bool) -> Result<(String, String)> {
    let needs_no_approval = |action: &&Action| match action.offer {
        _ if trust_hints => action.access == Access::Read,
        Some(offer) => !offer.may_elicit(),
        None => false,
    };
    let offered = catalog.actions().filter(|action| action.offer.is_some());
    let (free, held): (Vec<_>, Vec<_>) = offered.partition(needs_no_approval);
    // Names of upstreams and of these actions hold nothing that Cedar would need escaped.
    let named = free.iter().filter(|action| action.offer.is_some_and(|it| !it.is_pinned()));
    let named: Vec<_> = named.map(|action| format!("    Action::\"{}\"", action.name)).collect();
    let exception = match named.as_slice() {
        _ if trust_hints => {
            "// The tools in each upstream's `read` are free, as are resources and prompts.\n\
                             unless { action in Action::\"read\" }\n"
                .to_owned()
        }
        [] => String::new(),
        _ => format!(
            "// Lists, subscriptions and completions are free.\nunless {{\n  action in [\n{}\n  ]\n}}\n",
            named.join(",\n")
        ),
    };
    let policy = format!("{PERMIT}{exception}unless {{ context has approval }};\n");

    let names = |actions: &[&Action]| Vec::from_iter(actions.iter().map(|action| action.name.to_string()));
    let both = |expected| json!({USER: expected, AGENT: expected});
    let cases = [
        json!({"name": "a call waits for a person", "tools": names(&held), "expect": both("needs-approval")}),
        json!({"name": "an approved call runs", "tools": names(&held), "approved_by": USER, "expect": both("allow")}),
        json!({"name": "these need no person", "tools": names(&free), "expect": both("allow")}),
        json!({"name": "the agent has none of the gateway's own tools", "tools": ["animus.subject.list"],
               "expect": {USER: "allow", AGENT: "deny by builtin-tools-off"}}),
    ];
    let suite = json!({
        "actors": {USER: {"user_id": USER}, AGENT: {"user_id": USER, "hops": [AGENT], "surface": "mcp"}},
        "cases": Vec::from_iter(cases.into_iter().filter(|case| case["tools"] != json!([]))),
    });
    Ok((policy, serde_saphyr::to_string(&suite).map_err(Error::internal)?))
}
