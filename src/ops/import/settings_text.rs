//! Adds an upstream to `gate.yaml`, or takes one out, and leaves every other line as it is.

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::config::Project;

pub fn with_upstream(text: &str, name: &str, settings: &impl Serialize) -> Result<String> {
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    if section(&lines).is_none() {
        lines.push("upstreams:".to_owned());
    }
    let (start, end) = section(&lines).ok_or_else(cannot_edit)?;
    lines[start] = lines[start].replace(" {}", "");
    let indent = " ".repeat(lines[start + 1..end].iter().find_map(|line| depth(line)).unwrap_or(2));
    let block = serde_saphyr::to_string(&json!({name: settings})).map_err(Error::internal)?;
    lines.splice(end..end, block.lines().map(|line| format!("{indent}{line}")));
    checked(text, &lines, name, Some(json::value(settings)?))
}

pub fn without_upstream(text: &str, name: &str) -> Result<String> {
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    let (start, end) = section(&lines).ok_or_else(cannot_edit)?;
    let level = lines[start + 1..end].iter().find_map(|line| depth(line));
    let is_its = |line: &String| depth(line) == level && line.trim_start().starts_with(&format!("{name}:"));
    let first = (start..end).find(|at| is_its(&lines[*at])).ok_or_else(cannot_edit)?;
    lines.drain(first..block_end(&lines, first));
    checked(text, &lines, name, None)
}

fn section(lines: &[String]) -> Option<(usize, usize)> {
    let start = lines.iter().position(|line| line.starts_with("upstreams:"))?;
    Some((start, block_end(lines, start)))
}

/// The line after the last that is indented below this one.
fn block_end(lines: &[String], start: usize) -> usize {
    let content = (start + 1..lines.len()).filter(|at| depth(&lines[*at]).is_some());
    content.take_while(|at| depth(&lines[*at]) > depth(&lines[start])).last().unwrap_or(start) + 1
}

/// None for a blank line or a comment.
fn depth(line: &str) -> Option<usize> {
    let content = line.trim_start();
    (!content.is_empty() && !content.starts_with('#')).then_some(line.len() - content.len())
}

/// The new text, if it says what the old one did but for this one upstream.
fn checked(old: &str, lines: &[String], name: &str, expected: Option<Value>) -> Result<String> {
    let new = String::from_iter(
        lines.iter().flat_map(|line| [line.as_str(), if old.contains("\r\n") { "\r\n" } else { "\n" }]),
    );
    let apart = |text: &str| {
        let mut all = serde_saphyr::from_str::<Option<json::Object>>(text).ok()?.unwrap_or_default();
        let mut upstreams =
            all.remove("upstreams").and_then(|it| it.as_object().cloned()).unwrap_or_default();
        Some((upstreams.remove(name), upstreams, all))
    };
    let wanted = apart(old).map(|(_, upstreams, all)| (expected, upstreams, all));
    if wanted.is_some() && apart(&new) == wanted { Ok(new) } else { Err(cannot_edit()) }
}

fn cannot_edit() -> Error {
    Error::conflict(format!(
        "{} is not changed: write its `upstreams` with one key on each line",
        Project::GATE_CONFIG
    ))
}
