//! Finding out whether a caller is blocked. The guardrail `blocked` then does the denying.

use std::sync::Arc;

use super::state::{ReadCx, RunKind};
use crate::base::error::{Error, Result};
use crate::model::identity::Caller;

impl ReadCx {
    /// Whether [`Self::note_block`] would not wait for the network.
    pub(super) fn knows_of_blocks(&self) -> bool {
        let store = self.gate.store();
        !store.is_postgres()
            || self.caller.account().is_none_or(|account| store.kept_block(account).is_some())
    }

    /// For a handler that has been outside the store, while its caller may have been erased.
    pub fn fail_if_blocked(&self) -> Result<()> {
        match self.caller.account().map(|account| self.store()?.is_blocked(account)).transpose()? {
            Some(true) => Err(Error::conflict("the account was blocked meanwhile")),
            _ => Ok(()),
        }
    }

    /// A server asks once for all of its calls. No transaction may be open.
    pub(super) fn learn_of_blocks(&self) -> Result<()> {
        if self.run == RunKind::Task && !self.knows_of_blocks() {
            self.gate.store().keep_blocks()
        } else {
            Ok(())
        }
    }

    pub(super) fn note_block(&mut self) -> Result<()> {
        let Some(account) = self.caller.account() else { return Ok(()) };
        let store = self.gate.store();
        let is_blocked = store.kept_block(account).map_or_else(|| self.store()?.is_blocked(account), Ok)?;
        if is_blocked != self.caller.is_blocked {
            let mut caller = Caller::clone(&self.caller);
            caller.is_blocked = is_blocked;
            self.caller = Arc::new(caller);
        }
        Ok(())
    }
}
