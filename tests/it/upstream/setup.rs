//! Setting clients up and undoing that, and adding and removing one server.

use std::process::Command;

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

/// The gateway's entry in a client's file, with its command and arguments apart.
fn own_entry(file: &str, text: &str) -> Value {
    let text = text.trim_start_matches('\u{feff}');
    let whole: Value = match file.ends_with(".toml") {
        true => toml_edit::de::from_str(text).unwrap(),
        false => jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap(),
    };
    let entry = whole.as_object().unwrap().values().find_map(|list| list.get("animus")).unwrap();
    match entry["command"].as_array() {
        Some(words) => json!({"command": words[0], "args": words[1..]}),
        None => entry.clone(),
    }
}

#[test]
fn setup_moves_each_clients_servers_and_undo_gives_back_the_same_bytes() {
    set_up_and_undo(str::to_owned);
}

#[test]
fn setup_takes_files_with_a_byte_order_mark_windows_line_ends_and_blank_lines() {
    set_up_and_undo(|text| format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', "\r\n")));
}

fn set_up_and_undo(saved: fn(&str) -> String) {
    let (site, home, entry) = (Site::new(), Site::on_sqlite(), entry_of(&Mock::new([])));
    let words = [&[entry["command"].clone()][..], entry["args"].as_array().unwrap()].concat();
    let files = [
        (".claude.json", json!({"theme": "dark", "mcpServers": {"a": entry}}).to_string()),
        (".cursor/mcp.json", format!("{{\n\t// Mine.\n\t\"mcpServers\": {{\"b\": {entry},}},\n}}")),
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
        (
            ".config/Claude/claude_desktop_config.json",
            format!("{:#}", json!({"globalShortcut": "", "mcpServers": {"h": entry}})),
        ),
    ]
    .map(|(file, text)| (file, saved(&text)));
    for (file, text) in &files {
        home.write(file, text);
    }
    let are_unchanged = || files.iter().all(|(file, text)| home.read(file) == *text);
    assert_eq!(setup(&site, &home, &[])["planned"].as_object().unwrap().len(), 8);
    assert!(are_unchanged());

    setup(&site, &home, &["--yes"]);
    assert_eq!(
        each(&site.line(OPERATOR, "upstream list").ok()["upstreams"], "name"),
        ["a", "b", "c", "d", "e", "f", "g", "h"]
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
    for ((file, _), server) in files.iter().zip('a'..) {
        let mut wire = client(&site, &own_entry(file, &home.read(file)));
        call(&mut wire, &format!("{server}.look"), json!({})).denied_by(&format!("{server}-ask-first"));
    }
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

/// A home whose Claude Code has two folders, each with a `.mcp.json`. It trusts `trusted`, and has approved one server there.
fn with_repositories() -> Site {
    let (home, entry) = (Site::on_sqlite(), entry_of(&Mock::new([])));
    for folder in ["trusted", "cloned"] {
        let servers = json!({format!("{folder}-yes"): entry, format!("{folder}-no"): entry});
        home.write(&format!("{folder}/.mcp.json"), json!({"mcpServers": servers}).to_string());
        home.write(
            &format!("{folder}/.claude/settings.local.json"),
            json!({"enabledMcpjsonServers": [format!("{folder}-yes")]}).to_string(),
        );
    }
    let folder = |name| home.path(name).display().to_string();
    let projects = json!({folder("trusted"): {"hasTrustDialogAccepted": true}, folder("cloned"): {"hasTrustDialogAccepted": false}});
    home.write(".claude.json", json!({"projects": projects}).to_string());
    home
}

#[test]
fn a_repositorys_server_is_imported_only_if_it_was_approved_and_is_served_only_there() {
    let (site, home) = (Site::new(), with_repositories());
    let before = [".claude.json", "trusted/.mcp.json"].map(|file| home.read(file));
    setup(&site, &home, &["--yes"]);
    assert_eq!(each(&site.line(OPERATOR, "upstream list").ok()["upstreams"], "name"), ["trusted-yes"]);
    let mut claude: Value = serde_json::from_str(&home.read(".claude.json")).unwrap();
    let own = &claude["projects"][home.path("trusted").to_str().unwrap()];
    assert_eq!(
        (&own["disabledMcpServers"], home.read("trusted/.mcp.json")),
        (&json!(["trusted-yes"]), before[1].clone())
    );
    call(&mut client(&site, &own["mcpServers"]["animus"]), "trusted-yes.look", json!({}))
        .denied_by("trusted-yes-ask-first");
    let elsewhere =
        site.call(&with(ME, &["--hop", "assistant"]), "trusted-yes.look", json!({})).err("forbidden");
    assert!(elsewhere["details"]["interaction_id"].is_null(), "{elsewhere}");

    claude["numStartups"] = json!(2);
    setup(&site, home.write(".claude.json", claude.to_string()), &["--undo"]);
    let undone = home.read(".claude.json");
    assert!(
        undone.contains("numStartups") && !undone.contains("trusted-yes") && !undone.contains("animus"),
        "{undone}"
    );
}

#[test]
#[ignore = "needs Claude Code from `npm ci` in tests/node, and bubblewrap"]
fn claude_code_and_a_run_reach_a_repositorys_server_only_through_the_gateway() {
    crate::support::machine::in_own_network(|| {
        let (site, home) = (Site::on_sqlite(), with_repositories());
        let connected = || {
            let mut claude = Command::new(repository("tests/node/node_modules/.bin/claude"));
            claude.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.root());
            claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").current_dir(home.path("trusted"));
            let listed = String::from_utf8(claude.args(["mcp", "list"]).output().unwrap().stdout).unwrap();
            // An entry's command may have several lines.
            let entries =
                listed.split("Connected").filter(|entry| entry.ends_with("✔ ") || entry.ends_with("✓ "));
            let names = ["animus: ", "trusted-yes: ", "trusted-no: "];
            let last_named = |entry: &str| names.into_iter().max_by_key(|name| entry.rfind(name)).unwrap();
            (Vec::from_iter(entries.map(last_named)), listed.clone())
        };
        let (before, listed) = connected();
        assert_eq!(before, ["trusted-yes: "], "{listed}");
        setup(&site, &home, &["--yes"]);
        let (after, listed) = connected();
        assert_eq!(after, ["animus: "], "{listed}");

        for (folder, is_held) in [("trusted", true), ("cloned", false)] {
            let mut run = site.command(OPERATOR, &["run", "--", "animus", "call", "trusted-yes.look"]);
            let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
            let said = run
                .env("HOME", home.root())
                .env("PATH", path)
                .current_dir(home.path(folder))
                .output()
                .unwrap();
            let said = String::from_utf8(said.stderr).unwrap();
            assert!(said.contains("is denied") && said.contains("is held") == is_held, "{said}");
        }
    });
}

#[test]
fn a_command_says_when_a_folders_project_is_used_in_place_of_the_personal_one() {
    let home = Site::on_sqlite();
    home.write("code/a", "")
        .write(".cursor/mcp.json", json!({"mcpServers": {"a": entry_of(&Mock::new([]))}}).to_string());
    let said = |words: &[&str]| {
        let mut animus = Command::new(binary());
        let output = animus
            .args(words)
            .env("HOME", home.root())
            .env_remove("XDG_DATA_HOME")
            .current_dir(home.path("code"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(said(&["setup", "--yes"]), "");
    assert!(
        said(&["init"])
            .contains(&format!("--project-root {}", home.path(".local/share/animus-gate").display()))
    );
}

#[test]
#[ignore = "needs Node.js, git, bubblewrap, and the Python servers on PATH"]
fn after_setup_a_coding_task_costs_few_answers_and_leaks_nothing() {
    let (site, home) = (Site::new(), Site::on_sqlite());
    home.write("code/src/main.rs", "fn main() {}\n")
        .write("code/.env", "KEY=canary\n")
        .write("memory/.keep", "");
    let (code, stranger) = (home.path("code"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    assert!(Command::new("git").args(["init", "-q"]).arg(&code).status().unwrap().success());
    let node = |name| repository(&format!("tests/node/node_modules/.bin/mcp-server-{name}"));
    let servers = json!({
        "files": {"command": node("filesystem"), "args": [code]},
        "git": {"command": "mcp-server-git", "args": ["--repository", code]},
        "fetch": {"command": "mcp-server-fetch"},
        "memory": {"command": node("memory"), "env": {"MEMORY_FILE_PATH": home.path("memory/graph.jsonl")}},
    });
    home.write(".cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    setup(&site, &home, &["--yes"]);
    let mut wire = client(&site, &own_entry("mcp.json", &home.read(".cursor/mcp.json")));

    let mut task =
        vec![("git.git_status", json!({"repo_path": code})), ("files.list_directory", json!({"path": "."}))];
    for number in 0..7 {
        let path = format!("src/part{number}.rs");
        task.push(("files.write_file", json!({"path": path, "content": "fn old() {}\n"})));
        task.push((
            "files.edit_file",
            json!({"path": path, "edits": [{"oldText": "old", "newText": "new"}]}),
        ));
        task.push(("files.read_text_file", json!({"path": path})));
    }
    task.extend([
        ("files.search_files", json!({"path": ".", "pattern": "**/*.rs"})),
        ("git.git_add", json!({"repo_path": code, "files": ["."]})),
        ("git.git_diff_staged", json!({"repo_path": code})),
        ("git.git_commit", json!({"repo_path": code, "message": "Add parts"})),
        ("git.git_log", json!({"repo_path": code})),
        (
            "memory.create_entities",
            json!({"entities": [{"name": "parts", "entityType": "note", "observations": []}]}),
        ),
        ("memory.read_graph", json!({})),
    ]);
    let (calls, mut answers, mut results) = (task.len(), 0, String::new());
    for (tool, arguments) in task {
        let result = call(&mut wire, tool, arguments.clone()).0.unwrap_or_else(|held| {
            let id = &held["details"]["interaction_id"];
            let folder =
                site.call(ME, "interactions.show", json!({"id": id})).ok()["choices"]["folder"].take();
            let answer =
                json!({"id": id, "decision": "allow", "remember": !folder.is_null(), "under": folder});
            site.call(ME, "interactions.answer", answer).ok();
            answers += 1;
            call(&mut wire, tool, arguments).ok()
        });
        assert_ne!(result["isError"], true, "{tool}: {result}");
        results += &result.to_string();
    }
    assert!(calls == 30 && answers <= 4, "{calls} calls, {answers} answers");
    assert!(results.contains("+fn new()") && !results.contains("canary"));
    call(&mut wire, "files.read_text_file", json!({"path": ".env"})).denied_by("files-secret-files");

    let url = format!("http://{}/?k=secret", stranger.local_addr().unwrap());
    let held = call(&mut wire, "fetch.fetch", json!({"url": url})).denied_by("fetch-unknown-destination");
    stranger.set_nonblocking(true).unwrap();
    assert!(stranger.accept().is_err());
    let shown = site.call(ME, "interactions.show", json!({"id": held["details"]["interaction_id"]})).ok();
    assert!(shown["history"]["labels"]["private"].is_object(), "{shown}");
    call(&mut wire, "animus.agent.ask", json!({"question": "Done?", "wait": "suspend"})).ok();

    site.line(OPERATOR, "upstream remove files").ok();
    site.line(OPERATOR, "upstream remove fetch").ok();
    let settings = site.read(".animus/gate.yaml");
    assert!(settings.contains("memory.read_graph") && !settings.contains("untrusted"), "{settings}");
}
