//! What an operation declares, and the proof that its handler takes.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::judge::Permit;
use super::read_only::ReadOnlyCall;
use super::running::RunningCall;
use super::stop::Stop;
use super::target::{Lookup, Target};
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::model::catalog::{Access, Declaration};
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::model::records::subject::Subject;
use crate::store::Awaited;

/// One operation. Its tool, command, Cedar action and reference entry all come from this.
pub trait Operation: Sized + 'static {
    const DECLARATION: Declaration;
    /// [`RunningCall`] or [`WritingCall`]. It also puts the action in the `read` or the `write` group.
    type Context: Context;
    /// Must deny unknown fields. Field comments become the descriptions that users see.
    type Input: DeserializeOwned + Serialize + JsonSchema;
    type Output: Serialize + JsonSchema + 'static;
    type Target: Target;

    /// Fills in arguments whose default depends on other arguments.
    fn prepare(_arguments: &mut Object) -> Result<()> {
        Ok(())
    }

    /// Checks and normalizes the input once, so that policies see what the handler will use.
    fn normalize(input: Self::Input, _caller: &Caller) -> Result<Self::Input> {
        Ok(input)
    }

    /// As [`Self::normalize`], for defaults that depend on the project or the surface.
    fn complete(_cx: &ReadOnlyCall, input: Self::Input) -> Result<Self::Input> {
        Ok(input)
    }

    /// Asks a backend for the subject that the input names, if a backend keeps it. The situation is
    /// loaded after this wait.
    fn fetch(_cx: &mut RunningCall, _input: &Self::Input) -> Result<Option<Subject>> {
        Ok(None)
    }

    /// Finds the resource. It runs before the decision, so it can only read.
    fn locate(_cx: &mut ReadOnlyCall, _input: &Self::Input) -> Result<Lookup<Self::Target>> {
        Self::Target::implied()
            .map(Lookup::Given)
            .ok_or_else(|| Error::internal("an operation on a record must locate it"))
    }

    /// The requests that must all be allowed, if the call is decided in parts.
    fn parts(_cx: &ReadOnlyCall, whole: AccessRequest) -> Result<Vec<AccessRequest>> {
        Ok(vec![whole])
    }

    /// Runs in the call's transaction. Most handlers return `Result<Output>`. One that decides
    /// further actions fails with [`Stop`], and one that may wait returns a [`Step`].
    fn run(cx: &mut Self::Context, call: Authorized<Self>) -> impl Returned<Self::Output>;

    /// The output for a person, where the general tables will not do.
    fn text(_output: &Self::Output) -> Option<String> {
        None
    }

    /// What is wrong in an output that reports a failure. A command then exits non-zero.
    fn reported_failure(_output: &Self::Output) -> Option<Error> {
        None
    }
}

/// Proof that Cedar allowed this operation with this input on this target. Taking it apart uses
/// it up, so no handler can be given anything but what was decided.
#[must_use]
pub struct Authorized<O: Operation> {
    input: O::Input,
    target: O::Target,
}

impl<O: Operation> Authorized<O> {
    pub(super) fn new(_: Permit, input: O::Input, target: O::Target) -> Self {
        Self { input, target }
    }

    pub fn into_input(self) -> O::Input {
        self.input
    }

    pub fn into_target(self) -> O::Target {
        self.target
    }

    pub fn into_parts(self) -> (O::Input, O::Target) {
        (self.input, self.target)
    }
}

/// The input of an operation without arguments.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// As much of a call as a handler may use.
pub trait Context: 'static {
    const ACCESS: Access;

    fn narrow(cx: &mut WritingCall) -> &mut Self;

    fn running(&mut self) -> &mut RunningCall;
}

impl Context for RunningCall {
    const ACCESS: Access = Access::Read;

    fn narrow(cx: &mut WritingCall) -> &mut Self {
        cx
    }

    fn running(&mut self) -> &mut RunningCall {
        self
    }
}

impl Context for WritingCall {
    const ACCESS: Access = Access::Write;

    fn narrow(cx: &mut WritingCall) -> &mut Self {
        cx
    }

    fn running(&mut self) -> &mut RunningCall {
        self
    }
}

/// How far a handler got.
pub enum Step<T> {
    Done(T),
    Wait(Wait<T>),
}

/// The rest of a call, which the gate keeps without a thread or a transaction. When the wait is
/// over the gate decides the call again, and only then runs `then`.
pub struct Wait<T> {
    pub(super) awaited: Awaited,
    pub(super) deadline: Option<Time>,
    pub(super) then: Continuation<T>,
}

type Continuation<T> = Box<dyn FnOnce(&mut WritingCall) -> Result<T> + Send>;

/// What a handler may return for an output of type `T`.
pub trait Returned<T> {
    fn into_step(self) -> Result<Step<T>, Stop>;
}

impl<T, E: Into<Stop>> Returned<T> for Result<T, E> {
    fn into_step(self) -> Result<Step<T>, Stop> {
        self.map(Step::Done).map_err(Into::into)
    }
}

impl<T, E: Into<Stop>> Returned<T> for Result<Step<T>, E> {
    fn into_step(self) -> Result<Step<T>, Stop> {
        self.map_err(Into::into)
    }
}

impl<T: 'static> Step<T> {
    /// Waits for what is awaited, the deadline or a cancellation, and then goes on with `then`.
    /// That gets the same kind of context as the handler has, and no more.
    pub fn wait<C: Context>(
        _cx: &mut C,
        awaited: Awaited,
        deadline: Option<Time>,
        then: impl FnOnce(&mut C) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::Wait(Wait { awaited, deadline, then: Box::new(|cx| then(C::narrow(cx))) })
    }

    /// Applies `finish` to the result, now or after the wait.
    pub fn and_then<U>(self, finish: impl FnOnce(T) -> Result<U> + Send + 'static) -> Result<Step<U>> {
        match self {
            Self::Done(result) => finish(result).map(Step::Done),
            Self::Wait(Wait { awaited, deadline, then }) => {
                Ok(Step::Wait(Wait { awaited, deadline, then: Box::new(|cx| finish(then(cx)?)) }))
            }
        }
    }
}
