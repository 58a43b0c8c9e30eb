//! Checks that Cedar and an upstream can read a tool's arguments one way only.

use serde_json::{Number, Value};
use unicode_normalization::UnicodeNormalization;

use super::json_type::{JsonType, Kind, Member, form_of};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::newtypes::clip;

/// Past this, a server that reads numbers as doubles would act on a neighbour of what was decided.
const LARGEST_EXACT: u64 = (1 << 53) - 1;

impl JsonType {
    /// Refuses what is not of this form. Its one change is to drop a null that the schema forbids,
    /// which is how many models leave an argument out.
    pub fn conform(&self, value: &mut Value) -> Result<()> {
        match (&self.kind, value) {
            (Kind::Opaque(_), _) | (Kind::Bool, Value::Bool(_)) | (Kind::Text, Value::String(_)) => Ok(()),
            (_, Value::Null) if self.takes_null => Ok(()),
            (Kind::Choice { members, .. }, Value::String(text)) if members.contains(text) => Ok(()),
            (Kind::Number, Value::Number(number)) if number.is_f64() => Ok(()),
            (Kind::Integer | Kind::Number, Value::Number(number)) => check_whole(number),
            (Kind::List(item), Value::Array(items)) => {
                items.iter_mut().enumerate().try_for_each(|(index, value)| {
                    item.conform(value).map_err(|error| error.within(format_args!("item {index}")))
                })
            }
            (Kind::Object { members, open }, Value::Object(object)) => {
                check_names(members, *open, object)?;
                members.iter().try_for_each(|member| {
                    member.conform(object).map_err(|error| error.within(clip(&member.name, 64)))
                })
            }
            (Kind::Several(forms), value) if let Some(form) = form_of(forms, value) => form.conform(value),
            (kind, _) => Err(Error::invalid(format!("it must be {}", expected(kind)))),
        }
    }

    pub(super) fn admits(&self, value: &Value) -> bool {
        self.conform(&mut value.clone()).is_ok()
    }
}

impl Member {
    fn conform(&self, object: &mut Object) -> Result<()> {
        if !self.json_type.takes_null && object.get(&self.name).is_some_and(Value::is_null) {
            object.shift_remove(&self.name);
        }
        match object.get_mut(&self.name) {
            Some(value) => self.json_type.conform(value),
            None if self.required && self.json_type.default.is_none() => {
                Err(Error::invalid("it is required"))
            }
            None => Ok(()),
        }
    }
}

fn check_names(members: &[Member], open: bool, object: &Object) -> Result<()> {
    for name in object.keys().filter(|name| members.iter().all(|member| member.name != **name)) {
        let shown = clip(name, 64);
        match members.iter().find(|member| looks_like(name, &member.name)) {
            Some(meant) => return Err(Error::invalid(format!("`{shown}` must be spelt `{}`", meant.name))),
            None if !open => return Err(Error::invalid(format!("unknown argument `{shown}`"))),
            None => {}
        }
    }
    Ok(())
}

/// Whether a lenient server could take one name for the other: many ignore case, `_` and `-`.
pub fn looks_like(one: &str, other: &str) -> bool {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        let letters = name.nfkc().filter(|character| !matches!(character, '_' | '-'));
        letters.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    folded(one).eq(folded(other))
}

fn check_whole(number: &Number) -> Result<()> {
    match number.as_f64() {
        Some(float) if float.abs() > LARGEST_EXACT as f64 => {
            Err(Error::invalid(format!("it is beyond ±{LARGEST_EXACT}, where a server may round it")))
        }
        Some(float) if float.fract() == 0.0 => Ok(()),
        _ => Err(Error::invalid("it must be a whole number")),
    }
}

fn expected(kind: &Kind) -> String {
    match kind {
        Kind::Choice { members, .. } => return format!("one of: {}", clip(&members.join(", "), 512)),
        Kind::Several(forms) => {
            return Vec::from_iter(forms.iter().map(|form| expected(&form.kind))).join(", or ");
        }
        Kind::Null => "null",
        Kind::Bool => "true or false",
        Kind::Integer => "a whole number",
        Kind::Number => "a number",
        Kind::Text => "a string",
        Kind::List(_) => "a list",
        Kind::Object { .. } => "an object",
        Kind::Opaque(_) => "JSON",
    }
    .to_owned()
}
