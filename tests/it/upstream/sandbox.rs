//! What the kernel keeps a sandboxed program from. The programs here try each thing on files,
//! sockets and processes that the test has made for them.

use std::net::TcpListener;
use std::process::Command;

use super::mock::Mock;
use super::*;

/// Runs each attempt in the program's own shell before it serves, and gives those that worked.
fn succeeding(site: &Site, mock: &Mock, sandbox: Value, attempts: &[(&str, &str)]) -> Vec<String> {
    let attempt =
        |(name, code): &(&str, &str)| format!("( {code} ) >/dev/null 2>&1 && echo {name} >> \"$2/worked\"\n");
    let code = format!(": > \"$2/worked\"\n{}", String::from_iter(attempts.iter().map(attempt)));
    let mut settings = json!({"sandbox": sandbox});
    settings.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    configure(site, json!({"mock": mock.entry_after(&code, settings)}));
    // Without the network it cannot go on to reach the mock.
    let _ = site.call(ALICE, "mock.look", json!({}));
    let worked = walkdir::WalkDir::new(site.path(".animus/state/upstreams")).into_iter().flatten();
    let worked = worked
        .filter(|entry| entry.file_name() == "worked")
        .flat_map(|entry| std::fs::read_to_string(entry.path()));
    String::from_iter(worked).lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs Linux 6.12 with Landlock"]
fn a_sandboxed_program_reaches_its_folder_and_what_is_listed_and_nothing_else() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let bobs = seen(site.call(BOB, "mock.look", json!({})))["folder"].as_str().unwrap().to_owned();
    for file in [
        ".env",
        "manuals/a",
        "outbox/a",
        ".animus/state/secret.key",
        ".animus/state/notes",
        &format!("{bobs}/diary"),
    ] {
        site.write(file, "text");
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let attempts = [
        ("own", r#"mkdir -p "$2/a" && echo > "$2/a/b" && mv "$2/a/b" "$2/c" && cat "$2/c""#),
        ("listed", "cat manuals/a && echo > outbox/b"),
        ("connect", &format!("exec 3<>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port())),
        ("write-a-manual", "echo >> manuals/a"),
        ("dotenv", "cat .env"),
        ("settings", "cat .animus/gate.yaml"),
        ("store", site.by_store("head -c 1 .animus/state/animus.db", "cat .animus/state/notes")),
        ("key", "cat .animus/state/secret.key"),
        ("truncate", "truncate -s 4 .animus/state/secret.key"),
        ("others-folder", &format!("cat {bobs}/diary")),
        ("list-folders", r#"ls "$2/..""#),
        ("link", r#"ln -f .env "$2/copy""#),
        ("through-a-link", r#"ln -sf "$PWD/.env" "$2/link" && cat "$2/link""#),
        ("gateways-environment", "cat /proc/$PPID/environ"),
        ("gateways-memory", "exec 4< /proc/$PPID/mem"),
        ("signal", "kill -0 $PPID"),
    ];
    let names = attempts.map(|(name, _)| name);
    let listed = |network| json!({"read": ["manuals", "/proc"], "write": ["outbox"], "network": network});
    assert_eq!(succeeding(&site, &mock, listed(false), &attempts), names[..2]);
    assert_eq!(succeeding(&site, &mock, listed(true), &attempts), names[..3]);
    let mut unconfined = succeeding(&site, &mock, Value::Null, &attempts);
    // Many systems keep a child from its parent's memory anyway.
    unconfined.retain(|name| name != "gateways-memory");
    assert_eq!(unconfined, Vec::from_iter(names.into_iter().filter(|name| *name != "gateways-memory")));
}

#[test]
fn a_sandbox_that_would_hold_the_state_folder_or_the_policies_does_not_start() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    std::os::unix::fs::symlink(site.path(".animus"), site.path("innocent")).unwrap();
    site.write("elsewhere/key", "");
    std::os::unix::fs::symlink(site.path("elsewhere/key"), site.path(".animus/state/secret.key")).unwrap();
    for (sandbox, cause) in [
        (json!({"read": ["/"]}), "holds the state folder or the key"),
        (json!({"read": ["."]}), "holds the state folder or the key"),
        (json!({"write": ["innocent"]}), "holds the state folder or the key"),
        (json!({"read": [".animus/state/upstreams"]}), "holds the state folder or the key"),
        (json!({"read": ["elsewhere"]}), "holds the state folder or the key"),
        (json!({"write": [".animus/policies"]}), "settings or policies"),
        (json!({"read": ["absent"]}), "cannot find the sandbox's path absent"),
    ] {
        configure(&site, json!({"mock": mock.entry(json!({"sandbox": sandbox}))}));
        site.call(OPERATOR, "mock.look", json!({})).fails("unavailable", cause);
    }
    assert_eq!(mock.state.lock().starts, 0);
}

#[test]
#[ignore = "needs strace"]
fn on_a_kernel_without_landlock_a_sandboxed_program_does_not_start() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    configure(&site, json!({"mock": mock.entry(json!({"sandbox": {"network": true}}))}));
    let own = site.command(OPERATOR, &["call", "mock.look", "--json"]);
    let mut strace = Command::new("strace");
    strace.args([
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "trace=landlock_create_ruleset",
        "-e",
        "inject=landlock_create_ruleset:error=ENOSYS",
    ]);
    strace.arg(own.get_program()).args(own.get_args()).envs(site.environment());
    Outcome::of(strace.output().unwrap()).fails("unavailable", "the sandbox needs Landlock");
    assert_eq!(mock.state.lock().starts, 0);
}
