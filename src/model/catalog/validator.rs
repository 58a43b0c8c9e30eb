//! Compiles an upstream's JSON Schema, unless checking a value against it might never end.

mod pattern;
mod relaxed;

use jsonschema::Validator;
use serde_json::Value;

use super::json_type::referent;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits::Limit;
use crate::base::newtypes::clip;
use pattern::{BEYOND_ASCII, patterns};
use relaxed::objects;

/// The schemas that apply to one value. References can double them at each step, or loop.
const APPLIED: Limit = Limit::new(1000, "1000 schemas for one value");
const CHAIN: Limit = Limit::new(64, "64 references in a row");

pub fn compile(schema: &Object) -> Result<Validator> {
    json::check_depth(&Value::Object(schema.clone()))?;
    for referrer in objects(schema).into_iter().filter(|part| part.contains_key("$ref")) {
        count_applied(schema, referrer, 0, &mut 0)?;
    }
    // Nothing is fetched: a schema is whole in its pin, or it is refused.
    let built = jsonschema::options().offline().build(&relaxed::relaxed(schema).into());
    built.map_err(|error| {
        Error::invalid(format!("it is not a usable JSON Schema: {}", clip(&error.to_string(), 256)))
    })
}

/// The message names the place and the rule, never the value, which may be long or private.
pub fn check(validator: &Validator, arguments: &Value) -> Result<()> {
    validator.validate(arguments).map_err(|error| {
        let place = error.instance_path().to_string();
        let place = place.strip_prefix('/').unwrap_or("the arguments");
        let rule = error.masked().to_string().replace(&format!("|{BEYOND_ASCII}"), "");
        Error::invalid(clip(&rule, 512)).within(clip(place, 256))
    })
}

/// False for a schema with a pattern that a client's validator would fail on. Such a client may
/// refuse the whole list of tools.
pub fn clients_can_compile(schema: &Object) -> bool {
    objects(schema).into_iter().flat_map(patterns).all(pattern::is_javascript)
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
