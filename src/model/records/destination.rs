//! Where a call sends data. An address that two parsers could read in two ways is never known.

pub mod links;
#[cfg(test)]
mod tests;

use email_address::EmailAddress;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::base::error::{Error, Result};
use crate::base::newtypes::{clip, closed_set, text_type};

closed_set! {
    pub DestinationKind { Email = "email", Url = "url", Other = "other" }
}

/// One address, normalized. Only `Other` has no host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub kind: DestinationKind,
    pub value: String,
    pub host: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    #[serde(flatten)]
    pub address: Address,
    /// The argument that it was found in.
    pub argument: String,
    pub known: bool,
    /// Whether the account's own list has it.
    pub is_trusted: bool,
    /// The audit trail has only a hash of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hashed: bool,
}

text_type!(
    /// An address, `*@host` or `*@*.host` for mail; a URL, `host` or `*.host` for URLs.
    pub AddressPattern,
    "a known destination",
    check_pattern
);

const LONGEST: usize = 4096;

impl Address {
    /// The addresses in one argument: a URL, or mail addresses with commas between them.
    pub fn read(text: &str) -> Vec<Self> {
        let mailboxes = || text.split(',').map(|mailbox| Self::mailbox(mailbox.trim_matches(' '))).collect();
        Self::url(text).map(|url| vec![url]).or_else(mailboxes).unwrap_or_else(|| vec![Self::other(text)])
    }

    pub fn other(text: &str) -> Self {
        Self { kind: DestinationKind::Other, value: text.to_owned(), host: None }
    }

    pub fn can_be_known(&self) -> bool {
        self.host.is_some() || is_plain_name(&self.value)
    }

    /// The host and each of its parents. An IP address has none.
    pub fn domains(&self) -> Vec<&str> {
        match self.host.as_deref() {
            Some(host) if matches!(Host::parse(host), Ok(Host::Domain(_))) => {
                std::iter::successors(Some(host), |name| Some(name.split_once('.')?.1)).collect()
            }
            host => host.into_iter().collect(),
        }
    }

    /// The host must be the very letters that stand between `//` and the port or the path. That
    /// leaves out user names, escapes, backslashes and the many spellings of an IP address.
    fn url(text: &str) -> Option<Self> {
        let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || letter == '\\';
        let url = Url::parse(text).ok().filter(|_| text.len() <= LONGEST && !text.contains(is_odd))?;
        let (scheme, rest) = text.split_once("://")?;
        let authority = rest.split(['/', '?', '#']).next()?;
        let written = match authority.rsplit_once(':') {
            Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
            _ => authority,
        };
        let host = plain_host(written).filter(|host| url.host_str() == Some(host))?;
        (["http", "https", "ws", "wss", "ftp"].contains(&url.scheme())
            && scheme.eq_ignore_ascii_case(url.scheme()))
        .then(|| Self { kind: DestinationKind::Url, value: url.into(), host: Some(host) })
    }

    /// `a@b`, or `Name <a@b>` with a name that no parser takes for an address or a list.
    fn mailbox(text: &str) -> Option<Self> {
        let (name, address) =
            text.strip_suffix('>').and_then(|rest| rest.split_once('<')).unwrap_or(("", text));
        let name = name.trim_end_matches(' ');
        let name = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name);
        let (local, domain) = address.split_once('@')?;
        // `%` and `!` ask a server to pass mail on, and quotes and comments can hide an `@`.
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || " .'-_".contains(letter))
            && local.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-'".contains(&byte))
            && EmailAddress::is_valid_local_part(local);
        let host =
            plain_host(domain).filter(|host| is_plain && matches!(Host::parse(host), Ok(Host::Domain(_))))?;
        Some(Self {
            kind: DestinationKind::Email,
            value: format!("{}@{host}", local.to_ascii_lowercase()),
            host: Some(host),
        })
    }
}

/// The host in ASCII, if reading it changed nothing but its letter case and its encoding.
fn plain_host(written: &str) -> Option<String> {
    let written = written.to_ascii_lowercase();
    let Host::Domain(ascii) = Host::parse(&written).ok()? else {
        return Some(Host::parse(&written).ok()?.to_string()).filter(|address| *address == written);
    };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_as_written = ascii == written
        || (url::quirks::domain_to_unicode(&ascii) == written && written.chars().all(is_settled));
    (is_as_written && ascii.len() <= 253 && ascii.split('.').all(is_label)).then_some(ascii)
}

/// Whether every version of IDNA encodes the letter alike: Latin, Greek, Cyrillic, kana, Han and
/// Hangul of long standing. A host with any other must be written in its `xn--` form.
fn is_settled(letter: char) -> bool {
    letter.is_ascii()
        || matches!(letter, 'à'..='ž' | 'ά'..='ρ' | 'σ'..='ώ' | 'а'..='џ' | 'ぁ'..='ん' | 'ァ'..='ヶ' | 'ー' | '一'..='龥' | '가'..='힣')
}

impl AddressPattern {
    pub fn matches(&self, address: &Address) -> bool {
        let Some(host) = &address.host else { return is_plain_name(self) && **self == address.value };
        let covers = |pattern: &str| match pattern.strip_prefix('*') {
            Some(ending) => host.ends_with(ending),
            None => host.eq_ignore_ascii_case(pattern),
        };
        **self == address.value
            || match self.strip_prefix("*@") {
                Some(pattern) => address.kind == DestinationKind::Email && covers(pattern),
                None => address.kind == DestinationKind::Url && covers(self),
            }
    }
}

/// Such as a channel or an account number. No parser could take it for an address somewhere else.
fn is_plain_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"#+_- ".contains(&byte);
    (1..=256).contains(&text.len()) && text.trim() == text && text.bytes().all(is_plain)
}

fn check_pattern(what: &str, text: String) -> Result<String> {
    if is_plain_name(&text) {
        return Ok(text);
    }
    let wildcard =
        ["*@*.", "*@", "*.", ""].into_iter().find(|start| text.starts_with(start)).unwrap_or_default();
    let of_host = plain_host(&text[wildcard.len()..]).map(|host| format!("{wildcard}{host}"));
    let exact = || Address::url(&text).or_else(|| Address::mailbox(&text)).map(|address| address.value);
    of_host.or_else(exact).ok_or_else(|| {
        Error::invalid(format!(
            "`{}` cannot be {what}: write a mail address, `*@example.com`, a URL, `example.com`, `*.example.com` or a plain name",
            clip(&text, 128)
        ))
    })
}
