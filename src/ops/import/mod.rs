//! Bringing servers behind the gateway: from a client's file, or one at a time.

mod client;
mod doctor;
mod draft;
mod entry;
mod labels;
mod list;
mod policy;
mod preset;
mod repository;
mod secrets;
mod servers;
mod settings_text;
mod setup;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Gate, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::upstream::UpstreamName;
use client::ClientFile;
use entry::Server;
use list::ImportedList;
pub use policy::{AGENT, USER, agent_in};
use servers::{Imported, ImportedServers, Wanted};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Import>()?;
    registry.add::<Add>()?;
    registry.add::<Remove>()?;
    registry.add::<setup::Setup>()?;
    registry.add::<doctor::Doctor>()
}

struct Import;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// A client's file of servers. Each server in it is started, to be pinned.
    file: PathBuf,
    /// Let tools that call themselves read-only, and take no address, run without a person. Resources and prompts too.
    #[serde(default)]
    trust_hints: bool,
}

#[derive(Serialize, JsonSchema)]
struct Output {
    #[serde(flatten)]
    list: ImportedList,
    /// The files that were written.
    created: Vec<String>,
    /// What replaces the imported servers in the client's file.
    entry: Value,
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

    fn text(Output { list, created, entry, console }: &Output) -> Option<String> {
        let created = String::from_iter(created.iter().map(|name| format!("Wrote {name}\n")));
        Some(format!(
            "{list}{created}\nIn your client, put this in place of the imported servers:\n\n{entry:#}\n\nCalls then wait for you here:\n\n  {console}\n"
        ))
    }
}

fn import(gate: &Gate, Input { file, trust_hints }: &Input) -> Result<Output> {
    let (shown, mut file) = (file.display(), ClientFile::read(file)?);
    if file.lists.len() > 1 {
        let here = std::env::current_dir().unwrap_or_default();
        file.lists.retain(|list| list.project().is_none_or(|folder| here.starts_with(folder)));
    }
    let first = file
        .lists
        .first()
        .ok_or_else(|| Error::invalid("it names no server under `mcpServers` or `servers`").within(shown))?;
    let (mut site, mut all) = (ImportedServers::new(gate)?, ImportedList::default());
    for list in &file.lists {
        let done = ImportedList::import(
            &mut site,
            &file,
            list,
            Wanted { trust_hints: *trust_hints, ..Wanted::default() },
        );
        all.upstreams.extend(done.upstreams);
        all.skipped.extend(done.skipped);
    }
    if all.upstreams.is_empty() {
        return Err(Error::invalid(all).within("no server can be imported"));
    }
    let own = json!({client::ENTRY: list::gateway_entry(gate, first, AGENT)});
    let entry = first.place.iter().rev().fold(own, |inner, key| json!({key: inner}));
    let root = gate.project().root().to_string_lossy().replace('\'', r"'\''");
    let console =
        format!("animus --project-root '{root}' --actor-json '{}' console", json!({"user_id": USER}));
    Ok(Output { list: all, created: site.created, entry, console })
}

struct Add;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AddInput {
    /// What to call it.
    name: UpstreamName,
    /// Its URL, or after `--` its command and arguments.
    #[serde(skip_serializing)]
    server: Vec<String>,
    /// Let tools that call themselves read-only, and take no address, run without a person.
    #[serde(default)]
    trust_hints: bool,
}

impl Operation for Add {
    const DECLARATION: Declaration = Declaration::new(
        "animus.upstream.add",
        "Put one server behind the gateway, and sign in to it if it asks.",
    )
    .operator_only()
    .not_a_tool()
    .open_world()
    .builtin_policies_only()
    .positional(&["name", "server"]);
    type Context = WritingCall;
    type Input = AddInput;
    type Output = Imported;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Imported> {
        let AddInput { name, server, trust_hints } = call.into_input();
        let written = match &server[..] {
            [] => return Err(Error::invalid("give a URL, or `--` and a command")),
            [url] if url.contains("://") => json!({"url": url}),
            words => json!({"command": words}),
        };
        let wanted = Wanted { trust_hints, only_agent: None, may_sign_in: true };
        cx.commit_then_act(|gate| {
            let server = Server::read(&written, &std::env::current_dir().unwrap_or_default())?;
            ImportedServers::new(gate)?.add(&name, &list::origin(&name, &written, wanted), &server, wanted)
        })
    }

    fn text(imported: &Imported) -> Option<String> {
        Some(imported.to_string())
    }
}

struct Remove;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    /// The upstream's name.
    name: UpstreamName,
}

impl Operation for Remove {
    const DECLARATION: Declaration = Declaration::new(
        "animus.upstream.remove",
        "Remove a server, with its pins, its starting policy and its imported secrets.",
    )
    .operator_only()
    .not_a_tool()
    .destructive()
    .builtin_policies_only()
    .positional(&["name"]);
    type Context = WritingCall;
    type Input = Named;
    type Output = Named;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Named> {
        let input = call.into_input();
        cx.commit_then_act(|gate| ImportedServers::new(gate)?.remove(&input.name)).map(|()| input)
    }

    fn text(Named { name }: &Named) -> Option<String> {
        Some(format!("Removed {name}."))
    }
}
