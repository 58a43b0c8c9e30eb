use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// Each command as its words, with `?` in front if it is opaque.
fn read(text: &str) -> Vec<String> {
    let shown = |it: &SimpleCommand| {
        format!("{}{} {}", if it.opaque { "?" } else { "" }, it.program, it.args.join(",")).trim().to_owned()
    };
    Script::parse(text).unwrap().commands.iter().map(shown).collect()
}

#[test]
fn plain_commands_are_read_one_by_one() {
    assert_eq!(
        read("git status && ls -la src | wc -l; (pwd) # rm"),
        ["git status", "ls -la,src", "wc -l", "pwd"]
    );
    assert_eq!(read(r#"g"i"t 'pu'sh "a \"b\" \|" c\ d"#), [r#"git push,a "b" \|,c d"#]);
    assert_eq!(
        read("cargo test \\\n  --release\nif true; then ls; fi"),
        ["cargo test,--release", "true", "ls"]
    );
    assert_eq!(read("ls; echo $(rm -r x)"), ["ls", "?echo $(rm -r x)", "rm -r,x"]);
    let subcommand = |text| Script::parse(text).unwrap().commands.remove(0).subcommand;
    assert_eq!(
        [subcommand("git push -f"), subcommand("ls src"), subcommand("git --version")],
        [Some("push".into()), None, None]
    );
}

#[test]
fn whatever_does_not_plainly_show_what_runs_is_opaque() {
    #[rustfmt::skip]
    let texts = [
        "sh -c ls", "env ls", "xargs rm", "sudo ls", "python3.13 x.py", "find . -exec rm x +", "git -c a=b status",
        "git -C x push", "cargo +nightly test", "git rebase -ix true", "uv run x", "A=1 ls", "PATH=. ; ls", "$A",
        "l? x", "git pus[h]", "git {push,}", "ls $A", "ls `pwd`", "./ls", "/bin/ls", "ls 'x", "ls )", "", "> x",
        "ls() { pwd; }; ls", "export A=1", "git > x push", "ls > $A", "cat < /dev/tcp/localhost/1", "cd; ls > x",
        "cat <<E\nx\nE", "ls <(pwd)", "l\\\ns", "ls\r", "ls\u{b}x", "while true; do ls; done", "time ls", "[ -v x ]",
    ];
    for text in texts {
        assert!(read(text)[0].starts_with('?'), "{text:?} reads as {:?}", read(text));
    }
}

#[test]
fn redirections_are_reads_and_writes_from_each_folder_that_the_shell_may_be_in() {
    let script = Script::parse("cat < a > b 2>&1; ls >& c 2>/dev/null; cd x && ls >> 'd e' &> /f").unwrap();
    assert_eq!(script.reads, ["a"].map(PathBuf::from));
    assert_eq!(script.writes, ["b", "c", "d e", "x/d e", "/f"].map(PathBuf::from));
    assert!(script.commands.iter().all(|command| !command.opaque));
}

#[test]
fn a_command_past_a_limit_is_refused() {
    for (text, limit) in [("ls;".repeat(300), "256 simple"), ("x".repeat(300_000), "256 KiB")] {
        assert!(Script::parse(&text).unwrap_err().message().contains(limit));
    }
    assert!(read(&"(".repeat(100_000))[0].starts_with('?'));
}

/// Two stubs are the only programs on the path. Each notes its name and its first argument.
#[test]
fn whatever_bash_runs_or_writes_was_named_or_opaque() {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "aa", "bb", "a", "b", "x", "1", "2", "-", "-n", " ", "\t", "\n", "\\", "\\\n", " \\\n", "'", "\"", "''",
        "'aa'", "\"bb\"", "\\b", ";", "&", "&&", "||", "|", "|&", "(", ")", "{ ", "; }", "#", " #", "!", "$", "`",
        "$(", "$v", "${v}", "$'bb'", "v=", "=", "*", "[", "]", "{a,b}", ">", ">>", "<", ">&", "2>", "&>", ">|",
        "<>", "<<", "<<<", "if ", "; then ", "; fi", "eval ", "command ", "time ", "\u{a0}", "\u{c}", "%", ",",
    ];
    const COMMANDS: &[&str] = &["aa ", "bb ", "aa x", "; bb ", " && aa ", " | bb ", "\nbb ", " > x ", " "];
    let home = tempfile::tempdir().unwrap();
    let (bin, work, log) = (home.path().join("bin"), home.path().join("work"), home.path().join("log"));
    std::fs::create_dir(&bin).unwrap();
    for name in ["aa", "bb"] {
        std::fs::write(bin.join(name), format!("#!/bin/sh\nprintf '{name} %s\\0' \"$1\" >> \"$LOG\"\n"))
            .unwrap();
        std::fs::set_permissions(bin.join(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let piece = prop_oneof![proptest::sample::select(PIECES), proptest::sample::select(COMMANDS)];
    let compared = std::cell::Cell::new(0);
    let cases = std::env::var("PROPTEST_CASES").map_or(4000, |cases| cases.parse().unwrap());
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let checked = TestRunner::new(config).run(&proptest::collection::vec(piece, 1..8), |pieces| {
        let text = pieces.concat();
        let script = Script::parse(&text).unwrap();
        if script.commands.iter().any(|command| command.opaque) {
            return Ok(());
        }
        std::fs::write(&log, "").and(std::fs::create_dir(&work)).unwrap();
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", "--", &format!("{text}\n\nwait")]).env_clear().env("PATH", &bin).env("LOG", &log);
        bash.env("v", "bb").current_dir(&work).stdin(Stdio::null()).output().unwrap();
        let written =
            Vec::from_iter(work.read_dir().unwrap().map(|file| PathBuf::from(file.unwrap().file_name())));
        std::fs::remove_dir_all(&work).unwrap();
        let named =
            |it: &SimpleCommand| format!("{} {}", it.program, it.args.first().map_or("", |first| first));
        for ran in std::fs::read_to_string(&log).unwrap().split_terminator('\0') {
            compared.set(compared.get() + 1);
            prop_assert!(
                script.commands.iter().any(|it| named(it) == ran),
                "{text:?} ran {ran:?}: {script:?}"
            );
        }
        prop_assert!(written.iter().all(|file| script.writes.contains(file)), "{text:?} wrote {written:?}");
        Ok(())
    });
    checked.unwrap();
    assert!(compared.get() > 300, "bash ran only {} stubs", compared.get());
}
