//! A policy that its author believes is in force either is, or is reported.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const FILE: &str = ".animus/policies/team/frozen.cedar";
const FROZEN: &str =
    r#"@id("frozen") forbid (principal, action == Action::"animus.subject.create", resource);"#;
const PAUSE: Duration = Duration::from_millis(100);
/// A writer that a busy machine stalls for longer than this is past the documented limit.
const LONGEST_REWRITE: Duration = Duration::from_millis(380);

/// When each call of one caller ran, and its answer.
type Calls = Mutex<Vec<(Range<Instant>, Outcome)>>;

/// A short command that finds the files with their real times.
fn create(site: &Site) -> Outcome {
    let words = ["subject", "create", "--title", "t", "--json"];
    Outcome::of(site.command_without_ageing(ALICE, &words).output().unwrap())
}

/// Rewrites the files again and again, while a server and short commands try a forbidden call.
/// Each must be denied by the forbid: any other answer came from half-written files.
fn stays_frozen_through(site: &Site, rewrite: impl Fn(usize)) {
    let mut server = Wire::start(site, ALICE);
    server.call("subject.create", json!({"title": "t"})).denied_by("frozen");
    let calls: [Calls; 3] = Default::default();
    let done = AtomicBool::new(false);
    let keep_calling = |caller: usize, call: &mut dyn FnMut() -> Outcome| {
        while !done.load(Ordering::Relaxed) {
            let (began, outcome) = (Instant::now(), call());
            calls[caller].lock().push((began..Instant::now(), outcome));
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    let mut stalled = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| keep_calling(0, &mut || server.call("subject.create", json!({"title": "t"}))));
        scope.spawn(|| keep_calling(1, &mut || create(site)));
        scope.spawn(|| keep_calling(2, &mut || create(site)));
        let _stop = StopOnDrop(&done);
        for round in 0..40 {
            let began = Instant::now();
            rewrite(round);
            let ended = Instant::now();
            stalled.extend((ended - began > LONGEST_REWRITE).then_some(began..ended));
            let has_called = |calls: &Calls| calls.lock().last().is_some_and(|(time, _)| time.end > ended);
            eventually("every caller's answer", || calls.iter().all(has_called).then_some(()));
            if round + 1 - stalled.len() == 4 {
                return;
            }
        }
        panic!("the machine is too busy to rewrite a file without a long pause");
    });
    for (time, outcome) in calls.into_iter().flat_map(Mutex::into_inner) {
        if !stalled
            .iter()
            .any(|stall| stall.start < time.end && time.start < stall.end + Duration::from_secs(1))
        {
            outcome.denied_by("frozen");
        }
    }
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_forbidden_call_runs_while_the_forbid_is_rewritten_in_place() {
    let site = Site::new();
    site.write(FILE, FROZEN);
    stays_frozen_through(&site, |round| {
        fs::write(site.path(FILE), "").unwrap();
        std::thread::sleep(PAUSE);
        fs::write(site.path(FILE), format!("// Version {}\n{FROZEN}", round / 2)).unwrap();
    });
}

#[test]
fn no_forbidden_call_runs_while_the_policy_folder_is_removed_and_made_again() {
    let site = Site::new();
    site.write(FILE, FROZEN);
    stays_frozen_through(&site, |_| {
        fs::remove_dir_all(site.path(".animus/policies")).unwrap();
        std::thread::sleep(PAUSE);
        fs::create_dir_all(site.path(".animus/policies/team")).unwrap();
        fs::write(site.path(FILE), FROZEN).unwrap();
    });
}

#[test]
fn no_forbidden_call_runs_while_git_checks_out_another_branch() {
    let site = Site::new();
    let git = |line: &str| {
        let mut git = Command::new("git");
        git.current_dir(site.root()).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        // The filter holds git up between removing the old file and writing the new one.
        for setting in ["user.name=t", "user.email=t@example.com", "filter.slow.smudge=sleep 0.05; cat"] {
            git.args(["-c", setting]);
        }
        let output = git.args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    site.write(FILE, FROZEN).write(".gitattributes", "*.cedar filter=slow\n");
    for line in [
        "init -b 1",
        "add .",
        "commit -m one",
        "checkout -b 0",
        "mv .animus/policies/team .animus/policies/staff",
        "commit -m two",
        "checkout 1",
    ] {
        git(line);
    }
    stays_frozen_through(&site, |round| git(&format!("checkout {}", round % 2)));
}

#[test]
fn half_written_or_missing_settings_and_pins_are_never_read() {
    let site = Site::new();
    let files = [".animus/gate.yaml", ".animus/upstreams.lock"];
    for file in files {
        site.write(file, fs::read(repository("examples/filesystem").join(file)).unwrap());
    }
    // This is valid only while both files are whole.
    site.write(FILE, FROZEN).policy(r#"permit (principal, action == Action::"files.read_file", resource);"#);
    stays_frozen_through(&site, |round| {
        let (file, text) = (site.path(files[round % 2]), site.read(files[round % 2]));
        if round % 4 < 2 { fs::write(&file, &text[..40]) } else { fs::remove_file(&file) }.unwrap();
        std::thread::sleep(PAUSE);
        fs::write(&file, text).unwrap();
    });
}

#[test]
fn a_new_forbid_holds_for_the_very_next_call() {
    let site = Site::new();
    let mut server = Wire::start(&site, ALICE);
    let mut served = || server.call("subject.create", json!({"title": "t"}));
    for _ in 0..5 {
        served().ok();
    }
    fs::create_dir_all(site.path(".animus/policies/team")).unwrap();
    fs::write(site.path(FILE), FROZEN).unwrap();
    served().denied_by("frozen");
    fs::write(site.path(FILE), FROZEN.replace("frozen", "second")).unwrap();
    served().denied_by("second");
    fs::write(site.path(FILE), FROZEN.replace("frozen", "third")).unwrap();
    create(&site).denied_by("third");
    fs::remove_file(site.path(FILE)).unwrap();
    served().ok();
}

#[test]
fn a_policy_dated_in_the_future_is_in_force() {
    let site = Site::new();
    site.write(FILE, FROZEN);
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    fs::File::open(site.path(FILE)).unwrap().set_modified(tomorrow).unwrap();
    create(&site).denied_by("frozen");
}

#[test]
fn files_that_never_come_to_rest_fail_the_call_and_do_not_stall_the_server() {
    let site = Site::new();
    site.write(FILE, FROZEN);
    let mut server = Wire::start(&site, ALICE);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for version in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                fs::write(site.path("draft"), format!("// {version}\n{FROZEN}")).unwrap();
                fs::rename(site.path("draft"), site.path(FILE)).unwrap();
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        let _stop = StopOnDrop(&done);
        let call = json!({"name": "animus.subject.create", "arguments": {"title": "t"}});
        // A round does not count if the machine stalled the writer, so that the call was decided.
        let (first, answer) = eventually("a call to give up", || {
            server.send(json!({"jsonrpc": "2.0", "id": "call", "method": "tools/call", "params": call}));
            std::thread::sleep(PAUSE);
            server.send(json!({"jsonrpc": "2.0", "id": "ping", "method": "ping"}));
            let [first, second] = [(); 2].map(|()| server.until(|message| message["id"].is_string()));
            let answer = if first["id"] == "call" { first.to_string() } else { second.to_string() };
            (!answer.contains("frozen")).then_some((first, answer))
        });
        assert!(answer.contains("unavailable") && answer.contains("keep changing"), "{answer}");
        assert_eq!(first["id"], "ping");
    });
}

/// The files that `validate` reports. `apply` and `prove` must refuse to go on, and name them too.
fn reported(site: &Site) -> Vec<String> {
    let errors = site.line(OPERATOR, "policy validate").err("invalid_input")["details"]["errors"].take();
    let files = each(&errors, "file");
    let applied = site.line(OPERATOR, "policy apply .animus/policies").err("invalid_input");
    assert_eq!(each(&applied["details"]["validation"]["errors"], "file"), files);
    site.line(OPERATOR, "policy prove").fails("invalid_input", &files[0]);
    files
}

#[test]
fn what_looks_meant_as_a_policy_and_is_not_loaded_is_an_error_that_names_it() {
    let site = Site::new();
    site.policy("");
    let utf16: Vec<u8> =
        format!("\u{feff}// Ours\r\n{FROZEN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let strays: [(&str, &[u8]); 15] = [
        ("policies/.drafts/a.cedar", b""),
        ("policies/.hidden.cedar", b""),
        ("policies/a.ceder", b""),
        ("policies/gone.cedar.bak", b""),
        ("policies/no-delete.cedar.txt", b""),
        ("policies/rules", b"forbid(\n  principal, action, resource);"),
        ("policies/rules.txt", &utf16),
        ("policies/space.cedar ", b""),
        ("policies/team/a.cedar.json", b"{}"),
        ("invariants/a.cedar.txt", b""),
        ("gate.yml", b""),
        ("invariant/a.cedar", b""),
        ("policies.d/team/a.CEDAR", b""),
        ("policy/a.cedar", b""),
        ("site.cedar", b""),
    ];
    for (name, content) in strays {
        site.write(&format!(".animus/{name}"), content);
    }
    assert_eq!(reported(&site), strays.map(|(name, _)| format!(".animus/{name}")));
    site.line(ALICE, "subject create --title t").err("unavailable");
}

#[test]
fn notes_tests_backups_and_other_tools_files_are_not_taken_for_lost_policies() {
    let site = Site::new();
    for name in [
        "policies/..2026_01_05/site.cedar",
        "policies/Upper.CEDAR.orig",
        "policies/site.cedar~",
        "policies/site.cedar.bak",
        "policies/.site.cedar.swp",
        "policies/._site.cedar",
        "policies/#site.cedar#",
        "policies/.git/a.cedar",
        "policies.previous/a.cedar",
        "state/work/a.cedar",
    ] {
        site.write(&format!(".animus/{name}"), FROZEN);
    }
    site.write(".animus/policies/Upper.CEDAR", FROZEN.replace("frozen", "upper"))
        .write(".animus/policies/README.md", format!("# Ours\n\n```cedar\n{FROZEN}\n```\n"))
        .write(".animus/policies/cedar.txt", "permit (or forbid) is the first word of a policy")
        .write(".animus/policies/animus.cedarschema", "entity Tenant;")
        .write(".animus/policies/site.cedar.yaml", "actors: {}\ncases: []");
    symlink("..2026_01_05/site.cedar", site.path(".animus/policies/site.cedar")).unwrap();
    symlink("alice@laptop.4242", site.path(".animus/policies/.#site.cedar")).unwrap();
    assert_eq!(site.line(OPERATOR, "policy validate --strict").ok()["policies"], 2);
    site.line(ALICE, "subject create --title t").denied_by("upper");

    site.write(".animus/next/a.cedar", FROZEN);
    site.line(OPERATOR, "policy validate --strict --policies .animus/next").ok();
}

#[test]
fn a_broken_link_is_named_and_stops_calls() {
    for link in ["policies/a.cedar", "policies/team", "invariants"] {
        let site = Site::new();
        let link = format!(".animus/{link}");
        site.policy("");
        symlink("nowhere", site.path(&link)).unwrap();
        assert_eq!(reported(&site), [link]);
        site.line(ALICE, "subject list").err("unavailable");
    }
    let site = Site::new();
    site.policy("");
    symlink("nowhere", site.path(".animus/gate.yaml")).unwrap();
    site.line(OPERATOR, "subject list").fails("unavailable", "gate.yaml: it is a link");
}

#[test]
fn invariants_among_the_policies_are_an_error_and_are_not_enforced() {
    let site = Site::new();
    site.write(".animus/policies/invariants/ours.cedar", FROZEN);
    assert_eq!(reported(&site), [".animus/policies/invariants"]);
    site.line(OPERATOR, "subject create --title t").fails("unavailable", "move it to .animus/invariants");
    fs::rename(site.path(".animus/policies/invariants"), site.path(".animus/invariants")).unwrap();
    site.line(ALICE, "subject create --title t").ok();
}

#[test]
fn a_name_in_the_settings_that_matches_no_tool_is_an_error_with_a_suggestion() {
    let site = Site::new();
    let example = |file: &str| fs::read_to_string(repository("examples/filesystem").join(file)).unwrap();
    site.write(".animus/upstreams.lock", example(".animus/upstreams.lock"));
    for (right, wrong) in [("get_file_info", "get_file_inof"), ("destination", "destinaton")] {
        let config = example(".animus/gate.yaml").replace(right, wrong);
        site.write(".animus/gate.yaml", &config);
        let error: Value = site.line(OPERATOR, "policy validate").0.unwrap_err();
        let shown = error.to_string();
        assert!(shown.contains(wrong) && shown.contains(&format!("did you mean `{right}`")), "{error}");
        let line = config.lines().position(|line| line.contains(wrong)).unwrap() + 1;
        assert_eq!(error["details"]["errors"][0]["line"], line, "{error}");
    }
}
