//! The official clients sign in, and work through nginx while a replica dies and comes back.

use std::net::TcpStream;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::docs::blocks;
use crate::http::issuer::Key;
use crate::http::served::Served;

/// With the settings that the docs give, on other ports.
fn nginx(site: &Site, ports: [u16; 3]) -> Program {
    let page = std::fs::read_to_string(repository("docs/guides/deploy.md")).unwrap();
    let mut settings = blocks(&page).find(|(info, _)| info.contains("nginx.conf")).unwrap().1.to_owned();
    for (written, port) in [":8480", ":8481", ":8482"].into_iter().zip(ports) {
        settings = settings.replace(written, &format!(":{port}"));
    }
    site.write(
        "nginx.conf",
        settings
            .replace("access_log off;", "log_format served $upstream_addr; access_log served.log served;"),
    );
    let mut nginx = Command::new("nginx");
    let nginx = Program::start(nginx.arg("-p").arg(site.root()).args([
        "-c",
        "nginx.conf",
        "-e",
        "nginx.log",
        "-g",
        "daemon off;",
    ]));
    eventually("nginx", || TcpStream::connect(("127.0.0.1", ports[0])).ok());
    nginx
}

fn works_through_a_kill(program: &str, script: &str) {
    let (postgres, (_provider, issuer)) = (Postgres::start(), identity_provider());
    let site = Arc::new(Site::on_postgres(&postgres.url()));
    let ports = [(); 3].map(|()| free_port());
    let url = format!("http://127.0.0.1:{}/mcp", ports[0]);
    let http = json!({"resource": url, "issuer": issuer, "scopes": ["mcp"], "identity": {"tenant": "org"}});
    site.write(".animus/gate.yaml", json!({"http": http}).to_string());
    let start = |replica: usize| {
        let address = format!("127.0.0.1:{}", ports[replica + 1]);
        Served::launch(&["env"], Arc::clone(&site), Key::new("unused").into(), &["--http", &address])
    };
    let mut replicas = [0, 1].map(start);
    let _nginx = nginx(&site, ports);

    for (number, revision) in ["2025-06-18", "2025-11-25", "2026-07-28"].into_iter().enumerate() {
        let mut client = Program::start(Command::new(program).arg(repository(script)).args([&url, revision]));
        // Gives which replicas answered.
        let mut work = || {
            let before = site.read("served.log").len();
            client.tell(revision);
            client.says("done");
            let served = site.read("served.log").split_off(before);
            [1, 2].map(|replica| served.lines().any(|line| line.ends_with(&format!(":{}", ports[replica]))))
        };
        assert_eq!(work(), [true, true]);
        let victim = number % 2;
        replicas[victim].kill();
        assert!(work()[1 - victim]);
        replicas[victim] = start(victim);
        assert_eq!(work(), [true, true]);
        assert!(client.process.wait().unwrap().success());
    }
    assert_eq!(site.line(ALICE, "subject list").ok()["result"]["total"], 36);
    assert_eq!(site.line(OPERATOR, "audit verify").ok()["intact"], true);
}

#[test]
#[ignore = "needs PostgreSQL, nginx, Node.js and `npm ci` in tests/node"]
fn the_typescript_client_signs_in_and_works_through_a_load_balancer_and_a_kill() {
    works_through_a_kill("node", "tests/node/sign-in.mjs");
}

#[test]
#[ignore = "needs PostgreSQL, nginx, Node.js and tests/python/requirements.txt"]
fn the_python_client_signs_in_and_works_through_a_load_balancer_and_a_kill() {
    works_through_a_kill("python3", "tests/python/sign_in.py");
}
