//! From a client's own list of servers to a guarded project.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::mock::Mock;
use super::*;

const ME: Who = &["--actor-json", r#"{"user_id":"me"}"#];
const SECRETS: [&str; 6] =
    ["canary-env", "canary-flag", "canary-joined", "canary-login", "canary-header", "canary-query"];

pub fn entry_of(mock: &Mock) -> Value {
    let entry = mock.entry(json!({"shared": true}));
    json!({"command": entry["command"], "args": entry["args"]})
}

/// The client, with the entry that the import gave it.
pub fn client(site: &Site, entry: &Value) -> Wire {
    let root = Path::new(entry["args"][1].as_str().unwrap());
    let settings = std::fs::read_to_string(root.join(".animus/gate.yaml")).unwrap();
    std::fs::write(root.join(".animus/gate.yaml"), settings.replace("approvals: {wait: 50s}\n", "")).unwrap();
    let mut command = Command::new(entry["command"].as_str().unwrap());
    command
        .args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()))
        .envs(site.environment());
    command.envs(
        entry["env"].as_object().into_iter().flatten().map(|(name, value)| (name, value.as_str().unwrap())),
    );
    Wire::on(command, json!({}))
}

pub fn call(wire: &mut Wire, tool: &str, arguments: Value) -> Outcome {
    outcome(wire.request(1, "tools/call", json!({"name": tool.replace('.', "_"), "arguments": arguments}))["result"].take())
}

#[test]
fn every_tool_is_held_for_a_person_and_no_secret_is_written_or_shown() {
    let (site, mock) = (Site::new(), super::resources::library());
    let mut local = entry_of(&mock);
    local["env"] = json!({"TOKEN": "canary-env", "PORT": 80, "MODE": "development"});
    let more = ["", "--api-key", "canary-flag", "--token=canary-joined", "postgres://u:canary-login@db/x"];
    local["args"].as_array_mut().unwrap().extend(more.map(Value::from));
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let servers = json!({
        "My Mock!": local,
        "read": {"type": "http", "url": format!("http://{closed}/mcp?key=canary-query&v=2"), "headers": {"Authorization": "Bearer canary-header"}},
        "old": {"type": "sse", "url": format!("http://{closed}/sse")},
        "other": {"type": "ws", "url": format!("http://{closed}/ws")},
        "off": {"command": "x", "disabled": true},
        "odd": {"command": "x", "args": "one"},
    });
    let saved = format!("\u{feff}{{\r\n  // Mine.\r\n  \"mcpServers\": {servers}, /* more */\r\n}}\r\n");
    let imported = site.write("client.json", saved).line(OPERATOR, "upstream import client.json").ok();
    assert_eq!(each(&imported["upstreams"], "name"), ["my-mock"]);
    assert_eq!(
        Vec::from_iter(imported["skipped"].as_object().unwrap().keys()),
        ["odd", "off", "old", "other", "read"]
    );
    let files = imported["created"].as_array().unwrap().iter().map(|file| site.read(file.as_str().unwrap()));
    let shown = files
        .chain([imported.to_string(), json!(site.audit("upstream.import")).to_string()])
        .collect::<String>();
    assert!(SECRETS.iter().all(|secret| !shown.contains(secret)), "{shown}");
    site.line(OPERATOR, "policy validate").ok();
    site.line(OPERATOR, "policy test --strict").ok();

    let mut wire = client(&site, &imported["entry"]["mcpServers"]["animus"]);
    let listed = each(&wire.request(1, "tools/list", json!({}))["result"]["tools"], "name");
    assert!(
        listed.len() == 7
            && listed.iter().all(|name| name.starts_with("my-mock_") || name == "animus_agent_ask"),
        "{listed:?}"
    );
    let held =
        call(&mut wire, "my-mock.look", json!({})).denied_by("my-mock-ask-first")["details"]["interaction_id"].take();
    let answer = json!({"id": held, "decision": "allow"});
    let own_answer = json!({"name": "animus_interactions_answer", "arguments": answer});
    assert!(wire.request(1, "tools/call", own_answer).to_string().contains("only-asking"));
    site.call(ME, "interactions.answer", answer).ok();
    let env = seen(call(&mut wire, "my-mock.look", json!({})))["env"].to_string();
    assert!(env.contains("TOKEN=${IMPORTED_MY_MOCK_TOKEN}") && env.contains("MODE=development"), "{env}");
    assert_eq!(each(&wire.request(1, "resources/list", json!({}))["result"]["resources"], "uri").len(), 3);
    let read = wire.request(1, "resources/read", json!({"uri": "notes://team/plan"}));
    assert_eq!(read["error"]["data"]["details"]["policies"][0]["id"], "my-mock-ask-first");
}

#[test]
fn hints_free_tools_only_when_they_are_trusted() {
    let mock = Mock::new([]);
    mock.state.lock().tools[0]["annotations"] = json!({"readOnlyHint": true});
    for (flag, freed) in [("", json!([])), (" --trust-hints", json!(["look"]))] {
        let site = Site::new();
        site.write(
            ".vscode/mcp.json",
            json!({"servers": {"mock": entry_of(&mock)}, "inputs": []}).to_string(),
        );
        let imported = site.line(OPERATOR, &format!("upstream import .vscode/mcp.json{flag}")).ok();
        assert_eq!(imported["upstreams"][0]["freed"], freed);
        site.line(OPERATOR, "policy test").ok();
        let mut wire = client(&site, &imported["entry"]["servers"]["animus"]);
        assert_eq!(call(&mut wire, "mock.look", json!({})).0.is_ok(), !flag.is_empty());
        call(&mut wire, "mock.steps", json!({})).denied_by("mock-ask-first");
    }
}

#[test]
fn nothing_is_overwritten_and_a_wrong_file_is_named() {
    let site = Site::new();
    let wrong = [
        ("{", "line 1"),
        ("{\"McpServers\": {}}", "under `mcpServers`"),
        (r#"{"servers": {"a": {}}}"#, "either a `command` or a `url`"),
    ];
    for (text, problem) in wrong {
        site.write("client.json", text)
            .line(OPERATOR, "upstream import client.json")
            .fails("invalid_input", problem);
    }
    site.line(OPERATOR, "upstream import missing.json").fails("invalid_input", "no such file");
    assert!(!site.path(".animus/gate.yaml").exists());
    site.write("client.json", json!({"mcpServers": {"mock": entry_of(&Mock::new([]))}}).to_string());
    site.write(".animus/gate.yaml", "# mine\n").line(OPERATOR, "upstream import client.json").ok();
    assert!(site.read(".animus/gate.yaml").starts_with("# mine\nupstreams:"));
}

/// The commands of the README's first screen, with this binary.
fn from_four_real_servers_to_an_approved_write(animus: &Path) {
    let (site, home) = (Site::new(), Site::on_sqlite());
    home.write("notes/plan.md", "").write("memory/.keep", "").write("outside", "private");
    assert!(Command::new("git").args(["init", "-q"]).arg(home.path("code")).status().unwrap().success());
    let node = |name| repository(&format!("tests/node/node_modules/.bin/mcp-server-{name}"));
    let servers = json!({
        "filesystem": {"command": node("filesystem"), "args": [home.path("notes")]},
        "memory": {"command": node("memory"), "env": {"MEMORY_FILE_PATH": home.path("memory/graph.jsonl")}},
        "git": {"command": "mcp-server-git", "args": ["--repository", home.path("code")]},
        "time": {"command": "mcp-server-time", "args": ["--local-timezone=Europe/Paris"]},
    });
    home.write("client.json", json!({"mcpServers": servers}).to_string());
    let mut import = Command::new(animus);
    import
        .current_dir(site.root())
        .envs(site.environment())
        .args(["--project-root", ".", "upstream", "import", "--json"])
        .arg(home.path("client.json"));
    let imported = Outcome::of(import.output().unwrap()).ok();
    assert!(
        imported["upstreams"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["sandboxed"] == true && it["tools"] != 0),
        "{imported:#}"
    );

    let mut console = Command::new("sh");
    let line = imported["console"].as_str().unwrap().replacen("animus", r#"exec "$0""#, 1);
    console.args(["-c", &format!("{line} --json")]).arg(animus).envs(site.environment());
    let mut console = Stopped(console.stdout(Stdio::piped()).spawn().unwrap());
    let said = BufReader::new(console.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let link = serde_json::from_str::<Value>(&said).unwrap()["data"]["url"].take();

    let mut wire = client(&site, &imported["entry"]["mcpServers"]["animus"]);
    let calls = [
        ("filesystem.write_file", json!({"path": home.path("notes/plan.md"), "content": "Ship it."})),
        (
            "memory.create_entities",
            json!({"entities": [{"name": "plan", "entityType": "note", "observations": []}]}),
        ),
    ];
    call(&mut wire, "git.git_status", json!({"repo_path": home.path("code")})).ok();
    call(&mut wire, "time.get_current_time", json!({"timezone": "Europe/Paris"})).ok();
    call(&mut wire, "filesystem.read_text_file", json!({"path": home.path("notes/.env")}))
        .denied_by("filesystem-secret-files");
    for (tool, arguments) in &calls {
        call(&mut wire, tool, arguments.clone())
            .denied_by(&format!("{}-ask-first", tool.split('.').next().unwrap()));
    }
    assert_eq!(home.read("notes/plan.md"), "");
    let mut browser = Command::new("node");
    let approved = browser
        .arg(repository("tests/node/approve.mjs"))
        .args([link.as_str().unwrap(), "2"])
        .output()
        .unwrap();
    assert!(approved.status.success(), "{}", String::from_utf8_lossy(&approved.stderr));
    for (tool, arguments) in calls {
        let result = call(&mut wire, tool, arguments).ok();
        assert_ne!(result["isError"], true, "{result}");
    }
    assert_eq!(home.read("notes/plan.md"), "Ship it.");
    assert!(home.read("memory/graph.jsonl").contains("plan"));
}

pub struct Stopped(pub std::process::Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `.ci/run` makes the binary under test with `cargo package` and `cargo install`.
#[test]
#[ignore = "needs Node.js, Chromium, and the Python servers on PATH"]
fn three_commands_lead_to_a_held_write_that_the_console_approves() {
    from_four_real_servers_to_an_approved_write(&binary());
}
