//! Who can do what: every action against each kind of caller.

mod render;
mod star;

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

pub use render::MatrixFormat;

use super::answer::{self, Answer};
use super::candidate::Judges;
use super::sample;
use super::steps::{self, NoRecords};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::newtypes::{ClosedSet, closed_set};
use crate::model::catalog::Action;
use crate::model::identity::{Account, Actor, Caller, IdentityFlags, Surface};
use crate::model::records::ActionName;
use crate::model::records::access::{AccessRequest, Resource, ResourceType};
use crate::model::records::audit::PolicyName;
use crate::policy::Citation;
use crate::policy::Rulebook;

closed_set! {
    pub Role {
        Owner = "owner",
        SameTenant = "same tenant",
        OtherTenant = "other tenant",
        Unowned = "unowned",
        Agent = "agent",
        UnattendedAgent = "unattended agent",
        Operator = "operator",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Matrix {
    /// Whose records the actions are tried on.
    pub owner: Account,
    pub rows: Vec<Row>,
}

#[derive(Serialize, JsonSchema)]
pub struct Row {
    pub action: ActionName,
    pub cells: Vec<Cell>,
}

#[derive(Serialize, JsonSchema)]
pub struct Cell {
    pub caller: Role,
    /// Where the call arrives.
    pub surface: Surface,
    /// Null where there is no such call: some resources always have an owner.
    pub answer: Option<Answer>,
    /// The deciding policies, for a plain record and plain arguments.
    pub policies: Vec<Citation>,
    /// The further action whose denial gave the answer, if it was not the row's own.
    pub further: Option<ActionName>,
    /// Policies that could answer otherwise for other arguments, attributes, claims or times, or for
    /// an agent with another name, chain or surface.
    pub depends_on: Vec<PolicyName>,
}

impl Role {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Owner => "the record's owner, on the portal's command line",
            Self::SameTenant => "another user of the owner's tenant, on the command line",
            Self::OtherTenant => "a user of the same name in another tenant, on the command line",
            Self::Unowned => "an actor on the command line, on a record that has no owner",
            Self::Agent => "the owner's agent, over MCP",
            Self::UnattendedAgent => "the owner's agent, started by a schedule, over MCP",
            Self::Operator => "the operator, whose subjects are the unowned ones, on the command line",
        }
    }

    pub fn surface(self) -> Surface {
        if self.is_agent() { Surface::Mcp } else { Surface::Cli }
    }

    /// The title of its column.
    pub fn heading(self) -> String {
        format!("{self} ({})", self.surface())
    }

    fn is_agent(self) -> bool {
        matches!(self, Self::Agent | Self::UnattendedAgent)
    }

    fn caller(self, owner: &Actor) -> Result<Caller> {
        let (user, tenant) = (owner.account().user_id(), owner.account().tenant_id());
        let actor = match self {
            Self::SameTenant => Some(Actor::new(if user == "bob" { "alice" } else { "bob" }, tenant, &[])?),
            Self::OtherTenant => {
                Some(Actor::new(user, Some(if tenant == Some("globex") { "acme" } else { "globex" }), &[])?)
            }
            Self::Operator => None,
            Self::Owner | Self::Unowned | Self::Agent | Self::UnattendedAgent => Some(owner.clone()),
        };
        let flags = IdentityFlags {
            actor,
            agent_id: self.is_agent().then(|| "assistant".parse()).transpose()?,
            grant_scope: (self == Self::UnattendedAgent).then(|| "schedule:nightly".to_owned()),
            ..IdentityFlags::default()
        };
        flags.caller(self.surface(), None)
    }

    fn resource(self, action: &Action, owner: &Account) -> Result<Option<Resource>> {
        let stored = action.named_record().is_some_and(|record| record != ResourceType::Subject);
        let kind = action.resource_type(self == Self::Operator);
        let owner = match self {
            Self::Unowned => None,
            Self::Operator if !stored => None,
            _ => Some(owner),
        };
        let id = (kind == ResourceType::SharedUpstream).then(|| action.family());
        sample::facts(kind, owner)?.map(|facts| sample::resource(facts, id)).transpose()
    }
}

impl Matrix {
    pub fn new(judges: &Judges<'_>, owner: &Actor) -> Result<Self> {
        let mut rows = Vec::new();
        for action in judges.site.catalog.actions() {
            let rules = judges.of(&action.name);
            let cells = Role::ALL.iter().map(|role| Cell::new(rules, action, *role, owner));
            rows.push(Row { action: action.name.clone(), cells: cells.collect::<Result<_>>()? });
        }
        Ok(Self { owner: owner.account().clone(), rows })
    }
}

impl Cell {
    fn new(rules: &Rulebook, action: &Action, role: Role, owner: &Actor) -> Result<Self> {
        let Some(resource) = role.resource(action, owner.account())? else {
            return Ok(Self {
                caller: role,
                surface: role.surface(),
                answer: None,
                further: None,
                policies: Vec::new(),
                depends_on: Vec::new(),
            });
        };
        let caller = sample::with_plain_facts(role.caller(owner)?, action);
        let plain = sample::question(action, &caller, Some(resource), Object::new())?;
        let question = AccessRequest { path: action.takes_paths.then(|| sample::path("example")), ..plain };
        let steps = steps::stated(rules, &caller, question.clone(), &mut NoRecords)?;
        let finding = answer::settle(rules, &caller, &steps)?
            .ok_or_else(|| Error::internal("a plain call has an answer"))?;
        Ok(Self {
            caller: role,
            surface: role.surface(),
            answer: Some(finding.answer),
            further: finding.further.filter(|further| *further != action.name),
            policies: finding.verdict.policies,
            depends_on: star::depends_on(rules, &caller, question)?,
        })
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.depends_on.is_empty() { "" } else { "*" };
        write!(f, "{}{mark}", self.answer.map_or("n/a", ClosedSet::as_str))
    }
}
