//! Other MCP servers, behind the same pipeline. Everything here is async, and decides nothing.

mod address;
mod answer;
mod arguments;
mod backoff;
mod connection;
mod credential;
mod credentials;
mod delivery;
mod elicitation;
mod facts;
mod failure;
mod inbox;
mod instance;
mod listing;
mod masks;
mod outgoing;
mod pages;
mod paths;
pub mod pinning;
mod pool;
mod proxy;
mod remote;
mod roots;
mod seed;
mod serial_lock;
mod stdio;
mod subscribers;
mod subscription;

pub use answer::protocol_error;
pub use credentials::grant;
pub use proxy::Proxy;
pub mod sign_in;
