//! Loading policies, building Cedar's requests and deciding. Nothing else uses the authorizer.

mod cache;
mod conditions;
pub mod context_use;
pub mod decide;
pub mod diagnosis;
pub mod entities;
mod facts;
pub mod filter;
mod incremental;
pub mod index;
pub mod input;
mod labels;
mod nulls;
pub mod overlooked;
pub mod partial;
mod problem;
mod reasons;
pub mod request;
mod rulebook;
mod scoped;
pub mod source;
pub mod stamps;
pub mod syntax;
mod tenant_rules;
#[cfg(test)]
mod tests;

pub mod validate;
mod verdict;

pub use decide::{Approvers, VisibilityCache};
pub use problem::Problem;
pub use rulebook::{Rulebook, Sources};
pub use verdict::{Citation, Verdict};
