//! The HTTP server.

mod actors;
mod bounds;
mod conformance;
mod fairness;
mod issuer;
mod keys;
mod served;
mod starting;
mod tokens;
mod transport;
