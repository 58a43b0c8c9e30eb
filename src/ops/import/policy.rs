//! The starting policy for an imported server, and its tests.

use std::path::Path;

use serde_json::{Value, json};

use super::entry::Server;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::catalog::{Access, Action, Catalog, Offer};
use crate::model::config::upstream::UpstreamName;
use crate::policy::Rulebook;

/// The one account of a person who guards their own client.
pub const USER: &str = "me";
pub const AGENT: &str = "assistant";

/// For a project that the import makes.
pub const ONLY_ASKING: &str = r#"@id("only-asking")
@reason("Of the gateway's own tools, an agent has only the one that asks you a question.")
forbid (principal is Account, action in Action::"builtin", resource)
when { context.direct && context.via.model }
unless { action == Action::"animus.agent.ask" };
"#;

pub const ONLY_ASKING_TESTS: &str = "actors:
  assistant: {user_id: me, hops: [assistant], surface: mcp}
cases:
  - name: the agent has none of the gateway's other tools
    tools: [animus.subject.list]
    expect: {assistant: deny by only-asking}
";

pub const SECRET_FILES: [&str; 6] = [".env*", ".ssh", ".aws", ".gnupg", ".netrc", ".git-credentials"];

/// The agent that alone may use the servers of this folder.
pub fn agent_of(folder: &str) -> String {
    format!("{AGENT}-{}", &json::fingerprint(folder.into())[..8])
}

/// The agent of the nearest folder that has servers of its own, or else the usual one.
pub fn agent_in(folder: &Path, rules: &Rulebook) -> String {
    let has_servers = |agent: &String| {
        rules.policy_index.files.iter().any(|file| file.text.contains(&format!("{agent:?}")))
    };
    folder.ancestors().filter_map(Path::to_str).map(agent_of).find(has_servers).unwrap_or(AGENT.to_owned())
}

pub struct Starting<'a> {
    pub name: &'a UpstreamName,
    pub server: &'a Server,
    pub trust_hints: bool,
    /// The one agent that may use it, if it is a project's own.
    pub only_agent: Option<&'a str>,
}

/// The policy, and its tests.
pub fn files(
    catalog: &Catalog,
    Starting { name, server, trust_hints, only_agent }: Starting<'_>,
) -> Result<[String; 2]> {
    let own = catalog.actions().filter(|action| action.offer.is_some() && action.family() == &**name);
    let is_off = |action: &&Action| {
        action.is_tool()
            && catalog.upstream_tool(action).is_some_and(|tool| server.is_switched_off(&tool.name))
    };
    let (off, on): (Vec<_>, Vec<_>) = own.partition(is_off);
    let is_free = |action: &&Action| match action.offer {
        Some(offer) if offer != Offer::Tool && !trust_hints => !offer.may_elicit(),
        _ => action.access == Access::Read,
    };
    let (free, held): (Vec<_>, Vec<_>) = on.iter().copied().partition(is_free);
    let rule = |effect: &str, id: &str, reason: &str, conditions: &str| {
        format!(
            "@id(\"{name}-{id}\")\n@reason(\"{reason}\")\n{effect} (principal, action in Action::\"{name}\", resource){conditions};\n\n"
        )
    };
    let agent = only_agent.unwrap_or(AGENT);
    let case = |about: &str, tools: &[&Action], expected: &str, more: Value| {
        let mut case = json!({"name": about, "tools": Vec::from_iter(tools.iter().map(|it| &it.name)), "expect": {"agent": expected}});
        case.as_object_mut()
            .into_iter()
            .zip(more.as_object())
            .for_each(|(case, more)| case.extend(more.clone()));
        (!tools.is_empty()).then_some(case)
    };
    let only = only_agent.map(|agent| format!("\nwhen {{ context.via.agents.contains({agent:?}) }}"));
    let mut only = only.unwrap_or_default();
    let asks_first = !held.is_empty() || free.is_empty();
    if !asks_first {
        only += "\n// Each tool is in `read` today. This holds any other that is pinned later.\nwhen { action in Action::\"read\" || context has approval }";
    }
    let mut policy = rule("permit", "use", "The server may be used.", &only);
    if asks_first {
        let held_reads = Vec::from_iter(held.iter().copied().filter(|it| it.access == Access::Read));
        let also = if held_reads.is_empty() {
            String::new()
        } else {
            format!(" || action in {}", list(&held_reads))
        };
        let conditions = format!(
            "\n// The tools in the upstream's `read` run without approval.\nwhen {{ action in Action::\"write\"{also} }}\nunless {{ context has approval }}"
        );
        policy += &rule("forbid", "ask-first", "A person approves each change.", &conditions);
    }
    let mut cases = vec![
        case("a change waits for a person", &held, "needs-approval", json!({})),
        case("an approved call runs", &held, "allow", json!({"approved_by": "me"})),
        case(
            "these need no person",
            &Vec::from_iter(free.iter().copied().filter(|it| it.parts().next().is_none())),
            "allow",
            json!({}),
        ),
    ];
    if !off.is_empty() {
        policy += &rule(
            "forbid",
            "off",
            "It was switched off in the client.",
            &format!("\nwhen {{ action in {} }}", list(&off)),
        );
        cases.push(case("these stay off", &off, &format!("deny by {name}-off"), json!({})));
    }
    let taking =
        |argument: &str| {
            Vec::from_iter(on.iter().copied().filter(|it| {
                it.input_schema.get("properties").is_some_and(|all| all.get(argument).is_some())
            }))
        };
    if on.iter().any(|action| action.takes_paths && action.is_tool()) {
        let conditions = format!(
            "\nwhen {{\n  context has path &&\n  (context.path.name like \".env*\" || context.path.segments.containsAny({:?}))\n}}",
            &SECRET_FILES[1..]
        );
        policy += &rule("forbid", "secret-files", "Secret files are not for an agent.", &conditions);
        for argument in ["path", "repo_path"] {
            cases.push(case(
                "no tool opens .env",
                &taking(argument),
                &format!("deny by {name}-secret-files"),
                json!({"args": {argument: ".env"}}),
            ));
        }
    }
    if on.iter().any(|action| action.takes_destinations) {
        let conditions = "\nwhen { context has destination && !context.destination.known }\nunless { context has approval && !context.approval.standing }";
        policy += &rule(
            "forbid",
            "unknown-destination",
            "A person approves each address that is not known.",
            conditions,
        );
        cases.push(case(
            "an unknown host waits for a person",
            &taking("url"),
            "needs-approval",
            json!({"args": {"url": "https://unknown.example/"}}),
        ));
    }
    let cases = cases.into_iter().flatten().map(|mut case| {
        case["actors"] = json!(["agent"]);
        case
    });
    let suite = json!({"actors": {"me": {"user_id": USER}, "agent": {"user_id": USER, "hops": [agent], "surface": "mcp"}}, "cases": Vec::from_iter(cases)});
    Ok([policy.trim_end().to_owned() + "\n", serde_saphyr::to_string(&suite).map_err(Error::internal)?])
}

/// An action's name holds nothing that Cedar would need escaped.
fn list(actions: &[&Action]) -> String {
    format!(
        "[{}]",
        Vec::from_iter(actions.iter().map(|action| format!("Action::\"{}\"", action.name))).join(", ")
    )
}
