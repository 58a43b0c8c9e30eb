//! The kinds of caller. Every real caller is of exactly one.

use cedar_policy::pst::UnaryOp;
use schemars::JsonSchema;
use serde::Serialize;

use super::known::Known;
use super::term::Term;
use crate::base::newtypes::{ClosedSet, closed_set};
use crate::model::catalog::Catalog;
use crate::model::identity::Surface;

closed_set! {
    pub CallerRole {
        /// An account, with no agent in its chain.
        User = "user",
        /// An agent that works for a user, or has an account of its own.
        Agent = "agent",
        Operator = "operator",
        OperatorAgent = "operator-agent",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub struct CallerKind {
    who: CallerRole,
    surface: Surface,
    /// A person drives the MCP client.
    management: bool,
    /// On how many kinds of surface such a caller can be.
    #[serde(skip)]
    places: usize,
}

impl CallerKind {
    pub fn all(catalog: &Catalog) -> Vec<Self> {
        let of_role = |&who| {
            let both =
                move |surface| [true, false].map(|management| Self { who, surface, management, places: 0 });
            let kinds = Vec::from_iter(catalog.surfaces().flat_map(both).filter(|kind| match kind.surface {
                Surface::Mcp => !(kind.management && kind.has_chain()),
                Surface::Cli => !kind.management,
                Surface::Http => !kind.management && !kind.is_operators(),
                Surface::Api => !kind.management && kind.who == CallerRole::User,
            }));
            let places = kinds.len();
            kinds.into_iter().map(move |kind| Self { places, ..kind })
        };
        CallerRole::ALL.iter().flat_map(of_role).collect()
    }

    pub fn is_operators(self) -> bool {
        matches!(self.who, CallerRole::Operator | CallerRole::OperatorAgent)
    }

    fn has_chain(self) -> bool {
        matches!(self.who, CallerRole::Agent | CallerRole::OperatorAgent)
    }

    /// What every call of such a caller has in common.
    pub fn known(self, tenant: Option<&str>) -> Known {
        let via = Term::via();
        let is_model = self.has_chain() || (self.surface.speaks_mcp() && !self.management);
        let mut known = Known::default();
        known.set(via.get("surface"), Term::entity(Surface::NAME, self.surface.as_str()));
        known.set(via.get("management"), Term::Bool(self.management));
        known.set(via.get("model"), Term::Bool(is_model));
        known.set(via.has("agent"), Term::Bool(self.has_chain()));
        if self.has_chain() {
            known.set(Term::Unary(UnaryOp::IsEmpty, via.get("agents").into()), Term::Bool(false));
        } else {
            known.set(via.get("hops"), Term::Long(0));
            known.set(via.get("agents"), Term::Set(Vec::new()));
        }
        if self.who != CallerRole::Agent {
            known.set(via.get("agent_account"), Term::Bool(false));
        }
        // A workflow's agent keeps the client of whoever started it, on any surface.
        if self.who != CallerRole::Agent && matches!(self.surface, Surface::Cli | Surface::Mcp) {
            known.set(via.has("client"), Term::Bool(false));
        }
        if self.is_operators() {
            known.set(Term::Principal, Term::entity("Operator", "operator"));
            known.set(Term::Context.get("claims"), Term::Set(Vec::new()));
        } else if let Some(tenant) = tenant {
            known.set(Term::Principal.get("tenant"), Term::entity("Tenant", tenant));
        }
        known
    }

    fn place(self) -> &'static str {
        match (self.surface, self.management) {
            (Surface::Cli, _) => "on the command line",
            (Surface::Mcp, true) => "over MCP with --management",
            (Surface::Mcp, false) => "over MCP",
            (Surface::Http, _) => "over HTTP",
            (Surface::Api, _) => "over the API",
        }
    }
}

/// One phrase for each role among the kinds, such as "A user, over MCP or over HTTP".
pub fn phrases(kinds: &[CallerKind]) -> Vec<String> {
    let phrase = |role: &CallerRole| {
        let places: Vec<_> = kinds.iter().filter(|kind| kind.who == *role).map(|kind| kind.place()).collect();
        let who = match role {
            CallerRole::User => "A user",
            CallerRole::Agent => "A user's agent",
            CallerRole::Operator => "The operator",
            CallerRole::OperatorAgent => "The operator's agent",
        };
        let is_everywhere = kinds.iter().any(|kind| kind.who == *role && kind.places == places.len());
        Some(match places.split_last()? {
            _ if is_everywhere => format!("{who}, on any surface"),
            (only, []) => format!("{who}, {only}"),
            (last, others) => format!("{who}, {} or {last}", others.join(", ")),
        })
    };
    CallerRole::ALL.iter().filter_map(phrase).collect()
}
