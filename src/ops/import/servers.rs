//! Adds servers to a project, one at a time: their settings, pins, secrets and starting policies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::draft::UpstreamDraft;
use super::entry::Server;
use super::labels;
use super::policy::{self, Starting};
use super::preset;
use super::secrets::MovedSecrets;
use super::settings_text::Section;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::gate::Gate;
use crate::model::catalog::Catalog;
use crate::model::catalog::VIEW_SCHEME;
use crate::model::catalog::lock::Lock;
use crate::model::config::upstream::{Served, UpstreamName};
use crate::model::config::{GateConfig, Project};
use crate::model::records::credential::CredentialPlace;
use crate::policy::source::PolicyFile;
use crate::policy::{Rulebook, Sources};
use crate::store;
use crate::system::process::confine::Enforcer;
use crate::upstream::pinning::{self, Pins};
use crate::upstream::sign_in;

const HEADING: &str =
    "# An upstream is `shared` if its entry names one user's data.\napprovals: {wait: 50s}\n";
/// Says, in a policy's first line, which entry it was made from.
const MARK: &str = "// Imported from the entry ";

pub struct ImportedServers<'a> {
    gate: &'a Gate,
    settings: String,
    lock: Lock,
    moved: MovedSecrets,
    /// The files that have been written.
    pub created: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Imported {
    pub name: UpstreamName,
    /// How many tools are pinned. None are if the server did not start.
    pub tools: usize,
    pub sandboxed: bool,
    /// The tools that run without a person: by a preset, or with `trust_hints` on the server's word.
    pub freed: Vec<String>,
    /// What was left out or could not be done, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Wanted<'a> {
    pub trust_hints: bool,
    pub only_agent: Option<&'a str>,
    /// Whether a person is at hand to sign in with a browser.
    pub may_sign_in: bool,
}

/// What a server offers that can be served, and why the rest cannot.
type Survey = (Pins, BTreeMap<String, String>);

impl<'a> ImportedServers<'a> {
    pub fn new(gate: &'a Gate) -> Result<Self> {
        let project = gate.project();
        let hidden = json!(policy::SECRET_FILES);
        let protect = (Enforcer::of_this_machine() == Enforcer::Bubblewrap)
            .then(|| format!("protect:\n  hide: {hidden}\n"));
        let settings = project
            .read(Project::GATE_CONFIG)?
            .unwrap_or_else(|| HEADING.to_owned() + &protect.unwrap_or_default());
        let lock = Lock::parse(project.read(Project::UPSTREAM_LOCK)?.as_deref())?;
        Ok(Self { gate, settings, lock, moved: MovedSecrets::default(), created: Vec::new() })
    }

    /// `origin` stands for the entry, so that importing it again changes nothing.
    pub fn add(
        &mut self,
        written: &str,
        origin: &str,
        server: &Server,
        wanted: Wanted<'_>,
    ) -> Result<Imported> {
        if let Some(earlier) = self.imported_from(origin)? {
            return Ok(earlier);
        }
        let name = self.unused_name(written)?;
        self.moved = MovedSecrets::beside(&self.settings);
        let mut draft = UpstreamDraft::of(&name, server, &mut self.moved)?;
        self.rules(Some((&name, &draft)))?;
        let mut notes = Vec::from_iter(
            server.other_keys.keys().map(|key| format!("its `{key}` has no effect behind the gateway")),
        );
        notes.extend(
            self.moved
                .values()
                .keys()
                .map(|name| format!("${{{name}}} may be a secret, so it is kept encrypted in the store")),
        );
        self.sign_in_if_asked_to(&name, &mut draft, wanted)?;
        let surveyed = match draft.is_program().then(|| self.confine(&name, &draft)).transpose() {
            Ok(Some((sandboxed, survey))) => {
                draft = sandboxed;
                Ok(survey)
            }
            Ok(None) => self.survey(&name, &draft),
            Err(why) => self.survey(&name, &draft).inspect(|_| notes.push(format!("no sandbox: {why}"))),
        };
        let ((tools, mut pin), skipped) = surveyed.map_err(|error| error.within("it did not start"))?;
        for file in draft.sandbox.iter().flat_map(|sandbox| &sandbox.write).filter(|path| path.is_file()) {
            notes.push(format!(
                "it may write {}, and not the folder around it. If it saves by renaming a new file, as the \
                 memory server does, move the file to a folder of its own and list that in `sandbox.write`",
                file.display()
            ));
        }
        notes.extend(skipped.iter().map(|(tool, why)| format!("skipped {tool:?}: {why}")));
        if self
            .lock
            .servers
            .values()
            .any(|other| other.schemes.intersection(&pin.schemes).any(|it| it != VIEW_SCHEME))
        {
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
        if !preset::apply(&mut draft, &tools)? && wanted.trust_hints {
            draft.read = tools
                .iter()
                .filter(|(_, tool)| preset::seems_harmless(tool))
                .map(|(name, _)| name.clone())
                .collect();
        }
        let freed = draft.read.iter().filter(|tool| !server.is_switched_off(tool)).cloned().collect();
        let mut imported = Imported {
            name: name.clone(),
            tools: tools.len(),
            sandboxed: draft.sandbox.is_some(),
            freed,
            notes,
        };
        self.lock.insert(&name, (tools, pin));
        let starting =
            Starting { name: &name, server, trust_hints: wanted.trust_hints, only_agent: wanted.only_agent };
        let saved = self
            .settings_with(&name, &draft, &mut imported.notes)
            .and_then(|settings| self.save(settings, &draft, origin, starting));
        saved
            .inspect_err(|_| drop((self.lock.upstreams.remove(&name), self.lock.servers.remove(&name))))
            .map(|()| imported)
    }

    /// Refused if another policy names one of its tools.
    pub fn remove(mut self, name: &UpstreamName) -> Result<()> {
        let project = self.gate.project();
        let (config, catalog) = self.rules(None)?;
        if !config.upstreams.contains_key(name) {
            return Err(Error::not_found("upstream", name));
        }
        let own =
            catalog.actions().filter(|action| action.family() == &**name).map(|action| action.name.clone());
        let settings =
            Section::Upstreams.without(&labels::without_tools(&self.settings, &own.collect())?, name)?;
        let own_files = files_of(name);
        drop((self.lock.upstreams.remove(name), self.lock.servers.remove(name)));
        let mut sources = Sources {
            config: Some(settings.clone()),
            lock: Some(self.lock.text()?),
            ..Sources::read(project)?
        };
        sources.policies.retain(|file| file.name != own_files[0]);
        Rulebook::new(sources, self.gate.builtin_actions(), None)
            .map_err(|error| Error::conflict(format!("nothing was removed, because without it {error}")))?;
        for path in own_files.iter().map(|file| project.path(file)).filter(|path| path.exists()) {
            std::fs::remove_file(&path).map_err(Error::io("remove", &path))?;
        }
        files::replace(&project.path(Project::GATE_CONFIG), settings.as_bytes())?;
        files::replace(&project.path(Project::UPSTREAM_LOCK), self.lock.text()?.as_bytes())?;
        let variables = self.settings.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let unused = variables
            .filter(|name| !settings.contains(&format!("${{{name}}}")))
            .map(CredentialPlace::of_variable);
        let mut places = unused.chain([CredentialPlace::of_sign_in(name)]);
        self.gate.store().change(store::Lock::Project, |store| {
            places.try_for_each(|place| store.remove_credential(&place).map(drop))
        })
    }

    /// The site's settings with this upstream, and with its tools in their labels.
    fn settings_with(
        &self,
        name: &UpstreamName,
        draft: &UpstreamDraft,
        notes: &mut Vec<String>,
    ) -> Result<String> {
        let mut settings = Section::Upstreams.with(&self.settings, name, draft)?;
        for (label, tools) in &draft.labels {
            let actions = tools.iter().map(|tool| format!("{name}.{tool}").parse()).collect::<Result<_>>()?;
            match labels::with_tools(&settings, label, actions) {
                Ok(labelled) => settings = labelled,
                Err(why) => {
                    notes.push(format!("add {} to the label `{label}` yourself: {why}", tools.join(", ")))
                }
            }
        }
        Ok(settings)
    }

    /// Nothing is written unless all of it is valid together.
    fn save(
        &mut self,
        settings: String,
        draft: &UpstreamDraft,
        origin: &str,
        starting: Starting<'_>,
    ) -> Result<()> {
        let (project, name) = (self.gate.project(), starting.name);
        let [policy, tests] = policy::files(&self.rules(Some((name, draft)))?.1, starting)?;
        let mut written =
            Vec::from_iter(files_of(name).into_iter().zip([format!("{MARK}{origin}\n\n{policy}"), tests]));
        if !project.path(Project::GATE_CONFIG).exists() {
            let own =
                ["imported.cedar", "imported.test.yaml"].map(|file| format!("{}/{file}", Project::POLICIES));
            written.extend(
                own.into_iter().zip([policy::ONLY_ASKING, policy::ONLY_ASKING_TESTS].map(str::to_owned)),
            );
        }
        if let Some((taken, _)) =
            written.iter().find(|(file, _)| project.path(file).symlink_metadata().is_ok())
        {
            return Err(Error::conflict(format!("{taken} exists, and is not overwritten")));
        }
        let mut sources = Sources {
            config: Some(settings.clone()),
            lock: Some(self.lock.text()?),
            ..Sources::read(project)?
        };
        sources.policies.push(PolicyFile {
            name: written[0].0.clone().into(),
            text: written[0].1.clone().into(),
            builtin: false,
        });
        Rulebook::new(sources, self.gate.builtin_actions(), None)?;
        self.gate.store().change(store::Lock::Project, |store| {
            self.moved.values().iter().try_for_each(|(name, secret)| {
                self.gate.vault().put(store, &CredentialPlace::of_variable(name), secret)
            })
        })?;
        // Until its policy is there, nothing permits the new server.
        let first = [
            (Project::UPSTREAM_LOCK.to_owned(), self.lock.text()?),
            (Project::GATE_CONFIG.to_owned(), settings.clone()),
        ];
        for (file, text) in first.into_iter().chain(written.into_iter().rev()) {
            files::replace(&project.path(&file), text.as_bytes())?;
            self.created.extend((!self.created.contains(&file)).then_some(file));
        }
        self.settings = settings;
        Ok(())
    }

    fn imported_from(&self, origin: &str) -> Result<Option<Imported>> {
        for (name, upstream) in &self.rules(None)?.0.upstreams {
            let policy = self.gate.project().read(PathBuf::from(&files_of(name)[0]))?;
            if policy.is_some_and(|policy| policy.starts_with(&format!("{MARK}{origin}"))) {
                let tools = self.lock.upstreams.get(name).map_or(0, BTreeMap::len);
                let sandboxed = upstream.program().is_some_and(|program| !program.sandbox.is_unset());
                let notes = vec!["it was imported before, and is unchanged".to_owned()];
                return Ok(Some(Imported { name: name.clone(), tools, sandboxed, freed: Vec::new(), notes }));
            }
        }
        Ok(None)
    }

    fn sign_in_if_asked_to(
        &self,
        name: &UpstreamName,
        draft: &mut UpstreamDraft,
        wanted: Wanted<'_>,
    ) -> Result<()> {
        let Some(url) = draft.url.as_ref().filter(|_| self.moved.values().is_empty()) else { return Ok(()) };
        if !sign_in::is_asked_for(self.gate, url)? {
            return Ok(());
        }
        if !wanted.may_sign_in {
            return Err(Error::invalid(format!(
                "it needs you to sign in: run `animus upstream add {name} {url}`"
            )));
        }
        (draft.credential, draft.shared) = (Some(json!({"kind": "oauth"})), false);
        let me = crate::model::identity::Actor::new(policy::USER, None, &[])?;
        sign_in::as_operator(self.gate, &self.rules(Some((name, draft)))?.0, name, Some(me.account()))
    }

    /// Hints only ever tighten the sandbox, so they need no trust.
    fn confine(&self, name: &UpstreamName, draft: &UpstreamDraft) -> Result<(UpstreamDraft, Survey)> {
        let mut draft = draft.sandboxed()?;
        let survey = self.survey(name, &draft)?;
        let all_say = |name, value| survey.0.0.values().all(|tool| tool.hint(name) == Some(value));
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
        pinning::try_out(self.gate, &catalog, (name, upstream), self.moved.values().clone())
    }

    /// The client's name for a server, as near as an upstream's can be.
    fn unused_name(&self, written: &str) -> Result<UpstreamName> {
        let lowercase = written.to_ascii_lowercase();
        let words = lowercase
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
            .filter(|word| !word.is_empty());
        let plain: String = words.collect::<Vec<_>>().join("-").chars().take(48).collect();
        let (_, catalog) = self.rules(None)?;
        let others = (1..=catalog.servers().len() + 1).map(|count| match count {
            1 => format!("server-{plain}").trim_end_matches('-').to_owned(),
            _ => format!("server-{plain}-{count}"),
        });
        let mut names =
            [plain.clone()].into_iter().chain(others).filter(|name| catalog.check_free(name).is_ok());
        names.find_map(|name| name.parse().ok()).ok_or_else(|| Error::invalid("its name is taken"))
    }

    fn rules(&self, more: Option<(&UpstreamName, &UpstreamDraft)>) -> Result<(GateConfig, Catalog)> {
        let settings =
            more.map(|(name, draft)| Section::Upstreams.with(&self.settings, name, draft)).transpose()?;
        let config = GateConfig::parse(settings.as_ref().unwrap_or(&self.settings))?;
        Catalog::new(self.gate.builtin_actions(), &config, Some(&self.lock.text()?))
            .map(|catalog| (config, catalog))
    }
}

/// Its policy and its tests.
fn files_of(name: &UpstreamName) -> [String; 2] {
    ["cedar", "test.yaml"].map(|ending| format!("{}/imported-{name}.{ending}", Project::POLICIES))
}

impl std::fmt::Display for Imported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(
            f,
            "{}: {} tools{}",
            self.name,
            self.tools,
            if self.sandboxed { ", in a sandbox" } else { "" }
        )?;
        if !self.freed.is_empty() {
            writeln!(f, "  run without approval: {}", self.freed.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))
    }
}
