//! The command line. It only translates: flags to a call, and a reply to text or an envelope.

mod agent;
mod answer;
mod arguments;
mod connection;
mod globals;
mod logging;
mod output;
mod render;
mod serve;
mod stream;
mod tree;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgMatches;
use clap::error::ErrorKind;
use clap_complete::Shell;

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Call, Presentation};
use crate::model::catalog::Action;
use crate::model::records::audit::AuditKind;
use crate::ops;
use crate::ops::runner::{self, detach};
use crate::surfaces::run::inside;
use crate::surfaces::socket;
use crate::system::process::confine;
use crate::system::rpc;
use globals::Globals;
use output::Format;
use stream::Stream;

/// Runs the `animus` command with this process's arguments.
pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().collect();
    // Until the flags have parsed, this is the best guess at how to report that they did not.
    let mut format = if words.iter().any(|word| word == "--json" || word == "--jsonl") {
        Format::Json
    } else {
        Format::Text
    };
    match run(words, &mut format) {
        Ok(code) => code.into(),
        Err(error) => {
            output::failure(&error, format);
            error.code().exit_code().into()
        }
    }
}

/// Gives the exit code.
fn run(words: Vec<OsString>, format: &mut Format) -> Result<u8> {
    match words.get(1).and_then(|word| word.to_str()) {
        Some(confine::COMMAND) => match confine::become_program(&words[2..])? {},
        Some(inside::COMMAND) => return inside::run(&words[2..]),
        _ => {}
    }
    let actions = ops::registry()?.actions();
    let matches = match tree::root(actions).try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(shown) if matches!(shown.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            return output::print(&shown.to_string()).map(|()| 0);
        }
        Err(error) => return Err(usage_error(&error, *format)),
    };
    let (path, leaf) = tree::chosen(&matches);
    if path == ["hook"] {
        agent::hook(&matches, leaf);
        return Ok(0);
    }
    let mut globals = Globals::gather(&matches)?;
    *format = globals.format();
    globals.default_to_personal_project(&path)?;
    globals.start_logging(path == ["mcp", "serve"])?;
    let done = match path.as_slice() {
        ["run"] => return agent::run(&globals, leaf),
        ["completions"] => completions(leaf, actions),
        ["mcp", "serve"] => serve::run(&globals, leaf),
        ["interactions", "watch"] => match globals.connect(globals.identity()?)? {
            connection::Connection::Direct(gate, person) => watch::run(&gate, &person),
            connection::Connection::Socket(_) => Err(Error::invalid("a phase or a run cannot answer")),
        },
        [detach::COMMAND] => {
            let detach::Handover { lease, host_files } = detach::accept()?;
            runner::run(&globals.gate_with(host_files)?, &lease, socket::open_for_phase)
        }
        ["call"] => {
            let tool = leaf.get_one::<String>("tool").map_or("", String::as_str);
            let action = actions.iter().find(|action| *action.name == *tool);
            call(&globals, tool, action, arguments::of_call(leaf))
        }
        _ => {
            let action = tree::action_at(actions, &path)
                .ok_or_else(|| Error::internal("the command has no operation"))?;
            let arguments = arguments::of_command(action, leaf, &mut globals);
            match path[..] {
                ["console"] => serve::console(&globals, arguments.map(Into::into)),
                _ => call(&globals, &action.name, Some(action), arguments.map(Into::into)),
            }
        }
    };
    done.map(|()| 0)
}

/// The identity flags that `animus mcp serve` reads from these arguments, if it would start.
#[cfg(any(test, fuzzing))]
pub fn served_identity(arguments: &[String]) -> Option<crate::model::identity::IdentityFlags> {
    let root = tree::root(ops::registry().ok()?.actions()).no_binary_name(true);
    let matches = root.try_get_matches_from(arguments).ok()?;
    let (_, leaf) = Some(tree::chosen(&matches)).filter(|(path, _)| *path == ["mcp", "serve"])?;
    Some(serve::flags(&Globals::gather(&matches).ok()?, leaf).ok()?.1)
}

fn call(
    globals: &Globals,
    tool: &str,
    action: Option<&Action>,
    arguments: Result<serde_json::Value>,
) -> Result<()> {
    let connection = globals.connect(globals.identity()?)?;
    let format = globals.format();
    let columns =
        action.and_then(|action| action.declaration).map_or(&[][..], |declaration| declaration.columns);
    let stream = Arc::new(Stream::new(tool, &arguments, format, columns));
    let call = Call {
        record_sink: Some(stream.clone()),
        ids: globals.request_ids()?,
        meta: trace_from_environment(),
        presentation: if format == Format::Text { Presentation::Text } else { Presentation::Json },
        ..Call::new(AuditKind::Cli, tool, arguments)
    };
    stream.finish(connection.invoke(call)?)
}

/// `TRACEPARENT` and `TRACESTATE`, by which one program hands its trace to the next.
fn trace_from_environment() -> Object {
    let read = |key: &str| Some((key.to_owned(), std::env::var(key.to_ascii_uppercase()).ok()?.into()));
    rpc::TRACE_KEYS.into_iter().filter_map(read).collect()
}

fn completions(leaf: &ArgMatches, actions: &'static [Action]) -> Result<()> {
    let shell = *leaf.get_one::<Shell>("shell").ok_or_else(|| Error::invalid("name a shell"))?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut tree::root(actions), "animus", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

fn usage_error(error: &clap::Error, format: Format) -> Error {
    let text = error.to_string();
    let text = text.trim().trim_start_matches("error: ");
    match (format, error.kind()) {
        (Format::Text, ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) => {
            Error::invalid(format!("a command is needed\n\n{text}"))
        }
        (Format::Text, _) => Error::invalid(text),
        (_, ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) => {
            Error::invalid("a command is needed; see --help")
        }
        _ => {
            let cause =
                text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            Error::invalid(cause.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "))
        }
    }
}
