//! Declared defaults. Policies see all of them, and an upstream is sent only those that are named.

use serde_json::Value;

use crate::base::error::Result;
use crate::base::limits;
use crate::model::catalog::json_type::{JsonType, Kind, Member, form_of};

/// Puts defaults into one call. A long list could repeat a large default, so their bytes are bounded.
#[derive(Default)]
pub struct Defaults {
    bytes: usize,
}

impl Defaults {
    /// Makes a conforming value what policies see: with each default that is of its type, and with
    /// `7` for the integer `7.0`.
    pub fn show_all(&mut self, json_type: &JsonType, value: &mut Value) -> Result<()> {
        match (&json_type.kind, value) {
            (Kind::Integer, Value::Number(number)) if number.is_f64() => {
                *number = number.as_f64().map_or(number.clone(), |float| (float as i64).into());
            }
            (Kind::Several(forms), value) if let Some(form) = form_of(forms, value) => {
                self.show_all(form, value)?
            }
            (Kind::List(item), Value::Array(items)) => {
                items.iter_mut().try_for_each(|value| self.show_all(item, value))?;
            }
            (Kind::Object { members, .. }, Value::Object(object)) => {
                for member in members {
                    if !object.contains_key(&member.name)
                        && !matches!(member.json_type.kind, Kind::Opaque(_))
                        && let Some(mut default) = self.take(member)?
                        && member.json_type.conform(&mut default).is_ok()
                    {
                        object.insert(member.name.clone(), default);
                    }
                    if let Some(value) = object.get_mut(&member.name) {
                        self.show_all(&member.json_type, value)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds the default of the argument with this dotted name, wherever it was left out. The default
    /// of an object around it is added too, if that is where its value comes from.
    pub fn add(&mut self, json_type: &JsonType, value: &mut Value, name: &str) -> Result<()> {
        match (&json_type.kind, value) {
            (Kind::List(item), Value::Array(items)) => {
                items.iter_mut().try_for_each(|value| self.add(item, value, name))?;
            }
            (Kind::Object { members, .. }, Value::Object(object)) => {
                for member in members {
                    let Some(rest) = below(name, &member.name) else { continue };
                    if let Some(given) = object.get_mut(&member.name) {
                        self.add(&member.json_type, given, rest)?;
                    } else if let Some(mut default) = self.take(member)? {
                        self.add(&member.json_type, &mut default, rest)?;
                        if holds(&default, rest) {
                            object.insert(member.name.clone(), default);
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, member: &Member) -> Result<Option<Value>> {
        let Some(default) = &member.json_type.default else { return Ok(None) };
        self.bytes += default.to_string().len() + member.name.len();
        limits::MESSAGE.check("the call with its defaults", self.bytes)?;
        Ok(Some(default.clone()))
    }
}

/// What is left of a dotted name after this first part, which may itself hold dots.
pub fn below<'a>(name: &'a str, first: &str) -> Option<&'a str> {
    let rest = name.strip_prefix(first).filter(|_| !name.is_empty())?;
    rest.strip_prefix('.').or(rest.is_empty().then_some(rest))
}

fn holds(value: &Value, name: &str) -> bool {
    match value {
        _ if name.is_empty() => true,
        Value::Array(items) => items.iter().any(|item| holds(item, name)),
        Value::Object(members) => {
            members.iter().any(|(first, member)| below(name, first).is_some_and(|rest| holds(member, rest)))
        }
        _ => false,
    }
}
