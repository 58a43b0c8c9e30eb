//! The workflow config that applies to a caller: its files, merged and checked.

pub mod file;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::Project;
use super::upstream::SandboxSetting;
use super::yaml::{self, Lines};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::identity::Account;
use file::{Definition, WorkflowFile};

/// The file that config writes go to, so that hand-written files keep their comments.
pub const MANAGED: &str = ".animus/workflows.managed.yaml";
const PARTITIONS: &str = ".animus/partitions";

#[derive(Default)]
pub struct WorkflowConfig {
    pub merged: WorkflowFile,
    /// Whether it is an account's own partition, and not the global config.
    pub is_partition: bool,
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The file and line of each definition.
    pub places: BTreeMap<Definition, (String, u64)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Finding {
    pub file: String,
    pub line: u64,
    pub message: String,
    /// The message may quote the file, which may hold secrets.
    #[serde(skip)]
    quotes_file: bool,
}

/// An account's config folder, within the project. It has the layout of `.animus` itself.
pub fn partition_folder(account: &Account) -> PathBuf {
    Path::new(PARTITIONS).join(account.folder_name())
}

impl WorkflowConfig {
    pub fn load(project: &Project, account: Option<&Account>) -> Result<Self> {
        let mut config = Self::global(project, project.read(MANAGED)?.as_deref())?;
        if let Some(folder) =
            account.map(partition_folder).filter(|folder| project.path(folder).symlink_metadata().is_ok())
        {
            // Providers and servers are the host's programs, so a partition may still use them.
            let WorkflowFile { providers, mcp_servers, .. } = config.merged;
            config.merged = WorkflowFile { providers, mcp_servers, ..WorkflowFile::default() };
            (config.is_partition, config.warnings, config.places) = (true, Vec::new(), BTreeMap::new());
            config.add_folder(project, &folder)?;
        }
        Ok(config.checked())
    }

    /// The global config, and then what each account's own adds. None is checked, and one that
    /// cannot be read is left out.
    pub fn all(project: &Project) -> impl Iterator<Item = Self> {
        let global = project.read(MANAGED).and_then(|managed| Self::global(project, managed.as_deref()));
        let entries = project.path(PARTITIONS).read_dir().into_iter().flatten().flatten();
        let folders = BTreeSet::from_iter(entries.map(|entry| Path::new(PARTITIONS).join(entry.file_name())));
        global.into_iter().chain(folders.into_iter().filter_map(|folder| {
            let mut own = Self { is_partition: true, ..Self::default() };
            own.add_folder(project, &folder).ok().map(|()| own)
        }))
    }

    /// Each phase and provider that has `sandbox: off`, as "phase `build` (FILE:LINE)".
    pub fn unconfined(&self) -> Vec<String> {
        let WorkflowFile { phases, providers, .. } = &self.merged;
        let phases =
            phases.iter().filter_map(|(id, it)| Some(("phases", &**id, &it.command.as_ref()?.sandbox)));
        let providers = providers.iter().map(|(id, provider)| ("providers", &**id, &provider.sandbox));
        let off = phases.chain(providers).filter(|(.., sandbox)| **sandbox == SandboxSetting::Off);
        off.map(|(section, id, _)| {
            let (file, line) = self.places.get(&(section, id.to_owned())).cloned().unwrap_or_default();
            format!("{} `{id}` ({file}:{line})", section.trim_end_matches('s'))
        })
        .collect()
    }

    /// The global config as it would be with this text in the managed file.
    pub fn with_managed(project: &Project, managed: &str) -> Result<Self> {
        Self::global(project, Some(managed)).map(Self::checked)
    }

    /// For anyone but the operator: findings without the words of the file.
    pub fn redacted(mut self) -> Self {
        for finding in self.errors.iter_mut().filter(|finding| finding.quotes_file) {
            finding.message =
                "this line is not valid; the operator can see why with `animus config validate`".to_owned();
        }
        self
    }

    pub fn valid(self) -> Result<Self> {
        match self.errors.first() {
            Some(error) => Err(Error::unavailable(error)),
            None => Ok(self),
        }
    }

    fn global(project: &Project, managed: Option<&str>) -> Result<Self> {
        let merged = yaml::parse(include_str!("builtin.yaml"), Path::new("built-in"))?;
        let mut config = Self { merged, ..Self::default() };
        config.add_folder(project, Path::new(Project::FOLDER))?;
        config.add(MANAGED, managed.unwrap_or_default());
        Ok(config)
    }

    fn add_folder(&mut self, project: &Project, folder: &Path) -> Result<()> {
        let more = folder.join("workflows");
        let more = files::find(&project.path(&more), &more, &["yaml", "yml"])?
            .into_iter()
            .map(|name| more.join(name));
        for name in ["workflows.yaml", "workflows.yml"].into_iter().map(|name| folder.join(name)).chain(more)
        {
            let text = project.read(&name).map_err(Error::unavailable)?;
            self.add(&name.to_string_lossy(), text.as_deref().unwrap_or_default());
        }
        Ok(())
    }

    fn add(&mut self, name: &str, text: &str) {
        let finding = |line, message| Finding { file: name.to_owned(), line, message, quotes_file: false };
        let (file, unknown) = match yaml::parse_leniently::<WorkflowFile>(text) {
            Ok(parsed) => parsed,
            Err((line, message)) => {
                return self.errors.push(Finding { quotes_file: true, ..finding(line, message) });
            }
        };
        let lines = Lines::of(text);
        for keys in unknown {
            self.warnings.push(finding(
                lines.find(&keys),
                format!("`{}` is not implemented, and has no effect", keys.join(".")),
            ));
        }
        for ((section, id), key) in file.definitions() {
            let line = lines.find(&[section.to_owned(), key]);
            if let Some((earlier, earlier_line)) =
                self.places.insert((section, id.clone()), (name.to_owned(), line))
            {
                let findings = if earlier == name { &mut self.errors } else { &mut self.warnings };
                findings.push(finding(
                    line,
                    format!("`{id}` in `{section}` is also defined at {earlier}:{earlier_line}"),
                ));
            }
        }
        self.merged.merge(file);
    }

    fn checked(mut self) -> Self {
        // After a file that does not parse, names that it defines would all look unknown.
        if self.errors.is_empty() {
            for (definition, message) in self.merged.faults() {
                let (file, line) = self.places.get(&definition).cloned().unwrap_or_default();
                self.errors.push(Finding { file, line, message, quotes_file: false });
            }
        }
        self
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}
