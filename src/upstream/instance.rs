//! One upstream as one caller reaches it: that account's or that tenant's own copy, unless it is shared.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::credential::Credential;
use super::credentials::Credentials;
use super::masks::Variables;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::config::credential::CredentialSource;
use crate::model::config::upstream::{PARTITION_DIR, Served, Tenancy, Upstream, UpstreamName};
use crate::model::identity::{Account, Party, TenantId};
use crate::store::vault::Vault;
use crate::system::http_pool::HttpPool;

/// Only so many remote sessions keep a stream open to hear of changed tools. The others find out
/// when they next read the list.
const MOST_LISTENING: usize = 64;

/// What all of a gate's upstreams have in common.
pub struct Host {
    pub project: Project,
    /// The `animus` binary, which confines a program and then becomes it.
    pub program: PathBuf,
    pub credentials: Credentials,
    pub vault: Arc<Vault>,
    pub listening: Arc<Semaphore>,
    /// They come before the process's own.
    pub variables: Arc<Variables>,
    resource_changes: Mutex<HashMap<Option<Account>, watch::Sender<()>>>,
    /// A session costs little because all of them share its sockets and its TLS settings.
    pub connections: HttpPool,
}

#[derive(Clone)]
pub struct UpstreamInstance {
    pub host: Arc<Host>,
    pub server: UpstreamName,
    pub upstream: Arc<Upstream>,
    /// The folder, from the state folder. It tells instances apart.
    pub key: PathBuf,
    /// Whose turn the caller takes.
    pub party: Party,
    pub owner: Option<Account>,
    /// The tenant of the account whose own folder it has.
    pub folder_tenant: Option<TenantId>,
    pub credential: Option<Arc<Credential>>,
}

/// Calls with equal keys share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ConnectionKey(PathBuf, Option<Account>, Option<blake3::Hash>);

impl Host {
    pub fn new(project: Project, program: &Path, vault: Arc<Vault>, variables: Variables) -> Arc<Self> {
        Arc::new(Self {
            project,
            program: program.to_owned(),
            credentials: Credentials::new(Arc::clone(&vault)),
            vault,
            listening: Semaphore::new(MOST_LISTENING).into(),
            variables: variables.into(),
            resource_changes: Mutex::default(),
            connections: HttpPool::default(),
        })
    }

    pub fn resource_changes(&self, owner: Option<&Account>) -> watch::Receiver<()> {
        let mut watched = self.resource_changes.lock();
        watched.retain(|_, changes| !changes.is_closed());
        watched.entry(owner.cloned()).or_default().subscribe()
    }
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
    /// Creates nothing. A caller without a tenant is never put together with another.
    pub fn new(
        host: &Arc<Host>,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        owner: Option<&Account>,
    ) -> Self {
        let partition = match (upstream.tenancy, owner) {
            (Tenancy::Shared, _) => "shared".to_owned(),
            (_, None) => "operator".to_owned(),
            (Tenancy::Tenant, Some(owner)) => {
                owner.tenant_folder_name().unwrap_or_else(|| owner.folder_name())
            }
            (Tenancy::Partitioned, Some(owner)) => owner.folder_name(),
        };
        Self {
            host: Arc::clone(host),
            server: server.clone(),
            upstream: Arc::clone(upstream),
            key: Path::new("upstreams").join(&**server).join(partition),
            party: Party::of(owner),
            owner: owner.cloned(),
            folder_tenant: owner
                .filter(|_| upstream.tenancy == Tenancy::Partitioned && upstream.has_folder())
                .and_then(|owner| owner.tenant_id.clone()),
            credential: None,
        }
    }

    /// A program keeps the credential that it starts with, so it serves only those whom that names.
    pub fn connection_key(&self) -> ConnectionKey {
        let holder =
            self.upstream.program().and(self.credential.as_ref()).and_then(|credential| credential.holder);
        ConnectionKey(
            self.key.clone(),
            self.owner.clone().filter(|_| self.needs_connection_per_account()),
            holder,
        )
    }

    /// A shared remote server has a session for each account. A server that elicits has a
    /// process for each too, because an elicitation does not say which call it belongs to.
    fn needs_connection_per_account(&self) -> bool {
        self.upstream.elicitation
            || (self.upstream.tenancy == Tenancy::Shared && self.upstream.program().is_none())
    }

    /// On a connection that accounts share, nobody knows whose call caused it, so nobody is told.
    pub fn announce_changed_resources(&self) {
        if self.upstream.tenancy == Tenancy::Partitioned || self.needs_connection_per_account() {
            self.tell_owner_of_resources();
        }
    }

    /// Has its own account's clients list the resources again.
    pub fn tell_owner_of_resources(&self) {
        if self.upstream.serves(Served::Resources) {
            self.host.resource_changes.lock().get(&self.owner).inspect(|changes| changes.send_replace(()));
        }
    }

    pub fn project(&self) -> &Project {
        &self.host.project
    }

    pub fn folder(&self) -> PathBuf {
        self.project().path(Project::STATE).join(&self.key)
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

    /// "the upstream `files` {what}", for any caller.
    pub fn failure(&self, what: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("the upstream `{}` {what}", self.server))
    }

    pub fn refused_credential(&self) -> Error {
        self.failure(match self.upstream.credential {
            Some(CredentialSource::Secret) => {
                "refused the stored credential (401); store another with `animus credential set`"
            }
            Some(_) => "refused the token that the gateway got for it (401)",
            None => "asks for a credential (401); the operator sets one in its `headers`, or gives it a `credential`",
        })
    }

    /// As [`Self::failure`], with a detail that may show the host's paths or addresses.
    pub fn failure_because(&self, what: &str, detail: impl std::fmt::Display) -> Error {
        let error = self.failure(what);
        let cause = format!("{error}: {detail}");
        error.because(cause)
    }
}
