//! The MCP server. It only translates: requests to calls, and replies to results.

mod answer;
mod asking;
mod changes;
mod elicitation;
mod greeting;
pub mod http;
mod in_flight;
mod mailbox;
mod message;
mod notices;
mod places;
mod prompts;
mod resources;
mod rounds;
mod server;
mod standard_streams;
pub mod stdio;
mod subscriptions;
mod tool_call;
mod tools;
