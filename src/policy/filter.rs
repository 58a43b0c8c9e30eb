//! Makes a result again from the records and fields that Cedar allows. What is not declared is left out.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::Rulebook;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::model::catalog::{UpstreamTool, record_action};
use crate::model::config::upstream::records::{RecordName, RecordType};
use crate::model::identity::Caller;
use crate::model::records::access::{AccessRequest, ResultRecord};
use crate::model::records::audit::Withheld;

pub struct Filtered {
    /// None if the result was one record, and that is withheld.
    pub left: Option<Value>,
    pub withheld: Withheld,
}

/// A type of record, and the steps from here to the records of that type.
#[derive(Clone, Copy)]
struct Way<'a> {
    name: &'a RecordName,
    record: &'a RecordType,
    steps: &'a [String],
}

/// The fields that are denied, or None if the whole record is.
type Sight<'a> = Option<Rc<[&'a str]>>;

struct Filter<'a> {
    rules: &'a Rulebook,
    caller: &'a Caller,
    tool: &'a UpstreamTool,
    call: &'a AccessRequest,
    /// Records with the same attributes share one decision.
    decided: HashMap<(&'a RecordName, Value), Sight<'a>>,
    withheld: Withheld,
}

impl Rulebook {
    /// `call` is the tool's own request. Its approval reveals nothing.
    pub fn filter(
        &self,
        caller: &Caller,
        tool: &UpstreamTool,
        call: &AccessRequest,
        data: Value,
    ) -> Result<Filtered> {
        let steps = Vec::from_iter(tool.records().map(|(.., place)| place.at.steps()));
        let ways = tool.records().zip(&steps).map(|((name, record, _), steps)| Way { name, record, steps });
        let mut filter = Filter {
            rules: self,
            caller,
            tool,
            call,
            decided: HashMap::new(),
            withheld: Withheld::default(),
        };
        let left = filter.rebuild(data, &Vec::from_iter(ways), tool.gives_one_record())?;
        Ok(Filtered { left, withheld: filter.withheld })
    }

    /// Fails if the tool's results could not be filtered, so that it is not called for nothing.
    pub fn check_can_filter(&self, caller: &Caller, tool: &UpstreamTool) -> Result<()> {
        for (name, ..) in tool.records() {
            if self.lacks_facts(caller, self.action(&record_action(&tool.server, name))?)? {
                caller.application.required_facts()?;
            }
        }
        Ok(())
    }
}

impl<'a> Filter<'a> {
    /// None for a record that is withheld, and for all that is round it if it `stands_alone`.
    fn rebuild(&mut self, value: Value, ways: &[Way<'a>], stands_alone: bool) -> Result<Option<Value>> {
        let here = || ways.iter().filter(|way| way.steps.is_empty());
        let is_record = here().next().is_some();
        let after = |step: &str| -> Vec<Way<'a>> {
            let leading = ways.iter().filter(|way| way.steps.first().is_some_and(|it| it == step));
            leading.map(|way| Way { steps: &way.steps[1..], ..*way }).collect()
        };
        let members = match value {
            Value::Object(members) => members,
            Value::Array(items) if !is_record && after("*").len() == ways.len() => {
                let ways = after("*");
                let left = items.into_iter().filter_map(|item| self.rebuild(item, &ways, false).transpose());
                return left.collect::<Result<Value>>().map(Some);
            }
            _ if is_record => {
                self.withheld.records += 1;
                return Ok(None);
            }
            _ => return Err(unreadable()),
        };
        let mut denied_fields = Vec::new();
        for way in here() {
            let Some(denied) = self.sight(way, &members)? else {
                self.withheld.records += 1;
                return Ok(None);
            };
            denied_fields.extend(denied.iter().copied());
        }
        // A record may lack the records that it can hold. The way to the outermost ones must be there.
        let mut next = ways.iter().filter_map(|way| way.steps.first());
        if next.any(|step| step == "*" || !(is_record || members.contains_key(step))) {
            return Err(unreadable());
        }
        let mut left = Object::with_capacity(members.len());
        for (name, member) in members {
            let is_plain = !member.is_object() && !member.is_array();
            let is_declared = |way: &Way<'_>| {
                way.record.attributes.0.contains_key(&name) || way.record.fields.contains(&name)
            };
            let deeper = after(&name);
            let kept = match member {
                _ if denied_fields.contains(&&*name) => None,
                Value::Null if is_record => Some(Value::Null),
                member if !deeper.is_empty() => {
                    match self.rebuild(member, &deeper, stands_alone && !is_record)? {
                        None if stands_alone && !is_record => return Ok(None),
                        kept => kept,
                    }
                }
                member if (is_record && is_plain) || here().any(is_declared) || self.keeps(&name) => {
                    Some(member)
                }
                _ => None,
            };
            left.extend(kept.map(|kept| (name, kept)));
        }
        Ok(Some(left.into()))
    }

    fn keeps(&self, member: &str) -> bool {
        self.tool.records().any(|(.., place)| place.keep.contains(member))
    }

    fn sight(&mut self, way: &Way<'a>, members: &Object) -> Result<Sight<'a>> {
        let Ok(attributes) = way.record.attributes.read(members) else { return Ok(None) };
        let key = (way.name, attributes.into());
        if let Some(sight) = self.decided.get(&key) {
            return Ok(sight.clone());
        }
        let mut sight = None;
        if self.allows(way, &key.1, None)? {
            let mut denied = Vec::new();
            for field in &way.record.fields {
                if !self.allows(way, &key.1, Some(field))? {
                    self.withheld.fields.insert(format!("{}.{field}", way.name));
                    denied.push(&**field);
                }
            }
            sight = Some(denied.into());
        }
        self.decided.insert(key, sight.clone());
        Ok(sight)
    }

    fn allows(&mut self, way: &Way<'a>, attributes: &Value, field: Option<&String>) -> Result<bool> {
        let action = self.rules.action(&record_action(&self.tool.server, way.name))?;
        let request = AccessRequest {
            direct: true,
            record: Some(Box::new(ResultRecord { attributes: attributes.clone(), field: field.cloned() })),
            history: self.call.history.clone(),
            ..AccessRequest::new(
                action.name.clone(),
                self.call.resource.clone(),
                Value::from(Object::new()),
                self.call.now,
            )
        };
        let verdict = self.rules.decide(self.caller, &request)?;
        self.withheld.policies.extend(verdict.names().into_iter().filter(|_| !verdict.allowed));
        Ok(verdict.allowed)
    }
}

pub fn unreadable() -> Error {
    Error::unavailable(
        "the tool ran, but its result is not in the form that the settings declare, so it is withheld",
    )
}
