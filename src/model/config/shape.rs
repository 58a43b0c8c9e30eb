//! The names and types of the application's data, as the settings declare them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::limits::Limit;
use crate::base::newtypes::closed_set;

const ITEMS: Limit = Limit::new(10_000, "10,000 items");

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Shape(pub BTreeMap<String, ValueType>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`string`, `integer`, `boolean`, or one of those in `[ ]` for a list")]
pub enum ValueType {
    One(Scalar),
    List([Scalar; 1]),
}

closed_set! { pub Scalar { String = "string", Integer = "integer", Boolean = "boolean" } }

impl Shape {
    /// The declared members alone. An error names the member, and never its value.
    pub fn read(&self, given: &Object) -> Result<Object> {
        let read = |(name, value_type): (&String, &ValueType)| {
            let value = given.get(name).ok_or_else(|| Error::invalid(format!("`{name}` is missing")))?;
            match (value_type, value) {
                (ValueType::One(scalar), value) if scalar.fits(value) => {}
                (ValueType::List([scalar]), Value::Array(items))
                    if items.iter().all(|it| scalar.fits(it)) =>
                {
                    ITEMS.check(name, items.len())?;
                }
                (ValueType::One(scalar), _) => {
                    return Err(Error::invalid(format!("`{name}` is not of the type {scalar}")));
                }
                (ValueType::List([scalar]), _) => {
                    return Err(Error::invalid(format!("`{name}` is not of the type [{scalar}]")));
                }
            }
            Ok((name.clone(), value.clone()))
        };
        self.0.iter().map(read).collect()
    }
}

impl Scalar {
    fn fits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Boolean => value.is_boolean(),
        }
    }
}
