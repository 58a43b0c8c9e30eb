//! The `upstreams` section of the gateway's settings.

#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
pub struct Upstreams {}
