//! The folder of site policies under review: the project's own, or one tried in its place.

use std::path::{Path, PathBuf};

use crate::config::Project;
use crate::error::{Error, Result};
use crate::gate::ReadOnlyGate;
use crate::policy::{Rulebook, Sources};

pub struct Folder {
    pub path: PathBuf,
    /// What messages call it.
    pub shown: PathBuf,
}

impl Folder {
    /// A folder that the author named must exist: a misspelt one would pass every check.
    pub fn named(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Err(Error::invalid(format!("`{}` is not a folder", path.display())));
        }
        Ok(Self { path: path.to_owned(), shown: path.to_owned() })
    }

    /// The named folder, or else the project's own, which need not exist.
    pub fn or_own(named: Option<&Path>, project: &Project, own: &str) -> Result<Self> {
        named.map_or_else(|| Ok(Self { path: project.path(own), shown: own.into() }), Self::named)
    }

    pub fn policies(named: Option<&Path>, gate: &ReadOnlyGate) -> Result<Self> {
        Self::or_own(named, gate.project(), Project::POLICIES)
    }

    pub fn sources(&self, gate: &ReadOnlyGate) -> Result<Sources> {
        Sources::read_with(gate.project(), &self.path, &self.shown)
    }

    /// The rules that the gateway would have with this folder as the site's.
    pub fn rules(&self, gate: &ReadOnlyGate) -> Result<Rulebook> {
        Rulebook::new(self.sources(gate)?, gate.builtin_actions(), None)
    }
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
