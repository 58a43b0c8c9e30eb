//! Rewords Cedar's errors for a policy's author.

mod parsing;
mod validation;
mod vocabulary;

pub use parsing::of_parse_error;
pub use validation::{Finding, of_policy};
pub use vocabulary::Vocabulary;
