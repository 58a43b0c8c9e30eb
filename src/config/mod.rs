//! The files that an operator writes, and where a project keeps them.

mod backend;
mod gate;
pub mod http;
mod project;
pub mod upstream;
pub mod workflows;
pub mod yaml;

pub use backend::SubjectBackend;
pub use gate::GateConfig;
pub use project::Project;
