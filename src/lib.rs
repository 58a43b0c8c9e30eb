//! An authorization gateway between AI agents and the tools they call.
//!
//! Most hosts run the `animus` binary. A Rust host can also call the gateway in its own process:
//!
//! ```
//! use animus_gate::{ActingIdentity, Actor, Caller, ErrorCode, Gate, Origin};
//! use serde_json::json;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! let gate = Gate::open(folder.path())?;
//! let person = |user| Actor::new(user, Some("workspace-7"), &[])
//!     .map(|actor| Caller::from(ActingIdentity::person(actor, Origin::Portal)));
//!
//! gate.call(&person("alice")?, "animus.subject.create", json!({"title": "Ship it"}))?;
//! let bobs_try = gate.call(&person("bob")?, "animus.subject.get", json!({"id": "TASK-001"}));
//! assert_eq!(bobs_try.unwrap_err().code(), ErrorCode::NotFound);
//! # Ok::<(), animus_gate::Error>(())
//! ```

#![allow(refining_impl_trait, reason = "each handler names the kind of result that it returns")]

// Code that tries to go round a decision. A test checks that each attempt is a compile error.
#[cfg(must_not_compile = "uses")]
#[path = "../tests/fixtures/must_not_compile/uses.rs"]
mod must_not_compile;

#[cfg(must_not_compile = "literals")]
#[path = "../tests/fixtures/must_not_compile/literals.rs"]
mod must_not_compile;

// Each module imports only from those listed after it.
mod surfaces;

mod ops;

mod review;

mod upstream;

mod gate;

mod policy;

mod store;

mod system;

mod model;

mod base;

use std::path::Path;

pub use base::error::{Error, ErrorCode, Result};
pub use gate::Gate;
pub use model::identity::{Account, ActingIdentity, Actor, Caller, Origin};
#[doc(hidden)]
pub use surfaces::cli::main as run_command_line;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use surfaces::fuzzing;

impl Gate {
    /// The gateway of the project in this folder. Its store is made on first use: in the database
    /// that `ANIMUS_DATABASE_URL` names, or else in a SQLite file. Workflows are run by the `animus`
    /// binary, which must then be on `PATH`.
    pub fn open(project_root: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(project_root.as_ref(), store::DatabaseUrl::from_environment()?)
    }

    /// As [`Self::open`], with the store in the PostgreSQL database at this `postgres://` URL.
    pub fn open_on_postgres(project_root: impl AsRef<Path>, url: &str) -> Result<Self> {
        Self::open_on(project_root.as_ref(), Some(store::DatabaseUrl::parse(url)?))
    }

    fn open_on(project_root: &Path, database: Option<store::DatabaseUrl>) -> Result<Self> {
        let secrets = gate::HostSecrets { database, keys: store::vault::keys_from_environment()? };
        ops::gate(model::config::Project::at(project_root)?, secrets, Path::new("animus"))
    }
}
