//! A caller that an author describes, in a test case or to `explain`.

use crate::base::error::{Error, Result};
use crate::model::identity::{Caller, ClientId, IdentityFlags, Surface};

/// How the call arrives. What is left out follows from the rest.
pub struct Arrival {
    pub surface: Option<Surface>,
    /// What `context.via.model` is to be.
    pub model: Option<bool>,
    pub client: Option<ClientId>,
}

/// A caller that the gateway could have: any other would test nothing real.
pub fn described(flags: &IdentityFlags, Arrival { surface, model, client }: Arrival) -> Result<Caller> {
    let has_chain = !flags.hops.is_empty() || flags.agent_account.is_some();
    let surface = surface.unwrap_or(match model {
        _ if client.is_some() => Surface::Http,
        Some(true) if !has_chain => Surface::Mcp,
        _ => Surface::Cli,
    });
    let mut caller = flags.caller(surface, None)?;
    let is_local = matches!(surface, Surface::Cli | Surface::Mcp);
    if client.is_some() && (caller.account().is_none() || is_local && !has_chain) {
        return Err(Error::invalid(
            "only an actor with a token has a `client`: one on the surface `http`, or an agent of its workflow",
        ));
    }
    caller.client = client;
    match model {
        Some(stated) if stated != caller.may_be_a_model() => Err(Error::invalid(format!(
            "`model` cannot be {stated} for this caller: it is true with a hop, with an agent account, \
             and over MCP or HTTP without `management`"
        ))),
        _ => Ok(caller),
    }
}
