//! Finds the names in an upstream's settings that match none of its pinned tools or arguments.

use std::collections::BTreeMap;

use crate::catalog::json_type::{JsonType, Kind};
use crate::catalog::{Action, Catalog, UpstreamTool};
use crate::config::Project;
use crate::config::upstream::{Upstream, UpstreamName};
use crate::error::{Error, Result};
use crate::spelling::suggestion;

/// An upstream that has pinned tools.
struct Pinned<'a> {
    name: &'a UpstreamName,
    settings: &'a Upstream,
    tools: Vec<(&'a Action, &'a UpstreamTool)>,
}

struct Misnamed {
    problem: String,
    /// It can name a tool that a caller may not see, so it is for the operator.
    hint: String,
    /// Whether a call could do what the setting was meant to prevent.
    stops_calls: bool,
}

impl Catalog {
    /// One error for each name in `read`, `paths.arguments` or `fill_defaults` that has no effect.
    pub fn misnamed_settings(&self) -> Vec<Error> {
        self.upstreams.iter().flat_map(|server| self.misnamed_settings_of(server)).collect()
    }

    pub fn misnamed_settings_of(&self, server: &UpstreamName) -> Vec<Error> {
        let told = |Misnamed { problem, hint, .. }| error(server, &(problem + &hint));
        self.misnamed(server).into_iter().map(told).collect()
    }

    /// Fails if a misspelt name leaves an argument unguarded. A tool that is misspelt in `read`
    /// merely stays in `write`.
    pub(super) fn check_guards(&self, server: &UpstreamName) -> Result<()> {
        let unguarded = self.misnamed(server).into_iter().find(|misnamed| misnamed.stops_calls);
        unguarded.map_or(Ok(()), |misnamed| Err(error(server, &misnamed.problem)))
    }

    fn misnamed(&self, name: &UpstreamName) -> Vec<Misnamed> {
        let tools = self.upstream.iter().filter_map(|action| Some((action, &**self.upstream_tool(action)?)));
        let tools: Vec<_> = tools.filter(|(_, tool)| tool.server == *name).collect();
        let Some(&(_, first)) = tools.first() else { return Vec::new() };
        let pinned = Pinned { name, settings: &first.upstream, tools };
        [pinned.in_read(), pinned.in_paths(), pinned.in_fill_defaults()].into_iter().flatten().collect()
    }
}

impl Pinned<'_> {
    fn in_read(&self) -> Vec<Misnamed> {
        let known = || self.tools.iter().map(|(_, tool)| tool.name.as_str());
        let unknown = self.settings.read.iter().filter(|name| known().all(|known| known != *name));
        let misnamed = |name: &String| Misnamed {
            problem: format!("`read` names `{name}`, which is none of its pinned tools"),
            hint: suggestion(self.without_prefix(name), known()),
            stops_calls: false,
        };
        unknown.map(misnamed).collect()
    }

    fn in_paths(&self) -> Vec<Misnamed> {
        let Some(paths) = &self.settings.paths else { return Vec::new() };
        let known = self.arguments(|_| String::new());
        let unlisted = known.keys().filter(|known| paths.arguments.iter().all(|name| **name != ***known));
        let unlisted: Vec<_> = unlisted.map(String::as_str).collect();
        let misnamed = |name: &str| {
            let steps: Vec<_> = name.split('.').collect();
            let stops_calls = !self.tools.iter().any(|(action, _)| action.input_type.may_hold(&steps));
            let hint = suggestion(name, unlisted.iter().copied());
            // Free-form JSON may hold any name, so there only a near miss shows a mistake.
            let near_miss = !known.contains_key(name) && !hint.is_empty();
            let problem = format!("no tool has the argument `{name}` that `paths` names");
            (stops_calls || near_miss).then_some(Misnamed { problem, hint, stops_calls })
        };
        paths.arguments.iter().filter_map(|name| misnamed(name)).collect()
    }

    fn in_fill_defaults(&self) -> Vec<Misnamed> {
        if self.settings.fill_defaults.is_empty() {
            return Vec::new();
        }
        let known = self.arguments(|tool| format!("{}.", tool.name));
        let with_default =
            || known.iter().filter(|(_, known)| known.default.is_some()).map(|(name, _)| &**name);
        let unknown =
            self.settings.fill_defaults.iter().filter(|name| with_default().all(|known| known != *name));
        let misnamed = |name: &String| Misnamed {
            problem: match known.contains_key(name) {
                true => format!("`fill_defaults` names `{name}`, which has no default"),
                false => {
                    format!("`fill_defaults` names `{name}`, which is no `tool.argument` of its pinned tools")
                }
            },
            hint: suggestion(self.without_prefix(name), with_default()),
            stops_calls: true,
        };
        unknown.map(misnamed).collect()
    }

    /// Every argument of every tool, by its dotted name.
    fn arguments(&self, prefix: impl Fn(&UpstreamTool) -> String) -> BTreeMap<String, &JsonType> {
        let mut found = BTreeMap::new();
        for (_, tool) in &self.tools {
            if let Ok(json_type) = tool.json_type() {
                collect_arguments(json_type, &prefix(tool), &mut found);
            }
        }
        found
    }

    /// Settings take the server's own names, and it is easy to write the action's instead.
    fn without_prefix<'n>(&self, name: &'n str) -> &'n str {
        name.strip_prefix(&self.settings.action_name(self.name, "")).unwrap_or(name)
    }
}

fn collect_arguments<'a>(json_type: &'a JsonType, prefix: &str, found: &mut BTreeMap<String, &'a JsonType>) {
    match &json_type.kind {
        Kind::List(item) => collect_arguments(item, prefix, found),
        Kind::Object { members, .. } => {
            for member in members {
                let name = format!("{prefix}{}", member.name);
                collect_arguments(&member.json_type, &format!("{name}."), found);
                found.insert(name, &member.json_type);
            }
        }
        _ => {}
    }
}

fn error(server: &UpstreamName, problem: &str) -> Error {
    Error::unavailable(format!("{}: upstream `{server}`: {problem}", Project::GATE_CONFIG))
}
