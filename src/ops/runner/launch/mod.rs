//! What a phase's program is started with: its arguments, environment and input.

mod claude;
mod confined;
mod input;
mod provider;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use super::contract::{Binding, McpConfig};
use super::folders;
use super::socket::{OpenSocket, PhaseSocket};
use super::supervise::{Provided, Running};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::Gate;
use crate::model::config::Project;
use crate::model::identity::{Caller, PIN_VARIABLE, Surface};
use crate::model::records::plan::{Phase, Plan, Program, Work};
use crate::model::records::workflow::Workflow;
use crate::system::process::leftovers::RUN_VARIABLE;
use confined::Launcher;
use input::PhaseInput;
pub use provider::read_result;

/// All that a phase inherits of the gateway's environment, beside `PATH` and its own `pass_env`.
const INHERITED: &[&str] = &["HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub fn start(
    gate: &Gate,
    workflow: &Workflow,
    plan: &Plan,
    phase: &Phase,
    open_socket: OpenSocket,
) -> Result<Running> {
    let state = workflow.current_phase().and_then(|state| Some((state.hop(), state.run_id.as_ref()?)));
    let (hop, run) = state.ok_or_else(|| Error::internal("the phase has not begun"))?;
    let mut caller = workflow.identity.caller()?.with_hop(hop)?;
    (caller.workflow_id, caller.conversation) = (Some(workflow.id.clone()), None);
    let socket = open_socket(gate, caller.clone())?;
    let pin = &socket.pin();
    let binding =
        Binding { caller: &caller, project_root: gate.project().root(), pin, program: gate.program() };
    folders::prepare(gate.project(), &workflow.id, run)?;
    let folder = folders::work(gate.project(), &workflow.id);
    let launcher = Launcher { gate, work: &phase.work, folder: &folder, socket: &*socket };
    let mut input = PhaseInput::load(&gate.store().read()?, workflow, plan, phase)?;

    let (program, stdin, config) = match &phase.work {
        Work::Command { program } => (program.clone(), input.line()?, None),
        Work::Agent(work) => {
            if subject_is_hidden(gate, workflow, &caller)? {
                input.withhold_subject(hop);
            }
            let config = write_config(&binding.assemble(&work.servers)?, &folder)?;
            let mut program = provider::program(work, config.path());
            let mut prompt = provider::prompt(work, &input)?;
            // Every provider gets the variables, because any may be a script that starts Claude Code.
            claude::set_variables(&mut program, &folders::provider_state(gate.project(), &workflow.id, run));
            if claude::is_started_by(&program) {
                claude::add_flags(&mut program, provider::allowed_tools(work));
                claude::check_flags(&launcher, &program)?;
                prompt = claude::plain_prompt(&prompt);
            }
            (program, prompt, Some(config))
        }
        Work::Manual { .. } => return Err(Error::internal("a manual phase has no program")),
    };

    let mut command = launcher.command(&program)?;
    command
        .env(PIN_VARIABLE, pin)
        .env(RUN_VARIABLE, &**run)
        .env("ANIMUS_WORKFLOW_ID", &*workflow.id)
        .env("ANIMUS_PHASE_ID", &*phase.id)
        .env("ANIMUS_SUBJECT_ID", input.subject_id.as_deref().unwrap_or_default())
        .env("ANIMUS_ARTIFACTS", folders::artifacts(gate.project(), &workflow.id, run));
    let provided = Provided { _mcp_config: config, _socket: socket };
    Running::start(command, stdin, run.clone(), provided).map_err(|error| not_started(&program, &error))
}

/// An agent calls its tools over MCP, and may have a shell too. Hidden on either is hidden.
fn subject_is_hidden(gate: &Gate, workflow: &Workflow, agent: &Caller) -> Result<bool> {
    let hidden_on = |surface| {
        let mut agent = agent.clone();
        agent.surface = surface;
        gate.hides_subject_of(workflow, &agent)
    };
    Ok(hidden_on(Surface::Mcp)? || hidden_on(Surface::Cli)?)
}

fn write_config(config: &McpConfig, folder: &Path) -> Result<NamedTempFile> {
    let unwritable = |error| Error::io("write", "the agent's MCP config".as_ref())(error);
    let mut file =
        tempfile::Builder::new().prefix(".mcp-").suffix(".json").tempfile_in(folder).map_err(unwritable)?;
    file.write_all(json::text(config)?.as_bytes()).map_err(unwritable)?;
    Ok(file)
}

/// Actors read this, so it holds the program's name and not its path.
fn not_started(program: &Program, error: &std::io::Error) -> Error {
    let name = Path::new(&program.command).file_name().unwrap_or_default().display();
    Error::unavailable(format!("the program `{name}` did not start: {error}"))
}

/// A configured program that is not confined, with only the environment that it may have.
pub fn command(project: &Project, program: &Program, first_on_path: Option<&Path>) -> Result<Command> {
    // A relative path means one in the project, where the config is; a bare name is found on PATH.
    let mut command = Command::new(if program.command.contains('/') {
        project.path(&program.command)
    } else {
        program.command.clone().into()
    });
    command.args(&program.args).env_clear().envs(environment(program, first_on_path)?);
    Ok(command)
}

/// `first_on_path` is there so that `animus` in a phase is this binary.
fn environment(program: &Program, first_on_path: Option<&Path>) -> Result<BTreeMap<OsString, OsString>> {
    let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let first = first_on_path.filter(|folder| folder.is_absolute()).map(Path::to_owned);
    let path = std::env::join_paths(first.into_iter().chain(std::env::split_paths(&inherited)))
        .map_err(Error::internal)?;
    let passed = INHERITED.iter().copied().chain(program.pass_env.iter().map(String::as_str));
    let mut variables =
        BTreeMap::from_iter(passed.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    variables.insert("PATH".into(), path);
    variables.extend(program.env.iter().map(|(name, value)| (name.into(), value.into())));
    Ok(variables)
}
