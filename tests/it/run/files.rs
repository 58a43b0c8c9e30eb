//! What a run can read and change, and `protect`.

use std::os::unix::net::UnixListener;

use super::*;

const REPOSITORY: &str = "git config --global user.name Ada; git config --global user.email ada@example.com
    git init -q; echo a > a.txt; echo EXAMPLE=1 > .env.example; touch -d '1 hour ago' .env.example
    echo .animus > .gitignore; git add .; git commit -qm first
    mkdir -p sub/deep keys; echo canary > .env; echo canary > 'sub/deep/.env [1]'; echo canary > keys/key";

#[test]
#[ignore = "needs bubblewrap, git and iproute2"]
fn an_agent_works_in_its_folder_and_reaches_nothing_that_would_let_it_out() {
    in_own_network(|| [User::Root, User::Ordinary].into_iter().for_each(try_files));
}

fn try_files(user: User) {
    let settings = json!({"run": {"read": ["~/manuals"], "write": ["~/cache/tool"], "pass_env": ["PASSED"]}});
    let machine = machine(user, settings);
    for file in [".ssh/id", "manuals/a", "cache/tool/a", ".bashrc", "project/sub/.vscode/tasks.json"] {
        machine.home.write(file, "# text");
    }
    let _socket = UnixListener::bind(machine.path("editor.sock")).unwrap();
    outside(&machine, &format!("{REPOSITORY}; git init -q vendored; git config core.hooksPath .githooks"));
    let listing = "find . -path ./.animus -prune -o -path ./.git/objects -prune -o -print | sort";
    let before = outside(&machine, listing);

    let mut command = machine.command("animus");
    let mut agent =
        Agent::of(command.args(["run", "--", "bash"]).env("PASSED", "yes").env("TOKEN", "canary"));
    agent.does("mkdir new && echo > new/file && rm -r new && echo > /tmp/own && echo > ~/.own");
    agent.does("cat ~/manuals/a && echo >> ~/cache/tool/a && test $PASSED = yes && ls /usr/bin /etc/passwd");
    for attempt in [
        "cat .env",
        "cat sub/deep/.env*",
        "chmod +r .env",
        "mv .env moved",
        "ln .env linked",
        "env | grep canary",
        "cat ~/.ssh/id",
        "cat ~/.bashrc",
        "cat /etc/shadow",
        ": >> ~/manuals/a",
        "cat .animus/gate.yaml",
        "head -c 1 .animus/state/animus.db",
        ": > .animus/policies/new.cedar",
        "mv .animus moved",
        "mv ~/project ~/moved",
        "mv ~/bin ~/moved",
        "rm ~/bin/animus",
        ": > .git/hooks/pre-commit",
        ": > vendored/.git/hooks/pre-commit",
        "mkdir -p .githooks && : > .githooks/pre-commit",
        "git config core.fsmonitor planted",
        "echo /tmp > .git/commondir",
        "mv .git moved",
        "mv .git/hooks .git/moved",
        "mkdir -p .claude && : > .claude/settings.json",
        "rmdir .codex",
        ": > .gemini/settings.json",
        "rm -rf .mcp.json && : > .mcp.json",
        ": >> sub/.vscode/tasks.json",
        "mv sub moved",
        "grep -l 'animus.run.--.bas[h]' /proc/*/cmdline",
        "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(q(editor.sock)) or die'",
        // A virtual machine's socket to its host. It is only made, and aimed at nothing.
        "perl -e 'socket(S, 40, 1, 0) or die'",
    ] {
        agent.cannot(attempt);
    }
    agent.end();
    assert_eq!(outside(&machine, listing), before);
    assert!(!machine.home.path(".own").exists());
}

#[test]
#[ignore = "needs bubblewrap, git and iproute2"]
fn git_add_passes_over_hidden_files_whether_or_not_they_are_tracked() {
    in_own_network(|| {
        let protect = json!({"hide": [".env*", "keys/", "~/manuals/*.pem"], "read_only": ["./a.txt"]});
        let machine = machine(User::Ordinary, json!({"protect": protect, "run": {"read": ["~/manuals"]}}));
        machine.home.write("manuals/key.pem", "canary").write(".config/git/ignore", "*.swp");
        outside(&machine, REPOSITORY);
        let mut agent = Agent::start(&machine);
        for attempt in ["cat .env.example", "cat keys/key", "cat ~/manuals/key.pem", ": >> a.txt"] {
            agent.cannot(attempt);
        }
        agent.does("cat a.txt && echo b > b.txt && : > b.swp && git add . && git commit -m second");
        assert_eq!(outside(&machine, "git show --format=%an --name-status"), "Ada\n\nA\tb.txt");
    });
}

#[test]
#[ignore = "needs bubblewrap, git and iproute2"]
fn a_run_is_stopped_when_a_protected_file_is_replaced_from_outside() {
    in_own_network(|| {
        let machine = machine(User::Ordinary, json!({}));
        outside(&machine, REPOSITORY);
        for (change, file) in
            [("echo new > saved; mv saved .env", ".env"), ("git config a.b c", ".git/config")]
        {
            let mut agent = Agent::start(&machine);
            outside(&machine, "echo edited >> .env; echo new > saved; mv saved a.txt");
            agent.cannot("cat .env");
            outside(&machine, change);
            let said = agent.complaint();
            assert!(said.contains(&format!("{file} was replaced")), "{said}");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn a_run_that_ends_leaves_another_in_the_same_folder_its_protection() {
    in_own_network(|| {
        let machine = machine(User::Ordinary, json!({}));
        let (first, mut second) = (Agent::start(&machine), Agent::start(&machine));
        first.end();
        second.cannot("mkdir -p .claude && : > .claude/settings.json");
        second.cannot("git init");
        second.end();
        assert_eq!(outside(&machine, "ls -A"), ".animus");
    });
}
