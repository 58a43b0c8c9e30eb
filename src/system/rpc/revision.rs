//! The revisions of MCP.

use rmcp::model::ProtocolVersion;

use crate::base::error::Result;
use crate::base::json;
use crate::base::newtypes::closed_set;

closed_set! {
    pub Revision {
        November2024 = "2024-11-05",
        March2025 = "2025-03-26",
        June2025 = "2025-06-18",
        November2025 = "2025-11-25",
        July2026 = "2026-07-28",
    }
}

impl Revision {
    pub const NEWEST: Self = Self::July2026;
    pub const NEWEST_WITH_SESSIONS: Self = Self::November2025;

    pub fn version(self) -> Result<ProtocolVersion> {
        json::typed(json::value(&self)?)
    }

    /// Whether a client begins with `initialize`. In later revisions each request stands alone.
    pub fn has_sessions(self) -> bool {
        self <= Self::NEWEST_WITH_SESSIONS
    }
}
