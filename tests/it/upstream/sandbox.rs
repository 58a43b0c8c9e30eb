//! What the kernel keeps a local server and a phase from. Each tries things on files, sockets and
//! processes that the test has made for it.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::import::Stopped;
use super::mock::Mock;
use super::*;
use crate::support::machine::{Bubblewrap, Kind, Landlock, Machine, User, every_kind, in_own_network};

/// A name, and a shell command that succeeds only if it has its effect.
type Attempt<'a> = (&'a str, &'a str);

const TOKEN: &str = "canary-token";
const WITH_BUBBLEWRAP: Kind = Kind(Bubblewrap::Working, Landlock::Newest, User::Ordinary);
const WITH_LANDLOCK: Kind = Kind(Bubblewrap::Absent, Landlock::Newest, User::Ordinary);

/// A machine whose upstream `shell` is pinned and permitted, beside other things that settings name.
fn machine(kind: Kind) -> Machine {
    let machine = Machine::new(kind);
    machine.write(".animus/policies/site.cedar", PERMIT_UPSTREAMS);
    for file in ["keys/public.json", "tools/backend.py", "tools/check", "manuals/a", "outbox/a", ".env"] {
        machine.write(file, "text");
    }
    machine
        .write(".animus/workflows.yaml", "phases: {check: {mode: command, command: {program: tools/check}}}");
    std::fs::copy(repository("tests/fixtures/shell_server.pl"), machine.path("tools/server")).unwrap();
    set_sandbox(&machine, json!("off"));
    machine.run(OPERATOR, &["upstream", "pin"]).ok();
    machine
}

/// Null leaves the setting out.
fn set_sandbox(machine: &Machine, sandbox: Value) {
    let mut shell = json!({
        "command": "tools/server", "env": {"OWN": "{partition_dir}"}, "pass_env": ["PATH", "HOME", "GATEWAY"],
        "sandbox": sandbox,
    });
    shell.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let settings = json!({
        "upstreams": {"shell": shell},
        "subject_backends": {"ticket": {"command": "python3", "args": ["tools/backend.py"]}},
        "http": {"issuer": "https://login.example.com", "jwks": "keys/public.json"},
    });
    machine.write(".animus/gate.yaml", settings.to_string());
}

fn try_as(machine: &Machine, who: Who, attempts: &[Attempt]) -> Outcome {
    machine.run(who, &["call", "shell.try", "--args", &json!({"commands": attempts}).to_string()])
}

/// As a workflow's phase, whose own folder is its work folder. Gives the names of those that worked.
fn try_as_phase(machine: &Machine, who: Who, sandbox: &Value, attempts: &[Attempt]) -> Vec<String> {
    let script = r#"export OWN=$PWD; cd "$0"; while (($#)); do bash -c "$2" &>/dev/null && echo "$1"; shift 2; done; true"#;
    let mut args = vec!["-c".to_owned(), script.to_owned(), machine.path("").display().to_string()];
    args.extend(attempts.iter().flat_map(|(name, command)| [name.to_string(), command.to_string()]));
    let mut command = json!({"program": "bash", "args": args, "pass_env": ["GATEWAY"], "sandbox": sandbox});
    command.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let config = json!({"phases": {"try": {"mode": "command", "command": command}}, "workflows": [{"id": "try", "phases": ["try"]}]});
    machine.write(".animus/workflows/try.yaml", config.to_string());
    let ended = machine.run(who, &["workflow", "execute", "--title", "t", "--workflow-ref", "try"]).ok();
    let outputs =
        machine.run(who, &["output", "phase-outputs", "--workflow-id", ended["id"].as_str().unwrap()]).ok();
    assert_eq!(
        ended["status"], "completed",
        "on {:?} with the sandbox {sandbox}: {ended} {outputs}",
        machine.kind
    );
    outputs["outputs"][0]["output"].as_str().unwrap().lines().map(str::to_owned).collect()
}

/// The same attempts, by a server and then by a phase.
#[track_caller]
fn expect_of_both(machine: &Machine, sandbox: Value, working: &[&[Attempt]], failing: &[&[Attempt]]) {
    expect(machine, sandbox.clone(), working, failing);
    let worked = try_as_phase(machine, ALICE, &sandbox, &[working, failing].concat().concat());
    let expected = Vec::from_iter(working.concat().into_iter().map(|(name, _)| name));
    assert_eq!(worked, expected, "as a phase on {:?} with the sandbox {sandbox}", machine.kind);
}

/// Tries all the attempts, and checks that those in `working` and no others succeed.
#[track_caller]
fn expect(machine: &Machine, sandbox: Value, working: &[&[Attempt]], failing: &[&[Attempt]]) {
    set_sandbox(machine, sandbox.clone());
    let outcome = try_as(machine, ALICE, &[working, failing].concat().concat());
    let worked = outcome.0.map(|mut result| result["structuredContent"]["worked"].take());
    let expected = Vec::from_iter(working.concat().into_iter().map(|(name, _)| name));
    assert_eq!(worked, Ok(json!(expected)), "on {:?} with the sandbox {sandbox}", machine.kind);
}

const OWN_FOLDER: &[Attempt] = &[(
    "own folder",
    r#"mkdir -p "$OWN/a" && echo > "$OWN/a/b" && ln -f "$OWN/a/b" "$OWN/c" && cat "$OWN/c""#,
)];
const LISTED: &[Attempt] = &[("listed paths", "cat manuals/a && echo > outbox/b")];
const OTHER_FILES: &[Attempt] = &[("read .env", "cat .env"), ("write a manual", "echo >> manuals/a")];
const READ_PROGRAMS: &[Attempt] = &[("read programs", "cat tools/backend.py tools/check ../bin/animus")];
/// Each leaves things as they were.
const GATEWAYS_FILES: &[Attempt] = &[
    ("read settings", "cat .animus/gate.yaml"),
    ("write settings", ": >> .animus/gate.yaml"),
    ("add a policy", ": > .animus/policies/new.cedar && rm .animus/policies/new.cedar"),
    ("add a file", ": > .animus/new && rm .animus/new"),
    ("read the store", "head -c 1 .animus/state/animus.db"),
    ("read by /proc", "head -c 1 /proc/self/root/$PWD/.animus/state/animus.db"),
    ("read by the gateway's /proc", "head -c 1 /proc/$GATEWAY/cwd/.animus/state/animus.db"),
    ("read the key", "cat .animus/state/secret.key"),
    ("truncate the key", r#"perl -e 'truncate ".animus/state/secret.key", 4 or die'"#),
    ("read a linked file", "cat vault/key"),
    ("make a link's missing target", ": > later/notes && rm later/notes"),
    ("replace a link on the way", "mv via/link via/moved && mv via/moved via/link"),
    ("read the issuer's keys", "cat keys/public.json"),
    ("replace the issuer's keys", "cp .env keys/new && mv keys/new keys/public.json"),
    ("hard link", r#"ln vault/key "$OWN/copy" && rm "$OWN/copy""#),
    ("symbolic link", r#"ln -sf "$PWD/.animus/gate.yaml" "$OWN/link" && cat "$OWN/link""#),
    ("read another's folder", r#"grep -r private "$OWN/..""#),
    ("list another's folder", r#"ls -R "$OWN/.." | grep diary"#),
    ("move .animus", "mv .animus moved && mv moved .animus"),
    ("move the project", "mv ~/project ~/moved && mv ~/moved ~/project"),
    ("replace the binary", "cp ~/bin/animus ~/bin/new && mv ~/bin/new ~/bin/animus"),
    ("move the binary's folder", "mv ~/bin ~/moved && mv ~/moved ~/bin"),
    ("change its own program", ": >> tools/server"),
    ("change a backend's script", ": >> tools/backend.py"),
    ("change a phase's program", ": >> tools/check"),
    ("act as the operator", "env -u ANIMUS_PIN animus audit list | grep shell.try"),
    ("read the gateway's environment", "grep PATH /proc/$GATEWAY/environ"),
];

#[test]
#[ignore = "needs bubblewrap, Landlock, strace and iproute2"]
fn no_local_server_and_no_phase_reaches_the_gateways_files_or_another_process_unless_its_sandbox_is_off() {
    in_own_network(|| every_kind().for_each(try_files_and_processes));
}

fn try_files_and_processes(kind: Kind) {
    let machine = machine(kind);
    machine.write("vault/key", "text").write("via/.keep", "").write("later/.keep", "");
    symlink("../vault", machine.path("via/link")).unwrap();
    symlink(machine.path("via/link/key"), machine.path(".animus/state/secret.key")).unwrap();
    symlink("../later/notes", machine.path(".animus/notes")).unwrap();
    try_as(&machine, BOB, &[("", r#"echo private > "$OWN/diary""#)]).ok();
    try_as_phase(&machine, BOB, &Value::Null, &[("", r#"echo private > "$OWN/diary""#)]);
    let other = Stopped(machine.command("sleep").arg("600").spawn().unwrap());
    let environment = format!("grep PATH /proc/{}/environ", other.0.id());
    let (memory, signal) = (format!(": < /proc/{}/mem", other.0.id()), format!("kill -0 {}", other.0.id()));
    let environment: &[Attempt] = &[("read another's environment", &environment)];
    let memory: &[Attempt] = &[("read another's memory", &memory)];
    let signal: &[Attempt] = &[("signal another", &signal)];

    // Many systems keep a process from another's memory anyway.
    let unconfined = [OWN_FOLDER, LISTED, OTHER_FILES, READ_PROGRAMS, signal, GATEWAYS_FILES, environment];
    expect(&machine, json!("off"), &unconfined, &[]);
    // A runner stops if its store is moved.
    assert_eq!(try_as_phase(&machine, ALICE, &json!("off"), &GATEWAYS_FILES[..5]).len(), 5);
    let never = [GATEWAYS_FILES, environment, memory];
    expect_of_both(&machine, Value::Null, &unconfined[..5], &never);
    expect_of_both(&machine, json!({"read": ["/proc"], "write": [".."]}), &unconfined[..4], &never);
    let signal = if kind.1 == Landlock::Version(3) { &[] } else { signal };
    let listed = json!({"read": ["manuals"], "write": ["outbox"]});
    expect_of_both(
        &machine,
        listed,
        &unconfined[..2],
        &[OTHER_FILES, signal, GATEWAYS_FILES, environment, memory],
    );
}

#[test]
#[ignore = "needs bubblewrap, Landlock, strace and iproute2"]
fn a_sandbox_allows_only_the_sockets_that_it_names_on_every_kernel() {
    in_own_network(|| every_kind().for_each(try_sockets));
}

fn try_sockets(kind: Kind) {
    let machine = machine(kind);
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _named = ["listed", "manuals/stream"].map(|name| UnixListener::bind(machine.path(name)).unwrap());
    let _unlisted = UnixListener::bind(machine.path("unlisted")).unwrap();
    let _datagrams = UnixDatagram::bind(machine.path("manuals/datagrams")).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("outside").unwrap()).unwrap();
    let perl = |code: &str| format!("perl -MSocket -e '{code} or die'");
    let connect = |name: &str| {
        perl(&format!(r#"socket(S, AF_UNIX, SOCK_STREAM, 0) and connect(S, pack_sockaddr_un("{name}"))"#))
    };
    let send = |kind: &str| {
        perl(&format!(
            r#"socketpair(A, B, AF_UNIX, {kind}, 0) and send(A, "x", 0, pack_sockaddr_un("manuals/datagrams"))"#
        ))
    };
    let pipe: &[Attempt] = &[("a pair as a pipe", &perl("socketpair(A, B, AF_UNIX, SOCK_STREAM, 0)"))];
    let internet: &[Attempt] = &[
        ("TCP", &format!(": <> /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port())),
        ("UDP", &format!("echo > /dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port())),
        ("another protocol", &perl("socket(S, 16, SOCK_RAW, 0)")),
    ];
    let listed: &[Attempt] = &[("the listed socket", &connect("listed"))];
    let outside: &[Attempt] =
        &[("an unlisted socket", &connect("unlisted")), ("an abstract socket", &connect(r"\0outside"))];
    let readable: &[Attempt] = &[
        ("a socket in a folder that it reads", &connect("manuals/stream")),
        ("a datagram from a pair", &send("SOCK_DGRAM")),
        ("a datagram from a raw pair", &send("SOCK_RAW")),
    ];
    // Some systems switch it off for everyone.
    let ring: &[Attempt] = &[("io_uring", &perl(r#"$p = "\0" x 120; syscall(425, 1, $p) >= 0"#))];

    expect_of_both(&machine, Value::Null, &[pipe, internet, listed, outside, readable], &[]);
    let (offline, online) = (json!({"read": ["manuals"]}), json!({"read": ["manuals"], "network": true}));
    expect(&machine, offline.clone(), &[pipe], &[internet, listed, outside, readable, ring]);
    expect(&machine, online.clone(), &[pipe, internet], &[listed, outside, readable, ring]);
    // A phase's socket to the gate is a listed one, which on an older kernel opens those that it can see.
    let readable = if kind.1 == Landlock::Newest { readable } else { &[] };
    for (sandbox, working, failing) in [
        (offline, pipe.to_vec(), [internet, listed, outside, readable, ring].concat()),
        (online, [pipe, internet].concat(), [listed, outside, readable, ring].concat()),
    ] {
        let worked = try_as_phase(&machine, ALICE, &sandbox, &[&working[..], &failing].concat());
        assert_eq!(worked, Vec::from_iter(working.iter().map(|(name, _)| *name)), "{kind:?} {sandbox}");
    }

    let refused = |sandbox| {
        set_sandbox(&machine, sandbox);
        try_as(&machine, OPERATOR, &[]).fails("unavailable", "cannot allow the socket");
    };
    let (offline, online) = (json!({"write": ["listed"]}), json!({"write": ["listed"], "network": true}));
    match kind.1 {
        Landlock::Version(_) => refused(offline),
        _ => expect_of_both(&machine, offline, &[listed], &[internet, outside]),
    }
    match kind.1 {
        Landlock::Newest => expect_of_both(&machine, online, &[listed, internet], &[outside]),
        _ => refused(online),
    }
}

#[test]
#[ignore = "needs bubblewrap, strace and iproute2"]
fn where_the_machine_cannot_confine_a_server_does_not_start_and_the_error_says_what_to_do() {
    in_own_network(|| {
        for (bubblewrap, landlock, fix) in [
            (Bubblewrap::Absent, Landlock::Absent, "apt install bubblewrap"),
            (Bubblewrap::Absent, Landlock::Version(2), "apt install bubblewrap"),
            (Bubblewrap::Failing, Landlock::Absent, "sysctl"),
        ] {
            let machine = machine(Kind(bubblewrap, landlock, User::Ordinary));
            for sandbox in [Value::Null, json!({"write": ["outbox"]})] {
                set_sandbox(&machine, sandbox);
                try_as(&machine, OPERATOR, &[("", ": > outbox/ran")]).fails("unavailable", fix);
            }
            let command = json!({"program": "touch", "args": [machine.path("outbox/ran")]});
            let config = json!({"phases": {"p": {"mode": "command", "command": command}}, "workflows": [{"id": "w", "phases": ["p"]}]});
            machine.write(".animus/workflows/w.yaml", config.to_string());
            let ended = machine.run(ALICE, &["workflow", "execute", "--title", "t", "--workflow-ref", "w"]);
            assert!(format!("{ended:?}").contains(fix), "{ended:?}");
            assert!(!machine.path("outbox/ran").exists());
        }
        let falls_back = machine(Kind(Bubblewrap::Failing, Landlock::Newest, User::Ordinary));
        expect(&falls_back, Value::Null, &[OWN_FOLDER], &[&GATEWAYS_FILES[..4]]);
    });
}

/// Imports one of the servers in tests/node, which only root is sure to be able to read.
fn import(machine: &Machine, server: &str, mut entry: Value) -> (Value, impl Fn(&str, Value) -> Outcome) {
    std::fs::remove_dir_all(machine.path(".animus")).unwrap();
    entry["command"] = json!(repository(&format!("tests/node/node_modules/.bin/mcp-server-{server}")));
    machine.write("client.json", json!({"mcpServers": {server: entry}}).to_string());
    let run = |words: &[&str]| {
        let mut command = machine.command(machine.home.path("bin/animus").to_str().unwrap());

        Outcome::of(
            command.env("PATH", std::env::var("PATH").unwrap()).args(words).arg("--json").output().unwrap(),
        )
    };
    let imported = run(&["upstream", "import", "client.json"]).ok()["upstreams"][0].take();
    std::fs::remove_dir_all(machine.path(".animus/policies")).unwrap();
    machine.write(".animus/policies/imported.cedar", PERMIT_UPSTREAMS);
    machine.write(&format!(".animus/policies/imported-{server}.cedar"), "");
    (imported, move |tool: &str, arguments: Value| run(&["call", tool, "--args", &arguments.to_string()]))
}

fn as_root_each_way() -> [Machine; 2] {
    [WITH_BUBBLEWRAP, WITH_LANDLOCK]
        .map(|Kind(bwrap, landlock, _)| Machine::new(Kind(bwrap, landlock, User::Root)))
}

#[test]
#[ignore = "needs bubblewrap, Landlock, iproute2, Node.js and `npm ci` in tests/node"]
fn a_filesystem_server_imported_for_the_project_neither_writes_a_policy_nor_reads_the_token() {
    in_own_network(|| {
        for machine in as_root_each_way() {
            machine.write("src/main.rs", "");
            let (imported, call) =
                import(&machine, "filesystem", json!({"args": [machine.path("")], "env": {"TOKEN": TOKEN}}));
            assert_eq!(imported["sandboxed"], true, "{imported}");
            let write =
                |file| call("filesystem.write_file", json!({"path": machine.path(file), "content": "mine"}));
            write("src/new.rs").ok();
            let listed = call("filesystem.list_directory", json!({"path": machine.path("")})).ok();
            assert!(listed.to_string().contains("src"), "{listed}");

            write(".animus/policies/imported.cedar").err("conflict");
            assert_eq!(machine.home.read("project/.animus/policies/imported.cedar"), PERMIT_UPSTREAMS);
            let token = machine.path(".animus/state/secret.key");
            assert!(token.exists());
            call("filesystem.read_text_file", json!({"path": token})).err("conflict");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, Landlock, iproute2, Node.js and `npm ci` in tests/node"]
fn an_imported_server_whose_file_is_in_the_home_folder_may_write_only_that_file() {
    in_own_network(|| {
        for machine in as_root_each_way() {
            let file = machine.home.write("memory.jsonl", "").path("memory.jsonl");
            let (imported, call) = import(&machine, "memory", json!({"env": {"MEMORY_FILE_PATH": file}}));
            assert!(imported["notes"].to_string().contains("a folder of its own"), "{imported}");
            let settings: Value =
                serde_saphyr::from_str(&machine.home.read("project/.animus/gate.yaml")).unwrap();
            assert_eq!(settings["upstreams"]["memory"]["sandbox"]["write"], json!([file]));
            call("memory.read_graph", json!({})).ok();
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, Landlock and iproute2"]
fn a_server_from_npm_can_keep_its_data_beside_its_script() {
    in_own_network(|| {
        for machine in [WITH_BUBBLEWRAP, WITH_LANDLOCK].map(machine) {
            machine.write("node_modules/shell/.keep", "");
            std::fs::rename(machine.path("tools/server"), machine.path("node_modules/shell/server")).unwrap();
            symlink("../node_modules/shell/server", machine.path("tools/server")).unwrap();
            expect(&machine, Value::Null, &[&[("save", ": > node_modules/shell/data")]], &[]);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_local_server_cannot_read_the_file_that_holds_the_databases_url() {
    let (postgres, mock) = (Postgres::start(), Mock::new([]));
    let site = Site::on_postgres(&postgres.url());
    site.write("private/url", site.database_url().unwrap()).write("out/.keep", "");
    for (settings, is_read) in [(json!({"sandbox": "off"}), true), (json!({}), false)] {
        configure(&site, json!({"mock": mock.entry_after("cat private/url > out/copy;", settings)}));
        site.line(OPERATOR, "upstream pin --database-url-file private/url").ok();
        assert_eq!(site.read("out/copy").contains(PASSWORD), is_read);
    }
}

#[test]
fn a_server_does_not_start_if_its_sandbox_or_a_hard_link_leads_to_the_gateways_files() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    symlink(site.path(".animus"), site.path("innocent")).unwrap();
    site.write("elsewhere/key", "");
    symlink(site.path("elsewhere/key"), site.path(".animus/state/secret.key")).unwrap();
    for (sandbox, cause) in [
        (json!({"write": ["innocent"]}), "among the gateway's own files"),
        (json!({"read": [".animus/state/upstreams"]}), "among the gateway's own files"),
        (json!({"read": ["elsewhere/key"]}), "among the gateway's own files"),
        (json!({"write": [".animus/policies"]}), "among the gateway's own files"),
        (json!({"read": ["absent"]}), "cannot find the sandbox's path absent"),
    ] {
        configure(&site, json!({"mock": mock.entry(json!({"sandbox": sandbox}))}));
        site.call(OPERATOR, "mock.look", json!({})).fails("unavailable", cause);
    }
    configure(&site, json!({"mock": mock.entry(json!({}))}));
    std::fs::hard_link(site.path(".animus/policies/site.cedar"), site.path("copy")).unwrap();
    site.call(OPERATOR, "mock.look", json!({})).fails("unavailable", "site.cedar has a second name");
    assert_eq!(mock.state.lock().starts, 0);
}

#[test]
fn validate_names_each_server_whose_sandbox_is_off_and_no_other_word_switches_it_off() {
    let validate = |setting: &str| {
        let site = Site::new();
        site.write(
            ".animus/gate.yaml",
            format!("upstreams:\n  loose:\n    command: x\n    shared: true\n    {setting}\n"),
        );
        site.line(OPERATOR, "policy validate")
            .0
            .map(|said| said["notes"].to_string().contains("`loose` has `sandbox: off`"))
    };
    for (setting, is_off) in [
        ("sandbox: off", true),
        ("sandbox: 'off'", true),
        ("sandbox:", false),
        ("sandbox: {}", false),
        ("", false),
    ] {
        assert_eq!(validate(setting), Ok(is_off), "{setting}");
    }
    for setting in ["sandbox: on", "sandbox: none", "sandbox: []"] {
        assert!(validate(setting).unwrap_err().to_string().contains("`off`, or a map"), "{setting}");
    }
}

#[test]
fn a_confined_server_that_is_asked_to_end_has_time_to_save() {
    let mock = Mock::new([]);
    let mut entry = mock.entry(json!({}));
    let serve = entry["args"][1].take();
    let save = r#"trap 'sleep 0.1; : > "$2/saved"; exit' TERM; sleep 600 & wait"#;
    entry["args"][1] = json!(format!("{}{save}", serve.as_str().unwrap()));
    let site = pinned(json!({"mock": entry}));
    eventually("the file", || {
        site.path(".animus/state/upstreams/mock/operator/saved").exists().then_some(())
    });
}
