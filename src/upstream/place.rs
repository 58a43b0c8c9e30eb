//! Where one upstream runs for one partition: its folder, and the lock that `serial` takes.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::config::Project;
use crate::config::upstream::{PARTITION_DIR, Tenancy, Upstream, UpstreamName};
use crate::error::{Error, Result};
use crate::identity::Account;

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub struct Place {
    pub project: Project,
    pub server: UpstreamName,
    pub upstream: Arc<Upstream>,
    /// The folder, from the state folder. It tells places apart.
    pub key: PathBuf,
}

impl Place {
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

    pub fn create(&self) -> Result<()> {
        match self.upstream.tenancy {
            Tenancy::Partitioned => self.project.state_folder(&self.key).map(drop),
            Tenancy::Shared => Ok(()),
        }
    }

    /// Waits until no other call, of any gateway, is in this place. The turn lasts while the file
    /// is open. It lies beside the folder, where no tool can remove it.
    pub async fn turn(&self) -> Result<File> {
        let shown = self.key.with_extension("lock");
        self.project.state_folder(self.key.parent().unwrap_or(&self.key))?;
        let file = File::create(self.folder().with_extension("lock")).map_err(Error::io("create", &shown))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(Error::io("lock", &shown)(error)),
            }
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
