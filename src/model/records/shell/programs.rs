//! What is known of common programs: which run others, and which have no subcommands.

/// They run their arguments or their input, or change what a later name means.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "sh", "bash", "dash", "zsh", "ksh", "ash", "csh", "tcsh", "fish", "pwsh", "busybox", "toybox",
    "env", "xargs", "parallel", "sudo", "doas", "su", "runuser", "pkexec", "sg", "newgrp", "setpriv", "chroot",
    "unshare", "nsenter", "bwrap", "firejail", "systemd-run", "nohup", "setsid", "nice", "ionice", "chrt",
    "taskset", "prlimit", "setarch", "stdbuf", "timeout", "time", "watch", "flock", "script", "screen", "tmux",
    "expect", "at", "batch", "crontab", "ssh", "strace", "ltrace", "gdb", "perf", "valgrind", "hyperfine",
    "entr", "fakeroot", "xdg-open", "open", "npx", "pnpx", "bunx", "uvx",
    "python", "pypy", "node", "nodejs", "deno", "bun", "perl", "ruby", "php", "lua", "tclsh", "osascript",
    "awk", "gawk", "mawk", "sed", "ed", "ex", "vi", "vim", "nvim", "emacs",
    ".", "source", "eval", "exec", "command", "builtin", "coproc", "trap", "alias", "hash", "enable", "set",
    "shopt", "export", "declare", "typeset", "local", "readonly", "unset", "let", "read", "readarray",
    "mapfile", "getopts", "printf", "test", "wait", "fc", "jobs", "bind", "compgen", "complete", "pushd",
    "popd", "noglob", "nocorrect", "repeat", "emulate", "autoload", "zmodload",
    "if", "then", "elif", "else", "fi", "for", "select", "while", "until", "do", "done", "case", "esac", "function",
];

#[rustfmt::skip]
const WRAPPING_SUBCOMMANDS: &[(&str, &[&str])] = &[
    ("git", &["bisect", "submodule", "filter-branch", "difftool", "mergetool", "for-each-repo", "hook"]),
    ("npm", &["exec", "x"]), ("pnpm", &["exec", "dlx"]), ("yarn", &["exec", "dlx"]),
    ("uv", &["run", "tool"]), ("poetry", &["run"]), ("pipx", &["run"]), ("conda", &["run"]),
    ("bundle", &["exec"]), ("rustup", &["run"]), ("mise", &["exec", "x"]), ("direnv", &["exec"]),
    ("docker", &["run", "exec"]), ("podman", &["run", "exec"]), ("kubectl", &["exec", "run"]),
];

/// Options that name a program to run.
#[rustfmt::skip]
const WRAPPING_OPTIONS: &[&str] = &[
    "-exec", "-execdir", "-ok", "-okdir", "--exec", "--exec-batch", "--pre", "--hostname-bin", "--rsh",
    "--upload-pack", "--receive-pack", "--open-files-in-pager", "--to-command", "--checkpoint-action",
    "--compress-program", "--use-compress-program",
];

/// The same, for one program and any subcommand.
const WRAPPING_LETTERS: &[(&str, &str, &str)] = &[
    ("git", "rebase", "x"),
    ("git", "grep", "O"),
    ("git", "clone", "uc"),
    ("fd", "", "xX"),
    ("rsync", "", "e"),
    ("tar", "", "IF"),
];

/// Any other program may have some.
#[rustfmt::skip]
const WITHOUT_SUBCOMMANDS: &[&str] = &[
    "ls", "cat", "head", "tail", "wc", "sort", "uniq", "cut", "tr", "tee", "nl", "tac", "diff", "cmp", "grep",
    "egrep", "fgrep", "rg", "fd", "find", "tree", "stat", "file", "du", "df", "ps", "kill", "echo", "pwd", "cd",
    "true", "false", "sleep", "date", "which", "whoami", "uname", "basename", "dirname", "realpath",
    "readlink", "cp", "mv", "rm", "ln", "mkdir", "rmdir", "touch", "chmod", "chown", "tar", "gzip", "zip",
    "unzip", "jq", "curl", "wget", "rsync", "sha256sum", "md5sum", "base64", "pytest",
];

pub fn subcommand<'a>(program: &str, args: &'a [String]) -> Option<&'a str> {
    args.first()
        .map(String::as_str)
        .filter(|first| !is_option(first) && !WITHOUT_SUBCOMMANDS.contains(&program))
}

pub fn hides_what_runs(program: &str, args: &[String]) -> bool {
    let is_name = |letter: char| letter.is_ascii_alphanumeric() || "._+-".contains(letter);
    let subcommand = subcommand(program, args);
    let has_late_subcommand = subcommand.is_none()
        && !WITHOUT_SUBCOMMANDS.contains(&program)
        && args.iter().any(|word| !is_option(word));
    // `python3.13` is `python`.
    let without_version = program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    program.is_empty()
        || !program.chars().all(is_name)
        || has_late_subcommand
        || [program, without_version].iter().any(|name| WRAPPERS.contains(name))
        || names_a_program(program, subcommand.unwrap_or_default(), args)
}

fn names_a_program(program: &str, subcommand: &str, args: &[String]) -> bool {
    let letters = WRAPPING_LETTERS.iter().find(|(own, within, _)| (*own, *within) == (program, subcommand));
    let has_letter = |word: &str| {
        let short = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
        short.zip(letters).is_some_and(|(short, (.., letters))| short.contains(|it| letters.contains(it)))
    };
    let is_wrapping = |word: &String| WRAPPING_OPTIONS.contains(&word.split('=').next().unwrap_or(word));
    WRAPPING_SUBCOMMANDS.iter().any(|(own, wrapping)| *own == program && wrapping.contains(&subcommand))
        || args.iter().any(|word| is_wrapping(word) || has_letter(word))
}

/// `+nightly` is one too.
fn is_option(word: &str) -> bool {
    word.starts_with(['-', '+'])
}
