//! Workflows: their config, their runner and their agents.

mod agents;
mod claude;
mod config;
mod control;
mod lists;
mod runner;
pub mod side_doors;
