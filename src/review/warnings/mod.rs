//! Policies that are valid, and do not do what they seem to.

mod forbids;
mod permits;
mod slips;
mod spelling;
mod syntax;

use std::collections::BTreeSet;
use std::ops::Range;

use cedar_policy::pst::{Expr, Literal, Template};
use cedar_policy::{Policy, PrincipalConstraint, Schema, ValidationError, ValidationMode, Validator};

use crate::base::error::{Error, Result};
use crate::model::catalog::{Action, Catalog};
use crate::model::config::GateConfig;
use crate::policy::Rulebook;
use crate::policy::diagnosis::Vocabulary;
use crate::policy::index::{Entry, PolicyIndex};
use crate::policy::source::PolicyFile;
use crate::policy::validate::{self, Problem};
use permits::Permits;

/// Every warning about the site's policies. What could not be checked is added to `notes`.
pub fn all(rules: &Rulebook, notes: &mut Vec<String>) -> Result<Vec<Problem>> {
    let (schema, site) = (validate::schema(&rules.catalog)?, Surroundings::of(rules));
    let mut policies = SitePolicy::all(&rules.policy_index)?;
    let mut permits = Permits::new(rules, &schema)?;
    let mut problems = absent_entities(&rules.policy_index, &schema)?;
    for policy in &policies {
        problems.extend(slips::annotations(policy));
        problems.extend(slips::chain_for_model(policy, &site));
        problems.extend(slips::opens_tenant_audit(policy, &site));
        problems.extend(slips::wildcard_in_host(policy));
        problems.extend(forbids::never_asked(policy, &site));
        problems.extend(forbids::hides_instead_of_holding(policy, &site));
        problems.extend(permits.warning(policy)?);
    }
    // A test that is always false can deny everyone, and has its own warning.
    policies.retain(|policy| slips::absent_attributes(policy, &site).is_empty());
    problems.extend(forbids::lock_out_operator(&policies, rules)?);
    notes.extend(permits.note());
    Ok(problems)
}

/// The comparisons and tests, in a site's policies or invariants, that no request can satisfy.
pub fn unmatchable(policy_index: &PolicyIndex, rules: &Rulebook) -> Result<Vec<Problem>> {
    let site = Surroundings::of(rules);
    let of_policy = |policy: &SitePolicy<'_>| {
        [spelling::warnings(policy, &site), slips::absent_attributes(policy, &site)].concat()
    };
    Ok(SitePolicy::all(policy_index)?.iter().flat_map(of_policy).collect())
}

/// Deeper than any chain of entities in the schema.
const ANY_DEPTH: u32 = 16;

pub fn site(policy_index: &PolicyIndex) -> impl Iterator<Item = (&Entry, &PolicyFile)> {
    policy_index
        .entries
        .iter()
        .map(|entry| (entry, &policy_index.files[entry.file]))
        .filter(|(_, file)| !file.builtin)
}

/// Policies that look into an entity that they spell out. A request holds only its own entities,
/// while a solver takes every entity to be there.
pub fn absent_entities(policy_index: &PolicyIndex, schema: &Schema) -> Result<Vec<Problem>> {
    let policies = policy_index.set_of(site(policy_index).map(|(entry, _)| entry))?;
    let result =
        Validator::new(schema.clone()).validate_with_level(&policies, ValidationMode::Strict, ANY_DEPTH);
    let context_use =
        |error: &&ValidationError| matches!(error, ValidationError::EntityDerefLevelViolation(_));
    let readers: BTreeSet<_> =
        result.validation_errors().filter(context_use).map(ValidationError::policy_id).collect();
    let mut problems = Vec::new();
    for (entry, file) in site(policy_index) {
        let id = policy_index.policy(entry)?.id();
        if readers.contains(id) {
            let message =
                format!("`{id}` looks into an entity that it spells out, which a request need not hold");
            let help = "compare with `==` or `.contains`, and read attributes from `principal` or `resource`";
            problems.push(Problem {
                help: Some(help.to_owned()),
                ..Problem::new(file, entry.span.clone(), message)
            });
        }
    }
    Ok(problems)
}

/// What a site's policies are read against.
struct Surroundings<'a> {
    config: &'a GateConfig,
    catalog: &'a Catalog,
    words: Vocabulary,
    attribute_names: BTreeSet<String>,
}

impl<'a> Surroundings<'a> {
    fn of(Rulebook { config, catalog, .. }: &'a Rulebook) -> Self {
        Self {
            config,
            catalog,
            words: Vocabulary::of(catalog),
            attribute_names: slips::attribute_names(catalog),
        }
    }
}

struct SitePolicy<'a> {
    entry: &'a Entry,
    file: &'a PolicyFile,
    policy: &'a Policy,
    tree: Template,
}

impl<'a> SitePolicy<'a> {
    fn all(policy_index: &'a PolicyIndex) -> Result<Vec<Self>> {
        let read = |(entry, file): (&'a Entry, &'a PolicyFile)| {
            let policy = policy_index.policy(entry)?;
            Ok(Self { entry, file, policy, tree: policy.to_pst().map_err(Error::internal)?.body().clone() })
        };
        site(policy_index).map(read).collect()
    }

    fn actions<'c>(&self, catalog: &'c Catalog) -> impl Iterator<Item = &'c Action> {
        catalog.actions().filter(|action| self.entry.covers(action))
    }

    fn expressions(&self) -> Vec<&Expr> {
        syntax::expressions(&self.tree)
    }

    /// Whether it reads this chain of attributes, such as `context.claims`.
    fn reads(&self, path: &str) -> bool {
        self.expressions().into_iter().filter_map(syntax::path).any(|read| read == path)
    }

    /// Whether it has the test `holder has attribute`.
    fn tests(&self, holder: &str, attribute: &str) -> bool {
        self.expressions()
            .into_iter()
            .flat_map(syntax::tested)
            .any(|(own, name)| own == holder && name == attribute)
    }

    /// Whether its conditions name this entity type.
    fn names_type(&self, name: &str) -> bool {
        self.expressions().into_iter().any(|expression| match expression {
            Expr::Is { entity_type, .. } => entity_type.to_string() == name,
            Expr::Literal(Literal::EntityUID(uid)) => uid.ty.to_string() == name,
            _ => false,
        })
    }

    fn is_for_accounts_only(&self) -> bool {
        match self.policy.principal_constraint() {
            PrincipalConstraint::Any => false,
            PrincipalConstraint::Is(name) | PrincipalConstraint::IsIn(name, _) => {
                name.basename() != "Operator"
            }
            PrincipalConstraint::Eq(uid) | PrincipalConstraint::In(uid) => {
                uid.type_name().basename() != "Operator"
            }
        }
    }

    fn problem(&self, place: Range<usize>, message: impl ToString, help: impl ToString) -> Problem {
        Problem { help: Some(help.to_string()), ..Problem::new(self.file, place, message) }
    }

    fn place_of_word(&self, word: &str) -> Range<usize> {
        validate::narrowed(self.file, &self.entry.span, word)
    }

    fn place_of_effect(&self) -> Range<usize> {
        self.place_of_word(&self.policy.effect().to_string())
    }

    /// Where the text stands in quotes, past the annotations, or else the whole policy.
    fn place_of_text(&self, text: &str) -> Range<usize> {
        let code = self.place_of_effect().start..self.entry.span.end;
        validate::narrowed(self.file, &code, &format!("{text:?}"))
    }
}
