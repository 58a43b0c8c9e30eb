//! The MCP server. It only translates: requests to calls, and replies to results.

pub mod http;
mod malformed;
mod resources;
mod server;
mod tool_call;
mod tools;

use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ServiceExt, transport};
use tokio::runtime::Builder;

use crate::error::{Error, Result};
use crate::gate::{Gate, ToolNames};
use crate::identity::Caller;
use crate::limits;
use server::Server;

/// Serves one caller on stdin and stdout until the client closes them.
pub fn serve_stdio(gate: Gate, caller: Caller, names: ToolNames) -> Result<()> {
    run(Builder::new_current_thread(), async {
        let server = Server::start(gate, Some(caller), names)?;
        let (stdin, stdout) = transport::io::stdio_pipes();
        let transport = AsyncRwTransport::new_server(stdin, stdout).with_max_line_length(limits::MESSAGE.max);
        match server.serve(malformed::Mending(transport)).await {
            Ok(running) => running.waiting().await.map(drop).map_err(Error::internal),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::invalid(error).within("the MCP session did not start")),
        }
    })
}

/// The workers only do the protocol. Each call that could wait has a thread of its own.
fn run(mut builder: Builder, serving: impl Future<Output = Result<()>>) -> Result<()> {
    // Parsing and validating a deeply nested policy recurses.
    let runtime = builder
        .enable_all()
        .max_blocking_threads(4096)
        .thread_stack_size(8 << 20)
        .build()
        .map_err(Error::internal)?;
    let result = runtime.block_on(serving);
    // Calls that were waiting have been cancelled; this lets them write their outcome.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    result
}
