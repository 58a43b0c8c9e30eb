//! The HTTP server.

mod actors;
mod bounds;
mod conformance;
mod fairness;
pub mod issuer;
mod issuers;
mod keys;
mod providers;
mod replicas;
pub mod served;
mod starting;
mod tokens;
mod transport;
