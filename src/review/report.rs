//! One HTML page for a reviewer. It holds everything that it shows, and the template escapes it.

mod denial_causes;
mod denials;
mod grid;

use std::borrow::Borrow;
use std::path::Path;

use askama::Template;

pub use denials::Denials;
pub use grid::Grid;

use super::answer::Answer;
use super::listing::Listed;
use super::matrix::Role;
use super::outside::outside_the_proof;
use super::proofs::{Proof, ProofStatus, Proofs};
use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::base::visible;
use crate::model::catalog::Gap;
use crate::model::config::Project;
use crate::model::records::{ActionName, Time};
use crate::policy::Citation;
use crate::policy::Rulebook;

/// The page refers to a policy by its position in `policies`, so that no id has to be made safe
/// for a link or a script.
#[derive(Template)]
#[template(path = "report.html")]
pub struct Report<'a> {
    pub written: Time,
    /// The folder of policies that was tried in place of the site's.
    pub candidate: Option<&'a Path>,
    pub rules: &'a Rulebook,
    pub project: &'a Project,
    /// In the order of the rules' index.
    pub policies: &'a [Listed],
    pub grid: &'a Grid,
    /// The proofs, or why there are none.
    pub proofs: &'a Result<Proofs>,
    pub denials: &'a Denials,
}

struct GapRow<'a> {
    position: usize,
    policy: &'a Listed,
    actions: Vec<&'a ActionName>,
}

impl Report<'_> {
    /// Invisible characters are written out in the whole page, so that no field can be missed.
    pub fn html(&self) -> Result<String> {
        Ok(visible::escaped(&self.render().map_err(Error::internal)?.replace("\r\n", "\n")))
    }

    fn invariants(&self) -> impl Iterator<Item = &Proof> {
        self.proofs.iter().flat_map(|proofs| &proofs.invariants)
    }

    fn failed(&self) -> Vec<&Proof> {
        self.invariants().filter(|proof| proof.status != ProofStatus::Proved).collect()
    }

    fn proved(&self) -> Vec<&Proof> {
        self.invariants().filter(|proof| proof.status == ProofStatus::Proved).collect()
    }

    fn outside_the_proof(&self) -> Vec<String> {
        outside_the_proof(self.rules, self.project)
    }

    fn roles(&self) -> &'static [Role] {
        Role::ALL
    }

    fn answers(&self) -> &'static [Answer] {
        Answer::ALL
    }

    fn gaps(&self) -> Vec<GapRow<'_>> {
        let row = |gap: &Gap| {
            let id = gap.as_str();
            let (position, policy) =
                self.policies.iter().enumerate().find(|(_, policy)| *policy.id == *id)?;
            let actions = self.rules.catalog.actions().filter(|action| action.is_in(id));
            Some(GapRow { position, policy, actions: actions.map(|action| &action.name).collect() })
        };
        Gap::ALL.iter().filter_map(row).collect()
    }

    /// The site's policies come first, as a reviewer has not seen those before.
    fn policy_groups(&self) -> [(&'static str, Vec<(usize, &Listed)>); 2] {
        let (builtin, own) = self.policies.iter().enumerate().partition(|(_, policy)| policy.builtin);
        let title = if self.candidate.is_some() { "The candidate's" } else { "This site's" };
        [(title, own), ("Built in", builtin)]
    }

    /// One digit for each action of the catalog: 1 if it is in the policy's scope.
    fn scope(&self, position: usize) -> String {
        let entry = self.rules.policy_index.entries.get(position);
        let covered =
            self.rules.catalog.actions().map(|action| entry.is_some_and(|entry| entry.covers(action)));
        covered.map(|covered| if covered { '1' } else { '0' }).collect()
    }

    fn position_of(&self, cited: &Citation) -> Option<usize> {
        self.policies.iter().position(|policy| policy.id == cited.id)
    }

    /// `2026-01-05 12:00:00 UTC`
    fn clock(&self, time: impl Borrow<Time>) -> String {
        let exact = time.borrow().to_string().replace('T', " ");
        format!("{} UTC", exact.split('.').next().unwrap_or_default())
    }
}
