//! An upstream that is a program: started with only what the config lists, and never left behind.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::{sleep, timeout};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::sync::CancellationToken;

use super::failure::Failed;
use super::inbox::Inbox;
use super::instance::{ProcessScope, UpstreamInstance};
use super::masks::Secrets;
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::gate::Delivery;
use crate::model::config::protect::Protect;
use crate::model::config::upstream::{Program, SandboxSetting};

use crate::system::process::confine::Access;
use crate::system::process::confine::FileRules;
use crate::system::process::gateway_files::program_files;
use crate::system::process::protect::Protection;
use crate::system::process::sandbox::LocalProgram;
use crate::system::process::{Child, IfGatewayDies, locate};
use crate::system::rpc::Lines;

const LONGEST_LOG_LINE: usize = 64 * 1024;
const STDERR_TAIL: usize = 1024;
/// How long a server that has stopped reading may keep us from reading what it writes.
const TO_REPLY: Duration = Duration::from_secs(1);

pub struct Pipe {
    /// None once it has been closed, which asks the server to exit.
    stdin: tokio::sync::Mutex<Option<ChildStdin>>,
    /// The end of what the server wrote to stderr, masked.
    stderr_tail: Mutex<String>,
    stderr_closed: CancellationToken,
}

impl Pipe {
    pub fn start(
        instance: &UpstreamInstance,
        program: &Program,
        scope: &ProcessScope,
    ) -> Result<(Arc<Self>, Arc<Inbox>)> {
        let mut secrets =
            Secrets::with(instance.credential.as_deref(), &instance.host.variables, &instance.host.vault);
        let (command, mut protection) = command(instance, program, &mut secrets)?;
        let inbox = Inbox::new(instance, secrets.masks()?.into());
        let start = || -> std::io::Result<_> {
            let (child, pipes) = Child::start(command, IfGatewayDies::KillIt)?;
            let stdin = ChildStdin::from_std(pipes.stdin)?;
            Ok((child, stdin, ChildStdout::from_std(pipes.stdout)?, ChildStderr::from_std(pipes.stderr)?))
        };
        let (child, stdin, stdout, stderr) = start().map_err(Error::io("run", program.command.as_ref()))?;
        let pipe = Arc::new(Self {
            stdin: Some(stdin).into(),
            stderr_tail: Mutex::default(),
            stderr_closed: CancellationToken::new(),
        });
        let (stop, closed) = (scope.stop.clone(), Arc::clone(&inbox));
        let uncovered = move |_: &Path| {
            closed.close();
            stop.cancel();
        };
        protection.iter_mut().try_for_each(|protection| protection.when_replaced(uncovered.clone()))?;
        let supervised = Arc::clone(&pipe).supervise(child, Arc::clone(&inbox), scope.stop.clone());
        scope.tasks.spawn(async move {
            supervised.await;
            drop(protection);
        });
        tokio::spawn(Arc::clone(&pipe).read_stdout(stdout, Arc::clone(&inbox)));
        tokio::spawn(Arc::clone(&pipe).read_stderr(stderr, Arc::clone(&inbox), instance.server.to_string()));
        Ok((pipe, inbox))
    }

    /// If this is cancelled halfway, the pipe is closed: the next message would follow a broken one.
    pub async fn send(&self, mut message: &[u8]) -> Result<(), Failed> {
        let mut turn = self.stdin.lock().await;
        let mut stdin = turn.take().ok_or_else(|| Delivery::NotSent(Error::unavailable("it has stopped")))?;
        match stdin.write_all_buf(&mut message).await.map_err(Error::unavailable) {
            // A server may act on a message that lacks only its line break.
            Err(error) if message.len() > 1 => return Err(Delivery::NotSent(error)),
            written => written?,
        }
        *turn = Some(stdin);
        Ok(())
    }

    pub async fn stderr_tail(&self) -> String {
        // A dying child's stderr can arrive just after its stdout has closed.
        sleep(Duration::from_millis(50)).await;
        self.stderr_tail.lock().trim().to_owned()
    }

    async fn supervise(self: Arc<Self>, mut child: Child, inbox: Arc<Inbox>, stop: CancellationToken) {
        if stop.run_until_cancelled(child.exited()).await.is_some() {
            // Its last answer may still be in the pipe.
            sleep(Duration::from_millis(20)).await;
        }
        stop.cancel();
        inbox.close();
        let _ = self.stdin.try_lock().map(|mut stdin| stdin.take());
        child.stop(self.stderr_closed.cancelled()).await;
    }

    async fn read_stdout(self: Arc<Self>, stdout: ChildStdout, inbox: Arc<Inbox>) {
        let mut lines = Lines::new(stdout);
        while let Ok(Some(line)) = lines.next().await {
            if let Some(pending) = inbox.receive(line, None).await {
                let pipe = Arc::clone(&self);
                pending
                    .send(move |reply| async move { drop(timeout(TO_REPLY, pipe.send(&reply)).await) })
                    .await;
            }
            // A server that floods us must leave the other tasks their turn.
            tokio::task::coop::consume_budget().await;
        }
        inbox.close();
    }

    /// Reads to the end, so that the child never blocks on its stderr.
    async fn read_stderr(self: Arc<Self>, stderr: ChildStderr, inbox: Arc<Inbox>, upstream: String) {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LONGEST_LOG_LINE);
        let mut lines = FramedRead::new(stderr, codec);
        while let Some(Ok(line)) = lines.next().await {
            let line = inbox.masks.text(String::from_utf8_lossy(&line).trim_end());
            tracing::info!(upstream, "{line:?}");
            let mut tail = self.stderr_tail.lock();
            *tail += &format!(" {}", clip(line.trim(), STDERR_TAIL));
            let excess = tail.ceil_char_boundary(tail.len().saturating_sub(STDERR_TAIL));
            tail.drain(..excess);
        }
        let _ = tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink()).await;
        self.stderr_closed.cancel();
    }
}

fn command(
    instance: &UpstreamInstance,
    program: &Program,
    secrets: &mut Secrets,
) -> Result<(Command, Vec<Protection>)> {
    let mut environment: BTreeMap<OsString, OsString> = program
        .pass_env
        .iter()
        .filter_map(|name| Some(((&**name).into(), std::env::var_os(&**name)?)))
        .collect();
    for (name, template) in &program.env {
        environment.insert(
            (&**name).into(),
            secrets.expand(template, |text| instance.fill(text), str::to_owned)?.into(),
        );
    }
    let (project, mut protection) = (instance.project(), Vec::new());
    let file = locate(project, program.command.as_ref())?;
    let folder =
        program.cwd.as_ref().map_or_else(|| project.root().to_owned(), |folder| project.path(folder));
    let mut confined = |sandbox| {
        let path = environment.get(OsStr::new("PATH")).map(|path| &**path);
        let own = program_files(project, &program.command, &program.args);
        let mut confinement = LocalProgram { project, file: &file, own, path, sandbox }.confinement()?;
        if instance.upstream.has_folder() {
            confinement.files.allow(&instance.folder(), Access::Write);
        }
        if let Some(settings) = &program.protect {
            protection = protect(instance, settings, &mut confinement.files)?;
            for first in protection.iter_mut().take(1) {
                environment.extend(first.git_variables(&mut confinement.files)?);
            }
        }
        confinement.command(locate(project, &instance.host.program), &file, &folder)
    };
    let mut command = match &program.sandbox {
        SandboxSetting::Off if program.protect.is_some() => {
            return Err(Error::unavailable(
                "`protect` binds an upstream that has `paths`, so it cannot have `sandbox: off`",
            ));
        }
        SandboxSetting::Off => Command::new(&file),
        SandboxSetting::Unset => confined(None)?,
        SandboxSetting::Only(sandbox) => confined(Some(sandbox))?,
    };
    command.env_clear().envs(environment).current_dir(&folder);
    for argument in &program.args {
        command.arg(match program.expand_args {
            true => secrets.expand(argument, |text| instance.fill(text), str::to_owned)?,
            false => instance.fill(argument)?,
        });
    }
    Ok((command, protection))
}

/// One for each base folder.
fn protect(
    instance: &UpstreamInstance,
    settings: &Protect,
    files: &mut FileRules,
) -> Result<Vec<Protection>> {
    let paths = instance.upstream.paths.as_ref();
    let first = paths.and_then(|paths| paths.base.as_deref()).unwrap_or(".");
    let bases =
        [first].into_iter().chain(paths.into_iter().flat_map(|paths| &paths.other_bases).map(String::as_str));
    bases
        .map(|base| {
            Protection::new(
                instance.project(),
                settings,
                &instance.project().path(instance.fill(base)?),
                files,
            )
        })
        .collect()
}
