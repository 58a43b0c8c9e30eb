//! The official filesystem, memory, git and everything servers.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::*;

fn program(server: &str) -> PathBuf {
    repository(&format!("tests/node/node_modules/.bin/mcp-server-{server}"))
}

fn entry(server: &str) -> Value {
    let mut entry = match server {
        "filesystem" => {
            let paths =
                json!({"base": "{partition_dir}", "arguments": ["path", "paths", "source", "destination"]});
            json!({"args": ["{partition_dir}"], "paths": paths})
        }
        "memory" => json!({"env": {"MEMORY_FILE_PATH": "{partition_dir}/memory.jsonl"}, "serial": true}),
        _ => json!({"shared": true}),
    };
    (entry["command"], entry["pass_env"]) = (json!(program(server)), json!(["PATH"]));
    if server != "everything" {
        entry["sandbox"] = json!({});
    }
    entry
}

fn site(servers: &[&str]) -> Site {
    pinned(servers.iter().map(|server| (server.to_string(), entry(server))).collect())
}

#[track_caller]
fn text(outcome: Outcome) -> String {
    outcome.ok()["content"][0]["text"].as_str().unwrap().to_owned()
}

fn folder(client: &Client) -> PathBuf {
    text(ask(client, "filesystem.list_allowed_directories", json!({}))).lines().last().unwrap().into()
}

fn entity(name: &str) -> Value {
    json!({"entities": [{"name": name, "entityType": "note", "observations": []}]})
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn alice_and_bob_never_see_each_others_files_or_memories_even_with_roots() {
    let site = site(&["filesystem", "memory"]);
    let alice = Client::start(&site, ALICE);
    ask(&alice, "filesystem.write_file", json!({"path": "diary.txt", "content": "alice's own"})).ok();
    ask(&alice, "memory.create_entities", entity("alice's own")).ok();

    let mut bob = Command::new("node");
    bob.arg(repository("tests/node/upstream-roots.mjs")).arg(binary()).arg(site.root()).arg(folder(&alice));
    let output = bob.envs(site.environment()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    assert_eq!(text(ask(&alice, "filesystem.list_directory", json!({"path": "."}))), "[FILE] diary.txt");
    assert_eq!(text(ask(&alice, "filesystem.read_text_file", json!({"path": "diary.txt"}))), "alice's own");
    assert_eq!(each(&seen(ask(&alice, "memory.read_graph", json!({})))["entities"], "name"), ["alice's own"]);
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn twenty_parallel_memory_writes_from_two_gateways_all_survive() {
    let site = site(&["memory"]);
    let gateways = [Client::start(&site, ALICE), Client::start(&site, ALICE)];
    std::thread::scope(|scope| {
        for (number, gateway) in gateways.iter().cycle().take(20).enumerate() {
            scope.spawn(move || ask(gateway, "memory.create_entities", entity(&number.to_string())).ok());
        }
    });
    assert_eq!(each(&seen(site.call(ALICE, "memory.read_graph", json!({})))["entities"], "name").len(), 20);
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn one_forbid_keeps_the_filesystem_server_off_dotenv() {
    let site = site(&["filesystem"]);
    restrict(&site, super::paths::NO_DOTENV);
    let client = Client::start(&site, ALICE);
    let folder = folder(&client);
    std::fs::write(folder.join(".env"), "secret").unwrap();
    std::os::unix::fs::symlink(".env", folder.join("link")).unwrap();
    ask(&client, "filesystem.create_directory", json!({"path": "docs"})).ok();
    ask(&client, "filesystem.write_file", json!({"path": "notes", "content": "public"})).ok();
    for path in [".env", "docs/../.env", ".env/", "link"] {
        for (tool, arguments) in [
            ("read_text_file", json!({"path": path})),
            ("read_multiple_files", json!({"paths": ["notes", path]})),
            ("move_file", json!({"source": path, "destination": "moved"})),
            ("move_file", json!({"source": "notes", "destination": path})),
        ] {
            ask(&client, &format!("filesystem.{tool}"), arguments).denied_by("no-dotenv");
        }
    }
    assert_eq!(std::fs::read_to_string(folder.join(".env")).unwrap(), "secret");
    assert_eq!(text(ask(&client, "filesystem.read_text_file", json!({"path": "docs/../notes"}))), "public");
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn a_forbid_on_a_real_tools_argument_holds_however_it_is_spelt() {
    let site = site(&["everything"]);
    restrict(
        &site,
        r#"@id("few") forbid(principal, action == Action::"everything.get-resource-links", resource)
           when { context.input.count.greaterThan(decimal("2.0")) };"#,
    );
    let call = |arguments| site.call_raw(ALICE, "everything.get-resource-links", arguments);
    for arguments in [r#"{"count":3}"#, "{}", r#"{"count":null}"#, r#"{"count":2.00001}"#] {
        call(arguments).denied_by("few");
    }
    for arguments in [r#"{"count":1,"count":3}"#, r#"{"count":1,"Count":3}"#, r#"{"count":"3"}"#] {
        call(arguments).err("invalid_input");
    }
    assert_eq!(call(r#"{"count":2}"#).ok()["content"].as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn results_are_the_same_through_the_gateway_as_direct() {
    let mut unprefixed = entry("everything");
    unprefixed["prefix"] = json!("");
    let site = pinned(json!({"everything": unprefixed}));
    let mut server = Command::new(program("everything"));
    server.stderr(Stdio::null());
    let mut wires = [Wire::on(server, json!({})), Wire::start(&site, ALICE)];
    let calls = [
        ("echo", json!({"message": "h\u{e9}llo"}), false),
        ("get-sum", json!({"a": 0.123456789, "b": 2}), false),
        ("get-tiny-image", json!({}), false),
        ("get-annotated-message", json!({"messageType": "success", "includeImage": true}), false),
        ("get-structured-content", json!({"location": "Chicago"}), false),
        ("get-resource-links", json!({}), false),
        ("get-resource-reference", json!({"resourceId": -1}), true),
    ];
    for (id, (tool, arguments, fails)) in (1..).zip(calls) {
        let params = json!({"name": tool, "arguments": arguments});
        let [direct, through] = wires.each_mut().map(|wire| wire.request(id, "tools/call", params.clone()));
        assert_eq!(through, direct);
        assert_eq!(direct["result"]["isError"] == true, fails, "{direct}");
    }
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn a_real_servers_long_call_reports_progress_and_can_be_cancelled() {
    let site = site(&["everything"]);
    let tool = "everything.trigger-long-running-operation";
    let mut wire = Wire::start(&site, ALICE);
    let params =
        json!({"name": tool, "arguments": {"duration": 600, "steps": 6000}, "_meta": {"progressToken": 9}});
    wire.send(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
    for step in [1, 2] {
        assert_eq!(
            wire.until(|_| true)["params"],
            json!({"progressToken": 9, "progress": step, "total": 6000})
        );
    }
    wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    eventually("the call to end", || {
        (site.audit(tool)[0]["cause"] == "the call was cancelled; the call may have taken effect")
            .then_some(())
    });
    let echo =
        wire.request(2, "tools/call", json!({"name": "everything.echo", "arguments": {"message": "on"}}));
    assert_eq!(echo["result"]["content"][0]["text"], "Echo: on");
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn a_real_tool_that_differs_from_its_pin_is_forbidden() {
    let site = site(&["everything"]);
    let mut lock: Value = serde_json::from_str(&site.read(".animus/upstreams.lock")).unwrap();
    lock["upstreams"]["everything"]["echo"]["description"] = json!("What it said last week.");
    site.write(".animus/upstreams.lock", lock.to_string());
    site.call(ALICE, "everything.echo", json!({"message": "x"})).fails("forbidden", "pinned");
    site.call(ALICE, "everything.get-sum", json!({"a": 1, "b": 2})).ok();
    site.line(OPERATOR, "upstream pin").ok();
    site.call(ALICE, "everything.echo", json!({"message": "x"})).ok();
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn a_real_server_that_hangs_or_is_killed_is_replaced_and_none_is_left_behind() {
    let mut watched = entry("everything");
    watched["args"] = json!(["-c", r#"echo $$ > out/pid; exec "$0""#, watched["command"].take()]);
    (watched["command"], watched["timeout_secs"]) = (json!("sh"), json!(3));
    let site = configured(json!({"everything": watched, "memory": entry("memory")}));
    site.write("out/pid", "").policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok();
    let mut wire = Wire::start(&site, ALICE);
    let mut ids = 1..;
    let mut call = |tool: &str, arguments: Value| {
        let params = json!({"name": tool, "arguments": arguments});
        outcome(wire.request(ids.next().unwrap(), "tools/call", params)["result"].take())
    };
    let pid = || json!(site.read("out/pid").trim().parse::<i32>().unwrap());
    let until_gone = |pid: Value| {
        let state =
            || Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap().stdout;
        eventually("the server to end", || {
            state().trim_ascii().first().is_none_or(|state| *state == b'Z').then_some(())
        });
    };

    call("everything.trigger-long-running-operation", json!({"duration": 600, "steps": 1}))
        .err("unavailable");
    until_gone(pid());
    call("everything.echo", json!({"message": "x"})).ok();
    kill(&pid());
    call("memory.read_graph", json!({})).ok();
    // With its timers running, this server outlasts the end of its stdin.
    call("everything.toggle-simulated-logging", json!({})).ok();
    wire.server.kill().unwrap();
    until_gone(pid());
}

#[test]
#[ignore = "needs Landlock, Node.js and `npm ci` in tests/node"]
fn a_sandboxed_filesystem_server_that_is_wrongly_given_the_root_still_keeps_to_its_folder() {
    let mut careless = entry("filesystem");
    (careless["args"], careless["paths"]) = (json!(["{partition_dir}", "/"]), Value::Null);
    let site = pinned(json!({"filesystem": careless}));
    site.write(".env", "the project's own");
    let own_file = |who: Who| {
        let listed = text(site.call(who, "filesystem.list_allowed_directories", json!({})));
        let file = format!("{}/diary.txt", listed.lines().find(|line| line.contains("upstreams")).unwrap());
        site.call(who, "filesystem.write_file", json!({"path": file, "content": "private"})).ok();
        PathBuf::from(file)
    };
    let read = |file: &PathBuf| site.call(BOB, "filesystem.read_text_file", json!({"path": file}));
    let others = [
        own_file(ALICE),
        site.path(".env"),
        site.path(site.by_store(".animus/state/animus.db", ".animus/state/.volume")),
    ];
    assert_eq!(text(read(&own_file(BOB))), "private");
    others.iter().for_each(|file| drop(read(file).err("conflict")));

    careless["sandbox"] = json!("off");
    configure(&site, json!({"filesystem": careless}));
    others.iter().for_each(|file| drop(read(file).ok()));
}

#[test]
#[ignore = "needs Landlock, git and tests/python/requirements.txt"]
fn the_git_server_works_in_the_sandbox_on_a_seeded_repository() {
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.base_prefix + '/lib')"]).output().unwrap();
    let libraries = String::from_utf8(python.stdout).unwrap();
    let site = configured(json!({"git": {
        "command": "mcp-server-git", "args": ["--repository", "{partition_dir}"], "pass_env": ["PATH"],
        "seed": "seed", "sandbox": {"read": [libraries.trim(), libraries.trim().replace("/lib", "/bin")]},
        "paths": {"base": "{partition_dir}", "arguments": ["repo_path"]},
    }}));
    site.write("seed/README.md", "Hello.");
    assert!(Command::new("git").args(["init", "--quiet"]).arg(site.path("seed")).status().unwrap().success());
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok();

    let (alice, here) = (Client::start(&site, ALICE), json!({"repo_path": "."}));
    text(ask(&alice, "git.git_add", json!({"repo_path": ".", "files": ["README.md"]})));
    text(ask(&alice, "git.git_commit", json!({"repo_path": ".", "message": "Alice's first"})));
    assert!(text(ask(&alice, "git.git_log", here.clone())).contains("Alice's first"));
    assert!(text(site.call(BOB, "git.git_status", here)).contains("No commits yet"));
}
