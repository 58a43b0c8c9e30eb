//! The MCP server. It only translates: requests to calls, and replies to results.

mod account_limit;
mod answer;
mod changes;
mod dispatch;
mod elicitation;
mod greeting;
pub mod http;
mod in_flight;
mod incoming;
mod mailbox;
mod message;
mod notices;
mod prompts;
mod resources;
mod respond;
mod rounds;
mod server;
mod standard_streams;
pub mod stdio;
mod subscriptions;
mod tool_call;
mod tools;
