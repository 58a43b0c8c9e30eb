//! A call's input as the Cedar value that its shape promises.

use cedar_policy::RestrictedExpression as Expression;
use serde_json::Value;

use super::entities::{text, uid};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::model::catalog::Action;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::records::Time;
use crate::model::records::access::HASH_KEY;

/// How to read `{"$hash": …}`, which audit records hold in place of some values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hashes {
    /// As any other object: the input is a live call's.
    Literal,
    /// As a value that is not known.
    Unknown,
}

/// None where Cedar is shown nothing: a null, or a value that it cannot represent.
pub fn expression(cedar_type: &CedarType, value: &Value, hashes: Hashes) -> Result<Option<Expression>> {
    let mismatch = || Error::invalid("the value does not have the type that policies expect");
    Ok(Some(match (cedar_type, value) {
        (CedarType::Opaque(_), _) | (_, Value::Null) => return Ok(None),
        (_, Value::Object(object)) if hashes == Hashes::Unknown && object.contains_key(HASH_KEY) => {
            Expression::new_unknown(object[HASH_KEY].as_str().unwrap_or(HASH_KEY))
        }
        (CedarType::Bool, Value::Bool(value)) => Expression::new_bool(*value),
        (CedarType::Long, Value::Number(number)) => {
            Expression::new_long(number.as_i64().ok_or_else(mismatch)?)
        }
        (CedarType::Decimal, Value::Number(number)) => decimal(number.as_f64().ok_or_else(mismatch)?),
        (CedarType::String, Value::String(value)) => text(value),
        (CedarType::Enum { name, members }, Value::String(value)) if members.contains(value) => {
            Expression::new_entity_uid(uid(name, value)?)
        }
        (CedarType::Set(item), Value::Array(values)) => {
            // No policy gets to read a list with a null in it.
            let items = values.iter().filter_map(|value| expression(item, value, hashes).transpose());
            Expression::new_set(items.collect::<Result<Vec<_>>>()?)
        }
        (CedarType::Record(_), Value::Object(object)) => record(cedar_type, object, hashes)?,
        (CedarType::OneOf(forms), value) => {
            let form = forms.iter().find(|form| form.is_form_of(value)).ok_or_else(mismatch)?;
            let converted = expression(&form.cedar_type, value, hashes)?.map(|it| (form.name.clone(), it));
            Expression::new_record(converted).map_err(Error::internal)?
        }
        _ => return Err(mismatch()),
    }))
}

pub fn record(cedar_type: &CedarType, object: &Object, hashes: Hashes) -> Result<Expression> {
    let mut attributes = Vec::new();
    for field in cedar_type.fields().into_iter().flatten() {
        let value = object.get(&field.name).unwrap_or(&Value::Null);
        let converted =
            expression(&field.cedar_type, value, hashes).map_err(|error| error.within(&field.name))?;
        attributes.extend(converted.map(|converted| (field.name.clone(), converted)));
    }
    Expression::new_record(attributes).map_err(Error::internal)
}

/// As Cedar writes a time.
pub fn readable_time(value: &Value) -> Option<String> {
    let read: jiff::Timestamp = value.as_str()?.parse().ok()?;
    Some(Time::from_millis(read.as_millisecond()).to_string()).filter(|it| !it.starts_with('-'))
}

/// `context.times`. No policy gets to read one that is not a time: see [`super::nulls`].
pub fn times(action: &Action, input: &Value, hashes: Hashes) -> Result<Option<Expression>> {
    let time = |name: &str| {
        let value = match (&input[name], readable_time(&input[name])) {
            (Value::Null, _) => return None,
            (_, Some(time)) => Expression::new_datetime(time),
            (Value::Object(_), _) if hashes == Hashes::Unknown => {
                Expression::new_unknown(format!("times.{name}"))
            }
            _ => text("(not a time)"),
        };
        Some((name.to_owned(), value))
    };
    let record = || Expression::new_record(action.times().filter_map(time)).map_err(Error::internal);
    action.times().next().map(|_| record()).transpose()
}

/// Cedar's decimals have four places and 64 bits. Any other number is not rounded but shown as
/// text: it equals no decimal, which is true, and a policy that orders it fails, which denies.
fn decimal(number: f64) -> Expression {
    let digits = number.to_string();
    let (whole, places) = digits.split_once('.').unwrap_or((&digits, "0"));
    if places.len() <= 4 && format!("{whole}{places:0<4}").parse::<i64>().is_ok() {
        Expression::new_decimal(format!("{whole}.{places}"))
    } else {
        text(&digits)
    }
}
