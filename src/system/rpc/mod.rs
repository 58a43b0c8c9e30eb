//! MCP's JSON-RPC as the gateway reads and writes it, towards clients and towards upstreams.
//!
//! The gateway frames messages itself, because it must bound each one, answer a request whose text
//! does not parse, and pass a result on without parsing it.

mod elicitation;
mod envelope;
mod error;
pub mod headers;
mod lines;
mod message;
mod revision;

pub use elicitation::{INPUT_REQUIRED, Mode, Modes};
pub use envelope::Envelope;
pub use error::{RpcCode, RpcError};
pub use lines::{Line, Lines};
pub use message::{
    Id, META_CAPABILITIES, META_CLIENT, META_SUBSCRIPTION, META_VERSION, TRACE_KEYS, failure, implementation,
    notification, request, success,
};
pub use revision::Revision;
