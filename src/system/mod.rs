//! What the gateway needs of the machine and the network: processes, JSON-RPC, OAuth, telemetry.

pub mod blocking;
pub mod http_client;
pub mod http_pool;
pub mod local_address;
pub mod oauth;
pub mod process;
pub mod rpc;
pub mod run_to_end;
pub mod telemetry;
pub mod turns;
