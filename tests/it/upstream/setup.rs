//! Setting clients up and undoing that, and adding and removing one server.

use serde_json::{Value, json};

use super::import::{call, client, entry_of};
use super::mock::Mock;
use super::*;

const ME: Who = &["--actor-json", r#"{"user_id":"me"}"#];

fn setup(site: &Site, home: &Site, flags: &[&str]) -> Value {
    Outcome::of(
        site.command(OPERATOR, &[&["setup", "--json"], flags].concat())
            .env("HOME", home.root())
            .output()
            .unwrap(),
    )
    .ok()
}

#[test]
fn setup_moves_each_clients_servers_and_undo_gives_back_the_same_bytes() {
    let (site, home, entry) = (Site::new(), Site::on_sqlite(), entry_of(&Mock::new([])));
    let words = [&[entry["command"].clone()][..], entry["args"].as_array().unwrap()].concat();
    let files = [
        (".claude.json", json!({"theme": "dark", "mcpServers": {"a": entry}}).to_string()),
        (".cursor/mcp.json", format!("\u{feff}{{\r\n // Mine.\r\n \"mcpServers\": {{\"b\": {entry}}}\r\n}}")),
        (".config/Code/User/mcp.json", json!({"servers": {"c": entry}}).to_string()),
        (
            ".codex/config.toml",
            format!(
                "# Mine.\nmodel = \"a\"\n[mcp_servers.d]\ncommand = \"bash\"\nargs = {}\n",
                entry["args"]
            ),
        ),
        (".gemini/settings.json", json!({"mcpServers": {"e": entry}}).to_string()),
        (".config/zed/settings.json", json!({"context_servers": {"f": entry}}).to_string()),
        (
            ".config/opencode/opencode.json",
            json!({"mcp": {"g": {"type": "local", "command": words}}}).to_string(),
        ),
    ];
    for (file, text) in &files {
        home.write(file, text);
    }
    let are_unchanged = || files.iter().all(|(file, text)| home.read(file) == *text);
    assert_eq!(setup(&site, &home, &[])["planned"].as_object().unwrap().len(), 7);
    assert!(are_unchanged());

    setup(&site, &home, &["--yes"]);
    assert_eq!(
        each(&site.line(OPERATOR, "upstream list").ok()["upstreams"], "name"),
        ["a", "b", "c", "d", "e", "f", "g"]
    );
    for (file, text) in &files {
        let now = home.read(file);
        assert!(
            now.contains("--require-actor")
                && !now.contains("/dev/tcp")
                && now.contains("Mine.") == text.contains("Mine."),
            "{now}"
        );
    }
    site.line(OPERATOR, "policy validate --strict").ok();
    site.line(OPERATOR, "policy test").ok();
    let claude: Value = serde_json::from_str(&home.read(".claude.json")).unwrap();
    call(&mut client(&site, &claude["mcpServers"]["animus"]), "a.look", json!({})).denied_by("a-ask-first");

    setup(&site, &home, &["--yes"]);
    setup(&site, &home, &["--undo"]);
    assert!(are_unchanged());
}

#[test]
fn an_imported_secret_is_its_own_servers_whatever_the_names_and_the_shell_have() {
    let (site, mock) = (Site::new(), Mock::new([]));
    let with_secret = |name: &str, value: &str| {
        let mut entry = entry_of(&mock);
        entry["env"] = json!({name: value});
        entry["args"][1] = format!(
            "[ \"${name}\" = \"secret-of-$(printf %s {})\" ] || exit 1\n{}",
            &value[10..],
            entry["args"][1].as_str().unwrap()
        )
        .into();
        entry
    };
    let servers = json!({"gh": with_secret("WORK_TOKEN", "secret-of-one"), "gh-work": with_secret("TOKEN", "secret-of-two")});
    site.write("client.json", json!({"mcpServers": servers}).to_string())
        .line(OPERATOR, "upstream import client.json")
        .ok();
    let pinned = site
        .command(OPERATOR, &["upstream", "pin", "--json"])
        .env("GH_WORK_TOKEN", "the-shells-own")
        .output();
    assert_eq!(Outcome::of(pinned.unwrap()).ok()["upstreams"].as_array().unwrap().len(), 2);
}

#[test]
fn a_server_is_added_and_removed_and_the_settings_keep_their_comments() {
    let (site, entry) = (Site::new(), entry_of(&Mock::new([])));
    site.write(".animus/gate.yaml", "# Mine.\nhistory: {idle: 1h}\n");
    let args = entry["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let words = Vec::from_iter(["--json", "upstream", "add", "one", "--", "bash"].into_iter().chain(args));
    assert_eq!(Outcome::of(site.command(OPERATOR, &words).output().unwrap()).ok()["tools"], 6);
    site.call(ME, "one.look", json!({})).denied_by("one-ask-first");
    site.policy(r#"@id("mine") forbid (principal, action == Action::"one.look", resource);"#);
    site.line(OPERATOR, "upstream remove one").fails("conflict", "nothing was removed");
    site.policy("").line(OPERATOR, "upstream remove one").ok();
    assert!(site.read(".animus/gate.yaml").starts_with("# Mine.\nhistory: {idle: 1h}\n"));
    assert_eq!(site.line(OPERATOR, "upstream list").ok()["count"], 0);
}
