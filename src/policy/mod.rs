//! Loading policies, building Cedar's requests and deciding. Nothing else uses the authorizer.

mod cache;
pub mod context_use;
pub mod decide;
pub mod diagnosis;
pub mod entities;
pub mod index;
pub mod input;
pub mod overlooked;
pub mod partial;
pub mod request;
mod rulebook;
pub mod source;
pub mod stamps;
#[cfg(test)]
mod tests;
pub mod validate;

pub use decide::{Approvers, Verdict, VisibilityCache};
pub use rulebook::{Rulebook, Sources};
