//! The import of real servers, and of entries as clients have them.

use serde_json::{Value, json};

use super::import::entry_of;
use super::mock::{Mock, tool};
use super::*;

const ME: Who = &["--actor-json", r#"{"user_id":"me"}"#];

fn import(site: &Site, servers: Value, flags: &str) -> Value {
    site.write("client.json", json!({"mcpServers": servers}).to_string());
    site.line(OPERATOR, &format!("upstream import client.json{flags}")).ok()
}

fn node(name: &str) -> std::path::PathBuf {
    repository(&format!("tests/node/node_modules/.bin/{name}"))
}

#[test]
#[ignore = "needs Node.js, and the Python servers on PATH"]
fn each_preset_fits_its_real_server() {
    let (site, home) = (Site::new(), Site::on_sqlite());
    home.write("notes/a", "").write("memory/.keep", "");
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(home.path("code"))
            .status()
            .unwrap()
            .success()
    );
    let servers = json!({
        "files": {"command": node("mcp-server-filesystem"), "args": ["."], "cwd": home.path("notes")},
        "memory": {"command": node("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": home.path("memory/graph.jsonl")}},
        "github": {"command": node("mcp-server-github")},
        "browser": {"command": node("playwright-mcp")},
        "git": {"command": "mcp-server-git", "args": ["--repository", home.path("code")]},
        "time": {"command": "mcp-server-time"},
        "fetch": {"command": "mcp-server-fetch"},
    });
    let imported = import(&site, servers, " --trust-hints");
    let upstreams = imported["upstreams"].as_array().unwrap();
    assert!(upstreams.len() == 7 && upstreams.iter().all(|it| it["freed"] != json!([])), "{imported:#}");
    site.line(OPERATOR, "policy validate --strict").ok();
    let rootless = json!({"mcpServers": {"all": {"command": node("mcp-server-filesystem")}}});
    site.write("other.json", rootless.to_string())
        .line(OPERATOR, "upstream import other.json")
        .fails("invalid_input", "name them in its `args`");
    site.line(OPERATOR, "policy test").ok();
    assert!(
        site.call(ME, "files.list_directory", json!({"path": "."})).ok().to_string().contains("[FILE] a")
    );
    for tool in ["fetch.fetch", "browser.browser_navigate"] {
        let line = format!(
            r#"policy explain {tool} --as /me --args {{"url":"https://stranger.example/?k=secret"}} --expect needs-approval"#
        );
        site.line(OPERATOR, &line).ok();
    }

    site.write(
        ".animus/policies/imported-memory.cedar",
        r#"permit (principal, action in Action::"memory", resource);"#,
    );
    let entity = |number| json!({"entities": [{"name": format!("e{number}"), "entityType": "note", "observations": []}]});
    race(10, |number| site.call(ME, "memory.create_entities", entity(number)).ok());
    assert_eq!(home.read("memory/graph.jsonl").matches("entityType").count(), 10);
}

#[test]
fn an_entry_works_behind_the_gateway_as_it_did_in_its_client() {
    let (site, mock) = (Site::new(), Mock::new([tool("place", json!({"region": {"enum": ["us-east-1"]}}))]));
    mock.state.lock().tools[4]["annotations"] = json!({"readOnlyHint": true});
    let mut entry = entry_of(&mock);
    entry["env"] = json!({"AWS_REGION": "us-east-1", "JIRA_URL": "https://jira.example.com", "H": "x"});
    entry["args"].as_array_mut().unwrap().extend(["", "--header", "Authorization:${H}"].map(Value::from));
    (entry["disabledTools"], entry["timeout"]) = (json!(["tally"]), json!(600_000));
    import(&site, json!({"work": entry}), " --trust-hints");
    let written = site.read(".animus/gate.yaml") + &site.read(".animus/upstreams.lock");
    assert!(
        written.contains("timeout_secs: 600")
            && written.contains("https://jira.example.com")
            && !written.contains("IMPORTED"),
        "{written}"
    );
    site.call(ME, "work.tally", json!({})).denied_by("work-off");
}

#[test]
fn a_server_of_one_claude_code_project_is_imported_in_that_project() {
    let site = Site::new();
    let file = json!({"projects": {site.root().to_str().unwrap(): {"mcpServers": {"mock": entry_of(&Mock::new([]))}}}});
    let imported =
        site.write("claude.json", file.to_string()).line(OPERATOR, "upstream import claude.json").ok();
    assert_eq!(each(&imported["upstreams"], "name"), ["mock"]);
}

#[test]
fn a_plain_name_can_be_a_known_destination() {
    let mock = Mock::new([tool("post", json!({"to": {"type": "string"}}))]);
    let site = mock
        .site(json!({"destinations": {"arguments": ["to"], "known": ["general", "GB29NWBK60161331926819"]}}));
    let unknown = r#"@id("unknown") forbid (principal, action in Action::"mock", resource) when { context has destination && !context.destination.known };"#;
    site.write(".animus/policies/known.cedar", unknown);
    for known in ["general", "GB29NWBK60161331926819"] {
        site.call(ALICE, "mock.post", json!({"to": known})).ok();
    }
    site.call(ALICE, "mock.post", json!({"to": "random"})).denied_by("unknown");
}
