//! Opening a gate, and the ways in which a call enters it.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::audit_writer::AuditWriter;
use super::call::{Call, Reply};
use super::decision_log::DecisionLog;
use super::executor::{self, Executor};
use super::memory::CallMemory;
use super::rules::CurrentRules;
use super::sealer::Sealer;
use super::state::{Gate, ReadCx, ReadOnlyGate, Registry, RunKind, Shared, WriteCx};
use super::upstreams::Upstreams;
use super::watcher::Watcher;
use crate::base::error::Result;
use crate::base::secret::Secret;
use crate::model::catalog::{Access, Action};
use crate::model::config::Project;
use crate::model::identity::{Caller, Party};
use crate::model::records::Time;
use crate::model::records::audit::{AuditKind, Outcome};
use crate::model::records::chain::{Mark, Verification};
use crate::model::records::rule_set::RuleScope;
use crate::policy::Rulebook;
use crate::store::vault::Vault;
use crate::store::{Awaited, DatabaseUrl, ReadTx, Store};
use crate::system::telemetry::{Ended, Telemetry};
use crate::system::turns::block_on;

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
        self.invoke(caller, Call::new(AuditKind::Cli, tool, Ok(arguments)))?.data.into_value()
    }

    /// As [`Self::call`], without blocking. It works under any async runtime. Dropping the future
    /// cancels a call that is waiting; the call is audited all the same.
    pub async fn call_async(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        let call = Call::new(AuditKind::Cli, tool, Ok(arguments));
        let _cancel_on_drop = call.cancel.clone().drop_guard();
        self.submit(Arc::new(caller.clone()), call).await?.data.into_value()
    }

    pub(crate) fn new(
        project: Project,
        HostSecrets { database, keys }: HostSecrets,
        registry: &'static Registry,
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
        Self(Arc::new(Shared {
            project,
            registry,
            program: program.to_owned(),
            rules: CurrentRules::default(),
            audit: AuditWriter::new(store.clone()),
            sealer: Sealer::new(store.clone()),
            watcher: Watcher::new(store.clone()),
            store,
            vault,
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
        self.0.executor.spawn(Box::pin(self.share().run(caller, call, RunKind::Task)))
    }

    /// Makes the call and blocks. A built-in one runs on this thread, and starts no runtime.
    pub(crate) fn invoke(&self, caller: &Caller, call: Call) -> Result<Reply> {
        let caller = Arc::new(caller.clone());
        match self.0.registry.find(&call.tool) {
            Some(_) => block_on(self.share().run(caller, call, RunKind::Blocking)),
            None => block_on(self.submit(caller, call)),
        }
    }

    async fn run(self, caller: Arc<Caller>, mut call: Call, run: RunKind) -> Result<Reply> {
        let telemetry = &self.0.telemetry;
        call.observation = telemetry.begin(&call.meta).map(Arc::new);
        let watched =
            call.observation.clone().map(|observation| (observation, call.tool.clone(), call.ids.clone()));
        let result = self.share().decide_and_run(Arc::clone(&caller), call, run).await;
        if let Err(error) = &result {
            telemetry.note_failure(error);
        }
        if let Some((observation, tool, ids)) = watched {
            let exists = self.0.registry.find(&tool).is_some()
                || self.rules().is_ok_and(|rules| rules.catalog.find(&tool).is_some());
            let outcome = result.as_ref().map_or_else(|error| error.code().into(), |_| Outcome::Ok);
            let ended = Ended { action: exists.then_some(&tool), caller: &caller, ids: &ids, outcome };
            telemetry.end(&observation, &ended);
        }
        result.map_err(|error| error.shown(caller.is_operator()))
    }

    async fn decide_and_run(self, caller: Arc<Caller>, call: Call, run: RunKind) -> Result<Reply> {
        let began = Instant::now();
        let awaited = self.await_rules(&call.tool, run).await;
        let (rules, rule_scope) = match awaited.and_then(|()| self.rules_for_call(&caller, &call.tool)) {
            Ok(rules) => rules,
            Err(error) => {
                self.record_undecided(&caller, &call, began, &error).await?;
                return Err(error);
            }
        };
        let builtin = self.0.registry.find(&call.tool);
        let mut cx = self.context(caller, call, rules, run);
        cx.rule_scope = rule_scope;
        cx.began = began;
        match builtin {
            Some((action, handler)) => cx.call_builtin(action, handler).await,
            None => cx.relay().await,
        }
    }

    pub(super) fn context(
        self,
        caller: Arc<Caller>,
        call: Call,
        rules: Arc<Rulebook>,
        run: RunKind,
    ) -> WriteCx {
        let builtin = self.0.registry.find(&call.tool);
        WriteCx(Box::new(ReadCx {
            access: builtin.map_or(Access::Read, |(action, _)| action.access),
            gate: self,
            caller,
            call,
            rules,
            rule_scope: RuleScope::Site,
            now: Time::now(),
            began: Instant::now(),
            item: 0,
            transaction: OnceCell::new(),
            approval: None,
            log: DecisionLog::default(),
            memory: CallMemory::default(),
            record: None,
            has_acted: false,
            run,
            thread: None,
        }))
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
        self.0.registry.actions()
    }

    /// For bookkeeping outside any call, such as a runner's.
    pub(crate) fn store(&self) -> &Store {
        &self.0.store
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
        self.0.sealer.flush();
    }

    /// For a server that is stopping: stops the upstreams.
    pub(crate) async fn close(&self) {
        self.0.executor.close().await;
        self.0.telemetry.close();
        self.0.sealer.flush();
    }

    /// Does a surface's slow work away from the async workers, in the caller's tenant's turn.
    pub(crate) async fn on_handler_thread<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        self.0.executor.on_handler_thread(&Party::of(caller.account()), |_turn| work()).await
    }

    pub(crate) fn resource_changes(&self, caller: &Caller) -> tokio::sync::watch::Receiver<()> {
        self.0.upstreams.resource_changes(caller.account())
    }

    /// Waits, with no thread, until it has happened or the time is up.
    pub(crate) async fn wait_for(&self, awaited: Awaited, until: Instant) -> Result<()> {
        self.0.watcher.wait(awaited, until).await.map(drop)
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

    /// Seals every final audit record, which changes none of them, and gives the chain's head.
    pub fn seal_audit(&self) -> Result<Mark> {
        let store = self.0.store();
        store.check_files()?;
        store.seal_audit()?;
        store.read()?.audit_head()
    }

    pub fn verify_audit(&self, kept_head: Option<Mark>) -> Result<Verification> {
        self.seal_audit()?;
        self.0.store().verify_audit(kept_head)
    }

    /// For what is about to be kept elsewhere: a power cut must not take it back.
    pub fn sync_store(&self) -> Result<()> {
        self.0.store().sync()
    }
}
