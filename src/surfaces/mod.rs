//! The ways in. Each translates flags, requests or forms to calls, and replies back. None decides.

pub mod api;
pub mod cli;
pub mod console;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod http;
pub mod mcp;
pub mod socket;
