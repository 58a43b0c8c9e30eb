//! Which of a token's claims say who is calling.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::text_type;

text_type!(pub ClaimName, "a claim's name");

/// Each is a claim's name or, if it starts with `/`, a JSON pointer to a nested claim.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdentityClaims {
    /// The user id. By default, `sub`.
    pub user: ClaimName,
    /// The tenant id. If this is set, a token without it is refused.
    #[serde(deserialize_with = "named")]
    pub tenant: Option<ClaimName>,
    /// The actor's claims, from one of the token's or from several.
    pub claims: ClaimMappings,
    /// The chain of agents, in the nested form of RFC 8693's `act`.
    #[serde(deserialize_with = "named")]
    pub chain: Option<ClaimName>,
    /// The one agent of a token that has no chain, such as `client_id`.
    #[serde(deserialize_with = "named")]
    pub agent: Option<ClaimName>,
    /// The scope that standing approvals must match.
    #[serde(deserialize_with = "named")]
    pub grant_scope: Option<ClaimName>,
    /// The users who may answer this caller's interactions.
    #[serde(deserialize_with = "named")]
    pub responders: Option<ClaimName>,
    /// The conversation's id. If this is set, a token without it is refused.
    #[serde(deserialize_with = "named")]
    pub conversation: Option<ClaimName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "WrittenMappings", inline)]
pub struct ClaimMappings(pub Vec<ClaimMapping>);

/// One claim of the token: a list, words separated by spaces, or an object whose keys count.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimMapping {
    /// The token's claim to read.
    pub claim: ClaimName,
    /// What goes before each value, such as `group:`.
    #[serde(default)]
    pub prefix: String,
    /// Take a string, a number or a boolean as one value, spaces and all.
    #[serde(default)]
    pub whole: bool,
    /// Of an object, take only the keys whose value has the caller's tenant among its own keys.
    #[serde(default)]
    pub in_tenant: bool,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes what may be written")]
enum WrittenMappings {
    Name(ClaimName),
    One(ClaimMapping),
    Several(Vec<WrittenMappings>),
}

impl Default for IdentityClaims {
    fn default() -> Self {
        Self {
            user: ClaimName("sub".to_owned()),
            tenant: None,
            claims: ClaimMappings::default(),
            chain: None,
            agent: None,
            grant_scope: None,
            responders: None,
            conversation: None,
        }
    }
}

impl TryFrom<Value> for ClaimMappings {
    type Error = Error;

    fn try_from(written: Value) -> Result<Self> {
        let mapping = |written: Value| match written {
            Value::Null => Err(Error::invalid(NO_NAME)),
            Value::String(name) => json::typed(serde_json::json!({"claim": name})),
            mapping => json::typed(mapping),
        };
        match written {
            Value::Array(several) => several.into_iter().map(mapping).collect::<Result<_>>().map(Self),
            one => Ok(Self(vec![mapping(one)?])),
        }
    }
}

const NO_NAME: &str = "name a claim, or leave the key out";

/// A `tenant:` left empty, as by a template's unset variable, must not merge all tenants into one.
fn named<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<ClaimName>, D::Error> {
    let name = Option::deserialize(deserializer)?;
    name.map(Some).ok_or_else(|| serde::de::Error::custom(NO_NAME))
}
