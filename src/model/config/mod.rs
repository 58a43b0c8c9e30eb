//! The files that an operator writes, and where a project keeps them.

mod backend;
pub mod claims;
pub mod credential;
pub mod facts;
mod gate;
pub mod history;
pub mod http;
pub mod issuer;
pub mod limits;
pub mod people;
mod project;
pub mod protect;
pub mod run;
pub mod shape;
pub mod upstream;
pub mod web;
pub mod workflows;
pub mod yaml;

pub use backend::SubjectBackend;
pub use gate::GateConfig;
pub use project::Project;
