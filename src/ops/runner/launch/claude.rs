//! Keeps Claude Code apart from the operator's own setup, and from the files that a prompt names.
//!
//! This is applied when a phase starts, and not written in the built-in provider, so that it also
//! holds for a site's own `claude` provider and for the definition that a workflow has stored.

use std::io::Read;
use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Duration;

use super::confined::Launcher;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::model::records::plan::Program;
use crate::system::process::{Child, IfGatewayDies, Pipes};

/// Each flag that the isolation rests on, and what would reach a tenant's run without it.
const FLAGS: &[(&str, &str)] = &[
    ("--restricted", "the operator's settings, hooks and memory files"),
    ("--strict-mcp-config", "the operator's MCP servers"),
    ("--disable-slash-commands", "the operator's skills and commands"),
];
const TOOLS: (&str, &str) = ("--tools", "its own file tools");

/// The variables that switch off what no flag does.
const SWITCHES: &[&str] = &[
    // `@path`, `@agent` and the other words that it acts on in a prompt.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",
    // The branch, status and latest commits of the repository that the work folder is in.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS",
    // The work folder's path and the host's system.
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO",
    // Memory files, those that an earlier phase wrote included.
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
];

/// Names the folder of its preferences and account details, which `--restricted` still reads.
const STATE_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
/// Names the folder of its login alone. Empty means the usual place.
const LOGIN_VARIABLE: &str = "CLAUDE_SECURESTORAGE_CONFIG_DIR";
const HELP_TIMEOUT: Duration = Duration::from_secs(60);

pub fn is_started_by(program: &Program) -> bool {
    Path::new(&program.command).file_name().is_some_and(|name| name == "claude" || name == "claude.exe")
}

/// Switches off what variables can, and gives it `state` in place of the operator's folder, of
/// which it keeps only the login.
pub fn set_variables(program: &mut Program, state: &Path) {
    let configured = |name: &str| {
        let passed = program.pass_env.iter().any(|passed| passed == name);
        program.env.get(name).cloned().or_else(|| std::env::var(name).ok().filter(|_| passed))
    };
    let login = configured(LOGIN_VARIABLE).or_else(|| configured(STATE_VARIABLE)).unwrap_or_default();
    program.env.insert(LOGIN_VARIABLE.to_owned(), login);
    program.env.insert(STATE_VARIABLE.to_owned(), state.display().to_string());
    program.env.extend(SWITCHES.iter().map(|name| (name.to_string(), "1".to_owned())));
}

/// Adds each flag that the provider does not give itself.
pub fn add_flags(program: &mut Program, allowed_tools: Option<String>) {
    let given = |flag: &str| program.args.iter().any(|argument| argument.split('=').next() == Some(flag));
    let mut added = Vec::new();
    if !given(TOOLS.0) {
        added.push(format!("{}=", TOOLS.0));
    }
    // The operator's settings can no longer allow the tools of the agent's MCP servers.
    if !["--allowedTools", "--allowed-tools", "--permission-prompt-tool"].into_iter().any(given) {
        added.extend(allowed_tools.map(|tools| format!("--allowedTools={tools}")));
    }
    added.extend(FLAGS.iter().filter(|(flag, _)| !given(flag)).map(|(flag, _)| flag.to_string()));
    // They go first, because a later place could be after `--`, or be another flag's value.
    program.args.splice(..0, added);
}

/// Claude Code takes a prompt that starts with `/` for a command, even with commands off.
pub fn plain_prompt(prompt: &str) -> String {
    format!("Your task:\n\n{prompt}")
}

/// Fails unless the installed program's help lists every flag that the isolation rests on.
pub fn check_flags(launcher: &Launcher<'_>, program: &Program) -> Result<()> {
    let help = help(launcher, program)?;
    let listed = |flag: &str| help.split([' ', ',', '=', '\n']).any(|word| word.trim() == flag);
    match FLAGS.iter().chain([&TOOLS]).find(|(flag, _)| !listed(flag)) {
        Some((flag, exposed)) => Err(Error::unavailable(format!(
            "the installed `claude` does not list `{flag}` in its help, and without it {exposed} \
             would reach this run; the operator must update Claude Code"
        ))),
        None => Ok(()),
    }
}

fn help(launcher: &Launcher<'_>, program: &Program) -> Result<String> {
    let mut asking = program.clone();
    asking.args.insert(0, "--help".to_owned());
    let command = launcher.command(&asking)?;
    let (_child, Pipes { stdin, stdout, stderr: _stderr }) =
        Child::start(command, IfGatewayDies::LeaveIt).map_err(|error| super::not_started(program, &error))?;
    drop(stdin);
    let (sender, help) = channel();
    std::thread::spawn(move || {
        let mut text = Vec::new();
        let read = stdout.take(limits::BODY.max as u64).read_to_end(&mut text);
        sender.send(read.map(|_| String::from_utf8_lossy(&text).into_owned()))
    });
    help.recv_timeout(HELP_TIMEOUT)
        .map_err(|_| Error::unavailable("the installed `claude` did not answer `--help` in time"))?
        .map_err(|error| super::not_started(program, &error))
}
