//! One HTML page for a reviewer. It holds everything that it shows, and the template escapes it.

use askama::Template;

use super::listing::Listed;
use super::matrix::{Cell, Matrix, Role};
use super::proofs::Proofs;
use super::wording::list;
use crate::catalog::{Catalog, Gap};
use crate::error::{Error, Result};
use crate::newtypes::ClosedSet;
use crate::records::ActionName;
use crate::records::Time;
use crate::records::audit::{AuditRecord, PolicyName};

#[derive(Template)]
#[template(path = "report.html")]
pub struct Report<'a> {
    pub written: Time,
    pub policy_set_hash: &'a str,
    pub catalog: &'a Catalog,
    pub policies: &'a [Listed],
    pub matrix: &'a Matrix,
    /// The proofs, or why there are none.
    pub proofs: &'a Result<Proofs>,
    /// Newest first.
    pub denials: &'a [AuditRecord],
}

struct GapRow<'a> {
    id: &'static str,
    reason: &'a str,
    actions: Vec<&'a ActionName>,
}

impl Report<'_> {
    pub fn html(&self) -> Result<String> {
        self.render().map_err(Error::internal)
    }

    fn roles(&self) -> &'static [Role] {
        Role::ALL
    }

    fn gaps(&self) -> Vec<GapRow<'_>> {
        let row = |gap: &Gap| {
            let id = gap.as_str();
            let forbid = self.policies.iter().find(|policy| *policy.id == *id);
            let actions = self.catalog.actions().filter(|action| action.is_in(id));
            GapRow {
                id,
                reason: forbid.and_then(|policy| policy.reason.as_deref()).unwrap_or_default(),
                actions: actions.map(|action| &action.name).collect(),
            }
        };
        Gap::ALL.iter().map(row).collect()
    }

    fn answer(&self, cell: &Cell) -> &'static str {
        cell.answer.map_or("none", ClosedSet::as_str)
    }

    fn deciding(&self, cell: &Cell) -> String {
        self.positions(cell.policies.iter().map(|policy| &policy.id))
    }

    /// The policies, beside the deciding ones, that could change the answer.
    fn open(&self, cell: &Cell) -> String {
        self.positions(
            cell.depends_on.iter().filter(|name| cell.policies.iter().all(|policy| policy.id != **name)),
        )
    }

    /// The page refers to a policy by its position, so that no id has to be made safe for a script.
    fn positions<'n>(&self, names: impl IntoIterator<Item = &'n PolicyName>) -> String {
        let found =
            names.into_iter().filter_map(|name| self.policies.iter().position(|policy| policy.id == *name));
        found.map(|position| position.to_string()).collect::<Vec<_>>().join(" ")
    }

    /// What the grid's filter searches, beside the action's name.
    fn policy_names(&self, cells: &[Cell]) -> String {
        let names = cells
            .iter()
            .flat_map(|cell| cell.policies.iter().map(|policy| &policy.id).chain(&cell.depends_on));
        list(names.collect::<std::collections::BTreeSet<_>>())
    }
}
