//! Envoy on loopback. It verifies the same token, and has a rule on the tool's name. It keeps no record.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::rig::project::{AUDIENCE, ISSUER, Server};

/// The tool that its rule denies.
pub const FORBIDDEN_TOOL: &str = "delete_everything";

/// `keys` is the issuer's key set. benches/run.sh names the program.
pub fn start(upstream: SocketAddr, keys: &str) -> Result<Server> {
    let program = std::env::var_os("ENVOY").map_or("envoy".into(), PathBuf::from);
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let workers = std::thread::available_parallelism()?.to_string();
    let mut command = Command::new(program);
    command.args([
        "--disable-hot-restart",
        "--log-level",
        "error",
        "--concurrency",
        &workers,
        "--config-yaml",
    ]);
    let process = command.arg(settings(address, upstream, keys).to_string()).stdin(Stdio::null()).spawn();
    let mut envoy =
        Server { process: process.map_err(|error| format!("run benches/run.sh: {error}"))?, address };
    while TcpStream::connect(address).is_err() {
        if let Some(status) = envoy.process.try_wait()? {
            return Err(format!("Envoy did not start: {status}").into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(envoy)
}

fn settings(address: SocketAddr, upstream: SocketAddr, keys: &str) -> Value {
    let socket = |at: SocketAddr| json!({"socket_address": {"address": at.ip(), "port_value": at.port()}});
    let filter = |name: &str, kind: &str, mut config: Value| {
        config["@type"] = format!("type.googleapis.com/envoy.extensions.filters.{name}.v3.{kind}").into();
        json!({"name": format!("envoy.filters.{name}"), "typed_config": config})
    };
    let issuer = json!({
        "issuer": ISSUER, "audiences": [AUDIENCE], "local_jwks": {"inline_string": keys}, "jwt_cache_config": {},
    });
    let everything = json!({"prefix": "/"});
    let token = json!({
        "providers": {"issuer": issuer}, "rules": [{"match": everything, "requires": {"provider_name": "issuer"}}],
    });
    let tool = json!({"sourced_metadata": {"metadata_matcher": {
        "filter": "envoy.filters.http.mcp", "path": [{"key": "params"}, {"key": "name"}],
        "value": {"string_match": {"exact": FORBIDDEN_TOOL}},
    }}});
    let rule = json!({"action": "DENY", "policies": {"tool": {"permissions": [tool], "principals": [{"any": true}]}}});
    let host = json!({"name": "all", "domains": ["*"], "routes": [{"match": everything, "route": {"cluster": "echo"}}]});
    let manager = json!({
        "stat_prefix": "mcp",
        "generate_request_id": false,
        "route_config": {"virtual_hosts": [host]},
        "http_filters": [
            filter("http.jwt_authn", "JwtAuthentication", token),
            filter("http.mcp", "Mcp", json!({})),
            filter("http.rbac", "RBAC", json!({"rules": rule})),
            filter("http.router", "Router", json!({})),
        ],
    });
    let manager = filter("network.http_connection_manager", "HttpConnectionManager", manager);
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": socket(upstream)}}]}]);
    json!({"static_resources": {
        "listeners": [{
            "address": socket(address), "connection_balance_config": {"exact_balance": {}},
            "filter_chains": [{"filters": [manager]}],
        }],
        "clusters": [{"name": "echo", "load_assignment": {"cluster_name": "echo", "endpoints": endpoints}}],
    }})
}
