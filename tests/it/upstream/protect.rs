//! `protect`, as it binds the real git and filesystem servers.

use serde_json::{Value, json};

use super::PERMIT_UPSTREAMS;
use crate::support::machine::*;
use crate::support::*;

const SECRET: &str = "TOKEN=canary-secret";

/// A repository in `repo`, with a secret that git does not track.
fn site(server: &str, mut entry: Value) -> Site {
    let site = Site::on_sqlite();
    site.write("repo/.env", SECRET).write("repo/notes.txt", "plain").write("repo/Makefile", "all:");
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(site.path("repo"))
            .status()
            .unwrap()
            .success()
    );
    entry["shared"] = true.into();
    entry["pass_env"] = json!(["PATH"]);
    let protect = json!({"hide": [".env*"], "read_only": ["Makefile"]});
    site.write(".animus/gate.yaml", json!({"upstreams": {server: entry}, "protect": protect}).to_string());
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok();
    site
}

fn files_site() -> Site {
    let command = repository("tests/node/node_modules/.bin/mcp-server-filesystem");
    let entry =
        json!({"command": command, "args": ["repo"], "paths": {"base": "repo", "arguments": ["path"]}});
    site("files", entry)
}

#[test]
#[ignore = "needs bubblewrap, git and tests/python/requirements.txt"]
fn adding_everything_does_not_stage_a_hidden_file() {
    in_own_network(|| {
        let site = site(
            "git",
            json!({"command": "mcp-server-git", "paths": {"base": "repo", "arguments": ["repo_path"]}}),
        );
        site.call(OPERATOR, "git.git_add", json!({"repo_path": ".", "files": ["."]})).ok();
        let _ = site.call(OPERATOR, "git.git_add", json!({"repo_path": ".", "files": [".env"]}));
        let staged = site.call(OPERATOR, "git.git_diff_staged", json!({"repo_path": "."})).ok().to_string();
        assert!(
            staged.contains("+plain") && !staged.contains("canary") && !staged.contains(".env"),
            "{staged}"
        );
    });
}

#[test]
#[ignore = "needs bubblewrap, Node.js and `npm ci` in tests/node"]
fn a_protected_file_stays_so_when_it_is_replaced_from_outside() {
    in_own_network(|| {
        let site = files_site();
        let client = Client::start(&site, OPERATOR);
        let read = |path: &str| format!("{:?}", client.raw("files.read_text_file", json!({"path": path})));
        assert!(read("notes.txt").contains("plain"));
        assert!(read(".env").contains("EACCES"), "{}", read(".env"));
        let _ = client.raw("files.write_file", json!({"path": "Makefile", "content": "mine"}));
        assert_eq!(site.read("repo/Makefile"), "all:");

        site.write("repo/.env", SECRET);
        eventually("a new server", || {
            let said = read(".env");
            assert!(!said.contains("canary"), "{said}");
            said.contains("EACCES").then_some(())
        });
    });
}

#[test]
fn an_upstream_that_protect_binds_cannot_run_unconfined() {
    let site = Site::new();
    let entry = json!({"command": "touch", "args": ["started"], "shared": true, "sandbox": "off", "paths": {"arguments": ["path"]}});
    site.write(
        ".animus/gate.yaml",
        json!({"upstreams": {"loose": entry}, "protect": {"hide": [".env"]}}).to_string(),
    );
    site.line(OPERATOR, "upstream pin").fails("unavailable", "cannot have `sandbox: off`");
    assert!(!site.path("started").exists());
}
