//! `${credential}` and `${NAME}` in the config: filled in, and masked in whatever comes back.

use std::collections::BTreeMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::credential::Credential;
use crate::base::error::{Error, Result};
use crate::base::json::RawObject;
use crate::base::newtypes::clip;
use crate::base::secret::Secret;
use crate::model::config::credential::{CREDENTIAL, TokenSource};
use crate::model::records::credential::CredentialPlace;
use crate::store::vault::Vault;

/// Masking anything shorter would garble results, and would not keep it secret.
const SHORTEST_MASKED: usize = 6;

/// Values for `${NAME}`.
pub type Variables = BTreeMap<String, Secret>;

/// Texts that must not be shown, each with what is shown instead.
#[derive(Clone, Default)]
pub struct Secrets {
    hidden: Vec<(String, String)>,
    credential: Option<Secret>,
    variables: Arc<Variables>,
    vault: Option<Arc<Vault>>,
}

/// Replaces secrets in what an upstream sends.
pub struct Masks {
    secrets: Secrets,
    finder: AhoCorasick,
}

impl Secrets {
    pub fn with(credential: Option<&Credential>, variables: &Arc<Variables>, vault: &Arc<Vault>) -> Self {
        let credential = credential.map(|credential| credential.secret.clone());
        Self {
            hidden: Vec::new(),
            credential,
            variables: Arc::clone(variables),
            vault: Some(Arc::clone(vault)),
        }
    }

    /// The template with each secret in place. `literal` rewrites the text between them, and `encode`
    /// each of them. A secret's own text is never read as a template.
    pub fn expand(
        &mut self,
        template: &str,
        literal: impl Fn(&str) -> Result<String>,
        encode: impl Fn(&str) -> String,
    ) -> Result<String> {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, opened)) = rest.split_once("${") {
            let (name, after) =
                opened.split_once('}').ok_or_else(|| Error::unavailable("a `${` is not closed"))?;
            let shown = format!("${{{name}}}");
            let given = self.credential.as_ref().filter(|_| shown == CREDENTIAL).or(self.variables.get(name));
            let value = given.cloned().map_or_else(|| self.variable(name), Ok)?.expose().to_owned();
            let encoded = encode(&value);
            text = text + &literal(before)? + &encoded;
            self.add(&value, &shown);
            self.add(&encoded, &shown);
            rest = after;
        }
        Ok(text + &literal(rest)?)
    }

    /// The process's own, or else one that the import has stored.
    fn variable(&self, name: &str) -> Result<Secret> {
        Secret::required(name).or_else(|unset| {
            let stored = self.vault.as_ref().map(|vault| vault.get(&CredentialPlace::of_variable(name)));
            stored.transpose()?.flatten().ok_or(unset)
        })
    }

    pub fn client_secret(&mut self, source: &TokenSource) -> Result<Option<Secret>> {
        let expand = |template: &String| self.expand(template, |text| Ok(text.to_owned()), str::to_owned);
        Ok(source.client_secret.as_ref().map(expand).transpose()?.map(Secret::from))
    }

    pub fn add(&mut self, hidden: &str, shown: &str) {
        // Servers often answer with JSON inside a string, and log a value line by line.
        let quoted = Value::from(hidden).to_string();
        let spellings =
            [hidden, &quoted[1..quoted.len() - 1]].into_iter().chain(hidden.lines().map(str::trim));
        for spelling in spellings.filter(|spelling| spelling.len() >= SHORTEST_MASKED) {
            if self.hidden.iter().all(|(known, _)| known != spelling) {
                self.hidden.push((spelling.to_owned(), shown.to_owned()));
            }
        }
    }

    pub fn masks(self) -> Result<Masks> {
        // The faster kinds take a hundred times a token's length in memory, for each session.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.hidden.iter().map(|(hidden, _)| hidden));
        Ok(Masks { finder: finder.map_err(Error::internal)?, secrets: self })
    }
}

impl Masks {
    /// These masks and one more.
    pub fn and(&self, hidden: &str, shown: &str) -> Result<Self> {
        let mut secrets = self.secrets.clone();
        secrets.add(hidden, shown);
        secrets.masks()
    }

    fn is_empty(&self) -> bool {
        self.secrets.hidden.is_empty()
    }

    pub fn text(&self, text: &str) -> String {
        self.finder.replace_all(text, &self.secrets.hidden.iter().map(|(_, shown)| shown).collect::<Vec<_>>())
    }

    /// None if the text cannot be read.
    pub fn parse(&self, raw: &RawValue) -> Option<Value> {
        let mut value = serde_json::from_str(raw.get()).ok()?;
        self.value(&mut value);
        Some(value)
    }

    /// A secret can be escaped in many ways, so the members are parsed if they have any escape.
    pub fn members(&self, members: RawObject) -> Option<RawObject> {
        let is_plain = |text: &str| !text.contains('\\') && !self.finder.is_match(text);
        if self.is_empty() || members.0.iter().all(|(name, raw)| is_plain(name) && is_plain(raw.get())) {
            return Some(members);
        }
        let mask = |(name, raw): (String, Box<RawValue>)| {
            Some((self.text(&name), to_raw_value(&self.parse(&raw)?).ok()?))
        };
        members.0.into_iter().map(mask).collect::<Option<_>>().map(RawObject)
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            _ if self.is_empty() => {}
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.value(member));
                *members = std::mem::take(members)
                    .into_iter()
                    .map(|(name, member)| (self.text(&name), member))
                    .collect();
            }
            _ => {}
        }
    }

    /// The first cause of an error, which is where a transport says what went wrong. The errors around
    /// it speak of the library's own parts.
    pub fn error(&self, error: &dyn std::error::Error) -> Error {
        let first = std::iter::successors(error.source(), |error| error.source()).last();
        let text = first.map_or_else(|| error.to_string(), ToString::to_string);
        Error::unavailable(clip(&self.text(&text), 1024))
    }
}
