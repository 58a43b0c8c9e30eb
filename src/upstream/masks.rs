//! `${NAME}` in the config: read from the gateway's environment, and masked in whatever comes back.

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::error::{Error, Result};
use crate::json::RawObject;

/// Masking anything shorter would garble results, and would not keep it secret.
const SHORTEST_MASKED: usize = 6;

/// Texts that must not be shown, each with what is shown instead.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

/// Replaces secrets in what an upstream sends.
pub struct Masks {
    secrets: Secrets,
    finder: AhoCorasick,
}

impl Secrets {
    /// The template with each credential in place. `literal` rewrites the text between them.
    pub fn expand(&mut self, template: &str, literal: impl Fn(&str) -> Result<String>) -> Result<String> {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, opened)) = rest.split_once("${") {
            let (name, after) =
                opened.split_once('}').ok_or_else(|| Error::unavailable("a `${` is not closed"))?;
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            let value = value.ok_or_else(|| Error::unavailable(format!("the variable {name} is not set")))?;
            text = text + &literal(before)? + &value;
            self.add(&value, &format!("${{{name}}}"));
            rest = after;
        }
        Ok(text + &literal(rest)?)
    }

    fn add(&mut self, hidden: &str, shown: &str) {
        // Servers often answer with JSON inside a string, and log a value line by line.
        let quoted = Value::from(hidden).to_string();
        let spellings =
            [hidden, &quoted[1..quoted.len() - 1]].into_iter().chain(hidden.lines().map(str::trim));
        let spellings = spellings.filter(|spelling| spelling.len() >= SHORTEST_MASKED);
        self.0.extend(spellings.map(|spelling| (spelling.to_owned(), shown.to_owned())));
    }

    pub fn masks(self) -> Result<Masks> {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.0.iter().map(|(hidden, _)| hidden));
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
        self.secrets.0.is_empty()
    }

    pub fn text(&self, text: &str) -> String {
        self.finder.replace_all(text, &self.secrets.0.iter().map(|(_, shown)| shown).collect::<Vec<_>>())
    }

    /// None if the text cannot be read.
    pub fn parse(&self, raw: &RawValue) -> Option<Value> {
        let mut value = serde_json::from_str(raw.get()).ok()?;
        self.value(&mut value);
        Some(value)
    }

    /// A secret can be escaped in many ways, so the members are parsed if there is any to look for.
    pub fn members(&self, members: RawObject) -> Option<RawObject> {
        if self.is_empty() {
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

    /// An error with its sources, which is where a transport says what went wrong.
    pub fn error(&self, error: &dyn std::error::Error) -> String {
        let mut text = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()).map(ToString::to_string) {
            if !text.contains(&source) {
                text = format!("{text}: {source}");
            }
        }
        crate::newtypes::clip(&self.text(&text), 1024).to_owned()
    }
}
