//! MCP's JSON-RPC as the gateway reads and writes it, towards clients and towards upstreams.
//!
//! The gateway frames messages itself, because it must bound each one, answer a request whose text
//! does not parse, and pass a result on without parsing it. rmcp supplies the protocol's types.

mod envelope;
pub mod headers;
mod lines;
mod message;

pub use envelope::Envelope;
pub use lines::{Line, Lines};
pub use message::{
    Id, META_CAPABILITIES, META_CLIENT, META_VERSION, USER_AGENT, failure, implementation, notification,
    request, success,
};
