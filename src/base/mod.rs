//! Errors, limits, JSON, secrets and text. It knows nothing of the gateway.

pub mod error;
pub mod files;
pub mod json;
pub mod limits;
pub mod newtypes;
pub mod secret;
pub mod spelling;
pub mod visible;
