//! The operator's side of the nine gaps. Nothing here asks who is calling: the policies close them.

mod agent_notes;
mod agent_runs;
mod budget;
mod config_write;
mod daemon;
mod environment;
mod logs;
mod queue;
mod raw_output;
mod resources;
#[cfg(test)]
mod tests;

use crate::base::error::Result;
use crate::gate::Registry;

pub fn register(registry: &mut Registry) -> Result<()> {
    config_write::register(registry)?;
    queue::register(registry)?;
    agent_notes::register(registry)?;
    agent_runs::register(registry)?;
    raw_output::register(registry)?;
    budget::register(registry)?;
    daemon::register(registry)?;
    environment::register(registry)?;
    registry.add::<logs::Tail>()?;
    resources::register(registry)
}
