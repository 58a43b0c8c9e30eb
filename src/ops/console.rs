//! Opening the console, and connecting an account to an upstream from it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::gate::{Authorized, Operation, ReadOnlyCall, Registry, RunningCall, Scope, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::credential::{CredentialKind, CredentialSource};
use crate::model::config::upstream::{Tenancy, UpstreamName};
use crate::model::records::Time;
use crate::model::records::credential::{CredentialOwner, CredentialPlace};
use crate::upstream::grant::{self, Grant};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Open>()?;
    registry.add::<Connect>()
}

fn place(cx: &ReadOnlyCall, upstream: &UpstreamName) -> CredentialPlace {
    let owner = cx.caller().account().cloned().map_or(CredentialOwner::Operator, CredentialOwner::Account);
    CredentialPlace { owner, name: upstream.to_string() }
}

struct Open;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OpenInput {
    /// For the command: the loopback port to serve on. By default, the project's usual one if it is free.
    port: Option<u16>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Person {
    /// The upstreams that the caller may use, and that take a credential of their own.
    pub connections: Vec<Connection>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    pub upstream: UpstreamName,
    pub kind: CredentialKind,
    /// Null if it is not connected.
    pub stored_at: Option<Time>,
}

impl Operation for Open {
    const DECLARATION: Declaration = Declaration::new(
        "animus.console",
        "Open the console: pages on which to answer held calls, connect accounts and look back.",
    )
    .person_only();
    type Context = RunningCall;
    type Input = OpenInput;
    type Output = Person;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Person> {
        let (rules, mut connections) = (cx.rules(), Vec::new());
        for (name, upstream) in
            rules.config.upstreams.iter().filter(|(_, each)| each.tenancy == Tenancy::Partitioned)
        {
            let (kind, place) = match upstream.credential {
                Some(CredentialSource::Secret) => (CredentialKind::Secret, place(cx, name)),
                Some(CredentialSource::Oauth(_)) => (CredentialKind::Oauth, place(cx, name).of_grant()),
                _ => continue,
            };
            let has_ended = kind == CredentialKind::Oauth
                && cx.credential_is(&place, |grant| !Grant::is_usable(grant))?;
            let stored_at =
                cx.store()?.credential(&place)?.filter(|_| !has_ended).map(|sealed| sealed.stored_at);
            let mut tools = rules
                .catalog
                .actions()
                .filter(|action| action.declaration.is_none() && action.family() == &**name);
            // The operator connects before there are tools, in order to pin them.
            let is_of_use = cx.caller().is_operator()
                || tools.any(|tool| matches!(rules.certain_denial(cx.caller(), tool), Ok(None)));
            connections.extend((is_of_use || stored_at.is_some()).then(|| Connection {
                upstream: name.clone(),
                kind,
                stored_at,
            }));
        }
        Ok(Person { connections })
    }
}

struct Connect;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConnectInput {
    /// An upstream whose credential is of the kind `oauth`.
    upstream: UpstreamName,
    /// Where its issuer sent you back to.
    redirect_uri: String,
    /// The authorization code that it sent you with, a space, and the PKCE verifier.
    #[serde(skip_serializing)]
    secret: Secret,
}

impl Operation for Connect {
    const DECLARATION: Declaration = Declaration::new(
        "animus.credential.connect",
        "Finish connecting your account to an upstream. The console does this for you.",
    )
    .person_only()
    .destructive();
    type Context = WritingCall;
    type Input = ConnectInput;
    type Output = Connection;
    type Target = Scope;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Connection> {
        let ConnectInput { upstream: name, redirect_uri, secret } = call.into_input();
        let missing = Error::not_found("an upstream that is connected by OAuth", &name);
        let upstream =
            cx.rules().config.upstream_for(cx.caller().account(), &name).map(Arc::clone).ok_or(missing)?;
        let server = name.clone();
        let finish = |vault| async move {
            let (code, verifier) = secret
                .expose()
                .trim()
                .rsplit_once(' ')
                .ok_or_else(|| Error::invalid("the secret is the code, a space, and the verifier"))?;
            let [code, verifier] = [code, verifier].map(|part| Secret::from(part.to_owned()));
            Grant::stored(
                grant::flow(&vault, &server, &upstream)
                    .await?
                    .finish(&redirect_uri, &code, &verifier)
                    .await?,
                None,
            )
        };
        let grant = cx.commit_then_act(|gate| gate.block_on(finish(Arc::clone(gate.vault()))))?;
        cx.decide_again()?;
        cx.store_credential(&place(cx, &name).of_grant(), &grant)?;
        Ok(Connection { upstream: name, kind: CredentialKind::Oauth, stored_at: Some(cx.now()) })
    }
}
