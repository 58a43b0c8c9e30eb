//! Checks that schema/ and docs/reference/commands.md say what the registry says.
//! `UPDATE_EXPECT=1 cargo test --lib reference` writes them again.

use std::fmt::Write;

use expect_test::expect_file;
use serde_json::{Value, json};

use crate::model::catalog::further::{Further, On, When};
use crate::model::catalog::{Action, cedar_type};
use crate::model::config::GateConfig;
use crate::model::config::workflows::file::WorkflowFile;
use crate::policy::Sources;

fn actions() -> &'static [Action] {
    super::registry().unwrap().actions()
}

fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap() + "\n"
}

#[test]
fn the_cedar_schema_is_current() {
    let (_, catalog) = Sources::builtin().catalog(actions()).unwrap();
    expect_file!["../../schema/animus.cedarschema"].assert_eq(&catalog.cedar_schema());
}

#[test]
fn the_tool_schemas_are_current() {
    // One line for each schema keeps the file small and its diffs by tool.
    let entry = |action: &Action| {
        let facts = json!({"name": action.name, "description": action.description, "groups": action.groups, "tool": action.is_tool()});
        let (facts, input, output) =
            (facts.to_string(), json!(*action.input_schema), json!(*action.output_schema));
        format!(
            "{},\n \"inputSchema\":{input},\n \"outputSchema\":{output}}}",
            facts.strip_suffix('}').unwrap()
        )
    };
    let entries: Vec<_> = actions().iter().map(entry).collect();
    expect_file!["../../schema/tools.json"].assert_eq(&format!("[\n{}\n]\n", entries.join(",\n")));
}

#[test]
fn the_config_schemas_are_current() {
    expect_file!["../../schema/gate.schema.json"].assert_eq(&pretty(&schemars::schema_for!(GateConfig)));
    expect_file!["../../schema/workflows.schema.json"]
        .assert_eq(&pretty(&schemars::schema_for!(WorkflowFile)));
}

#[test]
fn the_reference_page_is_current() {
    let mut page = String::from(
        "# Tool and command reference\n\nGenerated from the operation registry; do not edit. Each entry is an MCP tool, a Cedar action of the \
         same name, and a command whose flags are the arguments with `-` for `_`. Result schemas are in \
         [schema/tools.json](../../schema/tools.json), and global flags in [command-line.md](command-line.md).\n",
    );
    further_actions(&mut page);
    let mut sorted: Vec<_> = actions().iter().collect();
    sorted.sort_by_key(|action| action.family());
    for family in sorted.chunk_by(|one, other| one.family() == other.family()) {
        write!(page, "\n## {}\n", family[0].family()).unwrap();
        family.iter().for_each(|action| describe(action, &mut page));
    }
    expect_file!["../../docs/reference/commands.md"].assert_eq(&page);
}

fn further_actions(page: &mut String) {
    page.push_str(
        "\n## Further actions\n\nA call also decides these actions, for the same caller and with `context.direct` false. \
         [requests.md](../policies/requests.md#further-actions) explains them. An item of a batch has the further actions of its own \
         action too.\n\n| A call of | Also decides | On | When | If that is denied |\n|---|---|---|---|---|\n",
    );
    let calls = actions()
        .iter()
        .flat_map(|action| action.further().map(|further| (format!("`{}`", action.name), further)));
    for (call, further) in calls.chain([("any tool".to_owned(), Further::PAUSE_BEHIND_A_HOLD)]) {
        let Further { action, on, when, unless, if_denied, fixed } = further;
        let fixed: String =
            fixed.iter().map(|(argument, text)| format!(", with `{argument}` `{text}`")).collect();
        let when = match (when, on) {
            (When::Always, On::Named(_) | On::SubjectBehind | On::SubjectBehindNamed(_)) => {
                "there is one".to_owned()
            }
            _ => when.to_string(),
        };
        let unless = unless.map(|unless| format!(", unless {unless}")).unwrap_or_default();
        let by = if further.only_site_forbids_count() { " (by a site's forbid)" } else { "" };
        writeln!(page, "| {call} | `{action}`{fixed} | {on} | {when}{unless} | {if_denied}{by} |").unwrap();
    }
}

fn describe(action: &Action, page: &mut String) {
    let declaration = action.declaration.unwrap();
    let own = declaration.words().collect::<Vec<_>>().join(" ");
    let commands: Vec<_> =
        [&*own].iter().chain(declaration.commands).map(|words| format!("`animus {words}`")).collect();
    let resources: Vec<_> = action.resources.iter().map(ToString::to_string).collect();
    let (name, about, groups) =
        (&action.name, &action.description, action.groups.get(1..3).unwrap_or(&action.groups).join(", "));
    write!(
        page,
        "\n### `{name}`\n\n{about}\n\n{}. Groups: {groups}. Resource: {}.\n",
        commands.join(" or "),
        resources.join(" or ")
    )
    .unwrap();

    let schema = json!(*action.input_schema);
    let mut arguments = schema["properties"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| *name != "project_root")
        .peekable();
    if arguments.peek().is_some() {
        page.push_str("\n| Argument | Type | Default | Meaning |\n|---|---|---|---|\n");
    }
    for (name, property) in arguments {
        let kinds: Vec<_> = match property["enum"].as_array() {
            Some(members) => {
                members.iter().filter_map(Value::as_str).map(|member| format!("`{member}`")).collect()
            }
            None => cedar_type::types(property.as_object().unwrap())
                .filter(|kind| *kind != "null")
                .map(str::to_owned)
                .collect(),
        };
        let default = match &property["default"] {
            _ if action.requires(name) => "required".to_owned(),
            Value::Null => String::new(),
            default => format!("`{default}`"),
        };
        let meaning = property["description"]
            .as_str()
            .unwrap_or_else(|| panic!("{}: `{name}` has no description", action.name));
        let kinds = if kinds.is_empty() { "JSON".to_owned() } else { kinds.join(", ") };
        writeln!(page, "| `{name}` | {kinds} | {default} | {} |", meaning.replace('\n', " ")).unwrap();
    }
}
