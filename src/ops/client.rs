//! What an agent does with its own tools and connections. The gateway's whole act is to say yes.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::json::{self, Object};
use crate::gate::{Authorized, Operation, ReadOnlyCall, Registry, RunningCall, Scope, Stop};
use crate::model::catalog::Declaration;
use crate::model::catalog::client::Surroundings;
use crate::model::catalog::client_action::ClientAction;
use crate::model::catalog::further::{Further, On, When};
use crate::model::records::access::{AccessRequest, Approval};
use crate::model::records::destination::AddressPattern;

use crate::model::records::interaction::{Consent, Content, InteractionId};
use crate::system::process::confine::real_path;
use crate::system::process::gateway_files::GatewayFiles;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Shell>()?;
    registry.add::<Read>()?;
    registry.add::<Write>()?;
    registry.add::<Fetch>()?;
    registry.add::<Other>()?;
    registry.add::<Connect>()
}

#[derive(Serialize, JsonSchema)]
struct Allowed {
    allowed: bool,
}

/// Declares an operation that is its own input, with the fields that every tool call has.
macro_rules! tool_call {
    ($name:ident { $($fields:tt)* }, $about:literal, $further:expr) => {
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($fields)*
            /// `claude-code`, `codex` or `gemini`.
            #[serde(default)]
            client: String,
            /// The client's own name for the tool.
            #[serde(default)]
            tool: String,
            /// Whether the client is inside `animus run`.
            #[serde(default)]
            in_run: bool,
            /// The agent's working folder. By default, the project's.
            folder: Option<PathBuf>,
            /// Where relative paths start. By default, the working folder.
            cwd: Option<PathBuf>,
            /// The tool's own arguments, for a person to read.
            arguments: Option<Object>,
        }

        impl Operation for $name {
            const DECLARATION: Declaration =
                Declaration::of_client(ClientAction::$name, $about).further($further);
            type Context = RunningCall;
            type Input = Self;
            type Output = Allowed;
            type Target = Scope;

            fn complete(cx: &ReadOnlyCall, input: Self) -> Result<Self> {
                Ok(Self { folder: Some(cx.project().path(input.folder.unwrap_or_default())), ..input })
            }

            fn parts(cx: &ReadOnlyCall, whole: AccessRequest) -> Result<Vec<AccessRequest>> {
                parts(ClientAction::$name, cx, whole)
            }

            fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Allowed, Stop> {
                if ClientAction::$name == ClientAction::Shell {
                    decide_redirections(cx, &json::value(&call.into_input())?)?;
                }
                Ok(Allowed { allowed: true })
            }
        }
    };
}

const REDIRECTIONS: &[Further] = &[
    Further::new(ClientAction::Read.name(), On::Redirected)
        .when(When::Stored("the command takes a file as input")),
    Further::new(ClientAction::Write.name(), On::Redirected)
        .when(When::Stored("the command sends output to a file")),
];

tool_call!(
    Shell {
        /// The whole command line.
        command: String,
    },
    "Decide a shell command of a client's own, once for each simple command in it.",
    REDIRECTIONS
);

tool_call!(
    Read {
        /// The files and folders.
        paths: Vec<String>,
    },
    "Decide a client's own reading or searching of files.",
    &[]
);

tool_call!(
    Write {
        /// The files.
        paths: Vec<String>,
    },
    "Decide a client's own writing or editing of files.",
    &[]
);

tool_call!(
    Fetch {
        /// The pages. A search has none.
        #[serde(default)]
        urls: Vec<String>,
    },
    "Decide a client's own fetching or searching of the web.",
    &[]
);

tool_call!(Other {}, "Decide any other tool of a client's own.", &[]);

fn decide_redirections(cx: &mut RunningCall, shell: &serde_json::Value) -> Result<(), Stop> {
    for input in ClientAction::Read.redirected_by(shell)? {
        drop(cx.authorize::<Read>(json::typed(input.into())?)?);
    }
    for input in ClientAction::Write.redirected_by(shell)? {
        drop(cx.authorize::<Write>(json::typed(input.into())?)?);
    }
    Ok(())
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Connect {
    /// A name or an IP address.
    host: String,
    /// A TCP port.
    port: u16,
    /// Identifies the run.
    #[serde(default)]
    run: String,
    /// The address is this machine's or a private network's, and `run.local` does not list it.
    #[serde(default)]
    local: bool,
    /// An earlier held connection of this run to the same host and port. Its approval covers this one.
    hold: Option<InteractionId>,
}

impl Operation for Connect {
    const DECLARATION: Declaration =
        Declaration::of_client(ClientAction::Connect, "Decide a network connection of `animus run`.");
    type Context = RunningCall;
    type Input = Self;
    type Output = Allowed;
    type Target = Scope;

    fn parts(cx: &ReadOnlyCall, whole: AccessRequest) -> Result<Vec<AccessRequest>> {
        let approval = json::typed::<Self>((*whole.input).clone())?.earlier_approval(cx)?;
        parts(ClientAction::Connect, cx, AccessRequest { approval, ..whole })
    }

    fn run(_: &mut RunningCall, _: Authorized<Self>) -> Result<Allowed> {
        Ok(Allowed { allowed: true })
    }
}

impl Connect {
    fn earlier_approval(&self, cx: &ReadOnlyCall) -> Result<Option<Approval>> {
        let Some(id) = &self.hold else { return Ok(None) };
        let hold = cx.store()?.interaction(cx.reach(), id)?.filter(|hold| {
            let Content::HeldCall { tool, arguments, .. } = &hold.content else { return false };
            let is_same =
                |held: Self| (&held.host, held.port, &held.run) == (&self.host, self.port, &self.run);
            **tool == *Self::DECLARATION.name
                && json::typed(arguments.clone()).is_ok_and(is_same)
                && hold.actor.as_ref() == cx.caller().account()
                && hold.consent() == Some(Consent::Allow)
        });
        Ok(hold.map(|hold| Approval { by: hold.responder, standing: false }))
    }
}

fn parts(action: ClientAction, cx: &ReadOnlyCall, whole: AccessRequest) -> Result<Vec<AccessRequest>> {
    let gateway = LazyCell::new(|| GatewayFiles::find(cx.project()));
    action.requests(whole, &ThisMachine { cx, gateway: &gateway })
}

struct ThisMachine<'a, Find> {
    cx: &'a ReadOnlyCall,
    gateway: &'a LazyCell<Result<GatewayFiles>, Find>,
}

impl<Find: FnOnce() -> Result<GatewayFiles>> Surroundings for ThisMachine<'_, Find> {
    fn known_destinations(&self) -> Result<Vec<AddressPattern>> {
        self.cx.known_destinations()
    }

    fn follow_links(&self, path: &Path) -> PathBuf {
        real_path(path)
    }

    fn is_protected(&self, path: &Path, from: ClientAction) -> Result<bool> {
        let gateway = self.gateway.as_ref().map_err(Clone::clone)?;
        let mut programs = gateway.programs.iter().cloned().chain(std::env::current_exe());
        Ok(gateway.contains(path)
            || (from == ClientAction::Write && programs.any(|it| real_path(&it) == path)))
    }
}
