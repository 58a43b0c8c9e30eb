//! The operator's sign-in to a server, from a terminal and a browser, so that it can be pinned.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use super::credentials::grant::{self, Grant};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::gate::Gate;
use crate::model::config::GateConfig;
use crate::model::config::credential::CredentialSource;
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Account;
use crate::model::records::credential::{CredentialOwner, CredentialPlace};
use crate::store::Lock;
use crate::system::oauth::discovery;
use crate::system::oauth::registration::{self, Registration};

/// Whether the server at this URL refuses a caller without a token. One that is down does not.
pub fn is_asked_for(gate: &Gate, url: &str) -> Result<bool> {
    let url = url.parse().map_err(Error::invalid)?;
    gate.block_on(async move { Ok(discovery::challenge(&url).await.is_ok_and(|it| it.is_some())) })
}

/// For an upstream that has only its URL: pins its issuer if that is not done, and signs in unless the
/// operator has a grant. `also` signs in as well, since two holders cannot share one refresh token.
pub fn as_operator(
    gate: &Gate,
    config: &GateConfig,
    name: &UpstreamName,
    also: Option<&Account>,
) -> Result<()> {
    let upstream =
        config.upstreams.get(name).filter(|it| it.credential == Some(CredentialSource::Oauth(None)));
    let Some((upstream, url)) = upstream.and_then(|it| Some((it, it.url()?.clone()))) else { return Ok(()) };
    let (vault, pin) = (gate.vault(), CredentialPlace::of_sign_in(name));
    let store = |place: &CredentialPlace, secret: &Secret| {
        gate.store().change(Lock::Project, |store| vault.put(store, place, secret))
    };
    let listener = TcpListener::bind(("127.0.0.1", gate.project().usual_port()))
        .or_else(|_| TcpListener::bind("127.0.0.1:0"))
        .map_err(Error::unavailable)?;
    let here = format!("http://{}", listener.local_addr().map_err(Error::unavailable)?);
    let pinned = vault.get(&pin)?.map(|stored| Registration::read(&stored)).transpose()?;
    if pinned.is_none_or(|pinned| pinned.server != url.as_str()) {
        // Some issuers take only the ports that they were told.
        let mut local = vec![format!("http://127.0.0.1:{}", gate.project().usual_port()), here.clone()];
        local.dedup();
        let (name, console) = (name.clone(), config.console.as_ref().map(|console| console.url.clone()));
        let found =
            gate.block_on(async move { Registration::new(&name, &url, &local, console.as_ref()).await })?;
        store(&pin, &json::text(&found)?.into())?;
    }
    for owner in [CredentialOwner::Operator].into_iter().chain(also.cloned().map(CredentialOwner::Account)) {
        let purpose =
            if owner == CredentialOwner::Operator { "to list its tools" } else { "for your agents" };
        let place = CredentialPlace { owner, name: name.to_string() }.of_grant();
        if vault.get(&place)?.is_some_and(|grant| Grant::is_usable(&grant)) {
            continue;
        }
        let (vault, server, upstream) = (Arc::clone(vault), name.clone(), Arc::clone(upstream));
        let flow = gate.block_on(async move { grant::flow(&vault, &server, &upstream).await })?;
        let redirect = registration::callback_url(&here, name);
        let (state, verifier) = (random()?, Secret::from(random()?));
        let link = flow.begin(&redirect, &state, &verifier, None);
        writeln!(std::io::stderr(), "Sign in to {name}, {purpose}:\n{link}").map_err(Error::internal)?;
        let mut answer = await_answer(&listener, &state)?;
        flow.check_issuer(answer.get("iss").map(String::as_str))?;
        let code =
            Secret::from(answer.remove("code").ok_or_else(|| Error::conflict("the sign-in was refused"))?);
        store(
            &place,
            &Grant::stored(
                gate.block_on(async move { flow.finish(&redirect, &code, &verifier).await })?,
                None,
            )?,
        )?;
    }
    Ok(())
}

/// The query of the first request that has this state.
fn await_answer(listener: &TcpListener, state: &str) -> Result<HashMap<String, String>> {
    loop {
        let (mut stream, _) = listener.accept().map_err(Error::unavailable)?;
        stream.set_read_timeout(Some(Duration::from_secs(2))).map_err(Error::internal)?;
        let head = Vec::from_iter(
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .take(100),
        );
        let query = head
            .first()
            .and_then(|line| line.split(' ').nth(1)?.split_once('?'))
            .map_or("", |(_, query)| query);
        let answer: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if answer.get("state").is_some_and(|given| given == state) {
            // The sign-in counts even if the browser has gone.
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nYou can go back to the terminal.\n");
            return Ok(answer);
        }
    }
}

fn random() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Error::internal).map(|()| blake3::Hash::from_bytes(bytes).to_string())
}
