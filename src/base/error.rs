//! The one error type. The caller gets a code and what to do next; the audit log gets the cause.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The result of anything the gateway does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each code has a fixed process exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// A fault in the gateway.
    Internal = 1,
    /// The request is malformed or past a limit.
    InvalidInput = 2,
    /// The record does not exist, or the caller may not know that it does.
    NotFound = 3,
    /// The record's state does not permit the request.
    Conflict = 4,
    /// Something that the gateway needs is broken or out of reach.
    Unavailable = 5,
    /// A policy denied the request.
    Forbidden = 6,
}

impl ErrorCode {
    /// The exit code of a command that fails with this code.
    pub fn exit_code(self) -> u8 {
        self as u8
    }
}

/// A failed call. It serializes as the `error` object of an envelope.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Error(Box<Failure>);

#[derive(Debug, Clone, Serialize, JsonSchema)]
struct Failure {
    code: ErrorCode,
    message: String,
    exit_code: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Value>,
    #[serde(skip)]
    cause: Option<String>,
    #[serde(skip)]
    severity: Severity,
    #[serde(skip)]
    is_in_settings: bool,
}

/// What a failure means for the call in which it happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Severity {
    /// A batch reports it for one item, and may go on.
    Ordinary,
    /// The transaction cannot go on.
    Fatal,
    /// The step would wait on a thread that must not. It changed nothing, and is taken again on another.
    WouldBlock,
    /// Another call has changed what this one was decided on. It changed nothing, and is decided again.
    Stale,
}

impl Error {
    /// The kind of failure.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// A sentence for the caller.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Facts for a program, such as the deciding policies of a denial.
    pub fn details(&self) -> Option<&Value> {
        self.0.details.as_ref()
    }

    pub(crate) fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self(Box::new(Failure {
            code,
            message: message.to_string(),
            exit_code: code.exit_code(),
            details: None,
            cause: None,
            severity: Severity::Ordinary,
            is_in_settings: false,
        }))
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Internal, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidInput, message)
    }

    pub(crate) fn not_found(noun: &str, id: impl fmt::Display) -> Self {
        Self::new(ErrorCode::NotFound, format!("{noun} not found: {id}"))
    }

    pub(crate) fn conflict(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Conflict, message)
    }

    pub(crate) fn forbidden(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Forbidden, message)
    }

    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::unavailable("the call was cancelled")
    }

    pub(crate) fn no_such_tool(name: &str) -> Self {
        Self::invalid(format!("there is no tool named `{}`", &name[..name.floor_char_boundary(256)]))
    }

    /// For `map_err`: `Error::io("read", path)` says "cannot read <path>: <why>".
    pub(crate) fn io<E: fmt::Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self::unavailable(format!("cannot {verb} {}: {error}", path.display()))
    }

    pub(crate) fn with_details(mut self, details: Value) -> Self {
        self.0.details = Some(details);
        self
    }

    pub(crate) fn with_code(mut self, code: ErrorCode) -> Self {
        (self.0.code, self.0.exit_code) = (code, code.exit_code());
        self
    }

    /// Puts where the error happened in front of its message.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Adds a sentence for the caller. The audit log does not get it.
    pub(crate) fn followed_by(mut self, sentence: &str) -> Self {
        self.0.cause = Some(self.cause().to_owned());
        self.0.message = format!("{}. {sentence}", self.0.message.trim_end_matches('.'));
        self
    }

    /// Adds what only the audit log may see.
    pub(crate) fn because(mut self, cause: impl fmt::Display) -> Self {
        self.0.cause = Some(cause.to_string());
        self
    }

    /// The error with its cause in place of its message, for the operator.
    pub(crate) fn with_cause_as_message(self) -> Self {
        if self.details().is_some() { self } else { Self::new(self.code(), self.cause()) }
    }

    /// Marks a mistake in the project's own files, whose text is for the operator.
    pub(crate) fn in_settings(mut self) -> Self {
        self.0.is_in_settings = true;
        self
    }

    /// The error as this caller may see it. Even a file's name may tell of another tenant.
    pub(crate) fn shown(self, is_operator: bool) -> Self {
        if is_operator || !self.0.is_in_settings {
            return self;
        }
        Self::new(self.code(), "the gateway's settings or policies have an error, which its operator can see with `animus policy validate`")
            .because(self.cause())
    }

    pub(crate) fn cause(&self) -> &str {
        self.0.cause.as_deref().unwrap_or(&self.0.message)
    }

    /// Marks an error after which the transaction cannot go on, so a batch must not absorb it.
    pub(crate) fn fatal(self) -> Self {
        self.with_severity(Severity::Fatal)
    }

    pub(crate) fn would_block() -> Self {
        Self::internal("a step tried to wait on a thread that must not").with_severity(Severity::WouldBlock)
    }

    pub(crate) fn stale(what_happened: impl fmt::Display) -> Self {
        Self::conflict(what_happened).with_severity(Severity::Stale)
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.0.severity != Severity::Ordinary
    }

    pub(crate) fn severity(&self) -> Severity {
        self.0.severity
    }

    fn with_severity(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}
