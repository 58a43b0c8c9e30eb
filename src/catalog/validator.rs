//! Compiles an upstream's JSON Schema, unless checking a value against it might never end.

use jsonschema::Validator;
use serde_json::Value;

use super::json_type::referent;
use crate::error::{Error, Result};
use crate::json::{self, Object};
use crate::limits::Limit;
use crate::newtypes::clip;

/// The schemas that apply to one value. References can double them at each step, or loop.
const APPLIED: Limit = Limit::new(1000, "1000 schemas for one value");
const CHAIN: Limit = Limit::new(64, "64 references in a row");

pub fn compile(schema: &Object) -> Result<Validator> {
    let whole = Value::Object(schema.clone());
    json::check_depth(&whole)?;
    check_references(schema, &whole)?;
    // Nothing is fetched: a schema is whole in its pin, or it is refused.
    let built = jsonschema::options().offline().build(&whole);
    built.map_err(|error| {
        Error::invalid(format!("it is not a usable JSON Schema: {}", clip(&error.to_string(), 256)))
    })
}

/// The message names the place and the rule, never the value, which may be long or private.
pub fn check(validator: &Validator, arguments: &Value) -> Result<()> {
    validator.validate(arguments).map_err(|error| {
        let place = error.instance_path().to_string();
        let place = place.strip_prefix('/').unwrap_or("the arguments");
        Error::invalid(clip(&error.masked().to_string(), 512)).within(clip(place, 256))
    })
}

fn check_references(root: &Object, part: &Value) -> Result<()> {
    match part {
        Value::Array(items) => items.iter().try_for_each(|item| check_references(root, item)),
        Value::Object(schema) => {
            if schema.contains_key("$ref") {
                count_applied(root, schema, 0, &mut 0)?;
            }
            schema.values().try_for_each(|member| check_references(root, member))
        }
        _ => Ok(()),
    }
}

fn count_applied(root: &Object, schema: &Object, depth: usize, count: &mut usize) -> Result<()> {
    *count += 1;
    APPLIED.check("its `$ref`", *count)?;
    CHAIN.check("its `$ref`", depth)?;
    let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
    let single = ["not", "if", "then", "else"].into_iter().filter_map(|key| schema.get(key));
    let referred = schema.get("$ref").and_then(Value::as_str).and_then(|reference| referent(root, reference));
    let mut applied = lists.flatten().chain(single).filter_map(Value::as_object).chain(referred);
    applied.try_for_each(|inner| count_applied(root, inner, depth + 1, count))
}
