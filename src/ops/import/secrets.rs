//! Takes what may be secret out of a server's entry, and leaves `${NAME}` in its place.

use std::collections::BTreeMap;

use crate::base::secret::Secret;
use crate::upstream::pinning::Variables;

const SECRET_WORDS: [&str; 9] =
    ["key", "token", "secret", "pass", "pwd", "auth", "credential", "cookie", "signature"];

/// The variables that go to the vault, each with what the client's file had.
#[derive(Default, Clone)]
pub struct MovedSecrets {
    values: BTreeMap<String, Secret>,
    /// The settings so far, whose variables are other servers'.
    settings: String,
}

impl MovedSecrets {
    pub fn beside(settings: &str) -> Self {
        Self { settings: settings.to_owned(), ..Self::default() }
    }

    /// A value stays unless its name or its look says that it may be a secret.
    pub fn variable(&mut self, server: &str, name: &str, value: &str) -> String {
        let is_place = is_path(value) || (value.contains("://") && !may_hold_secret(value));
        let is_doubtful = value.len() >= 16
            && !value.contains([' ', '.', '/'])
            && value.contains(|it: char| it.is_ascii_digit());
        let is_switch = ["true", "false", "0", "1", ""].contains(&value);
        let is_secret =
            !is_place && !is_switch && (is_secret_name(name) || is_doubtful || may_hold_secret(value));
        if is_secret || value.contains("${") { self.keep(server, name, value) } else { value.to_owned() }
    }

    pub fn header(&mut self, server: &str, name: &str, value: &str) -> String {
        match value.strip_prefix("Bearer ") {
            Some(token) => format!("Bearer {}", self.keep(server, "token", token)),
            None => self.variable(server, name, value),
        }
    }

    /// An argument stays unless it, or the flag before it, looks like a secret's.
    pub fn argument(&mut self, server: &str, before: Option<&str>, argument: &str) -> String {
        // The server fills that in from its own variables.
        if argument.contains("${") {
            return argument.to_owned();
        }
        let flag =
            before.filter(|flag| flag.starts_with('-') && !flag.contains('=') && !argument.starts_with('-'));
        if let Some(flag) = flag.filter(|flag| is_secret_name(flag) && !is_path(argument)) {
            return self.keep(server, flag, argument);
        }
        let named = argument.split_once(['=', ':']).filter(|(name, _)| !name.contains(['/', '$', '@']));
        match named {
            Some((name, value)) if is_secret_name(name) && !value.is_empty() && !is_path(value) => {
                format!("{}{}", &argument[..=name.len()], self.keep(server, name, value))
            }
            _ if may_hold_secret(argument) => self.keep(server, "argument", argument),
            _ => argument.to_owned(),
        }
    }

    pub fn query(&mut self, server: &str, query: &str) -> String {
        let mut moved = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            let decoded = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            match self.variable(server, name, &decoded) {
                kept if kept == decoded => pair.to_owned(),
                variable => format!("{}{variable}", &pair[..pair.len() - value.len()]),
            }
        };
        query.split('&').map(&mut moved).collect::<Vec<_>>().join("&")
    }

    fn keep(&mut self, server: &str, about: &str, value: &str) -> String {
        // Not a name that the user's shell may have, as its variables come before the vault's.
        let spelt = format!("imported_{server}_{}", about.trim_start_matches('-')).to_ascii_uppercase();
        let spelt = spelt.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let mut names =
            (1..).map(|count| if count == 1 { spelt.clone() } else { format!("{spelt}_{count}") });
        let name = names
            .find(|name| !self.values.contains_key(name) && !self.settings.contains(&format!("${{{name}}}")))
            .unwrap_or_default();
        self.values.insert(name.clone(), value.to_owned().into());
        format!("${{{name}}}")
    }

    pub fn values(&self) -> &Variables {
        &self.values
    }
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || name.split(['_', '-']).any(|word| word == "pat")
}

fn is_path(text: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| text.starts_with(start))
        || (text.starts_with('/')
            && std::path::Path::new(text).ancestors().any(|it| it.parent().is_some() && it.exists()))
}

/// A long run of letters and digits, or an address with a password or a query.
pub fn may_hold_secret(text: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= 20
            && run.contains(|it: char| it.is_ascii_digit())
            && run.contains(|it: char| it.is_ascii_alphabetic())
    };
    let is_uuid = |run: &str| run.len() == 36 && run.chars().all(|it| it == '-' || it.is_ascii_hexdigit());
    let has_login = text.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
    let is_named = is_path(text.rsplit('=').next().unwrap_or(text));
    has_login
        || (!is_named
            && (text.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random)
                || text.split(['/', '=']).any(is_uuid)))
}
