//! Rewords the validator's errors: one error for one mistake, with its fix.
//!
//! Cedar checks a policy once for each kind of request in its scope, and reports each failure.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cedar_policy::ValidationError;

use super::parsing::between;
use super::vocabulary::Vocabulary;
use crate::base::spelling::suggestion;
use crate::model::catalog::Catalog;
use crate::policy::Problem;

/// One of Cedar's errors, and where it points.
pub type Finding<'a> = (&'a ValidationError, Problem);

/// The mistakes behind all the errors in one policy. `text` is its file's.
pub fn of_policy(
    findings: Vec<Finding<'_>>,
    text: &str,
    catalog: &Catalog,
    words: &Vocabulary,
) -> Vec<Problem> {
    let mut by_place: BTreeMap<_, Vec<Finding<'_>>> = BTreeMap::new();
    for finding in findings {
        let Problem { span, message, .. } = &finding.1;
        let place = (span.start, span.end, attribute_in(message).map(str::to_owned));
        by_place.entry(place).or_default().push(finding);
    }
    let mut mistakes = HashSet::new();
    let mut problems = Vec::new();
    for mut findings in by_place.into_values() {
        findings.sort_by(|one, other| one.1.message.cmp(&other.1.message));
        let Some((error, first)) = findings.first() else { continue };
        let code = text.get(first.span.clone()).unwrap_or_default();
        let reworded = match error {
            ValidationError::UnrecognizedActionId(_) => unknown_action(&first.message, catalog),
            ValidationError::UnrecognizedEntityType(_) => unknown_type(&first.message, words),
            ValidationError::InvalidEnumEntity(_) => unknown_member(&first.message, words),
            ValidationError::UnexpectedType(_) if first.message.ends_with("saw decimal") => Some((
first.message.clone(),
r#"decimals are compared with `.greaterThan(decimal("0.7"))`, `.lessThan(…)` and their `OrEqual` forms"#.to_owned(),
)),
ValidationError::IncompatibleTypes(_) => unlike_types(&first.message, code, words),
            ValidationError::UnsafeAttributeAccess(_) | ValidationError::UnsafeOptionalAttributeAccess(_) => {
                missing_attribute(&findings, code, words)
            }
            _ => None,
        };
        let problem = match reworded {
            Some((message, help)) => Problem { message, help: Some(help), ..first.clone() },
            None => first.clone(),
        };
        // One wrong operator makes both of its operands the wrong type.
        let mistake = match (error, &problem.help) {
            (ValidationError::UnexpectedType(_), Some(help)) => format!("{}: {help}", problem.line),
            _ => format!("{}: {:?}", problem.message, problem.help),
        };
        if mistakes.insert(mistake) {
            problems.push(problem);
        }
    }
    problems
}

/// A message and its help. None leaves Cedar's own.
type Reworded = Option<(String, String)>;

/// The known name that was probably meant.
fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    between(&suggestion(name, known), "`", "`?").map(str::to_owned)
}

fn unknown_action(message: &str, catalog: &Catalog) -> Reworded {
    let name = between(message, "`Action::\"", "\"`")?;
    let known: Vec<_> = catalog.actions().map(|action| &*action.name).chain(catalog.groups()).collect();
    // Clients show `animus.subject.get` as `animus_subject_get`, and people leave prefixes out.
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], ".");
    let ends_so = |known: &&str| format!(".{}", plain(known)).ends_with(&format!(".{}", plain(name)));
    let mut meant: Vec<_> = known.iter().copied().filter(ends_so).map(str::to_owned).collect();
    if meant.is_empty() {
        let group = name.strip_prefix("animus.").unwrap_or(name).trim_end_matches(['.', '*']);
        if catalog.groups().contains(group) {
            let help = format!("for all the actions of a group, write `action in Action::\"{group}\"`");
            return Some((format!("there is no action `{name}`"), help));
        }
        let prefixed = || nearest(&format!("animus.{name}"), known.iter().copied());
        meant.extend(nearest(name, known.iter().copied()).or_else(prefixed));
    }
    let meant: Vec<_> = meant.iter().take(3).map(|name| format!("`Action::\"{name}\"`")).collect();
    let help = match meant.is_empty() {
        true => {
            "`animus policy schema` lists the actions; an upstream's tools are there once pinned".to_owned()
        }
        false => format!("did you mean {}?", meant.join(" or ")),
    };
    Some((format!("there is no action `{name}`"), help))
}

fn unknown_type(message: &str, words: &Vocabulary) -> Reworded {
    let name = between(message, "entity type `", "`")?;
    let ending: Vec<_> = words.entities().filter(|known| known.ends_with(name)).collect();
    let help = match nearest(name, words.entities().chain(["Action"])) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if !ending.is_empty() => format!("did you mean one of `{}`?", ending.join("`, `")),
        None => {
            "a user is `Account::\"tenant/user\"`, an agent is `context.via.agent`, and groups and roles \
                 are in `context.claims`; `animus policy schema` lists the types"
                .to_owned()
        }
    };
    Some((format!("there is no entity type `{name}`"), help))
}

fn unknown_member(message: &str, words: &Vocabulary) -> Reworded {
    let (name, member) = between(message, "entity `", "\"`")?.split_once("::\"")?;
    let members = words.members(name)?;
    let help = match nearest(member, members.iter().map(String::as_str)) {
        Some(meant) => format!("did you mean `{name}::\"{meant}\"`?"),
        None => format!("its values are \"{}\"", members.join("\", \"")),
    };
    Some((format!("`{name}` has no value \"{member}\""), help))
}

/// Mostly text in quotes, compared with something that is not text.
fn unlike_types(message: &str, code: &str, words: &Vocabulary) -> Reworded {
    let types = between(message, "the types ", " are not compatible")?.split_once(" and ")?;
    if let ("Account", "Operator") | ("Operator", "Account") = types {
        let help = "write `principal is Account` in the scope, or `principal is Account && …` before this";
        return Some(("`principal` can be the operator here, who is no account".to_owned(), help.to_owned()));
    }
    let (("String", other) | (other, "String")) = types else { return None };
    let spelt = |text: &str| match (other, words.members(other)) {
        (_, Some(members)) => {
            let member = nearest(text, members.iter().map(String::as_str))?;
            Some(format!("{other}::\"{member}\""))
        }
        ("Bool" | "True" | "False", _) => {
            text.to_lowercase().parse::<bool>().ok().map(|flag| flag.to_string())
        }
        ("Long", _) => text.parse::<i64>().ok().map(|number| number.to_string()),
        ("decimal" | "datetime" | "duration", _) => Some(format!("{other}(\"{text}\")")),
        ("Account", _) if !text.contains('/') => Some(format!("Account::\"TENANT/{text}\"")),
        _ if other == "Action" || words.entities().any(|known| known == other) => {
            Some(format!("{other}::\"{text}\""))
        }
        _ => None,
    };
    let fix =
        |(position, part): (usize, &str)| if position % 2 == 0 { Some(part.to_owned()) } else { spelt(part) };
    let is_plain = code.contains('"') && !code.contains('\\') && !code.contains("::");
    let fixed = code.split('"').enumerate().map(fix).collect::<Option<String>>().filter(|_| is_plain);
    let help = match (fixed, words.members(other)) {
        (Some(fixed), _) => format!("write `{fixed}`"),
        (None, Some(members)) => {
            format!("write `{other}::\"…\"`, with one of \"{}\"", members.join("\", \""))
        }
        (None, None) if other.starts_with("Set<") => {
            "to look for a member of a set, use `.contains(…)`".to_owned()
        }
        (None, None) => return None,
    };
    Some((message.to_owned(), help))
}

/// The last name of the attribute that one of Cedar's messages is about.
fn attribute_in(message: &str) -> Option<&str> {
    let path = between(message, "attribute `", "`")?;
    match path.strip_suffix("\"]") {
        Some(indexed) => indexed.rsplit("[\"").next(),
        None => path.rsplit('.').next(),
    }
}

/// A chain such as `context.approval.by` reads an attribute that some or all of the requests in
/// scope lack. Cedar points at the whole chain, whichever of its steps that is.
fn missing_attribute(findings: &[Finding<'_>], chain: &str, words: &Vocabulary) -> Reworded {
    let name = attribute_in(&findings.first()?.1.message)?;
    let ends_there = |(at, step): &(usize, &str)| {
        !chain[at + step.len()..].starts_with(|next: char| next.is_alphanumeric() || next == '_')
    };
    let (dotted, indexed) = (format!(".{name}"), format!("[\"{name}\"]"));
    let (at, step) = chain.match_indices(&dotted).chain(chain.match_indices(&indexed)).find(ends_there)?;
    let (holder, code) = (chain[..at].trim(), &chain[..at + step.len()]);
    let test = step.trim_matches(['.', '[', ']']);
    let guard = format!("test for it first: `{holder} has {test} && …`");
    let is_optional =
        |(error, _): &Finding<'_>| matches!(error, ValidationError::UnsafeOptionalAttributeAccess(_));
    // An argument that no action in scope has is reported before Cedar is asked.
    if findings.iter().any(is_optional)
        || holder.starts_with("context.input")
        || ["context.path", "context.destination", "context.item", "context.command"].contains(&code)
    {
        return Some((
            format!("`{code}` is absent from some of the requests that this policy covers"),
            guard,
        ));
    }
    let holders = words.holders(holder, name);
    if let [first, ..] = holders[..] {
        let lacking: BTreeSet<_> = findings
            .iter()
            .filter_map(|(_, problem)| between(&problem.message, "entity type `", "`"))
            .collect();
        let lacking = Vec::from_iter(lacking).join("`, `");
        return Some((
            format!("`{holder}` can be of type `{lacking}` here, which has no `{name}`"),
            format!("narrow the scope, as with `{holder} is {first}`, or {guard}"),
        ));
    }
    let offered = findings.iter().filter_map(|(_, problem)| between(problem.help.as_deref()?, "mean `", "`"));
    let meant = nearest(name, offered).map(|name| format!("{holder}.{name}"));
    let help = match meant.or_else(|| words.place_of(name)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "`animus policy schema` lists what a policy can read".to_owned(),
    };
    Some((format!("`{holder}` has no attribute `{name}`"), help))
}
