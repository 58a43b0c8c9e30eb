//! What the application and a tenant add to a caller. The gate looks it up for each call that needs it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::{Account, TenantId};
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::newtypes::{clip, text_type};

text_type!(pub RuleName, "a rule's name", check_name);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ApplicationData {
    /// None if they were not asked for, and the reason if they could not be had.
    pub facts: Option<Result<Arc<AccountFacts>, Arc<str>>>,
    pub rules: Option<Arc<TenantRules>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct AccountFacts {
    /// What the store keeps them under.
    pub hash: String,
    pub values: Object,
}

/// All of a tenant's rules at one moment, as Cedar.
#[derive(Debug, PartialEq, Eq)]
pub struct TenantRules {
    pub hash: String,
    pub texts: BTreeMap<RuleName, String>,
}

impl ApplicationData {
    pub fn known_facts(&self) -> Option<&AccountFacts> {
        self.facts.as_ref()?.as_deref().ok()
    }

    /// Facts that are not at hand are never taken to be empty.
    pub fn required_facts(&self) -> Result<&AccountFacts> {
        let why = match &self.facts {
            Some(Ok(facts)) => return Ok(facts),
            Some(Err(why)) => why,
            None => "they were not asked for",
        };
        Err(Error::unavailable(format!("this call needs the application's facts about the account: {why}")))
    }
}

impl AccountFacts {
    pub fn new(account: &Account, values: Object) -> Self {
        Self { hash: json::fingerprint(json!([account.key(), values])), values }
    }
}

impl TenantRules {
    pub fn new(tenant: &TenantId, texts: BTreeMap<RuleName, String>) -> Self {
        Self { hash: json::fingerprint(json!([tenant, texts])), texts }
    }
}

fn check_name(what: &str, text: String) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
    match (1..=160).contains(&text.len()) && text.bytes().all(is_plain) {
        true => Ok(text),
        false => Err(Error::invalid(format!(
            "`{}` cannot be {what}: use up to 160 letters, digits, `-`, `_`, `.` and `/`",
            clip(&text, 64)
        ))),
    }
}
