//! The rules under review: the project's own, or those of a folder, another project or a git revision.

use std::path::{Path, PathBuf};

use super::revision::Checkout;
use crate::base::error::{Error, Result};
use crate::gate::ReadOnlyGate;
use crate::model::config::Project;
use crate::policy::{Rulebook, Sources};

pub struct Folder {
    pub path: PathBuf,
    /// What messages call it.
    pub shown: PathBuf,
    /// Whose settings and pins go with it, if not this project's.
    pub settings: Option<Project>,
}

impl Folder {
    /// A folder that the author named must exist: a misspelt one would pass every check.
    pub fn named(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Err(Error::invalid(format!("`{}` is not a folder", path.display())));
        }
        Ok(Self { path: path.to_owned(), shown: path.to_owned(), settings: None })
    }

    /// The named folder, or else the project's own, which need not exist.
    pub fn or_own(named: Option<&Path>, project: &Project, own: &str) -> Result<Self> {
        named.map_or_else(
            || Ok(Self { path: project.path(own), shown: own.into(), settings: None }),
            Self::named,
        )
    }

    pub fn policies(named: Option<&Path>, gate: &ReadOnlyGate) -> Result<Self> {
        Self::or_own(named, gate.project(), Project::POLICIES)
    }

    pub fn sources(&self, gate: &ReadOnlyGate) -> Result<Sources> {
        Sources::read_with(self.settings.as_ref().unwrap_or(gate.project()), &self.path, &self.shown)
    }

    /// The rules that the gateway would have with this folder as the site's.
    pub fn rules(&self, gate: &ReadOnlyGate) -> Result<Rulebook> {
        Rulebook::new(self.sources(gate)?, gate.builtin_actions(), None)
    }
}

/// A whole project's policies, settings and pins; or a folder of policies, with this project's
/// settings and pins.
pub fn sources_in(path: &Path, gate: &ReadOnlyGate) -> Result<Sources> {
    let folder = Folder::named(path)?;
    let is_project = |root: &Path| {
        [Project::GATE_CONFIG, Project::UPSTREAM_LOCK, Project::POLICIES]
            .iter()
            .any(|part| root.join(part).exists())
    };
    let root = if path.ends_with(Project::FOLDER) { path.parent().unwrap_or(path) } else { path };
    match is_project(root) {
        true => of_project(
            &Project::at(&Path::new(".").join(root))?,
            &root.join(Project::POLICIES),
            path.display(),
            gate,
        ),
        false => folder.sources(gate),
    }
}

/// The project's policies, settings and pins as a git revision has them.
pub fn sources_at(revision: &str, gate: &ReadOnlyGate) -> Result<Sources> {
    let checkout = Checkout::of(gate.project(), revision)?;
    of_project(&checkout.project, Path::new(&format!("{revision}:{}", Project::POLICIES)), revision, gate)
}

/// An error in the settings says which of two projects it is in.
fn of_project(
    project: &Project,
    policies: &Path,
    name: impl std::fmt::Display,
    gate: &ReadOnlyGate,
) -> Result<Sources> {
    let sources = Sources::read_with(project, &project.path(Project::POLICIES), policies)?;
    sources.catalog(gate.builtin_actions()).map_err(|error| error.within(name))?;
    Ok(sources)
}

/// The rules that decide each tool. As in the gateway, a site's policies have no say in the
/// commands that mend them.
pub struct Judges<'a> {
    pub site: &'a Rulebook,
    builtin: Rulebook,
}

impl<'a> Judges<'a> {
    pub fn new(gate: &ReadOnlyGate, site: &'a Rulebook) -> Result<Self> {
        Ok(Self { site, builtin: Rulebook::new(Sources::builtin(), gate.builtin_actions(), None)? })
    }

    pub fn of(&self, tool: &str) -> &Rulebook {
        let declaration = self.site.catalog.find(tool).and_then(|action| action.declaration);
        if declaration.is_some_and(|declaration| declaration.builtin_policies_only) {
            &self.builtin
        } else {
            self.site
        }
    }
}
