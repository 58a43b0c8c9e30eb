//! Everything that decisions depend on at one moment: settings, catalog and policies.

use std::path::Path;

use blake3::{Hash, Hasher};

use super::conditions::Conditions;
use super::incremental::Validated;
use super::index::PolicyIndex;
use super::source::{BUILTIN, PolicyFile};
use super::{cache, overlooked, source, validate};
use crate::base::error::{Error, Result};
use crate::model::catalog::{Action, Catalog};
use crate::model::config::{GateConfig, Project};

/// The texts that a rulebook is made from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sources {
    pub config: Option<String>,
    pub lock: Option<String>,
    /// The built-in policy files, then the site's.
    pub policies: Vec<PolicyFile>,
}

pub struct Rulebook {
    pub config: GateConfig,
    pub catalog: Catalog,
    pub policy_index: PolicyIndex,
    pub(super) label_conditions: Conditions,
    pub(super) tenant_policies: super::index::TenantPolicies,
    /// Identifies the policy set in audit records.
    pub hash: String,
    /// Identifies the policies, the settings and the pins together.
    pub rule_set_hash: String,
    /// The lock file's text, which the store keeps with the policies.
    pub pins: Option<String>,
}

impl Sources {
    /// The built-in policies and nothing of a site's.
    pub fn builtin() -> Self {
        Self { config: None, lock: None, policies: BUILTIN.to_vec() }
    }

    pub fn read(project: &Project) -> Result<Self> {
        if project.path(Project::APPLYING).exists() {
            return Err(Error::unavailable(format!(
                "`animus config apply` has not finished; run it again, or apply {}",
                Project::PREVIOUS_CONFIG
            )));
        }
        let (policies, invariants) = (Path::new(Project::POLICIES), Path::new(Project::INVARIANTS));
        let (sources, in_project) =
            (Self::read_with(project, &project.path(policies), policies)?, |it| project.path(it));
        // A forbid in a file that is not loaded would be dropped without a word.
        let stray = overlooked::find(
            project,
            (&in_project(policies), policies),
            (&in_project(invariants), invariants),
        );
        stray.first().map_or(Ok(sources), |stray| Err(Error::unavailable(stray)))
    }

    /// The project's settings, with the policies of `folder` as the site's.
    pub fn read_with(project: &Project, folder: &Path, shown: &Path) -> Result<Self> {
        let site = PolicyFile::read_folder(folder, shown)?;
        // Enforcing them would be wrong, and passing over them could drop a forbid without a word.
        let mut below = site.iter().filter_map(|file| Path::new(&*file.name).strip_prefix(shown).ok());
        if let Some(inner) = below.find_map(source::invariants_folder) {
            return Err(Error::unavailable(overlooked::invariants_among_policies(shown.join(inner))));
        }
        Ok(Self {
            config: project.read(Project::GATE_CONFIG)?,
            lock: project.read(Project::UPSTREAM_LOCK)?,
            policies: BUILTIN.iter().cloned().chain(site).collect(),
        })
    }

    pub fn catalog(&self, builtin: &'static [Action]) -> Result<(GateConfig, Catalog)> {
        let config = self.config.as_deref().map(GateConfig::parse);
        let config = config.transpose()?.unwrap_or_default();
        let catalog = Catalog::new(builtin, &config, self.lock.as_deref())?;
        Ok((config, catalog))
    }

    /// Adds the guardrails that the settings switch on. Rules that the store has kept have them already.
    pub fn with_guardrails_of(mut self, catalog: &Catalog) -> Self {
        for file in source::switched_on(catalog) {
            if !self.policies.iter().any(|known| known.builtin && known.name == file.name) {
                self.policies.insert(self.policies.partition_point(|known| known.builtin), file);
            }
        }
        self
    }

    /// Hashes of the policies' text, of all else that their validity depends on, and of both.
    fn hashes(&self) -> [Hash; 3] {
        fn add<'a>(hasher: &mut Hasher, texts: impl IntoIterator<Item = &'a str>) -> Hash {
            for text in texts {
                hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
            }
            hasher.finalize()
        }
        const BINARY: [&str; 2] =
            [env!("CARGO_PKG_VERSION"), include_str!("../../schema/animus.cedarschema")];
        let mut hasher = Hasher::new();
        let policies = add(&mut hasher, self.policies.iter().map(|file| &*file.text));
        let settings = [&self.config, &self.lock].map(|text| text.as_deref().unwrap_or_default());
        let rest = || settings.into_iter().chain(BINARY);
        [policies, add(&mut Hasher::new(), rest()), add(&mut hasher, rest())]
    }
}

impl Rulebook {
    /// Validates the sources. With `cache`, sources that validated before in that project are not
    /// validated again.
    pub fn new(sources: Sources, builtin: &'static [Action], cache: Option<&Project>) -> Result<Self> {
        let (config, catalog) = sources.catalog(builtin)?;
        let sources = sources.with_guardrails_of(&catalog);
        let [policies, settings, everything] = sources.hashes();
        let policy_index = match cache.and_then(|project| cache::load(project, cache::INDEX, &everything)) {
            Some(entries) => PolicyIndex::new(sources.policies, entries),
            None => {
                validate::settings(&catalog)?.into_iter().next().map_or(Ok(()), Err)?;
                match cache {
                    Some(project) => {
                        load_and_remember(project, sources.policies, &catalog, [settings, everything])?
                    }
                    None => validate::check(sources.policies, &catalog)?.valid()?,
                }
            }
        };
        let [hash, rule_set_hash] = [policies, everything].map(|hash| hash.to_hex()[..32].to_owned());
        Ok(Self {
            hash,
            rule_set_hash,
            pins: sources.lock,
            ..Self::for_inspection(config, catalog, policy_index)
        })
    }

    /// Rules that may not be valid, to be looked at. They decide no call, so they have no hashes.
    pub fn for_inspection(config: GateConfig, catalog: Catalog, policy_index: PolicyIndex) -> Self {
        Self {
            config,
            catalog,
            policy_index,
            label_conditions: Conditions::default(),
            tenant_policies: Default::default(),
            hash: String::new(),
            rule_set_hash: String::new(),
            pins: None,
        }
    }

    pub fn action(&self, name: &str) -> Result<&Action> {
        self.catalog.find(name).ok_or_else(|| Error::internal(format!("`{name}` is not in the catalog")))
    }
}

fn load_and_remember(
    project: &Project,
    files: Vec<PolicyFile>,
    catalog: &Catalog,
    [settings, everything]: [Hash; 2],
) -> Result<PolicyIndex> {
    let known: Validated = cache::load(project, cache::VALIDATED, &settings).unwrap_or_default();
    let (index, validated) = known.load(files, catalog)?;
    let saved = cache::save(project, cache::VALIDATED, &settings, &validated)
        .and_then(|()| cache::save(project, cache::INDEX, &everything, &index.entries));
    if let Err(error) = saved {
        tracing::info!("the policy index was not saved: {error}");
    }
    Ok(index)
}
