//! The cvc5 solver. Anything but a definite answer from it is an error.

use std::time::{Duration, Instant};

use cedar_policy::{Policy, PolicySet, Schema};
use cedar_policy_symcc::solver::LocalSolver;
use cedar_policy_symcc::{CedarSymCompiler, CompiledPolicy, CompiledPolicySet, CompiledSchema, Env};
use tokio::process::Command;
use tokio::runtime::Runtime;

use super::request_kind::RequestKind;
use crate::base::error::{Error, Result};

/// Names the solver's program, if it is not `cvc5` on `PATH`.
const PROGRAM: &str = "CVC5";
/// cvc5 keeps something of each query, and the later ones get slower. So a process is replaced at this age.
const OLDEST_PROCESS: Duration = Duration::from_secs(1);

pub struct Solver {
    // Declared before the runtime, so that the process is ended while the runtime can reap it.
    compiler: CedarSymCompiler<LocalSolver>,
    started: Instant,
    runtime: Runtime,
    schema: CompiledSchema,
    timeout: Duration,
}

impl Solver {
    pub fn start(schema: &Schema, timeout: Duration) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::internal)?;
        Ok(Self {
            compiler: start_process(&runtime)?,
            started: Instant::now(),
            runtime,
            schema: CompiledSchema::new(schema).map_err(Error::internal)?,
            timeout,
        })
    }

    /// A request that `inner` allows and `outer` does not. None is a proof that there is none.
    pub fn outside(
        &mut self,
        kind: RequestKind<'_>,
        inner: &PolicySet,
        outer: &PolicySet,
    ) -> Result<Option<Env>> {
        let env = kind.env()?;
        let compile =
            |set| CompiledPolicySet::compile(set, &env, &self.schema).map_err(|error| failed(kind, &error));
        let (inner, outer) = (compile(inner)?, compile(outer)?);
        self.replace_old_process()?;
        let query = self.compiler.check_implies_with_counterexample_opt(&inner, &outer);
        wait(&self.runtime, self.timeout, kind, query)
    }

    pub fn never_errors(&mut self, kind: RequestKind<'_>, policy: &Policy) -> Result<bool> {
        let policy = CompiledPolicy::compile(policy, &kind.env()?, &self.schema)
            .map_err(|error| failed(kind, &error))?;
        self.replace_old_process()?;
        wait(&self.runtime, self.timeout, kind, self.compiler.check_never_errors_opt(&policy))
    }

    fn replace_old_process(&mut self) -> Result<()> {
        if self.started.elapsed() > OLDEST_PROCESS {
            (self.compiler, self.started) = (start_process(&self.runtime)?, Instant::now());
        }
        Ok(())
    }
}

fn start_process(runtime: &Runtime) -> Result<CedarSymCompiler<LocalSolver>> {
    let program = std::env::var_os(PROGRAM).unwrap_or_else(|| "cvc5".into());
    let process = runtime.block_on(async {
        LocalSolver::from_command(Command::new(&program).args(["--lang", "smt"]).kill_on_drop(true))
    });
    let process = process.map_err(|error| {
        Error::unavailable(format!(
            "the solver `{}` cannot be started ({}); install cvc5, or name it in ${PROGRAM}",
            program.display(),
            root_cause(&error)
        ))
    })?;
    CedarSymCompiler::new(process).map_err(Error::internal)
}

fn wait<T>(
    runtime: &Runtime,
    timeout: Duration,
    kind: RequestKind<'_>,
    query: impl Future<Output = cedar_policy_symcc::err::Result<T>>,
) -> Result<T> {
    match runtime.block_on(async { tokio::time::timeout(timeout, query).await }) {
        Ok(answer) => answer.map_err(|error| failed(kind, &error)),
        Err(_) => Err(Error::unavailable(format!(
            "the solver timed out after {} s on {}",
            timeout.as_secs(),
            kind.action.name
        ))),
    }
}

fn failed(kind: RequestKind<'_>, error: &dyn std::error::Error) -> Error {
    Error::unavailable(format!("the solver gave no answer on {}: {}", kind.action.name, root_cause(error)))
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
