//! Turns policy files into a library, or into the list of what is wrong with them.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use cedar_policy::{
    ActionConstraint, Policy, PolicyId, PolicySet, Schema, ValidationError, ValidationMode,
    ValidationWarning, Validator,
};

use super::diagnosis::{self, Finding, Vocabulary};
use super::index::{Entry, PolicyIndex, named};
use super::problem::Problem;
use super::scoped;
use super::source::PolicyFile;
use super::{conditions, context_use};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::spelling::suggestion;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::{Action, Catalog};
use crate::model::config::Project;

pub struct Checked {
    /// The policies that parsed. Nothing may be decided with them unless there are no errors.
    pub policy_index: PolicyIndex,
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The policies that their types alone show to match no request.
    pub impossible: Vec<Problem>,
}

pub fn schema(catalog: &Catalog) -> Result<Schema> {
    let (schema, _warnings) =
        Schema::from_cedarschema_str(&catalog.cedar_schema()).map_err(Error::internal)?;
    Ok(schema)
}

/// What is wrong with the site's groups, labels and counters. Nothing may be decided unless it is empty.
pub fn settings(catalog: &Catalog) -> Result<Vec<Error>> {
    let mut errors = catalog.misnamed_members();
    for (label, file) in conditions::files(catalog) {
        let Checked { policy_index, errors: problems, impossible, .. } = check(vec![file], catalog)?;
        let fault = match problems.first() {
            Some(Problem { message, help: Some(help), .. }) => format!("{message} ({help})"),
            Some(Problem { message, .. }) => message.clone(),
            None if policy_index.entries.len() != 1 => "it must be one condition".to_owned(),
            None if !impossible.is_empty() => "it holds for no call of the label's tools".to_owned(),
            None => continue,
        };
        errors.push(Error::unavailable(format!(
            "{}: the label `{label}`: `when`: {fault}",
            Project::GATE_CONFIG
        )));
    }
    Ok(errors)
}

/// Parses every file, and validates a site's. A test validates the built-in ones.
pub fn check(files: Vec<PolicyFile>, catalog: &Catalog) -> Result<Checked> {
    let mut errors = Vec::new();
    let entries: Vec<_> = files
        .iter()
        .enumerate()
        .flat_map(|(position, file)| parse(position, file, catalog, &mut errors))
        .collect();
    let policy_index = PolicyIndex::new(files, entries);

    let mut places: HashMap<&PolicyId, (&PolicyFile, &Entry)> = HashMap::new();
    let mut site = Vec::new();
    let mut misreading = HashSet::new();
    for entry in &policy_index.entries {
        let (file, policy) = (&policy_index.files[entry.file], policy_index.policy(entry)?);
        if let Some((first, _)) = places.get(policy.id()) {
            let message = format!("the @id `{}` is already used in {}", policy.id(), first.name);
            errors.push(Problem::new(file, entry.span.clone(), message));
            continue;
        }
        places.insert(policy.id(), (file, entry));
        if !file.builtin {
            let unreadable = unreadable_input(policy, file, entry, catalog)?;
            misreading.extend((!unreadable.is_empty()).then(|| policy.id()));
            errors.extend(unreadable);
            site.push(entry);
        }
    }

    let mut warnings = Vec::new();
    let mut impossible = Vec::new();
    if !site.is_empty() {
        site = scoped::doubtful(&policy_index, &site, catalog)?;
    }
    if !site.is_empty() {
        let result =
            Validator::new(schema(catalog)?).validate(&policy_index.set_of(site)?, ValidationMode::Strict);
        let place = |id: &PolicyId| places.get(id).copied().ok_or_else(|| Error::internal("no such policy"));
        let mut by_policy: HashMap<&PolicyId, Vec<Finding<'_>>> = HashMap::new();
        for error in result.validation_errors() {
            let (file, entry) = place(error.policy_id())?;
            let problem = Problem::from_cedar(file, error, entry.span.clone());
            // An argument that Cedar misses has been reported already, with the reason.
            let is_echo = matches!(error, ValidationError::UnsafeAttributeAccess(_))
                && ["`input", "`item", "`usage"].iter().any(|root| problem.message.contains(root))
                && misreading.contains(error.policy_id());
            if !is_echo {
                by_policy.entry(error.policy_id()).or_default().push((error, problem));
            }
        }
        let words = LazyCell::new(|| Vocabulary::of(catalog));
        for (id, findings) in by_policy {
            errors.extend(diagnosis::of_policy(findings, &place(id)?.0.text, catalog, &words));
        }
        for warning in result.validation_warnings() {
            let (file, entry) = place(warning.policy_id())?;
            let problem = Problem::from_cedar(file, warning, entry.span.clone());
            match warning {
                ValidationWarning::ImpossiblePolicy(_) => impossible.push(Problem {
                    help: Some("its scope or its conditions rule out every request".to_owned()),
                    ..Problem::new(
                        file,
                        entry.span.clone(),
                        format!("`{}` can match nothing", warning.policy_id()),
                    )
                }),
                // Such a policy is also impossible.
                ValidationWarning::InvalidActionApplication(_) => {}
                _ => warnings.push(problem),
            }
        }
    }
    for problems in [&mut errors, &mut warnings] {
        problems.sort_by(|one, other| {
            (&one.file, one.span.start, &one.message).cmp(&(&other.file, other.span.start, &other.message))
        });
        problems.dedup();
    }
    Ok(Checked { policy_index, errors, warnings, impossible })
}

fn parse(position: usize, file: &PolicyFile, catalog: &Catalog, errors: &mut Vec<Problem>) -> Vec<Entry> {
    let set = match PolicySet::from_str_with_depth_limit(&file.text, limits::POLICY_DEPTH.max) {
        Ok(set) => set,
        Err(failures) => {
            let problems = failures.iter().map(|failure| Problem::from_cedar(file, failure, 0..0));
            let words = || Vocabulary::of(catalog);
            errors.extend(problems.map(|problem| diagnosis::of_parse_error(problem, &file.text, words)));
            return Vec::new();
        }
    };
    for template in set.templates() {
        let start = file.text.find(&template.to_string()).unwrap_or_default();
        errors.push(Problem::new(
            file,
            start..start,
            "templates (`?principal`, `?resource`) are not supported",
        ));
    }
    let mut entries = Vec::new();
    for policy in set.policies() {
        match policy.as_ref().loc() {
            Some(place) => entries.push(Entry::new(
                position,
                place.start()..place.end(),
                named(policy, file, place.start()),
                file.builtin,
            )),
            None => errors.push(Problem::new(file, 0..0, "a policy has no position in its file")),
        }
    }
    entries.sort_by_key(|entry| entry.span.start);
    entries
}

/// Cedar accepts `context.input has x` for any `x`, and a forbid behind it then never applies.
fn unreadable_input(
    policy: &Policy,
    file: &PolicyFile,
    entry: &Entry,
    catalog: &Catalog,
) -> Result<Vec<Problem>> {
    // A misspelt action is the mistake, and Cedar reports that.
    let named = match policy.action_constraint() {
        ActionConstraint::Any => Vec::new(),
        ActionConstraint::Eq(uid) => vec![uid],
        ActionConstraint::In(uids) => uids,
    };
    let is_known = |name: &str| {
        catalog.find(name).is_some()
            || catalog.actions().any(|action| action.is_in(name))
            || catalog.groups().contains(name)
    };
    if !named.iter().all(|uid| is_known(uid.id().unescaped())) {
        return Ok(Vec::new());
    }
    let mut problems = Vec::new();
    let mut reported: Vec<String> = Vec::new();
    'paths: for path in context_use::context_paths(policy)? {
        let Some((root, arguments)) = path.split_first() else { continue };
        let type_of: fn(&Action) -> Option<&CedarType> = match root.as_str() {
            "input" => |action| Some(&action.input_type),
            "item" => Action::item_type,
            "usage" if let [counter] = arguments => {
                problems.extend(unknown_counter(counter, file, entry, catalog));
                continue;
            }
            _ => continue,
        };
        let Some((last, parents)) = arguments.split_last() else { continue };
        let place = narrowed(file, &entry.span, last);
        // One error is enough for an argument, however many of its members are read.
        if reported.contains(&arguments[0]) {
            continue;
        }
        let mut problem = |message: String| {
            reported.push(arguments[0].clone());
            problems.push(Problem::new(file, place.clone(), message));
        };
        let shown = format!("`context.{}`", path.join("."));
        let (mut known, mut others) = (false, Vec::new());
        for action in entry.actions(catalog) {
            let Some(cedar_type) = type_of(action) else { continue };
            match cedar_type.at(arguments) {
                Some(CedarType::Opaque(why)) => {
                    problem(format!("policies cannot read {shown} of `{}`: {why}", action.name));
                    continue 'paths;
                }
                found => known |= found.is_some(),
            }
            if let Some(fields) = cedar_type.at(parents).and_then(CedarType::fields) {
                others.extend(fields.iter().map(|field| &*field.name));
            }
        }
        if !known {
            let hint = suggestion(last, others);
            let noun = if root == "item" { "an argument that `each` names" } else { "an argument" };
            problem(format!("{shown} is not {noun} of any action in this policy's scope{hint}"));
        }
    }
    Ok(problems)
}

fn unknown_counter(name: &str, file: &PolicyFile, entry: &Entry, catalog: &Catalog) -> Option<Problem> {
    let counters =
        || catalog.actions().take(1).flat_map(|action| &action.memory.counters).map(|it| &*it.name);
    counters().all(|counter| counter != name).then(|| {
        let message = format!("the settings have no counter `{name}`{}", suggestion(name, counters()));
        Problem::new(file, narrowed(file, &entry.span, name), message)
    })
}

/// Where a word stands in a policy's code, or else the whole policy.
pub fn narrowed(file: &PolicyFile, policy: &Range<usize>, word: &str) -> Range<usize> {
    let text = file.text.get(policy.clone()).unwrap_or_default();
    let is_code = |at: &usize| {
        let (before, after) = (&text[..*at], &text[at + word.len()..]);
        let line = before.rsplit('\n').next().unwrap_or_default();
        let in_word = |character: char| character.is_alphanumeric() || character == '_';
        !before.ends_with(in_word)
            && !after.starts_with(in_word)
            && !line.contains("//")
            && line.matches('"').count() % 2 == 0
    };
    let found = text.match_indices(word).map(|(at, _)| at).find(is_code);
    found.map_or(policy.clone(), |at| policy.start + at..policy.start + at + word.len())
}

impl Checked {
    /// The library, or the first error with its file and line.
    pub fn valid(self) -> Result<PolicyIndex> {
        let Some(Problem { file, line, message, help, .. }) = self.errors.first() else {
            return Ok(self.policy_index);
        };
        let help = help.as_ref().map(|help| format!(" ({help})")).unwrap_or_default();
        let details = serde_json::json!({"file": file, "line": line});
        Err(Error::unavailable(format!("{file}:{line}: {message}{help}")).with_details(details))
    }
}
