//! Advisory locks. They are always taken in the order of [`Level`], so no two transactions can wait
//! for each other.

use crate::store::Lock;

#[derive(Clone, Copy)]
pub struct AdvisoryLock {
    key: i32,
    is_shared: bool,
}

#[derive(Clone, Copy)]
enum Level {
    Project,
    Tenant,
    Account,
    /// The few that are named here. The schema's `save_audit` takes one more, last of all.
    Single,
}

impl AdvisoryLock {
    /// Whoever adds links to the audit chain.
    pub const CHAIN: Self = Self::new(Level::Single, 1);
    pub const FORMAT: Self = Self::new(Level::Single, 2);
    const SESSIONS: Self = Self::new(Level::Single, 3);
    const PROJECT: Self = Self::new(Level::Project, 1);

    /// A scope is locked outright, and those around it are shared with other writers.
    pub fn for_scope(lock: Lock<'_>) -> Vec<Self> {
        let tenant = |id: Option<&str>| Self::named(Level::Tenant, id.unwrap_or_default());
        match lock {
            Lock::Rows => Vec::new(),
            Lock::Sessions => vec![Self::SESSIONS],
            Lock::WorkflowTurns => vec![Self::new(Level::Single, 4)],
            Lock::Project => vec![Self::PROJECT],
            Lock::TenantOf(account) => vec![Self::PROJECT.shared(), tenant(account.tenant_id())],
            Lock::Account(account) => vec![
                Self::PROJECT.shared(),
                tenant(account.tenant_id()).shared(),
                Self::named(Level::Account, &account.key()),
            ],
        }
    }

    /// The statement that takes it until the transaction ends. Projects in different schemas of one
    /// database do not share locks.
    pub(super) fn statement(self, schema: u32) -> String {
        let shared = if self.is_shared { "_shared" } else { "" };
        format!("SELECT pg_advisory_xact_lock{shared}({}, {});", schema.cast_signed(), self.key)
    }

    const fn new(level: Level, number: u32) -> Self {
        Self { key: (((level as u32) << 29) | (number & 0x1fff_ffff)).cast_signed(), is_shared: false }
    }

    /// Two names may share a key, which only makes one wait for the other.
    fn named(level: Level, name: &str) -> Self {
        let [a, b, c, d, ..] = *blake3::hash(name.as_bytes()).as_bytes();
        Self::new(level, u32::from_le_bytes([a, b, c, d]))
    }

    fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }
}
