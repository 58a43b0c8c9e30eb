//! The public keys with which an upstream verifies the gateway's assertions.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::refusal::Refusal;
use crate::gate::Gate;
use crate::model::identity::Caller;
use crate::store::vault::PublicKeys;

pub const PATH: &str = "/.well-known/jwks.json";

/// Anyone may ask, so all of them together take one turn among the tenants. A refusal has no body.
pub async fn answer(State(gate): State<Arc<Gate>>) -> Result<Json<PublicKeys>, Refusal> {
    if !gate.rules().map_err(|error| Refusal::Unavailable(error.shown(false)))?.config.signs_assertions() {
        return Err(Refusal::NoRoute);
    }
    let vault = Arc::clone(gate.vault());
    let keys = gate.on_handler_thread(&Caller::operator(), move || vault.public_keys()).await;
    keys.flatten().map(Json).map_err(Refusal::Unavailable)
}
