//! The official `server-everything`, directly and through the gateway, with the official client.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::import::Stopped;
use super::*;
use crate::http::issuer::Key;
use crate::http::served::{self, Served, add_upstreams};

const PROGRAM: &str = "tests/node/node_modules/.bin/mcp-server-everything";

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn listening(port: u16) -> Stopped {
    let mut server = Command::new(repository(PROGRAM));
    server.arg("streamableHttp").env("PORT", port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
    let server = Stopped(server.spawn().unwrap());
    eventually("the server to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    server
}

fn whole(mut entry: Value) -> Value {
    (entry["shared"], entry["elicitation"]) = (json!(true), json!(true));
    entry["serve"] = json!(["tools", "resources", "prompts"]);
    json!({"demo": entry})
}

fn compare(site: &Site, direct: &Value, guarded: &Value) {
    let mut node = Command::new("node");
    node.arg(repository("tests/node/everything.mjs")).args([direct.to_string(), guarded.to_string()]);
    let output = node.envs(site.environment()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for action in [
        "resources.list",
        "resources.templates",
        "resources.read",
        "resources.subscribe",
        "complete",
        "elicit",
    ] {
        assert!(
            site.audit(&format!("demo.{action}")).iter().any(|record| record["outcome"] == "ok"),
            "{action}"
        );
    }
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn over_stdio_its_answers_are_the_same_through_the_gateway() {
    let site = pinned(whole(json!({"command": repository(PROGRAM), "pass_env": ["PATH"]})));
    let args = [&["--project-root", site.root().to_str().unwrap(), "mcp", "serve"], ALICE].concat();
    compare(&site, &json!({"command": repository(PROGRAM)}), &json!({"command": binary(), "args": args}));
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn over_http_its_answers_are_the_same_through_the_gateway() {
    let (port, key) = (free_port(), Key::new("first"));
    let (_server, site) = (listening(port), served::configured(&key, json!({})));
    let direct = json!({"url": format!("http://127.0.0.1:{port}/mcp")});
    add_upstreams(&site, whole(direct.clone()));
    let served = Served::on(site, key);
    compare(
        &served.site,
        &direct,
        &json!({"url": format!("{}/mcp", served.base), "token": served.token("alice")}),
    );
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn when_it_restarts_between_calls_none_hangs_or_runs_twice() {
    let port = free_port();
    let mut server = listening(port);
    let site = pinned(json!({"demo": {"url": format!("http://127.0.0.1:{port}/mcp"), "shared": true}}));
    let client = Client::start(&site, ALICE);
    // Each call turns a switch of its session, so a call that ran twice would leave it off.
    let toggle = || ask(&client, "demo.toggle-simulated-logging", json!({}));
    for round in 0..4 {
        assert!(toggle().ok().to_string().contains("Started"), "round {round}");
        drop(server);
        if round == 2 {
            toggle().fails("unavailable", "nothing was done");
        }
        server = listening(port);
    }
}
