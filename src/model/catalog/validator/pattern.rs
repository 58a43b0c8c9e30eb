//! How far a schema's regular expression means the same to the gateway as to its author, who may
//! have written it for JavaScript, Python, Go or any other engine.

use serde_json::{Value, json};

use crate::base::json::Object;

/// Matches text on which engines disagree about `\w`, `\d`, `\s`, `\b` or `.`.
pub const BEYOND_ASCII: &str = r"[^\t\n -~]";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Same,
    /// The same for text that does not match [`BEYOND_ASCII`].
    SameForAscii,
    Unknown,
}

impl Reading {
    pub fn of(pattern: &str) -> Self {
        let compiles = || jsonschema::options().offline().build(&json!({"pattern": pattern})).is_ok();
        common_syntax(pattern).filter(|_| compiles()).unwrap_or(Self::Unknown)
    }
}

/// The regular expressions in a schema's own keywords.
pub fn patterns(schema: &Object) -> impl Iterator<Item = &str> {
    let names = schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
    names.map(String::as_str).chain(schema.get("pattern").and_then(Value::as_str))
}

pub fn is_javascript(pattern: &str) -> bool {
    jsonschema::draft7::is_valid(&json!({"format": "regex"}), &json!(pattern))
}

/// None if the pattern has anything but the syntax that all engines share.
fn common_syntax(pattern: &str) -> Option<Reading> {
    // Between slashes, it is a literal of the author's language.
    if pattern.starts_with("/^") {
        return None;
    }
    let mut reading = Reading::Same;
    let mut in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match (character, in_class) {
            ('\\', _) => match characters.next()? {
                'w' | 'W' | 'd' | 'D' | 's' | 'S' => reading = Reading::SameForAscii,
                'b' | 'B' if !in_class => reading = Reading::SameForAscii,
                'n' | 'r' | 't' => {}
                escaped if escaped.is_ascii_punctuation() && !matches!(escaped, '<' | '>') => {}
                _ => return None,
            },
            ('.', false) => reading = Reading::SameForAscii,
            // An empty class, or a class that holds `]`.
            ('[', false) if rest.starts_with(']') || rest.starts_with("^]") => return None,
            ('[', false) => in_class = true,
            (']', true) => in_class = false,
            // POSIX classes, and operations on sets.
            ('[', true) => return None,
            ('&' | '-' | '~' | '|', true) if rest.starts_with(character) => return None,
            // Flags, named groups and lookaround.
            ('(', false) if rest.starts_with('?') && !rest.starts_with("?:") => return None,
            // Open-ended and possessive repetition.
            ('{', false) if rest.starts_with(',') => return None,
            ('*' | '+' | '?' | '}', false) if rest.starts_with('+') => return None,
            _ => {}
        }
    }
    Some(reading)
}
