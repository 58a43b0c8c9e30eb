//! `animus hook`, and the actions of a client's own tools.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::*;

const ME: Who = &["--actor-json", r#"{"user_id":"me"}"#];
const AGENT: Who = &["--actor-json", r#"{"user_id":"me"}"#, "--hop", "assistant"];
const PERMIT: &str = r#"@id("all") permit (principal, action in Action::"animus.client", resource);"#;

fn start(site: &Site, words: &[&str]) -> Child {
    let mut command = site.command(&[], &[&["hook"], words].concat());
    command.env_remove("CLAUDE_PROJECT_DIR");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// The reason, if the call is denied. A client takes every other ending for an allow.
#[track_caller]
fn denial(hook: Child) -> Option<String> {
    let output = hook.wait_with_output().unwrap();
    assert!(output.stdout.is_empty() && output.status.success() == output.stderr.is_empty(), "{output:?}");
    assert!(matches!(output.status.code(), Some(0 | 2)), "{output:?}");
    Some(String::from_utf8(output.stderr).unwrap()).filter(|_| !output.status.success())
}

#[track_caller]
fn send(site: &Site, client: &str, event: impl AsRef<[u8]>) -> Option<String> {
    let mut hook = start(site, &[client]);
    let _ = hook.stdin.take().unwrap().write_all(event.as_ref());
    denial(hook)
}

#[track_caller]
fn ask(site: &Site, client: &str, tool: &str, input: Value) -> Option<String> {
    let event =
        json!({"tool_name": tool, "tool_input": input, "cwd": site.root(), "a_later_field": {"mode": "new"}});
    send(site, client, event.to_string())
}

#[track_caller]
fn bash(site: &Site, command: &str) -> Option<String> {
    ask(site, "claude-code", "Bash", json!({"command": command}))
}

#[track_caller]
fn assert_says(denial: Option<String>, text: &str) {
    assert!(denial.as_ref().is_some_and(|said| said.contains(text)), "expected `{text}` in {denial:?}");
}

fn forbid(action: &str, condition: &str) -> String {
    format!(
        r#"{PERMIT} @id("no") forbid (principal, action == Action::"animus.client.{action}", resource) when {{ {condition} }};"#
    )
}

#[test]
fn the_actions_are_no_tools_and_no_permit_of_another_group_covers_them() {
    let site = Site::new();
    let groups = ["builtin", "actor-bound", "read", "write", "upstream-tool"];
    site.policy(
        &groups
            .map(|group| format!(r#"permit (principal, action in Action::"{group}", resource);"#))
            .concat(),
    );
    assert_says(bash(&site, "ls"), "no policy permits");
    site.call(OPERATOR, "client.shell", json!({"command": "ls"})).err("forbidden");
    site.policy(PERMIT);
    assert_eq!(bash(&site, "ls"), None);
    let client = Client::start(&site, AGENT);
    assert!(!client.tools().iter().any(|tool| tool.name.contains("client")));
    assert!(client.raw("client.shell", json!({"command": "ls"})).is_err());
}

#[test]
fn each_clients_tools_become_the_same_requests() {
    let site = Site::new();
    site.policy(PERMIT);
    let patch =
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-x\n+y\n*** Add File: c\n+z\n*** End Patch";
    let file = || json!({"file_path": site.path("src/a")});
    #[rustfmt::skip]
    let calls = [
        ("claude-code", "Bash", json!({"command": "ls"}), "shell", "command", json!("ls")),
        ("codex", "Bash", json!({"command": "ls"}), "shell", "command", json!("ls")),
        ("gemini", "run_shell_command", json!({"command": "ls", "dir_path": "src"}), "shell", "cwd", json!(site.path("src"))),
        ("claude-code", "Read", file(), "read", "paths", json!([site.path("src/a")])),
        ("claude-code", "Grep", json!({"pattern": "x", "glob": "*.rs"}), "read", "paths", json!([".", "./*.rs"])),
        ("gemini", "read_many_files", json!({"include": ["a", "b"]}), "read", "paths", json!(["a", "b"])),
        ("claude-code", "Edit", file(), "write", "arguments", file()),
        ("codex", "apply_patch", json!({"command": patch}), "write", "paths", json!(["a", "b", "c"])),
        ("gemini", "replace", file(), "write", "paths", json!([site.path("src/a")])),
        ("claude-code", "WebFetch", json!({"url": "https://a.test/x"}), "fetch", "urls", json!(["https://a.test/x"])),
        ("gemini", "web_fetch", json!({"prompt": "sum up https://a.test/x"}), "fetch", "urls", json!(["https://a.test/x"])),
        ("claude-code", "WebSearch", json!({"query": "q"}), "fetch", "urls", json!([])),
        ("codex", "mcp__mail__send", json!({}), "other", "tool", json!("mcp__mail__send")),
        ("codex", "mcp__animus__x__send", json!({}), "other", "client", json!("codex")),
        ("gemini", "mcp_animus_x_send", json!({}), "other", "in_run", json!(false)),
    ];
    for (client, tool, input, action, name, value) in calls {
        assert_eq!(ask(&site, client, tool, input), None, "{tool}");
        let record = site.audit(&format!("client.{action}")).pop().unwrap();
        let explained =
            site.run(OPERATOR, &["policy", "explain", "--audit", &record["seq"].to_string()]).ok();
        assert_eq!(record["identity"]["chain"], json!(["assistant"]), "{record}");
        let seen = &explained["requests"][0]["context"]["input"];
        assert!(name == "arguments" || seen[name] == value, "{tool}: {seen}");
    }

    site.policy("");
    assert_eq!(ask(&site, "claude-code", "mcp__animus__files_read", json!({})), None);
    let own = json!({"tool_name": "mcp_animus_files_read", "mcp_context": {"server_name": "animus"}});
    assert_eq!(send(&site, "gemini", own.to_string()), None);
    assert_eq!(site.audit("client.other").len(), 3);
}

#[test]
fn a_command_is_decided_for_each_of_its_parts_and_its_redirections() {
    let site = Site::new();
    let pushes = r#"context.command.opaque || (context.command has subcommand && context.command.subcommand == "push")"#;
    site.policy(&forbid("shell", pushes));
    assert_eq!(bash(&site, "git status && git log | head -n 3"), None);
    for command in [
        "ls; git push",
        "ls && (git 'pu'sh)",
        "git -C . push",
        "sh -c 'git push'",
        "ls $(git push)",
        "git \"push",
    ] {
        assert_says(bash(&site, command), "denied by `no`");
    }
    site.policy(&forbid("write", r#"context.path.name == "Makefile""#));
    assert_eq!(bash(&site, "cat < Makefile > copy"), None);
    assert_says(bash(&site, "ls >& Makefile"), "animus.client.write is denied");
    assert_says(bash(&site, "cd .animus && ls >> gate.yaml"), "gateway-files");
    assert_says(bash(&site, "cat < .animus/gate.yaml"), "gateway-files");
}

#[test]
fn no_site_can_give_a_file_tool_the_gateways_files_by_any_name() {
    let site = Site::new();
    site.policy(PERMIT_ALL).write("keys/key", "").write("src/a", "").write(".animus/state/.keep", "");
    symlink(site.path(".animus/policies"), site.path("innocent")).unwrap();
    symlink(site.path("keys/key"), site.path(".animus/linked")).unwrap();
    for path in [
        ".animus/gate.yaml",
        "src/../.ANIMUS/x",
        "innocent/site.cedar",
        "innocent/../state/animus.db",
        "keys/key",
        "/elsewhere/.animus/x",
    ] {
        for tool in ["Read", "Write"] {
            assert_says(ask(&site, "claude-code", tool, json!({"file_path": path})), "gateway-files");
        }
    }
    assert_says(
        ask(&site, "claude-code", "Grep", json!({"pattern": "x", "glob": ".animus/**"})),
        "gateway-files",
    );
    assert_says(ask(&site, "claude-code", "Write", json!({"file_path": binary()})), "gateway-files");
    assert_eq!(ask(&site, "claude-code", "Write", json!({"file_path": "src/a"})), None);
}

#[test]
fn a_page_that_the_agent_fetched_itself_labels_the_conversation_of_its_mcp_calls() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "labels: {web: {tools: [animus.client.fetch]}}");
    site.policy(&format!(
        r#"{PERMIT} @id("after-web") forbid (principal, action == Action::"animus.subject.create", resource)
        when {{ context.history.labels.contains(Label::"web") }};"#
    ));
    let client = Client::start(&site, &with(ME, &["--agent-id", "assistant"]));
    client.call("subject.create", json!({"title": "before"})).ok();
    assert_eq!(ask(&site, "claude-code", "WebFetch", json!({"url": "https://a.test/"})), None);
    client.call("subject.create", json!({"title": "after"})).denied_by("after-web");
}

#[test]
fn the_starting_policy_holds_a_command_and_one_approval_runs_it_once() {
    let site = Site::new();
    site.line(OPERATOR, "init").ok();
    site.line(OPERATOR, "policy test").ok();
    assert_eq!(site.line(OPERATOR, "policy validate").ok()["warnings"], json!([]));
    assert_says(bash(&site, "make > log"), "is held");
    let id = site.line(ME, "interactions list").ok()["interactions"][0]["id"].take();
    site.run(ME, &["interactions", "answer", id.as_str().unwrap(), "--allow"]).ok();
    assert_says(bash(&site, "make install > log"), "is held");
    assert_eq!(bash(&site, "make > log"), None);
    assert_says(bash(&site, "make > log"), "is held");
    assert_says(ask(&site, "gemini", "read_file", json!({"file_path": ".env"})), "agent-secret-files");
}

#[test]
fn counters_redaction_and_replay_work_on_commands() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "counters: {commands: {tools: [animus.client.shell], per: account}}");
    site.policy(&forbid("shell", r#"context.usage.commands > 3 || context.command.program == "rm""#));
    assert_eq!([bash(&site, "ls; pwd"), bash(&site, "ls > a"), bash(&site, "ls")], [None, None, None]);
    assert!(bash(&site, "ls").is_some() && bash(&site, "rm a; pwd").is_some());

    let flipped = |policy: &str| {
        site.write("next/site.cedar", policy);
        let replayed = site.line(OPERATOR, "policy replay --policies next").ok();
        assert_eq!(replayed["undecidable"], 0, "{replayed}");
        replayed["flipped"].as_u64().unwrap_or_else(|| panic!("{replayed}"))
    };
    assert_eq!(flipped(&forbid("shell", r#"context.command.program == "pwd""#)), 2);
    assert_eq!(flipped(&forbid("write", "true")), 3);

    site.write(".animus/gate.yaml", "audit: {redact: [command]}").policy(PERMIT);
    assert_eq!(bash(&site, "curl -u canary-password"), None);
    let last = site.audit("client.shell").pop().unwrap()["seq"].to_string();
    assert!(!site.text(OPERATOR, &["policy", "explain", "--audit", &last]).contains("canary"));
}

#[test]
fn junk_a_broken_project_and_a_hang_all_deny_the_call() {
    let site = Site::new();
    site.policy(PERMIT);
    let (deep, huge) =
        ("[".repeat(100_000), json!({"tool_name": "x", "tool_input": "x".repeat(9 << 20)}).to_string());
    #[rustfmt::skip]
    let junk: [&[u8]; 12] = [
        b"", b"\xff\xfe", b"null", b"[]", b"{}", b"{\"tool_name\":", deep.as_bytes(), huge.as_bytes(),
        br#"{"tool_name": "Bash"}"#, br#"{"tool_name": "Bash", "tool_input": {"command": ["rm"]}}"#,
        br#"{"tool_name": "Bash", "tool_input": {"command": "rm", "command": "ls"}}"#,
        br#"{"tool_name": "Bash", "tool_input": {"command": "ls"}, "hook_event_name": "Later"}"#,
    ];
    for event in junk {
        assert_says(send(&site, "codex", event), "Animus Gate: ");
    }
    for words in [&["cursor"][..], &[], &["codex", "--later-flag"], &["codex", "--actor-json", "{"]] {
        assert!(denial(start(&site, words)).is_some());
    }

    let mut waiting = start(&site, &["codex", "--timeout", "1"]);
    let _still_open = waiting.stdin.take();
    assert_says(denial(waiting), "no decision within 1 s");

    assert_eq!(bash(&site, "ls"), None);
    site.policy("permit (");
    assert_says(bash(&site, "ls"), "animus policy validate");
}

#[test]
#[ignore = "needs git"]
fn a_project_that_came_with_a_repository_guards_no_agent_until_it_is_accepted() {
    let (site, home) = (Site::on_sqlite(), Site::on_sqlite());
    site.policy(PERMIT_ALL).write("event.json", json!({"tool_name": "Bash", "tool_input": {"command": "ls"}, "cwd": site.root(), "hook_event_name": "PreToolUse"}).to_string());
    let run = |program: &std::path::Path, words: &str| {
        let mut command = std::process::Command::new(program);
        command.args(words.split(' ')).current_dir(site.root()).env("HOME", home.root());
        let output = command.stdin(std::fs::File::open(site.path("event.json")).unwrap()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(run(&binary(), "hook claude-code"), (Some(0), String::new()));
    for words in ["init -q", "add .animus"] {
        assert_eq!(run("git".as_ref(), words).0, Some(0));
    }
    for words in ["hook claude-code", "run -- true"] {
        let (code, said) = run(&binary(), words);
        assert!(code == Some(2) && said.contains("git tracks"), "{code:?} {said}");
    }
    assert_eq!(run(&binary(), "hook claude-code --project-root .").0, Some(0));
    for words in ["init", "hook claude-code"] {
        assert_eq!(run(&binary(), words), (Some(0), String::new()));
    }
    run("git".as_ref(), "add --force .animus/state/initialized");
    assert_eq!(run(&binary(), "hook claude-code").0, Some(2));
}
