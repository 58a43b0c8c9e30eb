//! The settings and pins of the servers imported so far.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::client::Server;
use super::draft::UpstreamDraft;
use super::secrets::MovedSecrets;
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::catalog::Catalog;
use crate::model::catalog::lock::{Definition, Lock};
use crate::model::config::GateConfig;
use crate::model::config::upstream::{Served, UpstreamName};
use crate::upstream::pinning::{self, Pins};

const HEADING: &str = "# Each upstream is `shared`, because its entry names one user's data.\n";

pub struct ImportedServers<'a> {
    gate: &'a Gate,
    drafts: BTreeMap<UpstreamName, UpstreamDraft>,
    pub lock: Lock,
    pub moved: MovedSecrets,
}

#[derive(Serialize)]
struct Settings<'a> {
    builtin_tools: bool,
    upstreams: BTreeMap<&'a UpstreamName, &'a UpstreamDraft>,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    pub name: UpstreamName,
    /// How many tools are pinned. None are if the server did not start.
    pub tools: usize,
    pub sandboxed: bool,
    /// The tools that call themselves read-only, and that `trust_hints` lets run without a person.
    pub freed: Vec<String>,
    /// What was left out or could not be done, and why.
    pub notes: Vec<String>,
}

/// What a server offers that can be served, and why the rest cannot.
type Survey = (Pins, BTreeMap<String, String>);

impl<'a> ImportedServers<'a> {
    pub fn new(gate: &'a Gate) -> Result<Self> {
        Ok(Self { gate, drafts: BTreeMap::new(), lock: Lock::parse(None)?, moved: MovedSecrets::default() })
    }

    pub fn add(&mut self, written: &str, server: &Server, trust_hints: bool) -> Result<Imported> {
        let (name, mut moved) = (self.unused_name(written)?, self.moved.clone());
        let mut draft = UpstreamDraft::of(&name, server, &mut moved)?;
        self.rules(Some((&name, &draft)))?;
        self.moved = moved;
        let mut notes = Vec::new();
        notes.extend(
            server
                .env_file
                .as_ref()
                .map(|_| "its `envFile` is not read; put those variables in `env`".to_owned()),
        );
        notes.extend(
            server.cwd.as_ref().map(|_| "it starts in the project's root, not in its `cwd`".to_owned()),
        );

        let confined = draft.is_program().then(|| self.confine(&name, &draft)).transpose();
        let surveyed = match confined {
            Ok(Some((sandboxed, survey))) => {
                draft = sandboxed;
                Ok(survey)
            }
            Ok(None) => self.survey(&name, &draft),
            Err(why) => self.survey(&name, &draft).inspect(|_| notes.push(format!("no sandbox: {why}"))),
        };
        let ((tools, mut pin), skipped) = surveyed.unwrap_or_else(|error| {
            notes.push(format!("not pinned: {error}. Fix that, and run `animus upstream pin {name}`"));
            Survey::default()
        });
        for file in draft.sandbox.iter().flat_map(|sandbox| &sandbox.write).filter(|path| path.is_file()) {
            notes.push(format!(
                "it may write {}, and not the folder around it. If it saves by renaming a new file, as the \
                 memory server does, move the file to a folder of its own and list that in `sandbox.write`",
                file.display()
            ));
        }
        notes.extend(skipped.iter().map(|(tool, why)| format!("skipped {tool:?}: {why}")));
        if self.lock.servers.values().any(|other| !other.schemes.is_disjoint(&pin.schemes)) {
            notes.push(
                "its resources are not served: another server's start alike; part them with `uris`"
                    .to_owned(),
            );
            pin.schemes.clear();
        }
        draft.serve.retain(|part| match part {
            Served::Tools => true,
            Served::Resources => !pin.schemes.is_empty(),
            Served::Prompts => !pin.prompts.is_empty(),
        });
        let read_only =
            tools.iter().filter(|(_, tool)| trust_hints && hint(tool, "readOnlyHint") == Some(true));
        draft.read = read_only.map(|(tool, _)| tool.clone()).collect();
        let (sandboxed, freed) = (draft.sandbox.is_some(), draft.read.clone());
        let imported = Imported { name: name.clone(), tools: tools.len(), sandboxed, freed, notes };
        self.lock.insert(&name, (tools, pin));
        self.drafts.insert(name, draft);
        Ok(imported)
    }

    /// Hints only ever tighten the sandbox, so they need no trust.
    fn confine(&self, name: &UpstreamName, draft: &UpstreamDraft) -> Result<(UpstreamDraft, Survey)> {
        let mut draft = draft.sandboxed()?;
        let survey = self.survey(name, &draft)?;
        let all_say = |name, value| survey.0.0.values().all(|tool| hint(tool, name) == Some(value));
        if draft.sandbox.as_ref().is_some_and(|it| it.write.is_empty()) && !all_say("readOnlyHint", true) {
            return Err(Error::invalid("its entry names no folder, and it may keep files anywhere"));
        }
        let mut offline = draft.clone();
        offline.sandbox.iter_mut().for_each(|sandbox| sandbox.network = false);
        if all_say("openWorldHint", false) && self.survey(name, &offline).is_ok() {
            draft = offline;
        }
        Ok((draft, survey))
    }

    fn survey(&self, name: &UpstreamName, draft: &UpstreamDraft) -> Result<Survey> {
        let (config, catalog) = self.rules(Some((name, draft)))?;
        let upstream = config.upstreams.get(name).ok_or_else(|| Error::not_found("upstream", name))?;
        pinning::try_out(self.gate, &catalog, (name, upstream), self.moved.values())
    }

    /// The client's name for a server, as near as an upstream's can be.
    fn unused_name(&self, written: &str) -> Result<UpstreamName> {
        let lowercase = written.to_ascii_lowercase();
        let words = lowercase
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
            .filter(|word| !word.is_empty());
        let plain: String = words.collect::<Vec<_>>().join("-").chars().take(48).collect();
        let (_, catalog) = self.rules(None)?;
        let others = (1..=self.drafts.len() + 1).map(|count| match count {
            1 => format!("server-{plain}").trim_end_matches('-').to_owned(),
            _ => format!("server-{plain}-{count}"),
        });
        let mut names =
            [plain.clone()].into_iter().chain(others).filter(|name| catalog.check_free(name).is_ok());
        names.find_map(|name| name.parse().ok()).ok_or_else(|| Error::invalid("its name is taken"))
    }

    pub fn rules(&self, more: Option<(&UpstreamName, &UpstreamDraft)>) -> Result<(GateConfig, Catalog)> {
        let config = GateConfig::parse(&self.settings(more)?)?;
        Catalog::new(self.gate.builtin_actions(), &config, Some(&self.lock.text()?))
            .map(|catalog| (config, catalog))
    }

    pub fn settings(&self, more: Option<(&UpstreamName, &UpstreamDraft)>) -> Result<String> {
        let settings = Settings { builtin_tools: false, upstreams: self.drafts.iter().chain(more).collect() };
        Ok(HEADING.to_owned() + &serde_saphyr::to_string(&settings).map_err(Error::internal)?)
    }
}

fn hint(tool: &Definition, name: &str) -> Option<bool> {
    tool.annotations.as_ref()?.get(name)?.as_bool()
}
