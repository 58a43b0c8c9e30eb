//! One of a site's policies as the warnings read it, and what they read it against.

use std::collections::BTreeSet;
use std::ops::Range;

use cedar_policy::{Policy, PrincipalConstraint};
use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, PatternElem};

use crate::base::error::Result;
use crate::model::catalog::{Action, Catalog};
use crate::model::config::GateConfig;
use crate::policy::diagnosis::Vocabulary;
use crate::policy::index::{Entry, PolicyIndex};
use crate::policy::source::PolicyFile;
use crate::policy::{Problem, validate};
use crate::policy::{Rulebook, syntax};

/// The policies that are not built in.
pub fn site(policy_index: &PolicyIndex) -> impl Iterator<Item = (&Entry, &PolicyFile)> {
    policy_index
        .entries
        .iter()
        .map(|entry| (entry, &policy_index.files[entry.file]))
        .filter(|(_, file)| !file.builtin)
}

/// What a site's policies are read against.
pub struct SiteFacts<'a> {
    pub config: &'a GateConfig,
    pub catalog: &'a Catalog,
    pub words: Vocabulary,
    pub attribute_names: BTreeSet<String>,
}

impl<'a> SiteFacts<'a> {
    pub fn of(Rulebook { config, catalog, .. }: &'a Rulebook) -> Self {
        Self { config, catalog, words: Vocabulary::of(catalog), attribute_names: attribute_names(catalog) }
    }
}

pub struct SitePolicy<'a> {
    pub entry: &'a Entry,
    pub file: &'a PolicyFile,
    pub policy: &'a Policy,
    /// When it matches, its scope included.
    pub condition: Expr,
}

impl<'a> SitePolicy<'a> {
    pub fn all(policy_index: &'a PolicyIndex) -> Result<Vec<Self>> {
        let read = |(entry, file): (&'a Entry, &'a PolicyFile)| {
            let policy = policy_index.policy(entry)?;
            Ok(Self { entry, file, policy, condition: syntax::condition(policy) })
        };
        site(policy_index).map(read).collect()
    }

    pub fn actions<'c>(&self, catalog: &'c Catalog) -> impl Iterator<Item = &'c Action> {
        self.entry.actions(catalog)
    }

    /// Every expression in it, at any depth.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.condition.subexpressions()
    }

    /// Whether it reads this chain of attributes, such as `context.claims`.
    pub fn reads(&self, path: &str) -> bool {
        self.expressions().filter_map(syntax::path).any(|read| read == path)
    }

    /// Whether it has the test `holder has attribute`.
    pub fn tests(&self, holder: &str, attribute: &str) -> bool {
        self.expressions().filter_map(syntax::tested).any(|(own, name)| own == holder && name == attribute)
    }

    /// Each literal that a chain of attributes is compared with: alone, or as a member of a set.
    pub fn compared_literals(&self) -> Vec<(String, BinaryOp, &Literal)> {
        let mut found = Vec::new();
        for expression in self.expressions() {
            let ExprKind::BinaryApp { op, arg1, arg2 } = expression.expr_kind() else { continue };
            for (chain, other) in [(arg1, arg2), (arg2, arg1)] {
                let members = match other.expr_kind() {
                    ExprKind::Set(members) => &members[..],
                    _ => std::slice::from_ref(&**other),
                };
                found.extend(members.iter().filter_map(|member| match member.expr_kind() {
                    ExprKind::Lit(literal) => Some((syntax::path(chain)?, *op, literal)),
                    _ => None,
                }));
            }
        }
        found
    }

    /// Each `like` on a chain of attributes, with the pattern's `*`s.
    pub fn patterns(&self) -> impl Iterator<Item = (String, String)> {
        self.expressions().filter_map(|expression| {
            let ExprKind::Like { expr, pattern } = expression.expr_kind() else { return None };
            let character = |element: &PatternElem| match element {
                PatternElem::Char(character) => *character,
                PatternElem::Wildcard => '*',
            };
            Some((syntax::path(expr)?, pattern.iter().map(character).collect()))
        })
    }

    pub fn problem(&self, place: Range<usize>, message: impl ToString, help: impl ToString) -> Problem {
        Problem { help: Some(help.to_string()), ..Problem::new(self.file, place, message) }
    }

    pub fn place_of_word(&self, word: &str) -> Range<usize> {
        validate::narrowed(self.file, &self.entry.span, word)
    }

    pub fn place_of_effect(&self) -> Range<usize> {
        self.place_of_word(&self.policy.effect().to_string())
    }

    /// Where the text stands in quotes, past the annotations, or else the whole policy.
    pub fn place_of_text(&self, text: &str) -> Range<usize> {
        let code = self.place_of_effect().start..self.entry.span.end;
        validate::narrowed(self.file, &code, &format!("{text:?}"))
    }
}

/// Whether the policy's scope is for the operator alone, or else for accounts alone. None if it is for both.
pub fn is_for_operator(policy: &Policy) -> Option<bool> {
    match policy.principal_constraint() {
        PrincipalConstraint::Any => None,
        PrincipalConstraint::Is(name) | PrincipalConstraint::IsIn(name, _) => {
            Some(name.basename() == "Operator")
        }
        PrincipalConstraint::Eq(uid) | PrincipalConstraint::In(uid) => {
            Some(uid.type_name().basename() == "Operator")
        }
    }
}

/// Every attribute's name in the schema, the arguments of the actions included.
fn attribute_names(catalog: &Catalog) -> BTreeSet<String> {
    let name = |before: &str| {
        let before = before.trim_end_matches('?');
        let name = before
            .strip_suffix('"')
            .map_or_else(|| before.rsplit([' ', '\n']).next(), |name| name.rsplit('"').next());
        name.map(str::to_owned)
    };
    catalog.cedar_schema().split(':').filter_map(name).collect()
}
