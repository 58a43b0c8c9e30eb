//! The MCP server. It only translates: requests to calls, and replies to results.

mod answer;
mod changes;
pub mod http;
mod in_flight;
mod message;
mod resources;
mod server;
mod standard_streams;
pub mod stdio;
mod tool_call;
mod tools;
