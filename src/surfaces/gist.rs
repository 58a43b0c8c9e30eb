//! What a held call will do, in a line and as a diff, for a person who must decide it.

use serde_json::Value;
use similar::TextDiff;

use crate::base::newtypes::clip;
use crate::base::visible;

/// The arguments that most often say where a call goes, most telling first.
const TELLING: [&str; 14] = [
    "command",
    "path",
    "paths",
    "file_path",
    "source",
    "destination",
    "to",
    "recipients",
    "cc",
    "bcc",
    "url",
    "urls",
    "host",
    "channel",
];
/// The names that tools give to a text and its replacement.
const EDITS: [[&str; 2]; 3] = [["oldText", "newText"], ["old_string", "new_string"], ["old_str", "new_str"]];
const LONGEST_LINE: usize = 200;

/// Its path or addressees, or else its first arguments.
pub fn line(arguments: &Value) -> String {
    let Some(members) = arguments.as_object() else { return String::new() };
    let telling = Vec::from_iter(TELLING.iter().filter_map(|name| members.get_key_value(*name)));
    let shown = if telling.is_empty() { members.iter().take(3).collect() } else { telling };
    let parts = shown
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| format!("{name}: {}", plain(value)));
    let whole = Vec::from_iter(parts).join(" · ").replace('\n', " ⏎ ");
    visible::escaped(&format!(
        "{}{}",
        clip(&whole, LONGEST_LINE),
        if whole.len() > LONGEST_LINE { "…" } else { "" }
    ))
}

/// The lines of each edit in the arguments, each starting with `+`, `-`, `@` or a space.
pub fn diff(arguments: &Value) -> Vec<String> {
    let edits = arguments["edits"].as_array().into_iter().flatten().chain([arguments]);
    let pairs = edits
        .flat_map(|edit| EDITS.iter().filter_map(|[old, new]| edit[old].as_str().zip(edit[new].as_str())));
    let unified = pairs.map(|(old, new)| {
        let changes =
            TextDiff::configure().timeout(std::time::Duration::from_millis(50)).diff_lines(old, new);
        changes.unified_diff().missing_newline_hint(false).to_string()
    });
    String::from_iter(unified).lines().map(visible::escaped).collect()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        other => other.to_string(),
    }
}
