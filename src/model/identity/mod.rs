//! Who is calling: the host's authenticated actor, the agents between, and the surface used.

mod account;
mod acting;
mod application;
mod caller;
mod flags;
mod party;
mod stored;
#[cfg(test)]
mod tests;
mod token;
mod via;

pub use account::{Account, Actor, TenantId, UserId};
pub use acting::ActingIdentity;
pub use application::{AccountFacts, ApplicationData, RuleName, TenantRules};
pub use caller::{Caller, ClientId, ConversationId, Surface, WorkflowId};
pub use flags::IdentityFlags;
pub use party::Party;
pub use stored::{PIN_VARIABLE, StoredCaller};
pub use token::BearerToken;
pub use via::{AgentName, GrantScope, Origin};
