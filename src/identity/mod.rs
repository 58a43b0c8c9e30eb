//! Who is calling: the host's authenticated actor, the agents between, and the surface used.

mod account;
mod acting;
mod caller;
mod flags;
mod pin;
#[cfg(test)]
mod tests;
mod via;

pub use account::{Account, Actor, TenantId, UserId};
pub use acting::ActingIdentity;
pub use caller::{Caller, Surface, WorkflowId};
pub use flags::IdentityFlags;
pub use pin::{Inherited, Pin};
pub use via::{AgentName, GrantScope, Origin};
