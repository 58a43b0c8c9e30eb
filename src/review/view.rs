//! A Cedar request with its entities: as the JSON that Cedar's own tools read, and as lines.

use std::fmt;

use cedar_policy::{Context, Entities, EntityUid, EvalResult, Request};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::wording::list;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::records::Time;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RequestView {
    pub principal: String,
    pub action: String,
    pub resource: String,
    pub context: Object,
    pub entities: Vec<Value>,
}

impl RequestView {
    pub fn new(request: &Request, entities: &Entities) -> Result<Self> {
        let context = request.context().map(Context::to_json_value).transpose().map_err(Error::internal)?;
        let context = json::object(tidy(context.unwrap_or_default()), "the context")?;
        // A solver's store also has entities that the request never reaches.
        let mut reached: Vec<_> = [request.principal(), request.action(), request.resource()]
            .into_iter()
            .flatten()
            .cloned()
            .collect();
        let approver = request.context().and_then(|context| context.get("approval"));
        if let Some(EvalResult::Record(approval)) = approver {
            reached.extend(account(approval.get("by").cloned()));
        }
        let record = request.resource().and_then(|uid| entities.get(uid));
        reached.extend(account(record.and_then(|record| record.attr("owner")?.ok())));
        let mut shown = Vec::new();
        for entity in reached.iter().filter_map(|uid| entities.get(uid)) {
            let entity = tidy(entity.to_json_value().map_err(Error::internal)?);
            if !shown.contains(&entity) {
                shown.push(entity);
            }
        }
        let name = |uid: Option<&EntityUid>| uid.map(ToString::to_string).unwrap_or_default();
        Ok(Self {
            principal: name(request.principal()),
            action: name(request.action()),
            resource: name(request.resource()),
            context,
            entities: shown,
        })
    }
}

fn account(value: Option<EvalResult>) -> Option<EntityUid> {
    match value? {
        EvalResult::EntityUid(uid) => Some(uid),
        _ => None,
    }
}

/// Sorts what Cedar keeps in hash tables, and writes times as dates.
fn tidy(value: Value) -> Value {
    if let Some(time) = offset_from_epoch(&value["__extn"]) {
        return json!({"__extn": {"fn": "datetime", "arg": time}});
    }
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(tidy).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(members) => {
            let mut members: Object = members.into_iter().map(|(name, value)| (name, tidy(value))).collect();
            members.sort_keys();
            members.into()
        }
        other => other,
    }
}

/// Cedar writes a computed time as `offset(datetime("1970-01-01"), duration("…ms"))`.
fn offset_from_epoch(call: &Value) -> Option<Time> {
    let argument = |position: usize| call["args"][position]["__extn"]["arg"].as_str();
    let millis = argument(1)?.strip_suffix("ms")?.parse().ok()?;
    let time = Time::from_millis(millis);
    (call["fn"] == "offset" && argument(0)? == "1970-01-01" && time.millis() == millis).then_some(time)
}

/// The value as it would be written in a policy.
fn cedar(value: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match value {
        Value::Array(items) => format!("[{}]", list(items.iter().map(cedar))),
        Value::Object(members) => match (members.get("__entity"), members.get("__extn")) {
            (Some(uid), _) => entity(uid),
            (_, Some(call)) => {
                let arguments = call["args"].as_array().into_iter().flatten().chain(call.get("arg"));
                format!("{}({})", text(&call["fn"]), list(arguments.map(cedar)))
            }
            _ => format!(
                "{{{}}}",
                list(members.iter().map(|(name, value)| format!("{name}: {}", cedar(value))))
            ),
        },
        other => other.to_string(),
    }
}

fn entity(uid: &Value) -> String {
    format!("{}::{}", uid["type"].as_str().unwrap_or_default(), uid["id"])
}

impl fmt::Display for RequestView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "principal  {}\naction     {}\nresource   {}",
            self.principal, self.action, self.resource
        )?;
        let context = self.context.iter().map(|(name, value)| format!("{name}: {}", cedar(value)));
        let entities = self.entities.iter().map(|shown| {
            let parents = list(shown["parents"].as_array().into_iter().flatten().map(entity));
            let parents = if parents.is_empty() { parents } else { format!(" in [{parents}]") };
            let attributes = Some(cedar(&shown["attrs"])).filter(|attributes| attributes != "{}");
            format!("{}{parents} {}", entity(&shown["uid"]), attributes.unwrap_or_default())
        });
        for (title, lines) in [("context", context.collect::<Vec<_>>()), ("entities", entities.collect())] {
            for (position, line) in lines.iter().enumerate() {
                writeln!(f, "{:<10} {}", if position == 0 { title } else { "" }, line.trim_end())?;
            }
        }
        Ok(())
    }
}
