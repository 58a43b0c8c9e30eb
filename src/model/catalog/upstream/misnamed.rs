//! Finds the names in an upstream's settings that match none of its pinned tools or arguments.

use std::collections::BTreeMap;

use super::defaults::below;
use crate::base::error::{Error, Result};
use crate::base::spelling::suggestion;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::json_type::{JsonType, Kind};
use crate::model::catalog::{Action, Catalog, UpstreamTool};
use crate::model::config::Project;
use crate::model::config::upstream::{ArgumentPath, Upstream, UpstreamName};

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
    /// One error for each name in an upstream's settings that has no effect.
    pub fn misnamed_settings(&self) -> Vec<Error> {
        self.servers.iter().flat_map(|server| self.misnamed_settings_of(&server.name)).collect()
    }

    pub fn misnamed_settings_of(&self, server: &UpstreamName) -> Vec<Error> {
        let told = |Misnamed { problem, hint, .. }| error(server, &(problem + &hint));
        let disputed = self.disputed_claims(server).into_iter().map(|problem| error(server, &problem));
        self.misnamed(server).into_iter().map(told).chain(disputed).collect()
    }

    /// Fails if a misspelt name leaves an argument unguarded. A tool that is misspelt in `read`
    /// merely stays in `write`.
    pub(super) fn check_guards(&self, server: &UpstreamName) -> Result<()> {
        let unguarded = self.misnamed(server).into_iter().find(|misnamed| misnamed.stops_calls);
        unguarded.map_or(Ok(()), |misnamed| Err(error(server, &misnamed.problem)))
    }

    /// A warning for each argument that looks like an address, where `destinations` leaves it out.
    pub fn undeclared_addresses(&self) -> Vec<String> {
        self.servers
            .iter()
            .filter_map(|server| self.pinned(&server.name))
            .flat_map(|it| it.undeclared_addresses())
            .collect()
    }

    fn misnamed(&self, name: &UpstreamName) -> Vec<Misnamed> {
        let Some(pinned) = self.pinned(name) else { return Vec::new() };
        let paths = pinned.settings.paths.iter().flat_map(|paths| &paths.arguments);
        let destinations =
            pinned.settings.destinations.iter().flat_map(|it| it.arguments.iter().chain(&it.in_text));
        let found = [
            pinned.in_tools("read", pinned.settings.read.iter()),
            pinned.in_tools("in", pinned.settings.records.values().flat_map(|record| record.places.keys())),
            pinned.in_tools(
                "unfiltered",
                pinned.settings.unfiltered.iter().filter(|it| !["resources", "prompts"].contains(&&***it)),
            ),
            pinned.in_arguments("paths", paths.collect()),
            pinned.in_arguments("destinations", destinations.collect()),
            pinned.in_each(),
            pinned.in_fill_defaults(),
        ];
        found.into_iter().flatten().collect()
    }

    fn pinned<'a>(&'a self, name: &'a UpstreamName) -> Option<Pinned<'a>> {
        let tools = self.upstream.iter().filter_map(|action| Some((action, &**self.upstream_tool(action)?)));
        let tools: Vec<_> =
            tools.filter(|(_, tool)| tool.server == *name && tool.offer.is_pinned()).collect();
        let &(_, first) = tools.first()?;
        Some(Pinned { name, settings: &first.upstream, tools })
    }
}

impl Pinned<'_> {
    fn in_tools<'n>(&self, setting: &str, named: impl Iterator<Item = &'n String>) -> Vec<Misnamed> {
        let known = || self.tools.iter().map(|(_, tool)| tool.name.as_str());
        let unknown = named.filter(|name| known().all(|known| known != *name));
        let misnamed = |name: &String| Misnamed {
            problem: format!("`{setting}` names `{name}`, which is none of its pinned tools"),
            hint: suggestion(self.without_prefix(name), known()),
            stops_calls: false,
        };
        unknown.map(misnamed).collect()
    }

    fn in_each(&self) -> Vec<Misnamed> {
        let misnamed = |name: &String| {
            let mut items = self
                .tools
                .iter()
                .filter_map(|(action, _)| action.item_type()?.at(std::slice::from_ref(name)));
            let problem = match items.clone().find(|item| matches!(item, CedarType::Opaque(_))) {
                Some(CedarType::Opaque(why)) => {
                    format!("`each` names `{name}`, whose items policies cannot read: {why}")
                }
                _ if items.next().is_none() => format!("no tool has the argument `{name}` that `each` names"),
                _ => return None,
            };
            let known = self.arguments(|_| String::new());
            let hint = suggestion(name, known.keys().filter(|known| *known != name).map(String::as_str));
            Some(Misnamed { problem, hint, stops_calls: true })
        };
        self.settings.each.iter().filter_map(misnamed).collect()
    }

    fn undeclared_addresses(&self) -> Vec<String> {
        const WORDS: [&str; 15] = [
            "to",
            "cc",
            "bcc",
            "recipient",
            "attendee",
            "participant",
            "email",
            "mail",
            "address",
            "url",
            "uri",
            "link",
            "href",
            "webhook",
            "endpoint",
        ];
        let Some(declared) = &self.settings.destinations else { return Vec::new() };
        let is_declared = |name: &str| {
            declared
                .arguments
                .iter()
                .chain(&declared.in_text)
                .any(|it| below(name, it).is_some() || below(it, name).is_some())
        };
        let looks_so = |name: &str| {
            let last = name.rsplit('.').next().unwrap_or(name);
            let word = &last[last
                .rfind(|letter: char| letter.is_ascii_uppercase())
                .filter(|_| last.ends_with(char::is_lowercase))
                .unwrap_or(0)..];
            let word = word.rsplit(['_', '-']).next().unwrap_or(word).to_lowercase();
            WORDS
                .iter()
                .any(|known| word.strip_prefix(known).is_some_and(|rest| ["", "s", "es"].contains(&rest)))
        };
        let is_text =
            |json_type: &JsonType| matches!(json_type.of_items().kind, Kind::Text | Kind::Several(_));
        let arguments = self.arguments(|_| String::new()).into_iter();
        let undeclared =
            arguments.filter(|(name, json_type)| looks_so(name) && is_text(json_type) && !is_declared(name));
        let warning = |(name, _)| {
            format!(
                "upstream `{}`: `destinations` leaves out `{name}`, which looks like an address, so no policy sees where it leads",
                self.name
            )
        };
        undeclared.map(warning).collect()
    }

    fn in_arguments(&self, setting: &str, named: Vec<&ArgumentPath>) -> Vec<Misnamed> {
        if named.is_empty() {
            return Vec::new();
        }
        let known = self.arguments(|_| String::new());
        let unlisted = known.keys().filter(|known| named.iter().all(|name| ***name != ***known));
        let unlisted: Vec<_> = unlisted.map(String::as_str).collect();
        let misnamed = |name: &str| {
            let steps: Vec<_> = name.split('.').collect();
            let stops_calls = !self.tools.iter().any(|(action, _)| action.input_type.may_hold(&steps));
            let hint = suggestion(name, unlisted.iter().copied());
            // Free-form JSON may hold any name, so there only a near miss shows a mistake.
            let near_miss = !known.contains_key(name) && !hint.is_empty();
            let problem = format!("no tool has the argument `{name}` that `{setting}` names");
            (stops_calls || near_miss).then_some(Misnamed { problem, hint, stops_calls })
        };
        named.iter().filter_map(|name| misnamed(name)).collect()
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
        Kind::Several(forms) => forms.iter().for_each(|form| collect_arguments(form, prefix, found)),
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
    Error::unavailable(format!("{}: upstream `{server}`: {problem}", Project::GATE_CONFIG)).in_settings()
}
