//! Rewrites an upstream tool's arguments so that Cedar and the upstream can read them one way only.

use serde_json::{Number, Value};
use unicode_normalization::UnicodeNormalization;

use super::json_type::{JsonType, Kind, Member};
use crate::error::{Error, Result};
use crate::json::Object;
use crate::limits;
use crate::newtypes::clip;

/// Past this, a server that reads numbers as doubles would act on a neighbour of what was decided.
const LARGEST_EXACT: u64 = (1 << 53) - 1;

impl JsonType {
    /// Fills in defaults, drops nulls that stand for nothing, and refuses what is not of this form.
    pub fn conform(&self, value: &mut Value) -> Result<()> {
        self.rewrite(value, &mut 0)
    }

    pub(super) fn admits(&self, value: &Value) -> bool {
        self.conform(&mut value.clone()).is_ok()
    }

    /// `filled` counts the bytes of defaults so far.
    fn rewrite(&self, value: &mut Value, filled: &mut usize) -> Result<()> {
        match (&self.kind, value) {
            (Kind::Opaque(_), _) | (Kind::Bool, Value::Bool(_)) | (Kind::Text, Value::String(_)) => Ok(()),
            (_, Value::Null) if self.nullable => Ok(()),
            (Kind::Choice { members, .. }, Value::String(text)) if members.contains(text) => Ok(()),
            (Kind::Number, Value::Number(number)) if number.is_f64() => Ok(()),
            (Kind::Integer | Kind::Number, Value::Number(number)) => {
                *number = whole(number)?;
                Ok(())
            }
            (Kind::List(item), Value::Array(items)) => {
                items.iter_mut().enumerate().try_for_each(|(index, value)| {
                    item.rewrite(value, filled).map_err(|error| error.within(format_args!("item {index}")))
                })
            }
            (Kind::Object { members, open }, Value::Object(object)) => {
                check_names(members, *open, object)?;
                members.iter().try_for_each(|member| {
                    member.rewrite(object, filled).map_err(|error| error.within(clip(&member.name, 64)))
                })
            }
            (kind, _) => Err(Error::invalid(format!("it must be {}", expected(kind)))),
        }
    }
}

impl Member {
    /// A null takes the default too: servers differ on whether it would, and a policy must know.
    fn rewrite(&self, object: &mut Object, filled: &mut usize) -> Result<()> {
        let given = object.get_mut(&self.name);
        let is_null = given.as_deref().is_some_and(Value::is_null);
        if let Some(value) = given.filter(|_| !is_null) {
            return self.json_type.rewrite(value, filled);
        }
        if let Some(default) =
            self.json_type.default.as_ref().filter(|_| !matches!(self.json_type.kind, Kind::Opaque(_)))
        {
            *filled += default.to_string().len() + self.name.len();
            let mut default = default.clone();
            let fits = self.json_type.rewrite(&mut default, filled).is_ok();
            limits::MESSAGE.check("the call with its defaults", *filled)?;
            if fits {
                object.insert(self.name.clone(), default);
                return Ok(());
            }
        }
        if is_null && self.json_type.nullable {
            return Ok(());
        }
        object.shift_remove(&self.name);
        if self.required { Err(Error::invalid("it is required")) } else { Ok(()) }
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

fn whole(number: &Number) -> Result<Number> {
    match number.as_f64() {
        Some(float) if float.abs() > LARGEST_EXACT as f64 => {
            Err(Error::invalid(format!("it is beyond ±{LARGEST_EXACT}, where a server may round it")))
        }
        Some(float) if float.fract() == 0.0 => Ok((float as i64).into()),
        _ => Err(Error::invalid("it must be a whole number")),
    }
}

fn expected(kind: &Kind) -> String {
    match kind {
        Kind::Choice { members, .. } => return format!("one of: {}", clip(&members.join(", "), 512)),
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
