//! The stated limits. Input past one is refused with a message that names it.

use crate::base::error::{Error, Result};

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;

pub const ID: Limit = Limit::new(256, "256 bytes");
pub const CLAIMS: Limit = Limit::new(256, "256 claims");
pub const RESPONDERS: Limit = Limit::new(256, "256 responders");
pub const CHAIN: Limit = Limit::new(16, "16 agents");
pub const TITLE: Limit = Limit::new(KIB, "1 KiB");
pub const NOTE: Limit = Limit::new(16 * KIB, "16 KiB");
pub const BODY: Limit = Limit::new(MIB, "1 MiB");
pub const LABELS: Limit = Limit::new(100, "100 labels");
pub const PATHS: Limit = Limit::new(256, "256 paths");
pub const PATH: Limit = Limit::new(4096, "4096 bytes");
pub const BATCH: Limit = Limit::new(100, "100 items");
pub const MESSAGE: Limit = Limit::new(8 * MIB, "8 MiB");
pub const JSON_DEPTH: Limit = Limit::new(64, "64 levels of nesting");
pub const JSON_VALUES: Limit = Limit::new(250_000, "250,000 values");
pub const POLICY_DEPTH: Limit = Limit::new(100, "100 levels of nesting");
pub const TRANSCRIPT: Limit = Limit::new(64 * MIB, "64 MiB");
pub const FILE: Limit = Limit::new(4 * MIB, "4 MiB");
pub const OPEN_INTERACTIONS: Limit = Limit::new(1000, "1,000 open holds and questions");
pub const OPEN_INTERACTION_BYTES: Limit = Limit::new(16 * MIB, "16 MiB in open holds and questions");
pub const WAITING_WORKFLOWS: Limit = Limit::new(1000, "1,000 workflows that wait to start");
/// What the audit record of a call that was not allowed keeps of its arguments.
pub const REFUSED_ARGUMENTS: usize = 64 * KIB;

/// A message up to this size is handled on an async worker, and a larger one on another thread.
pub const SMALL_MESSAGE: usize = 64 * KIB;
/// A page of results ends once it has this many bytes. An MCP message holds its result twice.
pub const MCP_PAGE: usize = 2 * MIB;
pub const PAGE: usize = 16 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub max: usize,
    name: &'static str,
}

impl Limit {
    pub const fn new(max: usize, name: &'static str) -> Self {
        Self { max, name }
    }

    pub fn check(self, what: &str, size: usize) -> Result<()> {
        if size > self.max {
            return Err(self.exceeded(what));
        }
        Ok(())
    }

    pub fn exceeded(self, what: &str) -> Error {
        Error::invalid(format!("{what} is over the limit of {}", self.name))
    }
}

/// What is kept beyond a limit that tenants share, so that one which uses it all shuts nobody out.
pub fn reserve(shared: usize) -> usize {
    shared.div_ceil(4)
}

/// How long a list of resources that has some waits for the other servers'.
pub const WAIT_FOR_A_LIST: std::time::Duration = std::time::Duration::from_secs(3);
