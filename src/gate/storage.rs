//! The bounds on what an account and a tenant may add to the store.

use super::state::CallState;
use crate::base::error::{Error, Result};
use crate::base::{json, limits};
use crate::model::records::holder::Holder;
use crate::model::records::interaction::Interaction;

/// It needs the owner's write lock.
pub fn require_room_for(state: &CallState, raised: &Interaction) -> Result<()> {
    let (count, bytes) =
        state.transaction.read()?.open_interactions(raised.actor.as_ref(), state.situation.now)?;
    let size = json::text(raised)?.len();
    let within_limits = limits::OPEN_INTERACTIONS
        .check("the account", count + 1)
        .and(limits::OPEN_INTERACTION_BYTES.check("the account", bytes + size));
    within_limits.map_err(|full| Error::conflict(format!("{full}; a person must answer some first")))?;
    require_room(state, size)
}

/// An account without a tenant counts alone.
pub fn require_room(state: &CallState, more: usize) -> Result<()> {
    let limit = state.situation.rules.config.limits.storage_per_tenant;
    let Some((limit, account)) = limit.zip(state.situation.caller.account()) else { return Ok(()) };
    let holder = account.tenant_id.clone().map_or_else(|| Holder::Account(account.clone()), Holder::Tenant);
    if state.transaction.read()?.bytes_of(&holder)? + more as u64 > limit.0 {
        return Err(Error::conflict(format!(
            "the tenant's records are at `limits.storage_per_tenant`, {} bytes; delete some first",
            limit.0
        )));
    }
    Ok(())
}
