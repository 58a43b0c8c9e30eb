//! Turns an MCP client's list of servers into a project that guards them.

mod client;
mod draft;
mod policy;
mod secrets;
mod servers;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::gate::{Authorized, Gate, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use client::ClientFile;
pub use policy::{AGENT, USER};
use servers::{Imported, ImportedServers};

const POLICY: &str = ".animus/policies/imported.cedar";
const TESTS: &str = ".animus/policies/imported.test.yaml";
const WRITTEN: [&str; 4] = [Project::GATE_CONFIG, Project::UPSTREAM_LOCK, POLICY, TESTS];
/// The entry with its secrets. The state folder is private, and git ignores it.
const WHOLE_ENTRY: &str = ".animus/state/client-entry.json";

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Import>()
}

struct Import;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// A client's JSON, with `mcpServers` or `servers`. Each server in it is started, to be pinned.
    file: PathBuf,
    /// Let the tools that call themselves read-only run without a person, and resources and prompts too.
    #[serde(default)]
    trust_hints: bool,
}

#[derive(Serialize, JsonSchema)]
struct Output {
    upstreams: Vec<Imported>,
    /// The servers that were not imported, each with the reason.
    skipped: BTreeMap<String, String>,
    created: [&'static str; 4],
    /// What replaces the imported servers in the client's file. Secrets are left out.
    entry: Value,
    /// If there are secrets, the file that has the entry with them.
    entry_file: Option<&'static str>,
    /// The command that opens the console for this entry's user.
    console: String,
}

impl Operation for Import {
    const DECLARATION: Declaration = Declaration::new(
        "animus.upstream.import",
        "Turn an MCP client's list of servers into settings, pins, and a policy that asks a person first.",
    )
    .operator_only()
    .open_world()
    .builtin_policies_only()
    .positional(&["file"]);
    type Context = WritingCall;
    type Input = Input;
    type Output = Output;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Output> {
        let input = call.into_input();
        cx.commit_then_act(|gate| import(gate, &input))
    }

    fn text(Output { upstreams, skipped, created, entry, entry_file, console }: &Output) -> Option<String> {
        let mut text = String::new();
        for Imported { name, tools, sandboxed, freed, notes } in upstreams {
            text += &format!("{name}: {tools} tools{}\n", if *sandboxed { ", in a sandbox" } else { "" });
            if !freed.is_empty() {
                text += &format!("  free, on the server's word: {}\n", freed.join(", "));
            }
            text.extend(notes.iter().map(|note| format!("  {note}\n")));
        }
        text.extend(skipped.iter().map(|(name, why)| format!("Not imported, {name:?}: {why}\n")));
        text.extend(created.iter().map(|name| format!("Created {name}\n")));
        text += &format!("\nIn your client, put this in place of the imported servers:\n\n{entry:#}\n\n");
        text.extend(entry_file.map(|file| format!("Copy it from {file}, which has the values for `env`.\n")));
        Some(text + &format!("Calls then wait for you here:\n\n  {console}\n"))
    }
}

fn import(gate: &Gate, Input { file, trust_hints }: &Input) -> Result<Output> {
    let project = gate.project();
    if let Some(name) = WRITTEN.iter().find(|name| project.path(name).symlink_metadata().is_ok()) {
        return Err(Error::conflict(format!(
            "{name} exists, and is not overwritten; import with `--project-root` set to an empty folder"
        )));
    }
    let ClientFile { list, servers } = ClientFile::read(file)?;
    let (mut site, mut upstreams, mut skipped) = (ImportedServers::new(gate)?, Vec::new(), BTreeMap::new());
    for (name, server) in servers {
        match server.and_then(|server| site.add(&name, &server, *trust_hints)) {
            Ok(imported) => upstreams.push(imported),
            Err(why) => drop(skipped.insert(name, why.to_string())),
        }
    }
    if upstreams.is_empty() {
        let reasons: Vec<_> = skipped.iter().map(|(name, why)| format!("{name:?}: {why}")).collect();
        return Err(Error::invalid(reasons.join("\n")).within("no server can be imported"));
    }
    let (policy, tests) = policy::files(&site.rules(None)?.1, *trust_hints)?;
    // The settings come last: until they are there, nothing is served.
    for (name, text) in WRITTEN.iter().zip([site.settings(None)?, site.lock.text()?, policy, tests]).rev() {
        create(&project.path(name), &text, 0o666)?;
    }

    let (root, actor) = (project.root().to_string_lossy(), json!({"user_id": USER}).to_string());
    let entry = |env: BTreeMap<&str, &str>| {
        let args = [
            "--project-root",
            &root,
            "mcp",
            "serve",
            "--agent-id",
            AGENT,
            "--require-actor",
            "--actor-json",
            &actor,
        ];
        let mut entry = json!({"command": gate.program().to_string_lossy(), "args": args});
        if !env.is_empty() {
            entry["env"] = json!(env);
        }
        json!({list: {"animus": entry}})
    };
    let entry_file = (!site.moved.as_written().is_empty()).then_some(WHOLE_ENTRY);
    if let Some(name) = entry_file {
        project.state_folder("")?;
        let _ = std::fs::remove_file(project.path(name));
        create(&project.path(name), &format!("{:#}\n", entry(site.moved.as_written())), 0o600)?;
    }
    let console =
        format!("animus --project-root '{}' --actor-json '{actor}' console", root.replace('\'', r"'\''"));
    Ok(Output {
        upstreams,
        skipped,
        created: WRITTEN,
        entry: entry(site.moved.without_values()),
        entry_file,
        console,
    })
}

/// Fails if the file has come to exist meanwhile.
fn create(path: &Path, text: &str, mode: u32) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist_noclobber(path)?.sync_all()
    };
    write().map_err(Error::io("write", path)).map(|()| files::mark_complete(path))
}
