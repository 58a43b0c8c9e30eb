//! Plain data: who is calling, what is stored, the settings, and the catalog of actions.

pub mod catalog;
pub mod config;
pub mod identity;
pub mod records;
