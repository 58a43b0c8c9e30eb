//! What a phase's program is started with: its arguments, environment and input.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use super::contract::Binding;
use super::folders;
use super::progress::Ending;
use super::supervise::Running;
use crate::config::Project;
use crate::error::{Error, Result};
use crate::gate::Gate;
use crate::identity::Inherited;
use crate::json;
use crate::process::leftovers::RUN_VARIABLE;
use crate::records::plan::{AgentWork, Phase, Plan, Program, Work};
use crate::records::workflow::{PhaseStatus, Workflow};
use crate::store::ReadTx;

/// All that a phase inherits of the gateway's environment, beside `PATH` and its own `pass_env`.
const INHERITED: &[&str] = &["HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

pub fn start(gate: &Gate, workflow: &Workflow, plan: &Plan, phase: &Phase) -> Result<Running> {
    let state = workflow.current_phase().and_then(|state| Some((state.hop(), state.run_id.as_ref()?)));
    let (hop, run) = state.ok_or_else(|| Error::internal("the phase has not begun"))?;
    let mut caller = workflow.identity.caller()?.with_hop(hop)?;
    caller.workflow_id = Some(workflow.id.clone());
    let binding = Binding { caller: &caller, project_root: gate.project().root(), program: gate.program() };
    folders::prepare(gate.project(), &workflow.id, run)?;
    let folder = folders::work(gate.project(), &workflow.id);
    let context = context(&gate.store().read()?, workflow, plan, phase)?;

    let (program, input, config) = match &phase.work {
        Work::Command { program } => (program.clone(), context, None),
        Work::Agent(work) => {
            let unwritable = |error| Error::io("write", "the agent's MCP config".as_ref())(error);
            let mut config = tempfile::Builder::new()
                .prefix(".mcp-")
                .suffix(".json")
                .tempfile_in(&folder)
                .map_err(unwritable)?;
            config
                .write_all(json::text(&binding.assemble(&work.servers)?)?.as_bytes())
                .map_err(unwritable)?;
            (provider(work, config.path()), prompt(work, &context), Some(config))
        }
        Work::Manual { .. } => return Err(Error::internal("a manual phase has no program")),
    };

    let mut command = command(gate.project(), &program, gate.program().parent())?;
    command
        .current_dir(folder)
        .env(Inherited::VARIABLE, binding.pin()?)
        .env(RUN_VARIABLE, &**run)
        .env("ANIMUS_WORKFLOW_ID", &*workflow.id)
        .env("ANIMUS_PHASE_ID", &*phase.id)
        .env("ANIMUS_SUBJECT_ID", workflow.subject_id.as_deref().unwrap_or_default())
        .env("ANIMUS_ARTIFACTS", folders::artifacts(gate.project(), &workflow.id, run));
    Running::start(command, input, run.clone(), config).map_err(|error| {
        // Actors read this, so it holds the program's name and not its path.
        let name = Path::new(&program.command).file_name().unwrap_or_default().display();
        Error::unavailable(format!("the program `{name}` did not start: {error}"))
    })
}

/// A provider may print one JSON result, alone or as its last line, with its answer and its cost.
pub fn read_result(mut ending: Ending) -> Ending {
    #[derive(Deserialize)]
    struct ProviderResult {
        result: Option<String>,
        total_cost_usd: Option<f64>,
        #[serde(default)]
        is_error: bool,
    }
    let texts = [Some(ending.output.as_str()), ending.output.trim_end().lines().next_back()];
    let Some(reported) =
        texts.into_iter().flatten().find_map(|text| serde_json::from_str::<ProviderResult>(text).ok())
    else {
        return ending;
    };
    ending.cost_usd = reported.total_cost_usd.filter(|cost| *cost >= 0.0);
    ending.output = reported.result.unwrap_or(ending.output);
    if reported.is_error && ending.status == PhaseStatus::Completed {
        (ending.status, ending.reason) =
            (PhaseStatus::Failed, Some("the provider reported an error".to_owned()));
    }
    ending
}

/// The workflow as one JSON object, so that tenants' text arrives as data.
fn context(store: &ReadTx, workflow: &Workflow, plan: &Plan, phase: &Phase) -> Result<String> {
    let done = store
        .phase_outputs(&workflow.id)?
        .into_iter()
        .filter(|output| output.status == PhaseStatus::Completed);
    let answered = store
        .interactions_of(&workflow.id)?
        .into_iter()
        .filter(|asked| asked.belongs_to(workflow) && asked.answer.is_some());
    let context = json!({
        "workflow_id": workflow.id,
        "phase_id": phase.id,
        "subject_id": workflow.subject_id,
        "title": workflow.title,
        "description": plan.description,
        "input": plan.input,
        "earlier_phases": done.map(|output| json!({"phase_id": output.phase_id, "output": output.output})).collect::<Vec<_>>(),
        "answers": answered.map(|asked| json!({"id": asked.id, "asked": asked.content, "answer": asked.answer})).collect::<Vec<_>>(),
    });
    Ok(format!("{context}\n"))
}

fn prompt(work: &AgentWork, context: &str) -> String {
    let has_own_flag = work.provider.args.iter().any(|argument| argument.contains("{system_prompt}"));
    let parts = [
        work.system_prompt.as_deref().filter(|_| !has_own_flag),
        work.directive.as_deref(),
        Some(
            "If a tool says that it is waiting for a person, stop there: this phase is run again with the answer.",
        ),
        Some("The workflow that you are part of, as JSON:"),
        Some(context),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// Fills in the provider's placeholders. An argument whose placeholder has no value is left out.
fn provider(work: &AgentWork, config: &Path) -> Program {
    let servers: Vec<_> = work.servers.keys().map(|name| format!("mcp__{name}")).collect();
    let values = [
        ("mcp_config}", Some(config.display().to_string())),
        ("allowed_tools}", (!servers.is_empty()).then(|| servers.join(","))),
        ("model}", work.model.clone()),
        ("system_prompt}", work.system_prompt.clone()),
    ];
    // In one pass, so that a value which looks like a placeholder stays as it is.
    let fill = |argument: &String| {
        let mut pieces = argument.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.try_fold(start, |filled, piece| {
            match values.iter().find_map(|(name, value)| Some((value, piece.strip_prefix(name)?))) {
                Some((value, rest)) => Some(filled + value.as_deref()? + rest),
                None => Some(filled + "{" + piece),
            }
        })
    };
    Program { args: work.provider.args.iter().filter_map(fill).collect(), ..work.provider.clone() }
}

/// A configured program, with only the environment that it may have. `first_on_path` is there so
/// that `animus` in a phase is this binary.
pub fn command(project: &Project, program: &Program, first_on_path: Option<&Path>) -> Result<Command> {
    let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let first = first_on_path.filter(|folder| folder.is_absolute()).map(Path::to_owned);
    let path = std::env::join_paths(first.into_iter().chain(std::env::split_paths(&inherited)))
        .map_err(Error::internal)?;
    let passed = INHERITED.iter().copied().chain(program.pass_env.iter().map(String::as_str));
    // A relative path means one in the project, where the config is; a bare name is found on PATH.
    let mut command = Command::new(if program.command.contains('/') {
        project.path(&program.command)
    } else {
        program.command.clone().into()
    });
    command
        .args(&program.args)
        .env_clear()
        .envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))))
        .env("PATH", path)
        .envs(&program.env);
    Ok(command)
}
