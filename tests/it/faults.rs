//! What happens when processes die, and disks and files misbehave.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const DATABASE: &str = ".animus/state/animus.db";
const INDEX: &str = ".animus/state/policy-index";

/// The titles of Alice's tasks, having checked the file, the audit chain, and that each task has its one record.
fn whole_titles(site: &Site) -> BTreeSet<String> {
    let subjects = site.line(ALICE, "subject list --limit 0").ok()["result"]["subjects"].take();
    let created =
        site.audit("subject.create").into_iter().filter(|record| record["outcome"] == "ok").collect();
    let resources: Vec<_> =
        each(&subjects, "id").iter().map(|id| format!("Subject::\"acme/alice/{id}\"")).collect();
    assert_eq!(each(&Value::Array(created), "resource"), resources);
    assert_eq!(
        site.database().query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
        "ok"
    );
    site.line(OPERATOR, "audit verify").ok();
    each(&subjects, "title").into_iter().collect()
}

/// The command, run by a shell after `setup`.
fn after(setup: &str, command: &Command) -> Command {
    let mut shell = Command::new("bash");
    shell
        .args(["-c", &format!("{setup}; exec \"$@\""), "bash"])
        .arg(command.get_program())
        .args(command.get_args());
    shell
}

#[test]
fn two_hundred_kills_lose_no_acknowledged_write() {
    let site = Site::on_sqlite();
    let write_until_killed = |writer: u64| {
        let (mut acknowledged, mut kills, mut life, mut random) =
            (Vec::new(), 0, Duration::from_millis(20), writer + 1);
        for attempt in 0.. {
            let (title, began) = (format!("{writer}-{attempt}"), Instant::now());
            let mut child = site
                .command(ALICE, &["subject", "create", "--json", "--title", &title])
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            // Every third runs to its end, and shows over how long a life to spread the kills.
            if attempt % 3 > 0 {
                random =
                    random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                std::thread::sleep(life.mul_f64((random >> 40) as f64 / f64::from(1 << 24)));
                child.kill().unwrap();
            }
            let output = child.wait_with_output().unwrap();
            match output.status.code() {
                Some(code) => (life, _) = (began.elapsed(), assert_eq!(code, 0)),
                None => kills += 1,
            }
            acknowledged.extend(output.stdout.ends_with(b"\n").then_some(title));
            if kills == 50 {
                break;
            }
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|writer| scope.spawn(move || write_until_killed(writer)))
            .map(|writer| writer.join().unwrap())
    });
    let (acknowledged, stored) = (BTreeSet::from_iter(acknowledged.concat()), whole_titles(&site));
    assert!(
        acknowledged.len() >= 100 && acknowledged.is_subset(&stored),
        "lost {:?}",
        acknowledged.difference(&stored)
    );
}

#[test]
fn a_disk_that_takes_no_more_gives_a_clear_error_and_loses_nothing() {
    let site = Site::on_sqlite();
    site.task(ALICE, "before");
    site.write("big.json", json!([{"title": "big", "body": "b".repeat(1 << 20)}]).to_string());
    let file = site.path("big.json");
    let commands = [
        ("256", vec!["subject", "batch-create", "--file", file.to_str().unwrap()]),
        ("0", vec!["subject", "get", "TASK-001"]),
    ];
    for (kibibytes, words) in commands {
        let output =
            after(&format!("trap '' XFSZ; ulimit -f {kibibytes}"), site.command(ALICE, &words).arg("--json"))
                .output()
                .unwrap();
        Outcome::of(output).fails("unavailable", "the store cannot be used");
    }
    assert_eq!(whole_titles(&site), BTreeSet::from(["before".to_owned()]));
}

#[test]
fn a_read_only_folder_gives_a_clear_error() {
    let (fresh, used, programs) = (Site::on_sqlite(), Site::on_sqlite(), Site::on_sqlite());
    used.task(ALICE, "before");
    // Permissions do not bind root, so under root the binary runs as nobody, from where nobody can.
    fs::copy(binary(), programs.path("animus")).unwrap();
    let set_modes = |site: &Site, folders, files| {
        for entry in walkdir::WalkDir::new(site.root()).into_iter().flatten() {
            fs::set_permissions(
                entry.path(),
                fs::Permissions::from_mode(if entry.file_type().is_dir() { folders } else { files }),
            )
            .unwrap();
        }
    };
    set_modes(&programs, 0o755, 0o755);
    for site in [&fresh, &used] {
        set_modes(site, 0o555, 0o444);
        for words in ["subject list", "subject create --title t"] {
            let mut command = Command::new(programs.path("animus"));
            command.current_dir(site.root()).arg("--json").args(ALICE).args(words.split(' '));
            if rustix::process::geteuid().is_root() {
                command.uid(65534);
            }
            // A copy that another thread's new process still has open cannot be run yet.
            let error = Outcome::of(eventually("the copy to run", || command.output().ok()))
                .err("unavailable")
                .to_string()
                .to_lowercase();
            assert!(
                ["permission denied", "readonly", "unable to open"].iter().any(|cause| error.contains(cause)),
                "{error}"
            );
        }
        set_modes(site, 0o755, 0o644);
    }
}

#[test]
fn a_locked_store_gives_a_clear_error_and_no_unaudited_read() {
    let site = Site::on_sqlite();
    site.task(ALICE, "t");
    let holder = site.database();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    std::thread::scope(|scope| {
        for line in ["subject get TASK-001", "subject create --title u"] {
            scope.spawn(|| site.line(ALICE, line).fails("unavailable", "locked"));
        }
    });
    drop(holder);
    assert_eq!(whole_titles(&site).len(), 1);
}

#[test]
fn a_truncated_foreign_or_newer_file_is_refused_untouched() {
    let source = Site::on_sqlite();
    source.task(ALICE, "t");
    source.line(OPERATOR, "backup good.db").ok();
    let good = fs::read(source.path("good.db")).unwrap();
    let (mut newer, mut foreign) = (good.clone(), good.clone());
    newer[63] = 99;
    foreign[68..72].fill(0);
    for (bytes, cause) in [
        (&good[..good.len() / 2], "malformed"),
        (&good[..50], "animus.db"),
        (&[][..], "is empty"),
        (&[b'x'; 8192][..], "not a database"),
        (&foreign, "not an Animus Gate store"),
        (&newer, "format 99"),
    ] {
        let site = Site::on_sqlite();
        site.write(DATABASE, bytes);
        site.line(ALICE, "subject get TASK-001").fails("unavailable", cause);
        site.line(ALICE, "subject create --title u").fails("unavailable", cause);
        assert!(fs::read(site.path(DATABASE)).unwrap() == bytes);
    }
}

#[test]
fn a_closed_stdout_gives_a_clear_error() {
    let site = Site::on_sqlite();
    for words in
        [&["subject", "list", "--json"][..], &["subject", "list"], &["completions", "bash"], &["--help"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        // Another thread's new process may hold the reading end for a moment.
        let output = eventually("the pipe to close", || {
            Some(site.command(ALICE, words).stdout(writer.try_clone().unwrap()).output().unwrap())
                .filter(|output| !output.status.success())
        });
        assert!(
            output.status.code() == Some(5) && String::from_utf8_lossy(&output.stderr).contains("stdout"),
            "{output:?}"
        );
    }
}

#[test]
fn a_stale_or_damaged_policy_index_cannot_allow_a_call() {
    let site = Site::on_sqlite();
    let forbid =
        |tenant: &str| format!(r#"@id("closed") forbid(principal in Tenant::"{tenant}", action, resource);"#);
    site.policy(&forbid("acne")).line(ALICE, "subject list").ok();
    let (stale, file) = (fs::read(site.path(INDEX)).unwrap(), site.path(".animus/policies/site.cedar"));

    // An edit in place that keeps the file's size and time.
    let modified = file.metadata().unwrap().modified().unwrap();
    fs::write(&file, forbid("acme")).unwrap();
    fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    site.line(ALICE, "subject list").denied_by("closed");

    let good = fs::read(site.path(INDEX)).unwrap();
    let mut damaged = vec![
        stale.clone(),
        Vec::new(),
        good[..good.len() - 9].to_vec(),
        [&good[..32], &stale[32..]].concat(),
    ];
    for position in (0..good.len()).rev().step_by(5).take(20) {
        damaged.push(good.clone());
        damaged.last_mut().unwrap()[position] ^= 1;
    }
    for index in damaged {
        site.write(INDEX, index).line(ALICE, "subject list").denied_by("closed");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn endless_input_is_refused_under_a_memory_cap() {
    const CAP: &str = "ulimit -d 200000";
    let site = Site::on_sqlite();
    let capped = |words: &[&str], stdin: &str| {
        let mut command = after(CAP, site.command(ALICE, words).arg("--json"));
        Outcome::of(command.stdin(fs::File::open(site.root().join(stdin)).unwrap()).output().unwrap())
    };
    let create = ["call", "animus.subject.create", "--args", "-"];
    capped(&create, "/dev/zero").fails("invalid_input", "8 MiB");
    capped(&["subject", "batch-create", "--file", "/dev/zero"], "/dev/null").fails("invalid_input", "8 MiB");
    let huge = "x".repeat(7 << 20);
    for (input, limit) in [
        (json!({"title": huge}).to_string(), "1 KiB"),
        (json!({"title": "t", "body": huge}).to_string(), "1 MiB"),
        (json!({"title": "t", "data": {"k": huge}}).to_string(), "1 MiB"),
        (json!({"title": "t", "labels": [huge]}).to_string(), "256 bytes"),
        (json!({"title": "t", "labels": vec!["l"; 100_000]}).to_string(), "100 labels"),
        ("[".repeat(7 << 20), "64 levels"),
    ] {
        site.write("input", input);
        capped(&create, "input").fails("invalid_input", limit);
    }
    capped(&with(&["subject", "list"], &["--hop", "a"].repeat(2000)), "/dev/null")
        .fails("invalid_input", "16 agents");
    let claims = json!({"user_id": "u", "claims": vec!["c"; 20_000]}).to_string();
    Outcome::of(
        after(CAP, &site.command(&["--actor-json", &claims], &["subject", "list", "--json"]))
            .output()
            .unwrap(),
    )
    .fails("invalid_input", "256 claims");

    let mut wire = Wire::on(after(CAP, &site.command(ALICE, &["mcp", "serve", "--json"])), json!({}));
    wire.send("x".repeat(256 << 20));
    wire.call("subject.list", json!({})).ok();

    site.policy("");
    fs::File::options()
        .write(true)
        .open(site.path(".animus/policies/site.cedar"))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    Outcome::of(after(CAP, &site.command(OPERATOR, &["subject", "list", "--json"])).output().unwrap())
        .fails("unavailable", "4 MiB");
}

#[test]
fn a_backup_made_while_writers_run_opens_whole() {
    let (site, done) = (Site::on_sqlite(), AtomicBool::new(false));
    site.task(ALICE, "before");
    let backups = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut wire = Wire::start(&site, ALICE);
                while !done.load(Ordering::Relaxed) {
                    wire.call("subject.create", json!({"title": "during"})).ok();
                }
            });
        }
        eventually("the writers", || site.line(ALICE, "subject get TASK-020").0.ok());
        let backups = ["a.db", "b.db", "a.db"].map(|file| site.run(OPERATOR, &["backup", file]));
        done.store(true, Ordering::Relaxed);
        backups
    });
    let [first, second, again] = backups;
    again.fails("conflict", "already exists");
    for backup in [first.ok(), second.ok()] {
        let (file, restored) = (std::path::Path::new(backup["file"].as_str().unwrap()), Site::on_sqlite());
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        restored.write(DATABASE, fs::read(file).unwrap());
        assert_eq!(whole_titles(&restored).len(), 2);
        restored.task(ALICE, "after");
    }
}
