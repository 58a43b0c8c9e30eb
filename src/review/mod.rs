//! The policy author's tools.
