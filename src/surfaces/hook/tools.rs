//! Which action each of a client's own tools is, and where its command, files or addresses are.

use std::path::Path;

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::model::catalog::client_action::ClientAction;
use crate::model::records::destination::links::links;
use crate::surfaces::agents::Client;

const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

pub struct Translated {
    pub action: ClientAction,
    pub arguments: Object,
    /// A folder in which the tool acts, in place of the event's.
    pub cwd: Option<String>,
}

pub fn translate(client: Client, tool: &str, input: &Value) -> Result<Translated> {
    use Client::{ClaudeCode, Codex, Gemini};
    use ClientAction::{Fetch, Other, Read, Shell, Write};

    let text =
        |name: &str| input[name].as_str().ok_or_else(|| Error::invalid(format!("it has no text `{name}`")));
    let optional = |name: &str| (!input[name].is_null()).then(|| text(name)).transpose();
    // What is searched, and the pattern within that.
    let search = |folder: &str, pattern: &str| -> Result<Value> {
        let folder = Path::new(optional(folder)?.unwrap_or("."));
        let within = optional(pattern)?.map(|pattern| folder.join(pattern));
        Ok(std::iter::once(folder).chain(within.as_deref()).map(Path::to_string_lossy).collect())
    };
    let (action, own) = match (client, tool) {
        (ClaudeCode | Codex, "Bash") | (Gemini, "run_shell_command") => (Shell, json!(text("command")?)),
        (ClaudeCode, "Monitor") if input["command"].is_string() => (Shell, json!(text("command")?)),
        (ClaudeCode, "Read") | (Gemini, "read_file") => (Read, json!([text("file_path")?])),
        (ClaudeCode, "LSP") => (Read, json!([text("filePath")?])),
        (ClaudeCode, "Glob") => (Read, search("path", "pattern")?),
        (ClaudeCode, "Grep") => (Read, search("path", "glob")?),
        (Codex, "view_image") => (Read, json!([text("path")?])),
        (Gemini, "list_directory" | "glob") => (Read, search("dir_path", "pattern")?),
        (Gemini, "grep_search" | "search_file_content") => (Read, search("dir_path", "include_pattern")?),
        (Gemini, "read_many_files") if input["include"].is_array() => (Read, input["include"].clone()),
        (Gemini, "read_many_files") => (Read, json!([text("include")?])),
        (ClaudeCode, "Write" | "Edit" | "MultiEdit") | (Gemini, "write_file" | "replace") => {
            (Write, json!([text("file_path")?]))
        }
        (ClaudeCode, "NotebookEdit") => (Write, json!([text("notebook_path")?])),
        (Codex, "apply_patch") => (Write, json!(patched_files(text("command")?)?)),
        (ClaudeCode, "WebFetch") => (Fetch, json!([text("url")?])),
        (Gemini, "web_fetch") => (Fetch, addresses_in(input)?),
        (ClaudeCode, "WebSearch") | (Gemini, "google_web_search") => (Fetch, json!([])),
        _ => (Other, Value::Null),
    };
    let name = match action {
        Shell => "command",
        Fetch => "urls",
        _ => "paths",
    };
    // An approval is for these very arguments. A command's others only describe it, and differ on a retry.
    let whole = match input {
        _ if matches!(action, Shell | Read) => Value::Null,
        Value::Object(_) | Value::Null => input.clone(),
        other => json!({"input": other}),
    };
    let arguments = [(name, own), ("arguments", whole)].into_iter().filter(|(_, value)| !value.is_null());
    let cwd = if action == Shell { optional("dir_path")?.map(str::to_owned) } else { None };
    Ok(Translated {
        action,
        arguments: arguments.map(|(name, value)| (name.to_owned(), value)).collect(),
        cwd,
    })
}

fn patched_files(patch: &str) -> Result<Vec<&str>> {
    let named = |line| PATCH_HEADERS.iter().find_map(|header| str::trim(line).strip_prefix(header));
    let files = Vec::from_iter(patch.lines().filter_map(named).map(str::trim));
    if files.is_empty() { Err(Error::invalid("the patch names no file")) } else { Ok(files) }
}

/// Gemini CLI fetches each address in its prompt.
fn addresses_in(input: &Value) -> Result<Value> {
    let texts = ["url", "prompt"].into_iter().filter_map(|name| input[name].as_str());
    Ok(links(&Vec::from_iter(texts).join(" "))?.into_iter().map(|address| address.value).collect())
}
