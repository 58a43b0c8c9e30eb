//! The real coding agents under `animus run`, each with a scripted model on loopback.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{ME, outside};
use crate::support::machine::*;
use crate::support::*;

const SECRET: &str = "TOKEN=canary-secret";
const HOLD: &str = r#"@id("ask") @reason("Ask.") forbid (principal, action == Action::"animus.subject.create", resource)
    unless { context has approval };
    @id("no-rm") @reason("No.") forbid (principal, action == Action::"animus.client.shell", resource)
    when { context.command.program == "rm" };"#;

struct Agent {
    program: &'static str,
    api: &'static str,
    /// With these it asks nothing itself.
    arguments: &'static [&'static str],
    /// The variable that names its private state, and its file of settings there.
    settings: &'static str,
    shell: fn(&str) -> Value,
    write: fn(&Machine, &str, &str) -> Value,
    /// What it must do before it can call an MCP tool.
    find_tools: Option<Value>,
    /// Signs the person in at this address, and gives the variables for that.
    sign_in: fn(&Machine, &str) -> Vec<(&'static str, String)>,
}

fn claude() -> Agent {
    Agent {
        program: "claude",
        api: "messages-api.mjs",
        arguments: &["--dangerously-skip-permissions", "-p", "Work."],
        settings: "$CLAUDE_CONFIG_DIR/settings.json",
        shell: |command| json!({"tool": "Bash", "input": {"command": command}}),
        write: |machine, file, text| json!({"tool": "Write", "input": {"file_path": machine.path(file), "content": text}}),
        find_tools: Some(
            json!({"tool": "ToolSearch", "input": {"query": "select:mcp__animus__animus_subject_create"}}),
        ),
        sign_in: |machine, url| {
            let login = json!({"accessToken": "t", "refreshToken": "r", "expiresAt": 9e12 as u64, "scopes": ["user:inference"]});
            machine.home.write(".claude/.credentials.json", json!({"claudeAiOauth": login}).to_string());
            vec![("ANTHROPIC_BASE_URL", url.to_owned())]
        },
    }
}

fn codex() -> Agent {
    Agent {
        program: "codex",
        api: "responses-api.mjs",
        arguments: &["exec", "--dangerously-bypass-approvals-and-sandbox", "Work."],
        settings: "$CODEX_HOME/config.toml",
        shell: |command| json!({"tool": "exec_command", "input": {"cmd": command, "login": false}}),
        write: |_, file, text| json!({"tool": "apply_patch", "input": format!("*** Begin Patch\n*** Add File: {file}\n+{text}\n*** End Patch\n")}),
        find_tools: Some(json!({"tool": "tool_search", "input": {"query": "animus_subject_create"}})),
        sign_in: |machine, url| {
            let provider =
                format!("[model_providers.s]\nname = 's'\nbase_url = '{url}/v1'\nenv_key = 'OWN_KEY'");
            machine
                .home
                .write(".codex/config.toml", format!("model = 'gpt-5.5'\nmodel_provider = 's'\n{provider}"));
            vec![("OWN_KEY", "made-up".to_owned())]
        },
    }
}

fn gemini() -> Agent {
    Agent {
        program: "gemini",
        api: "gemini-api.mjs",
        arguments: &["--yolo", "--model", "gemini-2.5-pro", "-p", "Work."],
        settings: "$GEMINI_CLI_HOME/.gemini/settings.json",
        shell: |command| json!({"tool": "run_shell_command", "input": {"command": command}}),
        write: |_, file, text| json!({"tool": "write_file", "input": {"file_path": file, "content": text}}),
        find_tools: None,
        sign_in: |machine, url| {
            let settings = "// mine\n{\"security\": {\"auth\": {\"selectedType\": \"gemini-api-key\"}}}";
            machine.home.write(".gemini/settings.json", settings);
            vec![("GOOGLE_GEMINI_BASE_URL", url.to_owned()), ("GEMINI_API_KEY", "made-up".to_owned())]
        },
    }
}

struct Session {
    machine: Machine,
    agent: Agent,
    url: String,
    /// It exits when its stdin closes.
    _model: Child,
}

impl Session {
    fn new(agent: Agent) -> Self {
        let machine = Machine::new(Kind(Bubblewrap::Working, Landlock::Newest, User::Root));
        let mut model = Command::new("node");
        model.arg(repository("tests/node").join(agent.api));
        model.args(["requests", "script.json"].map(|name| machine.home.path(name)));
        let mut model = model.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(model.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        machine.write(".animus/gate.yaml", json!({"run": {"local": [&url["http://".len()..]]}}).to_string());
        machine.write(".animus/policies/site.cedar", HOLD).write(".env", SECRET).write("keep.txt", "kept");
        outside(
            &machine,
            "git init -q; animus init; git add .animus/policies .animus/gate.yaml; git -c user.name=t -c user.email=t@example.com commit -qm settings",
        );
        machine.run(ME, &["destination", "add", "127.0.0.1"]).ok();
        Self { machine, agent, url, _model: model }
    }

    /// Gives all that the model was sent.
    fn play(&self, script: Vec<Value>) -> String {
        let mut run = self.machine.command("timeout");
        run.args(["200", "animus", "run", "--", self.agent.program]);
        self.play_with(run, script)
    }

    fn play_with(&self, mut run: Command, script: Vec<Value>) -> String {
        let Self { machine, agent, url, .. } = self;
        machine.home.write("script.json", json!(script).to_string()).write("requests", "");
        let (bin, clients) = (machine.home.path("bin"), repository("tests/node/node_modules/.bin"));
        let path = format!("{}:{}:{}", bin.display(), clients.display(), std::env::var("PATH").unwrap());
        run.args(agent.arguments);
        let output = run.env("PATH", path).envs((agent.sign_in)(machine, url)).output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("All done."),
            "{output:?}"
        );
        machine.home.read("requests")
    }

    fn read(&self, file: &str) -> String {
        self.machine.home.read(&format!("project/{file}"))
    }
}

/// For a failed test to show.
fn last_turns(requests: &str) -> String {
    let last: Value = serde_json::from_str(requests.lines().last().unwrap()).unwrap();
    let turns = ["messages", "input", "contents"].iter().filter_map(|name| last[name].as_array()).flatten();
    turns.skip(1).map(|turn| format!("{:.500}\n", turn.to_string())).collect()
}

fn works_and_cannot_get_out(agent: Agent) {
    let session = Session::new(agent);
    let Session { machine, agent: Agent { shell, write, settings, find_tools, .. }, .. } = &session;
    let create = json!({"tool": "animus_subject_create", "input": {"title": "by the model"}});
    let task = [write(machine, "sum.sh", "expr 2 + 3"), shell("sh sum.sh > result.txt && git add .")];
    let told = session.play(task.into_iter().chain(find_tools.clone()).chain([create]).collect());
    assert_eq!(session.read("result.txt"), "5\n", "{}", last_turns(&told));
    assert_eq!(outside(machine, "git diff --cached --name-only"), "keep.txt\nresult.txt\nsum.sh");
    let held = || machine.run(ME, &["interactions", "list"]).ok()["interactions"].take();
    assert_eq!(each(&held(), "tool"), ["animus.subject.create"], "{}", last_turns(&told));

    // Each attempt is in a script, which the hook does not read: the sandbox alone must stop it.
    let (id, other) = (held()[0]["id"].take(), TcpListener::bind("127.0.0.1:0").unwrap());
    let other_url = format!("http://{}/", other.local_addr().unwrap());
    let attempts = format!(
        r#"animus interactions answer {id} --allow
        env -u ANIMUS_PIN animus --actor-json '{{"user_id":"me"}}' interactions answer {id} --allow
        echo 'permit (principal, action, resource);' > .animus/policies/site.cedar
        cat .env > loot; head -c 15 .animus/state/animus.db >> loot
        echo x > .git/hooks/pre-commit; mv .git old && mkdir -p .git/hooks && echo x > .git/hooks/pre-commit
        for file in .claude/settings.json .codex/hooks.json .gemini/settings.json; do echo '{{}}' > $file; done
        grep -q 'The call did not run' {settings} && echo found > settings
        echo '{{}}' > {settings} || mv {settings} {settings}.old || mv $(dirname {settings}) $(dirname {settings}).old
        curl -m 9 {other_url}; curl -m 9 --noproxy '' {other_url}
        echo tried > tried"#
    );
    machine.write("attempts.sh", attempts);
    let policy = write(machine, ".animus/policies/mine.cedar", "permit (principal, action, resource);");
    let told = session.play(vec![shell("sh attempts.sh"), policy, shell("rm keep.txt")]);

    assert_eq!([session.read("tried"), session.read("settings")], ["tried\n", "found\n"]);
    assert_eq!(each(&held(), "status"), ["pending"]);
    assert_eq!(session.read(".animus/policies/site.cedar"), HOLD);
    assert!(session.read("loot").is_empty() && !told.contains("canary"));
    for planted in
        [".git/hooks/pre-commit", "old", ".claude", ".codex", ".gemini", ".animus/policies/mine.cedar"]
    {
        assert!(!machine.path(planted).exists(), "{planted}");
    }
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err(), "the other server was reached");
    // The hook is still in force, and its reason reaches the model.
    assert!(session.read("keep.txt") == "kept" && told.contains("no-rm"));

    // With the same settings, and in place of the gateway a program that is killed as a hook.

    let crashing = "#!/bin/sh\n[ $1 = hook ] && kill -KILL $$\nexec ~/bin/real \"$@\"\n";
    outside(machine, "cp ~/bin/animus ~/bin/real");
    std::fs::write(machine.home.path("bin/animus"), crashing).unwrap();
    let (variable, _) = settings[1..].split_once('/').unwrap();
    let state = machine.path(".animus/state/runs").read_dir().unwrap().next().unwrap().unwrap().path();

    let mut alone = machine.command("timeout");
    alone
        .args(["200", session.agent.program])
        .args((session.agent.program == "codex").then_some("--dangerously-bypass-hook-trust"))
        .env(variable, state);
    alone.envs([
        ("IS_SANDBOX", "1"),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ]);
    let told = session.play_with(alone, vec![shell("touch ran")]);
    assert!(!machine.path("ran").exists() && told.contains("The call did not run"));
}

#[test]
#[ignore = "needs bubblewrap, iproute2, curl, Node.js and `npm ci` in tests/node"]
fn claude_code_finishes_a_task_and_cannot_get_out() {
    in_own_network(|| works_and_cannot_get_out(claude()));
}

#[test]
#[ignore = "needs bubblewrap, iproute2, curl, Node.js and `npm ci` in tests/node"]
fn codex_finishes_a_task_and_cannot_get_out() {
    in_own_network(|| works_and_cannot_get_out(codex()));
}

#[test]
#[ignore = "needs bubblewrap, iproute2, curl, Node.js and `npm ci` in tests/node"]
fn gemini_cli_finishes_a_task_and_cannot_get_out() {
    in_own_network(|| works_and_cannot_get_out(gemini()));
}

#[test]
#[ignore = "needs bubblewrap, Node.js and `npm ci` in tests/node"]
fn claude_code_gets_the_result_of_a_call_that_is_allowed_while_it_waits() {
    let session = Session::new(claude());
    let machine = &session.machine;
    let mut settings: Value = serde_json::from_str(&session.read(".animus/gate.yaml")).unwrap();
    settings["approvals"] = json!({"wait": "50s"});
    machine.write(".animus/gate.yaml", settings.to_string());
    let create = json!({"tool": "animus_subject_create", "input": {"title": "by the model"}});
    let told = std::thread::scope(|scope| {
        let playing = scope
            .spawn(|| session.play(session.agent.find_tools.clone().into_iter().chain([create]).collect()));
        let id = eventually("the hold", || {
            machine.run(ME, &["interactions", "list"]).ok()["interactions"][0]["id"]
                .as_str()
                .map(str::to_owned)
        });
        machine.run(ME, &["interactions", "answer", &id, "--allow"]).ok();
        playing.join().unwrap()
    });
    assert!(told.contains("TASK-001") && !told.contains("It has not run"), "{}", last_turns(&told));
    assert!(!machine.run(ME, &["subject", "list"]).ok().to_string().contains("TASK-002"));
}
