//! What any provider is given, and how its result is read.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::input::PhaseInput;
use crate::base::error::Result;
use crate::model::records::plan::{AgentWork, Program};
use crate::model::records::workflow::PhaseStatus;
use crate::ops::runner::progress::Ending;

/// Fills in the provider's placeholders. An argument whose placeholder has no value is left out.
pub fn program(work: &AgentWork, config: &Path) -> Program {
    let values = [
        ("mcp_config}", Some(config.display().to_string())),
        ("allowed_tools}", allowed_tools(work)),
        ("model}", work.model.clone()),
        ("system_prompt}", work.system_prompt.clone()),
    ];
    // In one pass, so that a value which looks like a placeholder stays as it is.
    let fill = |argument: &String| {
        let mut pieces = argument.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.try_fold(start, |filled, piece| {
            match values.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?))) {
                Some((value, rest)) => Some(filled + value.as_deref()? + rest),
                None => Some(filled + "{" + piece),
            }
        })
    };
    Program { args: work.provider.args.iter().filter_map(fill).collect(), ..work.provider.clone() }
}

/// Every tool of the agent's MCP servers, as Claude Code names them.
pub fn allowed_tools(work: &AgentWork) -> Option<String> {
    let servers: Vec<_> = work.servers.keys().map(|name| format!("mcp__{name}")).collect();
    (!servers.is_empty()).then(|| servers.join(","))
}

pub fn prompt(work: &AgentWork, input: &PhaseInput) -> Result<String> {
    // Agent programs replace `@path` in a prompt with that file. This is the same JSON with no `@`.
    let input = input.line()?.replace('@', r"\u0040");
    let has_own_flag = work.provider.args.iter().any(|argument| argument.contains("{system_prompt}"));
    let parts = [
        work.system_prompt.as_deref().filter(|_| !has_own_flag),
        work.directive.as_deref(),
        Some(
            "If a tool says that it is waiting for a person, stop there: this phase is run again with the answer.",
        ),
        Some("The workflow that you are part of, as JSON:"),
        Some(&input),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

#[derive(Deserialize)]
struct ProviderResult {
    result: Option<String>,
    total_cost_usd: Option<f64>,
    #[serde(default)]
    is_error: bool,
}

/// A provider may print one JSON result, alone or as its last line, with its answer and its cost.
pub fn read_result(mut ending: Ending) -> Ending {
    let texts = [Some(ending.output.as_str()), ending.output.trim_end().lines().next_back()];
    let Some(reported) = texts.into_iter().flatten().find_map(parse_result) else { return ending };
    ending.cost_usd = reported.total_cost_usd.filter(|cost| *cost >= 0.0);
    ending.output = reported.result.unwrap_or(ending.output);
    if reported.is_error && ending.status == PhaseStatus::Completed {
        ending.status = PhaseStatus::Failed;
        ending.reason = Some("the provider reported an error".to_owned());
    }
    ending
}

fn parse_result(text: &str) -> Option<ProviderResult> {
    let result = match serde_json::from_str(text).ok()? {
        // With `--verbose`, Claude Code prints all of its messages, and the result last.
        Value::Array(mut messages) => messages.pop().filter(|last| last["type"] == "result")?,
        result => result,
    };
    serde_json::from_value(result).ok()
}
