//! Held calls that wait, approvals of a folder, the terminal's inbox, and a person's activity.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::history::{AGENT, ASKS, STRANGER, assistant, mail_to, outbox, read_inbox, send};
use crate::support::*;
use crate::upstream::mock::{Mock, tool};

fn waiting_site(wait: &str) -> Site {
    let site = assistant(&format!("approvals: {{wait: {wait}}}\n"));
    read_inbox(&site, AGENT);
    site
}

fn mail(id: u64) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "office.send_email", "arguments": mail_to(STRANGER)}})
}

/// The hold, once so many calls have been put to it.
fn hold_of(site: &Site, calls: usize) -> String {
    eventually("the hold", || {
        site.audit("office.send_email").get(calls - 1)?["approval_id"].as_str().map(str::to_owned)
    })
}

fn answer(site: &Site, id: &str, flags: &str) -> Outcome {
    site.line(ALICE, &format!("interactions answer {id} {flags}"))
}

#[test]
fn one_approval_runs_one_of_the_calls_that_wait_and_the_others_are_told() {
    let site = waiting_site("50s");
    let mut wires = [(); 2].map(|()| Wire::start(&site, AGENT));
    wires.iter_mut().for_each(|wire| wire.send(mail(7)));
    answer(&site, &hold_of(&site, 2), "--allow --message thanks").ok();
    let mut results = wires.each_ref().map(|wire| wire.until(|message| message["id"] == 7)["result"].take());
    results.sort_by_key(|result| result["isError"] == true);
    assert!(
        results[0].to_string().contains("thanks") && results[1].to_string().contains("identical call"),
        "{results:?}"
    );
    assert_eq!(outbox(&site).len(), 1);

    wires[0].send(mail(8));
    let again = eventually("a new hold", || {
        site.line(ALICE, "interactions list").ok()["interactions"][0]["id"].as_str().map(str::to_owned)
    });
    assert!(site.call(ALICE, "interactions.show", json!({"id": again})).ok()["just_made"].is_string());
}

#[test]
fn a_call_that_was_cancelled_left_or_timed_out_runs_only_by_a_retry() {
    let site = waiting_site("50s");
    let [mut cancels, mut leaves] = [(); 2].map(|()| Wire::start(&site, AGENT));
    cancels.send(mail(7));
    leaves.send(mail(7));
    let id = hold_of(&site, 2);
    cancels.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}));
    cancels.request(8, "ping", json!({}));
    drop(leaves.server.stdin.take());
    assert!(leaves.until(|message| message["id"] == 7).to_string().contains("It has not run"));

    crate::history::edit(&site, "wait: 50s", "wait: 1s");
    let late = Wire::start(&site, AGENT).request(9, "tools/call", mail(9)["params"].take());
    assert!(late.to_string().contains(&id), "{late}");
    answer(&site, &id, "--allow").ok();
    cancels.request(10, "ping", json!({}));
    assert!(cancels.close().success() && outbox(&site).is_empty());
    Wire::start(&site, AGENT).request(9, "tools/call", mail(9)["params"].take());
    assert_eq!(outbox(&site).len(), 1);
}

#[test]
#[ignore = "needs Node.js, Python and their MCP clients"]
fn the_official_clients_get_the_result_of_a_call_that_is_allowed_while_they_wait() {
    for (program, script) in [("node", "tests/node/held.mjs"), ("python", "tests/python/held.py")] {
        let site = waiting_site("50s");
        let mut client = Command::new(program);
        client
            .arg(repository(script))
            .arg(binary())
            .arg("--project-root")
            .arg(site.root())
            .args(AGENT)
            .args(["mcp", "serve"]);
        let mut client = client.envs(site.environment()).spawn().unwrap();
        answer(&site, &hold_of(&site, 1), "--allow").ok();
        assert!(client.wait().unwrap().success());
        assert_eq!(outbox(&site).len(), 1);
    }
}

#[test]
fn an_approval_of_a_folder_covers_the_upstreams_writes_in_it_for_one_conversation() {
    let with_path = |name| tool(name, json!({"path": {"type": "string"}}));
    let mock = Mock::new([with_path("write"), with_path("edit"), tool("other", json!({}))]);
    let site = mock.site(json!({"paths": {"arguments": ["path"]}}));
    let ask = r#"@id("ask") forbid (principal, action in Action::"upstream-tool", resource) unless { context has approval };"#;
    site.write(".animus/policies/ask.cedar", ask);
    let (first, second) = (with(AGENT, &["--conversation", "one"]), with(AGENT, &["--conversation", "two"]));
    let call = |who: Who, tool, path: &str| site.call(who, tool, json!({"path": path}));
    let id = call(&first, "mock.write", "src/app/a.rs").denied_by("ask")["details"]["interaction_id"].take();
    assert_eq!(site.call(ALICE, "interactions.show", json!({"id": id})).ok()["choices"]["folder"], "src/app");
    answer(&site, id.as_str().unwrap(), "--allow --remember --under src").ok();

    call(&first, "mock.edit", "src/b.rs").ok();
    for (who, path) in [(&first, "src2/b.rs"), (&first, "src/../b.rs"), (&second, "src/b.rs")] {
        call(who, "mock.edit", path).denied_by("ask");
    }
    site.call(&first, "mock.other", json!({})).denied_by("ask");

    let give = "grant create --tool mock --scope assistant --expires 1d --under src/";
    site.line(ALICE, give).fails("invalid_input", "`conversation`");
    site.line(ALICE, &format!("{give} --conversation one")).ok();
    assert_eq!(site.line(ALICE, "grant list").ok()["count"], 1);
}

#[test]
fn the_terminal_shows_each_hold_with_the_choices_that_would_work() {
    let site = waiting_site("1s");
    send(&site, AGENT).denied_by(ASKS);
    site.call(AGENT, "office.send_email", mail_to("bob@stranger.example")).denied_by(ASKS);
    let mut watch = site
        .command(ALICE, &["interactions", "watch"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    watch.stdin.take().unwrap().write_all(b"d not her\nq\n").unwrap();
    let shown = String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        shown.contains(&format!("to: {STRANGER}")) && shown.contains("[t]") && !shown.contains("[r]"),
        "{shown}"
    );
    send(&site, AGENT).fails("forbidden", "not her");

    let held =
        site.line(ALICE, "audit mine --result held --tool office.send_email --day 1h").ok()["records"].take();
    assert_eq!(each(&held, "result"), ["held"; 2]);
    assert!(held[0]["reason"].is_string(), "{held}");
}

#[test]
fn questions_with_one_text_keep_an_answer_each() {
    let site = Site::new();
    let question =
        |header| json!({"question": "Which?", "header": header, "options": [{"label": "a"}, {"label": "b"}]});
    let asked = site
        .call(
            AGENT,
            "agent.ask",
            json!({"questions": [question("Left"), question("Right")], "wait": "suspend"}),
        )
        .ok();
    let answers = json!({"Left": "a", "Right": "b"});
    let answered = site
        .call(ALICE, "interactions.answer", json!({"id": asked["interaction_id"], "answers": answers}))
        .ok();
    assert_eq!(answered["answer"]["answers"], answers);
}

#[test]
fn a_call_that_waited_on_a_killed_replica_runs_once_when_it_is_made_again() {
    use crate::http::served::Sending;
    let [mut killed, other] = crate::history::replicas(assistant("approvals: {wait: 50s}\n"), json!({}));
    let (token, site) = (other.token("alice"), &other.site);
    other.outcome(&token, "office.read_inbox", json!({})).ok();
    let waiting = killed.stateless(&token, mail(7)).header("Mcp-Name", "office.send_email");
    let waiting = std::thread::spawn(move || drop(waiting.open()));
    let id = hold_of(site, 1);
    killed.kill();
    drop(waiting.join());
    answer(site, &id, "--allow").ok();
    assert!(outbox(site).is_empty());
    other.outcome(&token, "office.send_email", mail_to(STRANGER)).ok();
    assert_eq!(outbox(site).len(), 1);
}
