//! Workflows: their config, their runner and their agents.

mod agents;
mod config;
mod control;
mod lists;
mod runner;
