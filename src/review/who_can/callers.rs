//! The kinds of caller. Every real caller is of exactly one.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::newtypes::{ClosedSet, closed_set};
use crate::model::catalog::Catalog;
use crate::model::identity::Surface;
use crate::policy::partial::AGENT_CHAIN;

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

    /// What every call of such a caller has in common, as Cedar.
    pub fn facts(self, tenant: Option<&str>) -> String {
        let Self { surface, management, .. } = self;
        let is_model = self.has_chain() || (surface.speaks_mcp() && !management);
        let via = format!(
            "context.via.surface == Surface::\"{surface}\" && context.via.management == {management} && \
             context.via.model == {is_model}"
        );
        let no_chain = "!(context.via has agent) && context.via.hops == 0 && context.via.agents == []";
        let in_tenant = tenant.map(|tenant| format!("principal.tenant == Tenant::{tenant:?}"));
        let facts = [
            Some(&*via),
            Some(if self.has_chain() { AGENT_CHAIN } else { no_chain }),
            (self.who != CallerRole::Agent).then_some("!context.via.agent_account"),
            // A workflow's agent keeps the client of whoever started it, on any surface.
            (self.who != CallerRole::Agent && matches!(surface, Surface::Cli | Surface::Mcp))
                .then_some("!(context.via has client)"),
            self.is_operators()
                .then_some(r#"principal == Operator::"operator" && context.claims == []"#)
                .or(in_tenant.as_deref()),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(" && ")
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
