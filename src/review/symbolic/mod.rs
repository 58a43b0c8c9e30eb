//! Reasoning about all requests at once, with Cedar's symbolic compiler and the cvc5 solver.

mod assumptions;
pub mod call;
mod policies;
mod request_kind;
mod search;
pub mod slots;
mod solver;

#[cfg(test)]
pub use assumptions::Assumptions;
pub use policies::{covering, permit_all, substituted};
pub use request_kind::RequestKind;
pub use search::{Among, Example, Search};
