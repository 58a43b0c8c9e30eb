use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::*;

pub struct Follower {
    process: Child,
    lines: Receiver<String>,
}

impl Follower {
    pub fn start(site: &Site) -> Self {
        let mut command = site.command(OPERATOR, &["audit", "follow"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (sender, lines) = channel();
        let printed = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || printed.into_iter().try_for_each(|line| sender.send(line)));
        Self { process, lines }
    }

    /// The next record of this action.
    pub fn next(&self, action: &str) -> Value {
        loop {
            let line =
                self.lines.recv_timeout(Duration::from_secs(60)).expect("the follower printed no more");
            let record: Value = serde_json::from_str(&line).unwrap();
            if record["action"] == action {
                return record;
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The outcomes of the calls of `echo.say` after the cursor, which is moved on.
fn outcomes(site: &Site, cursor: &mut String) -> Vec<String> {
    let followed = site.line(OPERATOR, &format!("audit follow --once --cursor {cursor}")).ok();
    *cursor = followed["cursor"].as_str().unwrap().to_owned();
    let calls =
        followed["records"].as_array().unwrap().iter().filter(|record| record["action"] == "echo.say");
    each(&calls.cloned().collect(), "outcome")
}

#[test]
fn a_follower_gets_a_slow_calls_record_once_it_has_its_outcome() {
    let site = site_with_upstream();
    let mut cursor = head(&site);
    let server = slow_call(&site, ALICE);
    site.task(BOB, "a later call");
    assert!(outcomes(&site, &mut cursor).is_empty());

    // Meanwhile it is listed, by every index, and neither pruned nor taken for a forgery.
    site.line(OPERATOR, "audit prune --before 2999-01-01").ok();
    for filter in ["--user alice", "--tenant acme --since 1h", "--outcome unknown --since 1h"] {
        let records = site.line(OPERATOR, &format!("audit list {filter}")).ok()["records"].take();
        assert_eq!(each(&records, "action"), ["echo.say"], "{filter}");
    }
    assert_eq!(site.line(OPERATOR, "audit verify").ok()["unsealed"], 2);

    fs::remove_file(site.path("hold")).unwrap();
    server.until(|message| message["id"] == 1);
    assert_eq!(outcomes(&site, &mut cursor), ["ok"]);
    assert!(outcomes(&site, &mut cursor).is_empty());
    site.line(OPERATOR, "audit verify").ok();
}

#[test]
fn a_call_that_was_cut_off_by_a_kill_is_final_as_unknown() {
    let site = site_with_upstream();
    let follower = Follower::start(&site);
    drop(slow_call(&site, ALICE));
    let record = follower.next("echo.say");
    assert_eq!((&record["outcome"], &record["duration_ms"]), (&json!("unknown"), &Value::Null));
    drop(follower);
    assert_eq!(site.line(OPERATOR, "audit verify").ok()["unsealed"], 1);
    assert_eq!(fs::read_dir(site.path(".animus/state/writers")).into_iter().flatten().count(), 0);
}

#[test]
fn a_follower_beside_sixteen_writers_sees_every_record_with_its_final_outcome() {
    const ROUNDS: usize = 4;
    let site = site_with_upstream();
    let follower = Follower::start(&site);
    let serve = || {
        let mut server = Wire::start(&site, ALICE);
        for _ in 0..ROUNDS {
            server.call("subject.create", json!({"title": "t"})).ok();
            assert!(
                server.request(1, "tools/call", json!({"name": "echo.say"}))["result"]["content"].is_array()
            );
        }
    };
    let command = || (0..ROUNDS).for_each(|_| drop(site.call(BOB, "echo.say", json!({})).ok()));
    std::thread::scope(|scope| {
        for writer in 0..16 {
            // The servers are killed with their last records unsealed.
            if writer % 2 == 0 {
                scope.spawn(serve)
            } else {
                scope.spawn(command)
            };
        }
        site.line(OPERATOR, "audit verify").ok();
    });
    let mut seen = BTreeMap::new();
    while seen.len() < 16 * ROUNDS {
        let mut record = follower.next("echo.say");
        assert_eq!(record["outcome"], "ok");
        record.as_object_mut().unwrap().shift_remove("cursor").unwrap();
        assert!(seen.insert(record["seq"].as_i64().unwrap(), record).is_none());
    }
    assert_eq!(Vec::from_iter(seen.into_values()), site.audit("echo.say"));

    drop(follower);
    let mut all = seqs(&json_lines(&site.text(OPERATOR, &["audit", "follow", "--once"])));
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..site.number("SELECT max(seq) FROM audit")));
    site.line(OPERATOR, "audit verify").ok();
}

#[test]
fn a_cursor_from_before_a_restore_is_refused() {
    let site = Site::new();
    site.task(ALICE, "kept");
    let backup = site.back_up();
    site.task(ALICE, "lost");
    let records = json_lines(&site.text(OPERATOR, &["audit", "follow", "--once"]));
    let follow = |site: &Site, record: &Value| {
        site.run(OPERATOR, &["audit", "follow", "--once", "--cursor", record["cursor"].as_str().unwrap()])
    };

    let restored = Site::new();
    restored.restore(&backup);
    // Also once the restored trail has grown past it.
    for _ in 0..3 {
        follow(&restored, &records[2]).fails("conflict", "restored");
    }
    // This one is in both histories, so nothing is missed by going on from it.
    assert_eq!(follow(&restored, &records[0]).ok()["records"][0]["seq"], 2);
}

#[test]
fn a_follower_stops_when_its_store_is_taken_away() {
    let site = Site::on_sqlite();
    site.task(ALICE, "t");
    let mut follower = Follower::start(&site);
    follower.next("animus.subject.create");
    fs::rename(site.path(".animus/state"), site.path("elsewhere")).unwrap();
    assert_eq!(eventually("the follower to stop", || follower.process.try_wait().unwrap()).code(), Some(5));
}
