//! Makes a solver's request into a call that a person can run, and checks it with the gateway's pipeline.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::answer::Answer;
use super::caller::{self, Arrival};
use super::sample;
use super::view::RequestView;
use crate::base::json::{self, Object};
use crate::gate::{Call, ReadOnlyGate};
use crate::model::catalog::Action;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::identity::{Actor, IdentityFlags, Surface};
use crate::model::records::audit::{AuditKind, Decision};
use crate::policy::Rulebook;

pub const UNCONFIRMED: &str =
    "Unconfirmed: no call like it could be made from the command line. It counts all the same.";

#[derive(Serialize, JsonSchema)]
pub struct RealCall {
    /// A shell command that succeeds if the gateway gives the stated answer.
    command: String,
    /// A file of policy tests that holds the call.
    test: Value,
}

impl RealCall {
    /// Each set of rules comes with whether it allows the request. The last one's answer is stated.
    pub fn like(
        request: &RequestView,
        gate: &ReadOnlyGate,
        sides: &[(&Arc<Rulebook>, bool)],
        policies: Option<&Path>,
    ) -> Option<Self> {
        let name = request.action.strip_prefix("Action::\"")?.strip_suffix('"')?;
        let (rules, action) =
            sides.iter().rev().find_map(|(rules, _)| Some((rules, rules.catalog.find(name)?)))?;
        let (actor, hops, surface) = who(request)?;
        let flags = IdentityFlags {
            actor: actor.as_ref().map(|it| Actor::from_json(&it.to_string())).transpose().ok()?,
            hops: json::typed(hops.clone().into()).ok()?,
            ..IdentityFlags::default()
        };
        let caller =
            caller::described(&flags, Arrival { surface: Some(surface), model: None, client: None }).ok()?;
        let is_approved = request.context.contains_key("approval");
        let answer = |arguments: &Value| {
            let answer_of = |(rules, allowed): &(&Arc<Rulebook>, bool)| {
                let call = Call::new(AuditKind::Cli, name, Ok(arguments.clone()));
                match (gate.dry_run(&caller, call, Arc::clone(rules)).ok()?.decision, allowed) {
                    (Decision::Allow, true) => Some(Answer::Allow),
                    (Decision::Held, _) if *allowed == is_approved => Some(Answer::NeedsApproval),
                    (Decision::Deny, false) => Some(Answer::Deny),
                    _ => None,
                }
            };
            sides.iter().map(answer_of).collect::<Option<Vec<_>>>()?.pop()
        };
        let mut candidates =
            arguments(rules, action, request).into_iter().filter(|_| action.named_record().is_none());
        let (arguments, answer) = candidates.find_map(|it| answer(&it).map(|answer| (it, answer)))?;

        let quoted = |text: &dyn fmt::Display| format!("'{}'", text.to_string().replace('\'', r"'\''"));
        let mut words = vec![format!("animus policy explain {name} --args {}", quoted(&arguments))];
        words.extend(actor.iter().map(|actor| format!("--as {}", quoted(actor))));
        words.extend(hops.iter().map(|hop| format!("--hop {}", quoted(hop))));
        words.extend((surface != Surface::Cli).then(|| format!("--surface {surface}")));
        words.extend(policies.map(|folder| format!("--policies {}", quoted(&folder.display()))));
        let mut described = actor.unwrap_or_else(|| json!({"operator": true}));
        (described["hops"], described["surface"]) = (hops.into(), json!(surface));
        let case = json!({"name": name, "tools": [name], "args": arguments, "expect": {"caller": answer}});
        Some(Self {
            command: format!("{} --expect {answer}", words.join(" ")),
            test: json!({"actors": {"caller": described}, "cases": [case]}),
        })
    }
}

/// The actor's JSON, or none for the operator; its agents; and its surface.
fn who(request: &RequestView) -> Option<(Option<Value>, Vec<String>, Surface)> {
    let via = request.context.get("via")?;
    let mut hops: Vec<String> = json::typed(via["agents"].clone()).ok()?;
    hops.sort_by_key(|hop| via["agent"] == **hop);
    let principal = &request.entities.first()?["attrs"];
    let actor = principal.get("user_id").map(|user| {
        let mut actor = json!({"user_id": user, "tenant_id": plain(&principal["tenant"], None), "claims": request.context["claims"]});
        actor.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| *value != "" && *value != json!([])));
        actor
    });
    Some((actor, hops, json::typed(plain(&via["surface"], None)).ok()?))
}

/// Arguments to try, the plainest first. Each has the request's path and destination where the tool takes them.
fn arguments(rules: &Rulebook, action: &Action, request: &RequestView) -> Vec<Value> {
    let part = |name: &str| request.context.get(name).unwrap_or(&Value::Null);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (path, destination) = (part("path"), part("destination"));
    let folders = path["segments"].as_array().into_iter().flatten().filter(|it| **it != path["name"]);
    let paths = [
        Vec::from_iter(folders.chain([&path["name"]]).map(text)).join("/"),
        text(&path["relative"]),
        "example".to_owned(),
    ];
    let host = Some(text(&destination["host"]))
        .filter(|host| host.contains('.'))
        .unwrap_or("stranger.example".to_owned());
    let addresses = [format!("someone@{host}"), format!("https://{host}/"), text(&destination["value"])];

    let upstream = rules.catalog.upstream_tool(action).map(|tool| &tool.upstream);
    let of_paths = upstream.and_then(|it| it.paths.as_ref()).map_or(&[][..], |it| &it.arguments);
    let of_addresses = upstream.and_then(|it| it.destinations.as_ref()).map_or(&[][..], |it| &it.arguments);
    let given = json::object(plain(part("input"), Some(&action.input_type)), "the input").unwrap_or_default();
    let mut candidates = Vec::new();
    for mut given in [Object::new(), given] {
        for (path, address) in paths.iter().flat_map(|path| addresses.iter().map(move |it| (path, it))) {
            for (declared, value) in [(of_paths, path), (of_addresses, address)] {
                let fields = action.input_type.fields().into_iter().flatten();
                let declared = fields.filter(|field| declared.iter().any(|it| **it == *field.name));
                for (_, field) in declared.enumerate().filter(|(place, field)| *place == 0 || field.required)
                {
                    let is_list = matches!(field.cedar_type, CedarType::Set(_));
                    given.insert(field.name.clone(), if is_list { json!([value]) } else { json!(value) });
                }
            }
            candidates.extend(
                sample::input(action, None, given.clone()).ok().filter(|it| !candidates.contains(it)),
            );
        }
    }
    candidates
}

/// Cedar's JSON as a tool's.
fn plain(value: &Value, of: Option<&CedarType>) -> Value {
    let inner = |name: &str| of?.fields()?.iter().find(|it| it.name == name).map(|it| &it.cedar_type);
    match (value, of) {
        (Value::Array(items), Some(CedarType::Set(item))) => {
            items.iter().map(|it| plain(it, Some(item))).collect()
        }
        (Value::Object(forms), Some(CedarType::OneOf(_))) => {
            forms.iter().next().map_or(Value::Null, |(name, it)| plain(it, inner(name)))
        }
        (Value::Object(members), _) => match (members.get("__entity"), members.get("__extn")) {
            (Some(uid), _) => uid["id"].clone(),
            (_, Some(call)) => call["arg"].as_str().and_then(|it| it.parse::<f64>().ok()).into(),
            _ => members.iter().map(|(name, it)| (name.clone(), plain(it, inner(name)))).collect(),
        },
        _ => value.clone(),
    }
}

impl fmt::Display for RealCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {}\nAs a test: {}", self.command, self.test)
    }
}
