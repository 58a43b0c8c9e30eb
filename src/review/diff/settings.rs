//! What differs between two projects' settings and pins, beside their policies.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::catalog::Action;
use crate::model::config::{Project, yaml};
use crate::model::records::access::ResourceType;
use crate::policy::{Rulebook, Sources};

/// The settings whose whole effect shows in the comparison of the actions.
const COMPARED: [&str; 11] = [
    "builtin_tools",
    "groups",
    "upstreams",
    "upstreams.elicitation",
    "upstreams.per",
    "upstreams.prefix",
    "upstreams.read",
    "upstreams.rename",
    "upstreams.serve",
    "upstreams.shared",
    "upstreams.tenants",
];
/// Those that bear on no decision, no identity and no confinement. A change of any other may allow more.
const NO_BEARING: [&str; 8] = [
    "approvals",
    "limits",
    "upstreams.idle_secs",
    "upstreams.max_call_secs",
    "upstreams.max_processes",
    "upstreams.max_sessions",
    "upstreams.serial",
    "upstreams.timeout_secs",
];
/// Labels and counters name these groups, and the solver does not follow what a call leaves behind.
const NAMED_BY_MEMORY: [&str; 4] = ["groups", "upstreams.read", "upstreams.prefix", "upstreams.rename"];

/// The settings that differ, and whose effect no solver can judge, as dotted names.
pub fn uncompared(old: &Sources, new: &Sources) -> Result<Vec<String>> {
    let parse = |sources: &Sources| {
        yaml::parse::<Value>(sources.config.as_deref().unwrap_or_default(), Path::new(Project::GATE_CONFIG))
    };
    let (old, new) = (parse(old)?, parse(new)?);
    let has_memory = ["labels", "counters"].iter().any(|name| !old[name].is_null());
    let bears = |name: &str| {
        (has_memory && NAMED_BY_MEMORY.contains(&name))
            || !(COMPARED.contains(&name) || NO_BEARING.contains(&name))
    };
    let mut names = Vec::from_iter(differing(&old, &new).into_iter().filter(|name| bears(name)));
    for server in differing(&old["upstreams"], &new["upstreams"]) {
        let (old, new) = (&old["upstreams"][&server], &new["upstreams"][&server]);
        // The solver sees every call of a new server's tools, and which arguments are paths.
        let is_seen = |name: &String| {
            old.is_null()
                || new.is_null()
                || (name == "paths"
                    && differing(&old[name], &new[name])
                        .iter()
                        .all(|it| ["base", "arguments"].contains(&&**it)))
        };
        let settings =
            differing(old, new).into_iter().filter(|it| !is_seen(it) && bears(&format!("upstreams.{it}")));
        names.extend(settings.map(|name| format!("upstreams.{server}.{name}")));
    }
    Ok(names)
}

#[test]
fn each_setting_is_compared_or_has_no_bearing_or_is_listed_here_as_one_that_fails_the_check() {
    let failing = "api audit console counters facts history http labels protect run subject_backends tenant_rules webhooks \
        upstreams.args upstreams.command upstreams.compatible_changes upstreams.credential upstreams.cwd \
        upstreams.destinations upstreams.each upstreams.env upstreams.expand_args upstreams.fill_defaults \
        upstreams.headers upstreams.pass_env upstreams.paths upstreams.records upstreams.roots upstreams.sandbox \
        upstreams.seed upstreams.unfiltered upstreams.uris upstreams.url";
    let names = |schema: schemars::Schema, prefix: &str| {
        Vec::from_iter(
            schema.as_value()["properties"].as_object().unwrap().keys().map(|it| format!("{prefix}{it}")),
        )
    };
    let of_site = names(schemars::schema_for!(crate::model::config::GateConfig), "");
    let of_upstream = names(schemars::schema_for!(crate::model::config::upstream::Upstream), "upstreams.");
    let placed = failing.split_whitespace().chain(COMPARED).chain(NO_BEARING).map(str::to_owned);
    assert_eq!(BTreeSet::from_iter([of_site, of_upstream].concat()), placed.collect());
}

fn differing(old: &Value, new: &Value) -> BTreeSet<String> {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(Object::keys);
    names.filter(|name| old[*name] != new[*name]).cloned().collect()
}

/// Whether the two tools' requests are of one type, so that a solver can put one to both sets.
pub fn are_comparable(old: &Action, new: &Action) -> bool {
    let has_like_items = old.item_type().zip(new.item_type()).is_none_or(|(old, new)| old == new);
    old.resources == new.resources && *old.input_type == *new.input_type && has_like_items
}

/// Why the tool may take calls that it did not, though no policy can tell the difference.
pub fn unseen_change(old: (&Rulebook, &Action), new: (&Rulebook, &Action)) -> Option<&'static str> {
    let [old_paths, new_paths] = [old, new].map(|(rules, action)| {
        let paths = rules.catalog.upstream_tool(action)?.upstream.paths.as_ref()?;
        let is_its_own =
            |argument: &&str| action.input_type.may_hold(&argument.split('.').collect::<Vec<_>>());
        let arguments: BTreeSet<_> = paths.arguments.iter().map(|name| &**name).filter(is_its_own).collect();
        (!arguments.is_empty()).then_some((&paths.base, arguments))
    });
    let [old_schema, new_schema] = [old, new].map(|(_, action)| {
        action
            .declaration
            .is_none()
            .then(|| without_prose(Value::Object(Object::clone(&action.input_schema))))
    });
    match old_paths {
        _ if old.1.resources != new.1.resources => Some(
            match [old.1, new.1].iter().any(|action| action.resources == [ResourceType::SharedUpstream]) {
                true => "its upstream is shared in one and partitioned in the other",
                false => "its upstream is for each account in one and for each tenant in the other",
            },
        ),
        _ if old_schema == new_schema && !are_comparable(old.1, new.1) => {
            Some("it is decided for the items of other lists")
        }
        _ if old_schema != new_schema => Some("its pinned arguments have changed"),
        Some((base, arguments))
            if new_paths
                .is_none_or(|(new_base, checked)| new_base != base || !checked.is_superset(&arguments)) =>
        {
            Some("its paths are no longer held to the same folder")
        }
        _ => None,
    }
}

fn without_prose(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(without_prose).collect(),
        Value::Object(mut members) => {
            members.retain(|name, value| !(value.is_string() && ["description", "title"].contains(&&**name)));
            Value::Object(members.into_iter().map(|(name, value)| (name, without_prose(value))).collect())
        }
        other => other,
    }
}
