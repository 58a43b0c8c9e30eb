//! Adds an upstream or a label to `gate.yaml`, or takes one out, and leaves every other line as it is.

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::closed_set;
use crate::model::config::Project;

closed_set! { pub Section { Upstreams = "upstreams", Labels = "labels" } }

impl Section {
    pub fn with(self, text: &str, name: &str, settings: &impl Serialize) -> Result<String> {
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        if self.find(&lines).is_err() {
            lines.push(format!("{self}:"));
        }
        let (start, end) = self.find(&lines)?;
        lines[start] = lines[start].replace(" {}", "");
        let indent = " ".repeat(lines[start + 1..end].iter().find_map(|line| depth(line)).unwrap_or(2));
        let block = serde_saphyr::to_string(&json!({name: settings})).map_err(Error::internal)?;
        lines.splice(end..end, block.lines().map(|line| format!("{indent}{line}")));
        self.checked(text, &lines, name, Some(json::value(settings)?))
    }

    pub fn without(self, text: &str, name: &str) -> Result<String> {
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        let (start, end) = self.find(&lines)?;
        let level = lines[start + 1..end].iter().find_map(|line| depth(line));
        let is_its =
            |line: &String| depth(line) == level && line.trim_start().starts_with(&format!("{name}:"));
        let first = (start..end).find(|at| is_its(&lines[*at])).ok_or_else(|| self.cannot_edit())?;
        lines.drain(first..block_end(&lines, first));
        self.checked(text, &lines, name, None)
    }

    /// Its first line, and the one after its last.
    fn find(self, lines: &[String]) -> Result<(usize, usize)> {
        let start = lines.iter().position(|line| line.starts_with(&format!("{self}:")));
        start.map(|start| (start, block_end(lines, start))).ok_or_else(|| self.cannot_edit())
    }

    /// The new text, if it says what the old one did but for this one entry.
    fn checked(self, old: &str, lines: &[String], name: &str, expected: Option<Value>) -> Result<String> {
        let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
        let new = String::from_iter(lines.iter().flat_map(|line| [line.as_str(), ending]));
        let apart = |text: &str| {
            let mut all = serde_saphyr::from_str::<Option<json::Object>>(text).ok()?.unwrap_or_default();
            let mut entries =
                all.remove(&self.to_string()).and_then(|it| it.as_object().cloned()).unwrap_or_default();
            Some((entries.remove(name), entries, all))
        };
        let wanted = apart(old).map(|(_, entries, all)| (expected, entries, all));
        if wanted.is_some() && apart(&new) == wanted { Ok(new) } else { Err(self.cannot_edit()) }
    }

    fn cannot_edit(self) -> Error {
        Error::conflict(format!(
            "{} is not changed: write its `{self}` with one key on each line",
            Project::GATE_CONFIG
        ))
    }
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
