//! Tells a plain access token from the other tokens that an issuer signs with the same keys.

use serde_json::Value;

use crate::base::error::{Error, Result};

/// `media_type` is the `typ` of the token's header.
pub fn require_access_token(media_type: Option<&str>, claims: &Value) -> Result<()> {
    let media_type = media_type.unwrap_or("jwt").to_ascii_lowercase();
    let media_type = media_type.trim_start_matches("application/");
    let has = |name: &str| !claims[name].is_null();
    // Keycloak says what a token is in a `typ` claim, and Cognito in `token_use`.
    let says = |kinds: &[&str]| {
        let mut stated = ["typ", "token_use"].into_iter().filter_map(|name| claims[name].as_str());
        stated.any(|stated| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(stated)))
    };
    let is_typed = media_type == "at+jwt" || media_type.ends_with("-at+jwt");
    // Some issuers copy the `nonce` of a sign-in into its access token too.
    let looks_like_access = is_typed || says(&["bearer", "access"]) || has("scope") || has("scp");

    let what = if !is_typed && !["jwt", "jose", "bearer"].contains(&media_type) {
        "its `typ` header names another kind of token"
    } else if has("cnf") || says(&["dpop"]) {
        "it is bound to a key by `cnf`, and the gateway cannot check who holds that key"
    } else if claims["events"].is_object() || says(&["logout"]) {
        "it is a logout token, or reports another event"
    } else if says(&["id"]) || has("at_hash") || has("c_hash") || (has("nonce") && !looks_like_access) {
        "it is an ID token"
    } else if says(&["refresh", "offline"]) {
        "it is a refresh token"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the token is not a plain access token: {what}")))
}
