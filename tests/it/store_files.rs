//! A store that is moved, deleted, restored or erased.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::audit_chain::{multiply, site_with_upstream};
use crate::support::*;

const STATE: &str = ".animus/state";
const DATABASE: &str = ".animus/state/animus.db";
const LOG: &str = ".animus/state/animus.db-wal";
const LOG_INDEX: &str = ".animus/state/animus.db-shm";

/// The names of the files below a folder that hold this text anywhere in their bytes.
pub fn files_holding(folder: &Path, text: &str) -> Vec<String> {
    let finder = aho_corasick::AhoCorasick::new([text]).unwrap();
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let holding = files.filter(|file| fs::read(file.path()).is_ok_and(|bytes| finder.is_match(&bytes)));
    holding.map(|file| file.file_name().to_string_lossy().into_owned()).collect()
}

fn create(site: &Site, count: usize) {
    let mut server = Wire::start(site, ALICE);
    for _ in 0..count {
        server.call("subject.create", json!({"title": "t"})).ok();
    }
    assert!(server.close().success());
}

/// A short log is left for the next process.
fn leave_a_log(site: &Site) {
    eventually("a log", || site.line(ALICE, "subject list").0.ok().filter(|_| site.path(LOG).exists()));
}

/// How many tasks Alice has, in a store that is whole.
fn tasks(site: &Site) -> u64 {
    let total = site.line(ALICE, "subject list").ok()["result"]["total"].as_u64().unwrap();
    site.line(OPERATOR, "audit verify").ok();
    let check: String = site.database().query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(check, "ok");
    total
}

fn move_file(from: &Site, to: &Site, file: &str) {
    fs::create_dir_all(to.path(STATE)).unwrap();
    fs::rename(from.path(file), to.path(file)).unwrap();
}

#[test]
fn erased_text_is_gone_from_the_file_its_log_and_later_backups() {
    for flags in ["--requests-only", ""] {
        let site = site_with_upstream();
        let mut servers = [(ALICE, "alice's secret"), (BOB, "bob's secret"), (CAROL, "carol's words")]
            .map(|(who, text)| (Wire::start(&site, who), text));
        for length in [1, 40, 3, 250, 9, 120, 2, 60] {
            for (server, text) in &mut servers {
                let call = json!({"name": "echo.say", "arguments": {"text": text.repeat(length)}});
                assert_eq!(server.request(1, "tools/call", call)["result"]["content"], json!([]));
            }
        }
        // The servers keep the store open throughout.
        for user in ["alice", "bob"] {
            let secret = format!("{user}'s secret");
            let _ = fs::remove_file(site.path("copy.db"));
            assert!(!files_holding(site.root(), &secret).is_empty());
            let pruned =
                site.line(OPERATOR, &format!("audit prune --before 2999-01-01 --user {user} {flags}")).ok();
            assert_eq!(pruned["pruned"], 8);
            site.line(OPERATOR, "backup copy.db").ok();
            assert_eq!(files_holding(site.root(), &secret), [""; 0]);
        }
        assert!(files_holding(site.root(), "carol's words").contains(&"copy.db".to_owned()));
        servers[2].0.call("subject.list", json!({})).ok();
    }
}

#[test]
fn rows_that_earlier_prunes_moved_between_pages_leave_no_copy() {
    let site = Site::on_sqlite();
    site.task(ALICE, "t");
    multiply(&site, 1500);
    let fill = "PRAGMA secure_delete = ON;
        CREATE TEMP TABLE filled AS SELECT seq, issued, time, record, json_array(replace(
            printf('%.*c', 1 + seq * seq % 89, '.'), '.', 'secret of ' || (record ->> 'user_id'))) FROM audit WHERE seq > 1;
        DELETE FROM audit WHERE seq > 1;
        INSERT INTO audit (seq, issued, time, record, requests) SELECT * FROM filled";
    site.database().execute_batch(fill).unwrap();
    for (user, flags) in [(0, ""), (3, ""), (1, "--requests-only"), (5, ""), (2, "")] {
        let secret = format!("secret of user-{user}");
        assert!(!files_holding(site.root(), &secret).is_empty());
        site.line(OPERATOR, &format!("audit prune --before 2999-01-01 --user user-{user} {flags}")).ok();
        assert_eq!(files_holding(site.root(), &secret), [""; 0]);
    }
}

#[test]
fn a_prune_that_cannot_clear_the_log_says_so_and_can_be_run_again() {
    let site = site_with_upstream();
    site.call(ALICE, "echo.say", json!({"text": "alice's secret"})).ok();
    let reader = site.database();
    reader.execute_batch("BEGIN; SELECT count(*) FROM audit").unwrap();
    let prune = || site.line(OPERATOR, "audit prune --before 2999-01-01 --user alice");
    prune().fails("unavailable", "still in its files");
    reader.execute_batch("COMMIT").unwrap();
    assert_eq!(prune().ok()["pruned"], 0);
    assert_eq!(files_holding(site.root(), "alice's secret"), [""; 0]);
}

#[test]
fn a_log_without_its_store_is_refused_and_the_advice_works() {
    let (site, elsewhere) = (Site::on_sqlite(), Site::on_sqlite());
    create(&site, 60);
    leave_a_log(&site);
    move_file(&site, &elsewhere, DATABASE);
    site.line(ALICE, "subject create --title t").fails("unavailable", "animus.db-wal is there without");
    assert!(!site.path(DATABASE).exists());

    move_file(&site, &elsewhere, LOG);
    move_file(&site, &elsewhere, LOG_INDEX);
    assert_eq!((tasks(&site), tasks(&elsewhere)), (0, 60));
}

#[test]
fn another_stores_log_is_never_applied() {
    let (site, other) = (Site::on_sqlite(), Site::on_sqlite());
    create(&site, 1);
    site.line(OPERATOR, "backup backup.db").ok();
    assert_eq!(tasks(&site), 1);
    let old_copy = fs::read(site.path(DATABASE)).unwrap();
    create(&other, 2);
    assert_eq!(tasks(&other), 2);
    create(&site, 60);
    leave_a_log(&site);

    let own = fs::read(site.path(DATABASE)).unwrap();
    let backup = fs::read(site.path("backup.db")).unwrap();
    for stranger in [&backup, &old_copy, &fs::read(other.path(DATABASE)).unwrap(), &Vec::new()] {
        fs::write(site.path(DATABASE), stranger).unwrap();
        site.line(ALICE, "subject create --title t")
            .fails("unavailable", "animus.db-wal was written for another");
        assert!(fs::read(site.path(DATABASE)).unwrap() == *stranger);
    }
    site.write(DATABASE, own);
    assert_eq!(tasks(&site), 61);

    leave_a_log(&site);
    site.write(DATABASE, backup);
    fs::remove_file(site.path(LOG)).unwrap();
    assert_eq!(tasks(&site), 1);
}

#[test]
fn a_project_that_is_moved_or_copied_whole_goes_on_working() {
    let (site, copy) = (Site::on_sqlite(), Site::on_sqlite());
    create(&site, 3);
    leave_a_log(&site);
    let copied =
        std::process::Command::new("cp").arg("-R").arg(site.path(".animus")).arg(copy.root()).status();
    assert!(copied.unwrap().success());
    assert_eq!(tasks(&copy), 3);

    // The log is beside the file that a link leads to.
    let linked = Site::on_sqlite();
    fs::create_dir_all(linked.path(STATE)).unwrap();
    std::os::unix::fs::symlink(site.path(DATABASE), linked.path(DATABASE)).unwrap();
    linked.task(ALICE, "t");
    assert_eq!(tasks(&site), 4);
}

#[test]
fn a_running_server_takes_no_write_once_its_store_is_moved_deleted_or_replaced() {
    let mishaps: [fn(&Site); 7] = [
        |site| fs::remove_dir_all(site.path(STATE)).unwrap(),
        |site| fs::rename(site.path(STATE), site.path("elsewhere")).unwrap(),
        |site| fs::remove_file(site.path(DATABASE)).unwrap(),
        |site| fs::remove_file(site.path(LOG)).unwrap(),
        |site| fs::remove_file(site.path(LOG_INDEX)).unwrap(),
        |site| fs::rename(site.path("backup.db"), site.path(DATABASE)).unwrap(),
        |site| _ = fs::copy(site.path("backup.db"), site.path(DATABASE)).unwrap(),
    ];
    for (number, mishap) in mishaps.into_iter().enumerate() {
        println!("mishap {number}");
        let site = Site::on_sqlite();
        site.line(OPERATOR, "backup backup.db").ok();
        let mut server = Wire::start(&site, ALICE);
        // Enough for a log that would be folded into the file as the server ends.
        for _ in 0..20 {
            server.call("subject.create", json!({"title": "t"})).ok();
        }
        // A folder that has long been still is looked at less closely.
        fs::File::open(site.path(STATE)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        server.call("subject.list", json!({})).ok();
        mishap(&site);
        let before = fs::read(site.path(DATABASE)).ok();
        server
            .call("subject.create", json!({"title": "t"}))
            .fails("unavailable", "moved, deleted or replaced");
        server.call("subject.list", json!({})).err("unavailable");
        server.close();
        assert!(fs::read(site.path(DATABASE)).ok() == before);
    }
}

#[test]
fn a_server_whose_store_was_deleted_leaves_a_new_one_alone() {
    let site = Site::on_sqlite();
    let mut server = Wire::start(&site, ALICE);
    for _ in 0..20 {
        server.call("subject.create", json!({"title": "t"})).ok();
    }
    fs::remove_dir_all(site.path(STATE)).unwrap();
    site.task(ALICE, "the first of the new store");
    server.call("subject.create", json!({"title": "t"})).err("unavailable");
    server.close();
    assert_eq!(tasks(&site), 1);
}
