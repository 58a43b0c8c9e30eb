//! Loading policies, building Cedar's requests and deciding. Nothing else uses the authorizer.

mod cache;
mod conditions;
pub mod context_use;
pub mod decide;
pub mod diagnosis;
pub mod entities;
pub mod index;
pub mod input;
mod labels;
pub mod overlooked;
pub mod partial;
mod reasons;
pub mod request;
mod rulebook;
pub mod source;
pub mod stamps;
pub mod syntax;
#[cfg(test)]
mod tests;
pub mod validate;

pub use decide::{Approvers, Verdict, VisibilityCache};
pub use rulebook::{Rulebook, Sources};
