//! The policy author's tools. They build requests and decide them with the gateway's own code.

pub mod answer;
pub mod caller;
pub mod candidate;
pub mod cases;
pub mod diff;
pub mod explain;
pub mod history;
pub mod install;
mod invariants;
pub mod lint;
pub mod listing;
pub mod matrix;
pub mod outside;
mod progress;
pub mod proofs;
pub mod prove;
mod real_call;
pub mod replay;
pub mod report;
mod revision;
mod sample;
mod steps;
pub mod suggest;
mod symbolic;
#[cfg(test)]
mod tests;
mod view;
mod warnings;
pub mod who_can;
mod wording;
