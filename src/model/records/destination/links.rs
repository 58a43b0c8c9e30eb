//! The links in a text, as a mail program or a Markdown viewer might find them.

use aho_corasick::AhoCorasick;
use linkify::{LinkFinder, LinkKind};

use super::{Address, LONGEST};
use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::base::newtypes::clip;

const LINKS: Limit = Limit::new(1024, "1,024 links");

/// Whatever begins like a link and cannot be read as one is an `other`.
pub fn links(text: &str) -> Result<Vec<Address>> {
    static STARTS: std::sync::LazyLock<Result<AhoCorasick>> = std::sync::LazyLock::new(|| {
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(["http:", "https:", "://", "//", r"\\", r"/\", r"\/"])
            .map_err(Error::internal)
    });
    let mut finder = LinkFinder::new();
    finder.url_must_have_scheme(false);
    let mut found = Vec::new();
    let mut add = |link: Option<Address>| {
        found.extend(link);
        LINKS.check("the text", found.len())
    };
    // Each start is read by itself, so that one link cannot hide another.
    for mark in STARTS.as_ref().map_err(Clone::clone)?.find_iter(text) {
        let (before, after) = (&text[..mark.start()], &text[mark.end()..]);
        let in_word = |letter: char| letter.is_ascii_alphanumeric();
        add(match &text[mark.range()] {
            _ if after.is_empty() || after.starts_with(char::is_whitespace) => None,
            "://" => Some(link_at(&finder, &text[before.trim_end_matches(in_word).len()..], "")),
            scheme if scheme.ends_with(':') => Some(link_at(&finder, &text[mark.start()..], "")),
            _ if before.ends_with(|last| in_word(last) || last == ':') => None,
            // Two slashes begin a link if a host follows, and otherwise most likely a comment.
            _ => {
                let host =
                    clip(after, 256).split(|letter: char| letter.is_whitespace() || letter == '/').next();
                host.filter(|host| host.trim_end_matches('.').contains('.'))
                    .map(|_| link_at(&finder, after, "https://"))
            }
        })?;
    }
    for link in finder.links(text).filter(|link| *link.kind() == LinkKind::Url) {
        let written = link.as_str();
        let has_scheme = written.split('/').next().is_some_and(|first| first.ends_with(':'));
        // `notes.md` is far more often a file than a host, and has no room for data.
        let has_room = written.contains(['/', '?', '#']) || written.matches('.').count() > 1;
        add((!has_scheme && has_room).then(|| link_at(&finder, &text[link.start()..], "https://")))?;
    }
    Ok(found)
}

/// The link that the text starts with.
fn link_at(finder: &LinkFinder, text: &str, scheme: &str) -> Address {
    let word = clip(text, LONGEST + 1).split(char::is_whitespace).next().unwrap_or_default();
    let read = finder.links(word).next().filter(|link| link.start() == 0).and_then(|link| {
        let whole = format!("{scheme}{}", link.as_str());
        let has_path = whole.split_once("://")?.1.contains(['/', '?', '#']);
        Address::url(&whole).filter(|_| has_path || ends_the_host(&word[link.end()..]))
    });
    read.unwrap_or_else(|| Address::other(word))
}

/// Whether no reader could take what follows a link for more of its host.
fn ends_the_host(rest: &str) -> bool {
    let before_path = rest.split('/').next().unwrap_or_default();
    let before_markup = before_path.split(['<', '>', ']']).next().unwrap_or_default();
    !before_path.contains('@') && !before_markup.contains(char::is_alphanumeric)
}
