//! The operations, one module for each family, and the registry of them all.

mod audit;
mod batch;
mod client;
mod console;
mod credential;
mod destination;
mod grant;
mod history;
mod holders;
mod import;
mod init;
mod interaction;
mod management;
mod output;
mod page;
mod policy;
#[cfg(test)]
mod reference;
mod roster;
mod rule;
pub mod runner;
mod store;
mod subject;
mod tools;
mod upstream;
mod webhook;
pub mod webhook_sender;
mod workflow;

use std::path::Path;
use std::sync::{Arc, LazyLock};

pub use audit::activity::{Activity, CallResult, Event};
pub use console::{Connection, Person};
pub use destination::Listing as KnownDestinations;
pub use grant::Grants;
pub use import::{AGENT as PERSONAL_AGENT, USER as PERSONAL_USER, agent_in as personal_agent_in};
pub use interaction::Inbox;
pub use rule::Listing as OwnRules;

use crate::base::error::Result;
use crate::gate::{Gate, HostSecrets, Registry};
use crate::model::config::Project;
use crate::system::process::gateway_files::tls_files;
use crate::upstream::Proxy;

#[rustfmt::skip]
const FAMILIES: &[fn(&mut Registry) -> Result<()>] = &[
    subject::register,
    workflow::register,
    output::register,
    roster::register,
    interaction::register,
    grant::register,
    credential::register,
    destination::register,
        rule::register,
    history::register,
    client::register,
    console::register,
    holders::register,
    webhook::register,
    tools::register,
    store::register,
    audit::register,
    policy::register,
    init::register,
    upstream::register,
    import::register,
    management::register,
];

pub fn registry() -> Result<&'static Registry> {
    static REGISTRY: LazyLock<Result<Registry>> = LazyLock::new(|| {
        let mut registry = Registry::default();
        for register in FAMILIES {
            register(&mut registry)?;
        }
        Ok(registry)
    });
    REGISTRY.as_ref().map_err(Clone::clone)
}

/// A project's gate with every operation. `program` is the `animus` binary.
pub fn gate(project: Project, secrets: HostSecrets, program: &Path) -> Result<Gate> {
    let project = project.with_host_files(secrets.database.iter().flat_map(|url| tls_files(url.text())));
    let proxy = |vault| Arc::new(Proxy::new(project.clone(), program, vault)) as _;
    Ok(Gate::new(project.clone(), secrets, registry()?, program, proxy))
}
