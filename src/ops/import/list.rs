//! Importing one of a client's lists of servers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::client::{ClientFile, ServerList};
use super::entry::Server;
use super::policy::USER;
use super::servers::{Imported, ImportedServers, Wanted};
use crate::base::error::Error;
use crate::base::json;
use crate::gate::Gate;

#[derive(Default, Serialize, JsonSchema)]
pub struct ImportedList {
    pub upstreams: Vec<Imported>,
    /// The servers that stay in the client, each with the reason.
    pub skipped: BTreeMap<String, String>,
    /// The client's own names for those that were imported.
    #[serde(skip)]
    pub taken: Vec<String>,
}

impl ImportedList {
    pub fn import(
        site: &mut ImportedServers<'_>,
        file: &ClientFile,
        list: &ServerList,
        wanted: Wanted<'_>,
    ) -> Self {
        let mut done = Self::default();
        for (name, written) in list.servers.iter().filter(|(_, written)| !Server::is_gateway(written)) {
            let read = match list.switched_off.contains(name) {
                true => Err(Error::invalid("it is disabled")),
                false => Server::read(written, &file.folder_of(list)),
            };
            match read.and_then(|server| site.add(name, &origin(name, written, wanted), &server, wanted)) {
                Ok(imported) => {
                    done.upstreams.push(imported);
                    done.taken.push(name.clone());
                }
                Err(why) => drop(done.skipped.insert(name.clone(), why.to_string())),
            }
        }
        done
    }
}

impl std::fmt::Display for ImportedList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.upstreams.iter().try_for_each(|upstream| write!(f, "{upstream}"))?;
        self.skipped.iter().try_for_each(|(name, why)| writeln!(f, "Left in the client, {name:?}: {why}"))
    }
}

/// It is short, so that it cannot confirm a guess at a secret in the entry.
pub fn origin(name: &str, written: &Value, wanted: Wanted<'_>) -> String {
    json::fingerprint(json!([name, written, wanted.only_agent]))[..6].to_owned()
}

/// The entry that starts the gateway for this agent.
pub fn gateway_entry(gate: &Gate, list: &ServerList, agent: &str) -> Value {
    let (root, actor) = (gate.project().root().to_string_lossy(), json!({"user_id": USER}).to_string());
    let args = [
        "--project-root",
        &root,
        "mcp",
        "serve",
        "--tool-names",
        "portable",
        "--agent-id",
        agent,
        "--require-actor",
        "--actor-json",
        &actor,
    ];
    list.entry(&gate.program().to_string_lossy(), &args)
}
