//! Whose records a query may return, and whose a write transaction has to itself.

use crate::model::identity::{Account, Caller, Party};

/// The records that a query may return. This is a second wall: it narrows, and never allows.
#[derive(Debug, Clone, Copy)]
pub enum Reach<'a> {
    Everything,
    /// One account's records, or those without an owner.
    Partition(Option<&'a Account>),
}

/// The records that nobody else may change while a write transaction is open. SQLite has one lock
/// for the whole file, which covers each of these; there the scope only says whose turn it takes.
#[derive(Debug, Clone, Copy)]
pub enum Lock<'a> {
    Project,
    /// The records of every user of this account's tenant.
    TenantOf(&'a Account),
    Account(&'a Account),
    /// The MCP sessions.
    Sessions,
    /// Which workflows have a runner.
    WorkflowTurns,
    /// None but those that its statements change. For a write that depends on no earlier read.
    Rows,
}

impl<'a> Reach<'a> {
    pub fn of(caller: &'a Caller) -> Self {
        if caller.is_operator() { Self::Everything } else { Self::Partition(caller.account()) }
    }

    /// A condition on `owner` and the value of its `?1`. One query with an `OR` would use no index.
    pub(super) fn condition(self) -> (&'static str, Option<String>) {
        match self {
            Self::Everything => ("?1 IS NULL", None),
            Self::Partition(owner) => ("owner = ?1", Some(partition(owner))),
        }
    }
}

impl<'a> Lock<'a> {
    /// The lock for one owner's records. Those without an owner are the project's.
    pub fn of(owner: Option<&'a Account>) -> Self {
        owner.map_or(Self::Project, Self::Account)
    }

    pub(super) fn party(self) -> Party {
        match self {
            Self::Project | Self::Sessions | Self::WorkflowTurns | Self::Rows => Party::Operator,
            Self::TenantOf(account) | Self::Account(account) => Party::of(Some(account)),
        }
    }
}

/// The value of the `owner` column.
pub(super) fn partition(owner: Option<&Account>) -> String {
    owner.map(Account::key).unwrap_or_default()
}
