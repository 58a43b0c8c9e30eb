//! `animus run`, with a shell as the agent. It tries only files, sockets and servers made for it.

mod clients;
mod files;
pub mod network;
mod terminal;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::machine::{Bubblewrap, Kind, Landlock, Machine, User, in_own_network};
use crate::support::*;

const ME: Who = &["--actor-json", r#"{"user_id":"me"}"#];
const PERMIT_ALL: &str =
    r#"@id("all") @reason("All.") permit (principal, action in Action::"animus.client", resource);"#;

fn machine(user: User, settings: Value) -> Machine {
    let machine = Machine::new(Kind(Bubblewrap::Working, Landlock::Newest, user));
    machine.write(".animus/gate.yaml", settings.to_string()).write(".animus/policies/site.cedar", PERMIT_ALL);
    machine
}

/// Runs a script outside any sandbox, and gives what it printed.
#[track_caller]
fn outside(machine: &Machine, script: &str) -> String {
    let output = machine.command("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A shell under `animus run` that takes one command at a time.
struct Agent {
    run: Child,
    printed: BufReader<ChildStdout>,
}

impl Agent {
    fn start(machine: &Machine) -> Self {
        Self::of(machine.command("animus").args(["run", "--", "bash"]))
    }

    fn of(command: &mut Command) -> Self {
        let mut run =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut agent = Self { printed: BufReader::new(run.stdout.take().unwrap()), run };
        agent.does("true");
        agent
    }

    fn begin(&mut self, command: &str) {
        writeln!(self.run.stdin.as_ref().unwrap(), "{{ {command}\n}} 2>&1 </dev/null; echo \"\n<<$?\"")
            .unwrap();
    }

    /// Whether the command that was begun succeeded, and what it printed.
    #[track_caller]
    fn finish(&mut self) -> (bool, String) {
        let mut text = String::new();
        for line in (&mut self.printed).lines().map(Result::unwrap) {
            match line.strip_prefix("<<") {
                Some(code) => return (code == "0", text.trim().to_owned()),
                None => text += &format!("{line}\n"),
            }
        }
        panic!("the run ended: {text} {}", self.complaint())
    }

    #[track_caller]
    fn does(&mut self, command: &str) -> String {
        self.begin(command);
        let (worked, text) = self.finish();
        assert!(worked, "{command}: {text}");
        text
    }

    #[track_caller]
    fn cannot(&mut self, command: &str) -> String {
        self.begin(command);
        let (worked, text) = self.finish();
        assert!(!worked, "{command} worked: {text}");
        text
    }

    /// Waits for the run to end.
    fn complaint(&mut self) -> String {
        std::io::read_to_string(self.run.stderr.take().unwrap()).unwrap()
    }

    fn end(mut self) {
        self.run.stdin.take();
        self.run.wait().unwrap();
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.run.kill().and_then(|()| self.run.wait());
    }
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn a_run_has_one_identity_and_its_folders_conversation_and_cannot_approve() {
    in_own_network(|| {
        let labels = json!({"labels": {"listed": {"tools": ["animus.subject.list"]}}});
        let machine = machine(User::Ordinary, labels);
        let hold = r#"@id("ask") @reason("Ask.") forbid (principal, action == Action::"animus.subject.create", resource)
            when { context.history.labels.contains(Label::"listed") } unless { context has approval };"#;
        machine.write(".animus/policies/hold.cedar", hold);
        let mut agent = Agent::start(&machine);
        agent.does("animus subject create --title first && animus subject list");
        agent.end();

        let mut resumed = Agent::start(&machine);
        assert!(resumed.cannot("animus subject create --title second").contains("is held"));
        let pending = || machine.run(ME, &["interactions", "list"]).ok()["interactions"].take();
        let id = pending()[0]["id"].as_str().unwrap().to_owned();
        for way in ["animus", r#"animus --actor-json '{"user_id":"me"}'"#, "env -u ANIMUS_PIN animus"] {
            resumed.cannot(&format!("{way} interactions answer {id} --allow"));
        }
        resumed.cannot("animus --conversation other subject create --title second");
        resumed.cannot("animus run -- true");
        assert_eq!(each(&pending(), "status"), ["pending"]);
        machine.run(ME, &["interactions", "answer", &id, "--allow"]).ok();
        resumed.does("animus subject create --title second");

        let mut other =
            Agent::of(machine.command("animus").args(["run", "--conversation", "other", "--", "bash"]));
        other.does("animus subject create --title third");
    });
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn the_console_is_beside_a_run_and_out_of_its_reach() {
    in_own_network(|| {
        let machine = machine(User::Ordinary, json!({}));
        let mut agent = Agent::start(&machine);
        let told = BufReader::new(agent.run.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let link = told.into_iter().find(|line| line.starts_with("http")).unwrap();
        agent.cannot(&format!("curl -fsS '{link}'"));
        assert!(agent.cannot(&format!("curl -fsS --noproxy '' '{link}'")).contains("403"));
        assert!(outside(&machine, &format!("curl -fsSL -b '' '{link}'")).contains("Nothing is waiting"));
    });
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn where_a_run_cannot_be_confined_nothing_starts_and_the_error_says_what_to_do() {
    in_own_network(|| {
        let start = |machine: &Machine, script: &str| {
            let output = machine.command("sh").args(["-c", script]).output().unwrap();
            assert!(!output.status.success() && !machine.path("started").exists());
            assert!(!machine.path(".claude").exists(), "a placeholder was left");
            String::from_utf8(output.stderr).unwrap()
        };
        for (bubblewrap, fix) in
            [(Bubblewrap::Absent, "apt install bubblewrap"), (Bubblewrap::Failing, "sysctl")]
        {
            let machine = Machine::new(Kind(bubblewrap, Landlock::Newest, User::Ordinary));
            let said = start(&machine, "animus run -- touch started");
            assert!(said.contains(fix), "{said}");
        }
        let machine = machine(User::Ordinary, json!({}));
        let in_home = start(&machine, "cd; animus --project-root project run -- touch project/started");
        assert!(in_home.contains("cannot be given all of"), "{in_home}");
        let linked = start(&machine, "ln -s elsewhere .codex; animus run -- touch started");
        assert!(linked.contains(".codex is a symbolic link"), "{linked}");
        for (settings, cause) in [
            (json!({"run": {"local": ["localhost"]}}), "not a host and a port"),
            (json!({"protect": {"hide": ["$HOME/.ssh"]}}), "not expanded"),
            (json!({"protect": {"hide": ["!.env.example"]}}), "exceptions"),
        ] {
            machine.write(".animus/gate.yaml", settings.to_string());
            let said = start(&machine, "animus run -- touch started");
            assert!(said.contains(cause), "{said}");
        }
    });
}
