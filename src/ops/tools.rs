//! Finding tools. Both operations show what MCP's `tools/list` shows this caller, and no more.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Authorized, Nothing, Operation, Registry, RunningCall, Scope};
use crate::model::catalog::{Action, Declaration};
use crate::model::identity::Caller;
use crate::model::records::Title;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Search>()
}

struct List;

#[derive(Serialize, JsonSchema)]
struct Listing {
    count: usize,
    groups: Vec<Group>,
}

#[derive(Serialize, JsonSchema)]
struct Group {
    group: String,
    tools: Vec<Summary>,
}

#[derive(Serialize, JsonSchema)]
struct Summary {
    name: String,
    summary: String,
}

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.tools.list", "List the tools that you may use, by family, one line each.");
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        let mut tools = cx.rules().tools_for(cx.caller())?;
        tools.sort_by_key(|tool| tool.family());
        let summary = |tool: &&Action| Summary {
            name: cx.presentation().spell(&tool.name),
            summary: tool.description.lines().next().unwrap_or_default().to_owned(),
        };
        let group = |tools: &[&Action]| {
            Some(Group {
                group: tools.first()?.family().to_owned(),
                tools: tools.iter().map(summary).collect(),
            })
        };
        Ok(Listing {
            count: tools.len(),
            groups: tools.chunk_by(|one, other| one.family() == other.family()).filter_map(group).collect(),
        })
    }

    fn text(listing: &Listing) -> Option<String> {
        let line = |tool: &Summary| format!("  {:<40} {}\n", tool.name, tool.summary);
        Some(
            listing
                .groups
                .iter()
                .map(|group| format!("{}\n{}", group.group, group.tools.iter().map(line).collect::<String>()))
                .collect(),
        )
    }
}

struct Search;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchInput {
    /// A tool's name, or words to find in names, descriptions and parameters.
    query: Title,
    /// The most tools to return, up to 50.
    #[serde(default = "default_limit")]
    limit: u32,
}

fn default_limit() -> u32 {
    8
}

#[derive(Serialize, JsonSchema)]
struct Matches {
    count: usize,
    matches: Vec<Match>,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    name: String,
    description: String,
    input_schema: Object,
}

impl Operation for Search {
    const DECLARATION: Declaration =
        Declaration::new("animus.tools.search", "Search the tools that you may use, best match first.")
            .positional(&["query"])
            .columns(&["name", "description"]);
    type Context = RunningCall;
    type Input = SearchInput;
    type Output = Matches;
    type Target = Scope;

    fn normalize(input: SearchInput, _: &Caller) -> Result<SearchInput> {
        if input.limit == 0 {
            return Err(Error::invalid("limit: it must be at least 1"));
        }
        Ok(SearchInput { limit: input.limit.min(50), ..input })
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Matches> {
        let input = call.into_input();
        let query = input.query.trim().to_lowercase();
        let spell = |tool: &Action| cx.presentation().spell(&tool.name);
        let mut ranked: Vec<_> = cx
            .rules()
            .tools_for(cx.caller())?
            .into_iter()
            .map(|tool| (rank(tool, &spell(tool), &query), tool))
            .collect();
        ranked.retain(|(rank, _)| *rank != [0; 4]);
        ranked.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
        let found = |(_, tool): (_, &Action)| Match {
            name: spell(tool),
            description: tool.description.clone(),
            input_schema: tool.input_schema.clone(),
        };
        let matches: Vec<_> = ranked.into_iter().take(input.limit as usize).map(found).collect();
        Ok(Matches { count: matches.len(), matches })
    }
}

/// An exact name, then how many of the query's words are in the name, description and parameters.
fn rank(tool: &Action, served_name: &str, query: &str) -> [usize; 4] {
    let names = [&*tool.name, served_name, tool.name.strip_prefix("animus.").unwrap_or(served_name)];
    let hits = |text: &str| {
        let text = text.to_lowercase();
        query.split_whitespace().filter(|word| text.contains(word)).count()
    };
    let parameters =
        tool.input_schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
    [
        names.iter().any(|name| name.eq_ignore_ascii_case(query)).into(),
        hits(&names.join(" ")),
        hits(&tool.description),
        hits(&parameters.map(String::as_str).collect::<Vec<_>>().join(" ")),
    ]
}
