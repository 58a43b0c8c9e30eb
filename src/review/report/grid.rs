//! The matrix as the page shows it: in groups, with each policy as its position on the page.

use std::collections::{BTreeMap, HashMap};

use super::denial_causes;
use crate::base::error::Result;
use crate::base::newtypes::{ClosedSet, clip};
use crate::gate::ReadOnlyGate;
use crate::model::catalog::{Action, Audience};
use crate::model::identity::{Account, Actor};
use crate::model::records::ActionName;
use crate::model::records::audit::PolicyName;
use crate::policy::Rulebook;
use crate::review::answer::Answer;
use crate::review::candidate::Judges;
use crate::review::listing::Listed;
use crate::review::matrix::{Cell, Matrix, Role};

/// An upstream's description of a tool can be pages long.
const LONGEST_DESCRIPTION: usize = 400;

pub struct Grid {
    pub(super) owner: Account,
    pub(super) groups: BTreeMap<Group, Vec<GridRow>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    Upstream,
    Client,
    ActorBound,
    OperatorOnly,
    Gap,
}

pub(super) struct GridRow {
    /// The action's position in the catalog.
    pub position: usize,
    pub action: ActionName,
    pub about: String,
    pub cells: Vec<GridCell>,
}

pub(super) struct GridCell {
    pub caller: Role,
    answer: Option<Answer>,
    starred: bool,
    pub deciding: Vec<usize>,
    /// The further action that those policies decide, if not the row's own.
    pub further: Option<ActionName>,
    /// The policies, beside the deciding ones, that could change the answer.
    pub open: Vec<usize>,
}

impl Grid {
    pub fn new(gate: &ReadOnlyGate, rules: &Rulebook, policies: &[Listed], owner: &Actor) -> Result<Self> {
        let matrix_of = |rules: &Rulebook| Matrix::new(&Judges::new(gate, rules)?, owner);
        let matrix = matrix_of(rules)?;
        let unapproved =
            denial_causes::without_approvals(gate, rules)?.as_ref().map(matrix_of).transpose()?;
        let unapproved = unapproved.as_ref().unwrap_or(&matrix);
        let positions =
            policies.iter().enumerate().map(|(position, policy)| (&policy.id, position)).collect();

        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (position, (row, unapproved)) in matrix.rows.iter().zip(&unapproved.rows).enumerate() {
            let action = rules.action(&row.action)?;
            let cells = row.cells.iter().zip(&unapproved.cells);
            let about = clip(&action.description, LONGEST_DESCRIPTION);
            groups.entry(Group::of(action)).or_default().push(GridRow {
                position,
                action: row.action.clone(),
                about: format!("{about}{}", if about == action.description { "" } else { "…" }),
                cells: cells.map(|(cell, unapproved)| GridCell::new(cell, unapproved, &positions)).collect(),
            });
        }
        Ok(Self { owner: matrix.owner.clone(), groups })
    }

    pub(super) fn actions(&self) -> usize {
        self.groups.values().map(Vec::len).sum()
    }
}

impl Group {
    fn of(action: &Action) -> Self {
        match action.declaration.map(|declaration| declaration.audience) {
            None => Self::Upstream,
            Some(Audience::ActorBound | Audience::Person) => Self::ActorBound,
            Some(Audience::Client(_)) => Self::Client,
            Some(Audience::OperatorOnly) => Self::OperatorOnly,
            Some(Audience::Gap(_)) => Self::Gap,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Upstream => "Upstream tools",
            Self::Client => "A client's own tools",
            Self::ActorBound => "Built-in tools",
            Self::OperatorOnly => "The operator's tools",
            Self::Gap => "Gaps",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Client => "asked about by a hook or a run, and denied unless a site policy permits them",
            Self::Upstream => "denied unless a site policy permits them",
            Self::ActorBound => "allowed on one's own records unless a policy forbids them",
            Self::OperatorOnly => "audit, policy review and upkeep",
            Self::Gap => "closed to accounts, as they cannot keep accounts apart",
        }
    }
}

impl GridCell {
    /// `unapproved` is the same cell without the forbids that ask for an approval.
    fn new(cell: &Cell, unapproved: &Cell, positions: &HashMap<&PolicyName, usize>) -> Self {
        let is_denied_anyway = cell.answer == Some(Answer::Deny) && unapproved.answer == cell.answer;
        let blamed = if is_denied_anyway { unapproved } else { cell };
        let position = |name: &PolicyName| positions.get(name).copied();
        let deciding: Vec<_> = blamed.policies.iter().filter_map(|policy| position(&policy.id)).collect();
        let open = cell.depends_on.iter().filter_map(position).filter(|open| !deciding.contains(open));
        Self {
            caller: cell.caller,
            answer: cell.answer,
            starred: cell.to_string().ends_with('*'),
            further: blamed.further.clone(),
            open: open.collect(),
            deciding,
        }
    }

    pub fn answer(&self) -> &'static str {
        self.answer.map_or("none", ClosedSet::as_str)
    }

    pub fn word(&self) -> &'static str {
        self.answer.map_or("n/a", ClosedSet::as_str)
    }

    pub fn star(&self) -> &'static str {
        if self.starred { "*" } else { "" }
    }
}
