//! One upstream as one caller reaches it: for a partitioned upstream, that partition's own copy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Project;
use crate::config::upstream::{PARTITION_DIR, Tenancy, Upstream, UpstreamName};
use crate::error::{Error, Result};
use crate::identity::{Account, Party};

#[derive(Clone)]
pub struct UpstreamInstance {
    pub project: Project,
    pub server: UpstreamName,
    pub upstream: Arc<Upstream>,
    /// The folder, from the state folder. It tells instances apart.
    pub key: PathBuf,
    /// Whose turn the caller takes.
    pub party: Party,
}

/// What the owner of a connection keeps in order to stop its process, and to wait for its end.
#[derive(Clone, Default)]
pub struct ProcessScope {
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl ProcessScope {
    pub fn is(&self, other: &Self) -> bool {
        TaskTracker::ptr_eq(&self.tasks, &other.tasks)
    }

    pub async fn end(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl UpstreamInstance {
    /// Creates nothing.
    pub fn new(
        project: &Project,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        owner: Option<&Account>,
    ) -> Self {
        let partition = match upstream.tenancy {
            Tenancy::Partitioned => owner.map_or_else(|| "operator".to_owned(), Account::folder_name),
            Tenancy::Shared => "shared".to_owned(),
        };
        Self {
            project: project.clone(),
            server: server.clone(),
            upstream: Arc::clone(upstream),
            key: Path::new("upstreams").join(&**server).join(partition),
            party: Party::of(owner),
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.project.path(Project::STATE).join(&self.key)
    }

    /// The text with the folder in place of `{partition_dir}`.
    pub fn fill(&self, text: &str) -> Result<String> {
        if !text.contains(PARTITION_DIR) {
            return Ok(text.to_owned());
        }
        let folder = self.folder();
        let folder =
            folder.to_str().ok_or_else(|| self.failure("needs a project root that is valid UTF-8"))?;
        Ok(text.replace(PARTITION_DIR, folder))
    }

    pub fn create_folder(&self) -> Result<()> {
        match self.upstream.tenancy {
            Tenancy::Partitioned => self.project.state_folder(&self.key).map(drop),
            Tenancy::Shared => Ok(()),
        }
    }

    /// "the upstream `files` {what}", for any caller.
    pub fn failure(&self, what: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("the upstream `{}` {what}", self.server))
    }

    /// As [`Self::failure`], with a detail that may show the host's paths or addresses.
    pub fn failure_because(&self, what: &str, detail: impl std::fmt::Display) -> Error {
        let error = self.failure(what);
        let cause = format!("{error}: {detail}");
        error.because(cause)
    }
}
