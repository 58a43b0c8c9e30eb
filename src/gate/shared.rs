//! What all of a gateway's calls share, and the ways in which a call enters it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use quick_cache::sync::Cache;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::call::{Call, Reply, RunKind};
use super::executor::{self, Executor};
use super::ledger::AuditLog;
use super::rules::CurrentRules;
use super::transaction::SharedStore;
use super::upstreams::Upstreams;
use super::watcher::Watcher;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::secret::Secret;
use crate::model::catalog::Action;
use crate::model::catalog::UpstreamTool;
use crate::model::config::Project;
use crate::model::identity::TenantRules;
use crate::model::identity::{Caller, Party};
use crate::model::records::access::PathFacts;
use crate::model::records::audit::{AuditKind, Decided, Decision, PolicyName};
use crate::policy::Rulebook;
use crate::store::vault::Vault;
use crate::store::{Awaited, DatabaseUrl, ReadTx, Store};
use crate::system::telemetry::Telemetry;
use crate::system::turns::block_on;

/// How long cancelled calls get to record their outcome before a process ends.
const TIME_TO_RECORD: Duration = Duration::from_secs(3);

/// A project's gateway. It can be shared between threads.
pub struct Gate(pub(super) Arc<Shared>);

/// The gate as a review gets it: it can look, and can change nothing.
pub struct ReadOnlyGate(pub(super) Gate);

pub(super) struct Shared {
    project: Project,
    pipelines: &'static dyn Pipelines,
    /// The `animus` binary, for runners and for agents' MCP servers.
    program: PathBuf,
    pub rules: CurrentRules,
    /// By their hashes.
    pub tenant_rules: LazyLock<Cache<String, Arc<TenantRules>>>,
    vault: Arc<Vault>,
    pub audit: Arc<AuditLog>,
    pub upstreams: Arc<dyn Upstreams>,
    pub executor: Executor,
    pub telemetry: Telemetry,
}

/// The built-in operations, and the pipelines that take a call from end to end.
pub trait Pipelines: Sync {
    fn builtin_actions(&self) -> &[Action];
    fn builtin_action(&self, tool: &str) -> Option<&Action>;

    fn run(&'static self, arrival: Arrival) -> BoxFuture<'static, Result<Reply>>;

    fn dry_run(&'static self, arrival: Arrival, rules: Arc<Rulebook>) -> Result<DryRun>;

    fn parsed_input(&'static self, arrival: Arrival) -> Result<Value>;
}

pub struct Arrival {
    pub gate: Gate,
    pub caller: Arc<Caller>,
    pub call: Call,
    pub kind: RunKind,
}

/// What a call would come to.
pub struct DryRun {
    /// With the facts and the tenant's rules that were loaded for it.
    pub caller: Arc<Caller>,
    pub decision: Decision,
    pub policies: Vec<PolicyName>,
    /// Every request that it would make, in order.
    pub decided: Vec<Decided>,
    /// The error that the caller would get, as far as it can be known without acting.
    pub error: Option<Error>,
}

/// What a gate is given by its host, and must not find in the project's files.
#[derive(Default)]
pub struct HostSecrets {
    /// Without it, the store is SQLite.
    pub database: Option<DatabaseUrl>,
    /// For stored credentials. Without them, the key file is used.
    pub keys: Option<Secret>,
}

impl Gate {
    /// Decides, runs and audits one call of a tool, such as `animus.subject.get`. It blocks.
    pub fn call(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        self.invoke(caller, Call::new(AuditKind::Cli, tool, Ok(arguments)))?.into_value()
    }

    /// As [`Self::call`], without blocking. It works under any async runtime. Dropping the future
    /// cancels a call that is waiting; the call is audited all the same.
    pub async fn call_async(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        let call = Call::new(AuditKind::Cli, tool, Ok(arguments));
        let _cancel_on_drop = call.cancel.clone().drop_guard();
        self.submit(Arc::new(caller.clone()), call).await?.into_value()
    }

    pub(crate) fn new(
        project: Project,
        HostSecrets { database, keys }: HostSecrets,
        pipelines: &'static dyn Pipelines,
        program: &Path,
        upstreams: impl FnOnce(Arc<Vault>) -> Arc<dyn Upstreams>,
    ) -> Self {
        let store = Store::new(&project, database);
        let vault = Arc::new(Vault::new(project.clone(), store.clone(), keys));
        let upstreams = upstreams(Arc::clone(&vault));
        let to_close = Arc::clone(&upstreams);
        let executor = Executor::new(move || {
            let upstreams = Arc::clone(&to_close);
            Box::pin(async move { upstreams.close().await })
        });
        let store = SharedStore { calls: executor.calls(), watcher: Watcher::new(store.clone()), store };
        Self(Arc::new(Shared {
            project,
            pipelines,
            program: program.to_owned(),
            rules: CurrentRules::default(),
            tenant_rules: LazyLock::new(|| Cache::new(1024)),
            vault,
            audit: Arc::new(AuditLog::new(Arc::new(store))),
            upstreams,
            executor,
            telemetry: Telemetry::from_environment(),
        }))
    }

    /// Starts the call as a task, which runs to its end and is audited even if nobody awaits it.
    pub(crate) fn submit(
        &self,
        caller: Arc<Caller>,
        call: Call,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        self.0.executor.spawn(self.0.pipelines.run(self.arrival(caller, call, RunKind::Task)))
    }

    /// As [`Self::submit`], for a server's own task. The call needs no other while that task lasts.
    pub(crate) async fn submit_here(&self, caller: Arc<Caller>, call: Call) -> Result<Reply> {
        self.0.executor.run_here(self.0.pipelines.run(self.arrival(caller, call, RunKind::Task))).await
    }

    /// Makes the call and blocks. A built-in one runs on this thread, and starts no runtime.
    pub(crate) fn invoke(&self, caller: &Caller, call: Call) -> Result<Reply> {
        if caller.is_operator() {
            self.store().adjust_reserve();
        }
        let caller = Arc::new(caller.clone());
        match self.builtin_action(&call.tool) {
            Some(_) => block_on(self.0.pipelines.run(self.arrival(caller, call, RunKind::Blocking))),
            None => block_on(self.submit(caller, call)),
        }
    }

    pub(super) fn arrival(&self, caller: Arc<Caller>, call: Call, kind: RunKind) -> Arrival {
        Arrival { gate: self.share(), caller, call, kind }
    }

    /// Another handle to the same gate.
    pub(crate) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    pub(crate) fn project(&self) -> &Project {
        &self.0.project
    }

    pub(crate) fn program(&self) -> &Path {
        &self.0.program
    }

    pub(crate) fn builtin_actions(&self) -> &'static [Action] {
        self.0.pipelines.builtin_actions()
    }

    pub(super) fn ignores_site_policies(&self, tool: &str) -> bool {
        let declaration = self.builtin_action(tool).and_then(|action| action.declaration);
        declaration.is_some_and(|declaration| declaration.builtin_policies_only)
    }

    pub(super) fn builtin_action(&self, tool: &str) -> Option<&'static Action> {
        self.0.pipelines.builtin_action(tool)
    }

    pub(super) fn builtin_rules(&self) -> Result<Arc<Rulebook>> {
        self.0.rules.builtin(self.builtin_actions())
    }

    /// For bookkeeping outside any call, such as a runner's.
    pub(crate) fn store(&self) -> &Store {
        &self.0.audit.shared.store
    }

    pub(crate) fn vault(&self) -> &Arc<Vault> {
        &self.0.vault
    }

    pub(crate) fn read_only(&self) -> ReadOnlyGate {
        ReadOnlyGate(self.share())
    }

    /// The runtime of a server, on which this gate's calls then run.
    pub(crate) fn server_runtime(&self, builder: Builder) -> Result<Runtime> {
        let runtime = executor::runtime(builder)?;
        let _entered = runtime.enter();
        self.0.executor.adopt_current_runtime();
        Ok(runtime)
    }

    /// For a server that is stopping: waits until every call has recorded its outcome, and seals them.
    pub(crate) async fn calls_ended(&self) {
        self.0.executor.calls_ended().await;
        self.0.audit.flush();
    }

    /// For a server that is stopping: stops the upstreams.
    pub(crate) async fn close(&self) {
        self.0.executor.close().await;
        self.0.telemetry.close();
        self.0.audit.flush();
    }

    /// For a process that is ending, and whose calls have been cancelled: does both of those. It blocks.
    pub(crate) fn shut_down(&self) -> Result<()> {
        let (gate, (done, finished)) = (self.share(), tokio::sync::oneshot::channel());
        self.spawn_service(async move {
            let _ = tokio::time::timeout(TIME_TO_RECORD, gate.calls_ended()).await;
            gate.close().await;
            let _ = done.send(());
        })?;
        block_on(finished).map_err(Error::internal)
    }

    /// Starts a task on the gate's runtime that is not a call, so that nothing waits for its end.
    pub(crate) fn spawn_service(&self, task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let started = self.0.executor.spawn(async {
            tokio::spawn(task);
            Ok(())
        });
        // The only failure, a runtime that did not start, is known at once.
        started.now_or_never().unwrap_or(Ok(()))
    }

    /// Does a surface's slow work away from the async workers, in the caller's tenant's turn.
    pub(crate) async fn on_handler_thread<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        self.0.executor.handler_threads.on_a_thread(&Party::of(caller.account()), |_turn| work()).await
    }

    pub(crate) fn resource_changes(&self, caller: &Caller) -> tokio::sync::watch::Receiver<()> {
        self.0.upstreams.resource_changes(caller.account())
    }

    /// Waits, with no thread, until it has happened or the time is up.
    pub(crate) async fn wait_for(&self, awaited: Awaited, until: Instant) -> Result<()> {
        self.0.audit.shared.watcher.wait(awaited, until).await.map(drop)
    }

    /// Runs async work on the gate's runtime, from a thread that may block.
    pub(crate) fn block_on<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        block_on(self.0.executor.spawn(work))
    }
}

impl ReadOnlyGate {
    pub fn project(&self) -> &Project {
        self.0.project()
    }

    pub fn builtin_actions(&self) -> &'static [Action] {
        self.0.builtin_actions()
    }

    pub fn read_store(&self) -> Result<ReadTx> {
        self.0.store().read()
    }

    /// A built-in call's arguments as policies would see them: parsed, defaulted and normalized.
    pub fn parsed_input(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        let call = Call::new(AuditKind::Cli, tool, Ok(arguments));
        self.0.0.pipelines.parsed_input(self.0.arrival(Arc::new(caller.clone()), call, RunKind::Dry))
    }

    /// The paths that these arguments come to under these rules, with the files as they are now.
    pub fn paths_of(
        &self,
        rules: &Rulebook,
        tool: &Arc<UpstreamTool>,
        caller: &Caller,
        arguments: Object,
    ) -> Result<Vec<PathFacts>> {
        Ok(self.0.0.upstreams.request(&rules.catalog, tool, caller.account(), arguments)?.paths)
    }

    /// Takes the call through its pipeline under these rules, up to the point where it would act
    /// outside the store or wait. Nothing is changed or audited.
    pub fn dry_run(&self, caller: &Caller, call: Call, rules: Arc<Rulebook>) -> Result<DryRun> {
        let rules = if self.0.ignores_site_policies(&call.tool) { self.0.builtin_rules()? } else { rules };
        self.0.0.pipelines.dry_run(self.0.arrival(Arc::new(caller.clone()), call, RunKind::Dry), rules)
    }
}
