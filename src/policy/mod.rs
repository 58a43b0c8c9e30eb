//! Loading policies, building Cedar's requests and deciding. Nothing else uses the authorizer.

mod cache;
pub mod decide;
pub mod entities;
pub mod input;
pub mod library;
pub mod partial;
pub mod reads;
pub mod request;
mod rulebook;
pub mod source;
#[cfg(test)]
mod tests;
pub mod validate;

pub use decide::{Sieve, Verdict};
pub use rulebook::{Rulebook, Sources};
