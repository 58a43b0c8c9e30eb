//! The ways in. Each translates flags, requests or forms to calls, and replies back. None decides.

mod agents;
pub mod api;
pub mod cli;
pub mod console;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gist;
mod hook;
pub mod http;
pub mod mcp;
mod run;
pub mod socket;
