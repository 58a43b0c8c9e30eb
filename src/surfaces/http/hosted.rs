//! What the surfaces on one HTTP server share.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio_util::sync::CancellationToken;

use super::token::Verifier;
use super::{Limits, ProtectedResource};
use crate::base::error::ErrorCode;
use crate::gate::Gate;
use crate::model::config::GateConfig;

pub struct Hosted {
    pub gate: Gate,
    /// As they were when the server started.
    pub settings: GateConfig,
    pub verifier: Arc<Verifier>,
    pub resource: Arc<ProtectedResource>,
    pub limits: Limits,
    /// Cancelled when the server takes no new connections.
    pub draining: CancellationToken,
    /// Cancelled when it gives up on the calls that are left.
    pub stopping: CancellationToken,
}

pub fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::InvalidInput => StatusCode::BAD_REQUEST,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::Conflict => StatusCode::CONFLICT,
        ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::Forbidden => StatusCode::FORBIDDEN,
    }
}
