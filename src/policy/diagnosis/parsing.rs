//! Says what was typed, where Cedar's parser says only that it was unexpected.

use super::vocabulary::Vocabulary;
use crate::policy::Problem;

/// `text` is the file's. The vocabulary is made only if it is needed.
pub fn of_parse_error(problem: Problem, text: &str, words: impl FnOnce() -> Vocabulary) -> Problem {
    let rest = text.get(problem.span.start..).unwrap_or_default();
    if problem.message == "invalid token"
        && let Some(character) = rest.chars().next()
        && let Some((message, help)) = stray(character)
    {
        let span = problem.span.start..problem.span.start + character.len_utf8();
        return Problem { span, message, help: Some(help.to_owned()), ..problem };
    }
    let before = text.get(..problem.span.start).unwrap_or_default();
    let ends_a_policy = problem.help.as_deref().is_some_and(|help| help.contains("`;`"));
    let help = match between(&problem.message, "unexpected token `", "`") {
        Some("and" | "AND") => Some("write `&&`".to_owned()),
        Some("or" | "OR") => Some("write `||`".to_owned()),
        _ if ["endsWith", "startsWith", "matches", "includes"]
            .iter()
            .any(|it| problem.message.contains(it)) =>
        {
            Some(r#"text is matched with `like`, as in `context.path.name like "*.pem"`"#.to_owned())
        }
        _ if rest.starts_with("/*") => Some("a comment starts with `//` and ends with its line".to_owned()),
        _ if before.trim_end().ends_with(" not") => Some("write `!` for `not`".to_owned()),
        Some("@") if ends_a_policy => Some("end the policy before this one with `;`".to_owned()),
        Some("(") if before.trim_end().ends_with("permit") || before.trim_end().ends_with("forbid") => {
            Some("end the policy before this one with `;`".to_owned())
        }
        None if ends_a_policy => Some("end the policy with `;`".to_owned()),
        _ => {
            let variable = problem.message.strip_prefix("invalid variable: ");
            variable.and_then(|name| words().place_of(name)).map(|meant| format!("did you mean `{meant}`?"))
        }
    };
    Problem { help: help.or(problem.help), ..problem }
}

/// The characters that word processors, chat programs and other languages bring in.
fn stray(character: char) -> Option<(String, &'static str)> {
    let code = u32::from(character);
    Some(match character {
        '“' | '”' | '„' | '‘' | '’' | '«' | '»' | '″' | '＂' => (
            format!("`{character}` is a curly quote"),
            "use straight double quotes (\"), here and in the rest of the file",
        ),
        '#' => ("`#` does not start a comment".to_owned(), "a comment starts with `//`"),
        '`' => {
            ("a backtick is not Cedar".to_owned(), "remove Markdown's fences, and put text in double quotes")
        }
        '"' => ("this text has no closing quote".to_owned(), "end it with a straight double quote (\")"),
        '\u{ad}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{feff}' => (format!("there is an invisible character here, U+{code:04X}"), "delete it"),
        '\0' => ("there is a NUL character here".to_owned(), "save the file as UTF-8"),
        _ if character.is_control() => {
            (format!("there is a control character here, U+{code:04X}"), "delete it")
        }
        _ if !character.is_ascii() => (
            format!("`{character}` (U+{code:04X}) can stand only in quotes or in a comment"),
            "type its plain ASCII form",
        ),
        _ => return None,
    })
}

/// The part of a message that follows `before`, up to `after`.
pub fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}
