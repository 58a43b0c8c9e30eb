//! Finding the values of an argument that the settings name.

use serde_json::Value;

use super::conform::looks_like;
use crate::base::error::{Error, Result};

/// Each value at a dotted name, through any lists on the way. None stands for one that is left out.
pub fn values_at<'a>(input: &'a Value, name: &str) -> Result<Vec<Option<&'a Value>>> {
    let mut found = Vec::new();
    visit(input, &name.split('.').collect::<Vec<_>>(), &mut found).map_err(|error| error.within(name))?;
    Ok(found)
}

/// A value that stands where an object was expected is the value: `to` may be a text or `{email}`.
fn visit<'a>(value: &'a Value, steps: &[&str], found: &mut Vec<Option<&'a Value>>) -> Result<()> {
    match (value, steps) {
        (Value::Null, _) => found.push(None),
        (Value::Array(items), _) => items.iter().try_for_each(|item| visit(item, steps, found))?,
        (Value::Object(members), [step, rest @ ..]) => {
            if members.keys().any(|name| name != step && looks_like(name, step)) {
                return Err(Error::invalid(format!("it must be spelt `{step}`")));
            }
            visit(&value[*step], rest, found)?;
        }
        _ => found.push(Some(value)),
    }
    Ok(())
}
