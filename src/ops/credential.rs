//! Storing, listing and removing upstreams' credentials, and rotating the keys behind them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::secret::Secret;
use crate::gate::{
    Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Scope, Whole, WritingCall,
};
use crate::model::catalog::Declaration;
use crate::model::config::credential::CredentialSource;
use crate::model::config::upstream::{Per, Tenancy, UpstreamName};
use crate::model::identity::{TenantId, UserId};
use crate::model::records::Time;
use crate::model::records::credential::{CredentialOwner, CredentialPlace};
use crate::store::Lock;
use crate::store::vault::{PublicKeys, Rotation};
use crate::upstream::grant;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Set>()?;
    registry.add::<List>()?;
    registry.add::<Remove>()?;
    registry.add::<Rotate>()?;
    registry.add::<Keys>()
}

/// A stored credential, without its secret.
#[derive(Serialize, JsonSchema)]
struct Entry {
    upstream: String,
    per: Per,
    tenant_id: Option<TenantId>,
    /// Null for a tenant's, and for the operator's.
    user_id: Option<UserId>,
    stored_at: Time,
}

impl Entry {
    /// None for a signing key.
    fn new(place: CredentialPlace, stored_at: Time) -> Option<Self> {
        let upstream = place.upstream().to_owned();
        let (per, tenant_id, user_id) = match place.owner {
            CredentialOwner::Account(account) => (Per::Account, account.tenant_id, Some(account.user_id)),
            CredentialOwner::Tenant(tenant) => (Per::Tenant, Some(tenant), None),
            CredentialOwner::Operator => (Per::Account, None, None),
            CredentialOwner::Gateway => return None,
        };
        Some(Self { upstream, per, tenant_id, user_id, stored_at })
    }
}

/// Whose credential a call is about. Policies read it as `context.input.per`.
fn whose(cx: &ReadOnlyCall, upstream: &UpstreamName, tenant: Option<&TenantId>) -> Result<Per> {
    let is_tenants = cx
        .rules()
        .config
        .upstream_for(cx.caller().account(), upstream)
        .is_some_and(|upstream| upstream.tenancy == Tenancy::Tenant);
    match (cx.caller().account(), tenant) {
        (Some(_), Some(_)) => {
            Err(Error::invalid("`tenant` is for the operator; an actor's tenant is its own"))
        }
        (Some(_), None) if is_tenants => Ok(Per::Tenant),
        (None, Some(_)) => Ok(Per::Tenant),
        (_, None) => Ok(Per::Account),
    }
}

fn place(
    cx: &ReadOnlyCall,
    upstream: &UpstreamName,
    per: Per,
    tenant: Option<TenantId>,
) -> Result<CredentialPlace> {
    let owner = match (cx.caller().account(), per) {
        (Some(account), Per::Account) => Some(CredentialOwner::Account(account.clone())),
        (Some(account), Per::Tenant) => account.tenant_id.clone().map(CredentialOwner::Tenant),
        (None, Per::Account) => Some(CredentialOwner::Operator),
        (None, Per::Tenant) => tenant.map(CredentialOwner::Tenant),
    };
    let owner =
        owner.ok_or_else(|| Error::invalid("this credential is a tenant's, and the caller has no tenant"))?;
    Ok(CredentialPlace { owner, name: upstream.to_string() })
}

fn own() -> Per {
    Per::Account
}

struct Set;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetInput {
    /// An upstream whose credential is of the kind `secret`.
    upstream: UpstreamName,
    /// For the operator: the tenant whose credential this is. Without it, the operator's own.
    tenant: Option<TenantId>,
    /// Whether it is one account's or a whole tenant's. The gateway works it out.
    #[serde(skip_deserializing, default = "own")]
    per: Per,
    /// The key or the token. The command reads it from stdin.
    #[serde(skip_serializing)]
    secret: Secret,
}

impl Operation for Set {
    const DECLARATION: Declaration =
        Declaration::new("animus.credential.set", "Store your credential for an upstream, read from stdin.")
            .person_only()
            .destructive()
            .idempotent();
    type Context = WritingCall;
    type Input = SetInput;
    type Output = Option<Entry>;
    type Target = Scope;

    fn complete(cx: &ReadOnlyCall, input: SetInput) -> Result<SetInput> {
        let secret = input.secret.expose().trim();
        limits::NOTE.check("the secret", secret.len())?;
        if secret.is_empty() || secret.contains('\0') {
            return Err(Error::invalid("the secret is empty, or holds a NUL"));
        }
        let per = whose(cx, &input.upstream, input.tenant.as_ref())?;
        Ok(SetInput { per, secret: secret.to_owned().into(), ..input })
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<Entry>> {
        let SetInput { upstream: name, tenant, per, secret } = call.into_input();
        let takes_one = cx
            .rules()
            .config
            .upstream_for(cx.caller().account(), &name)
            .filter(|it| it.credential == Some(CredentialSource::Secret));
        let upstream =
            takes_one.ok_or_else(|| Error::not_found("an upstream that takes a stored secret", &name))?;
        if per == Per::Tenant && upstream.tenancy != Tenancy::Tenant {
            return Err(Error::invalid(format!(
                "each account has its own credential for `{name}`, so leave out `tenant`"
            )));
        }
        if upstream.program().is_none() && secret.expose().contains(char::is_control) {
            return Err(Error::invalid(
                "the secret holds a line break or a control character, which no header can",
            ));
        }
        let place = place(cx, &name, per, tenant)?;
        cx.store_credential(&place, &secret)?;
        Ok(Entry::new(place, cx.now()))
    }
}

struct List;

#[derive(Serialize, JsonSchema)]
struct Listing {
    credentials: Vec<Entry>,
    count: usize,
}

impl Operation for List {
    const DECLARATION: Declaration = Declaration::new(
        "animus.credential.list",
        "List your stored credentials and your tenant's, without their secrets.",
    )
    .person_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        let stored = match cx.caller().account() {
            None => cx.store()?.credentials(None)?,
            Some(account) => {
                let tenant = account.tenant_id.clone().map(CredentialOwner::Tenant);
                let owners = [CredentialOwner::Account(account.clone())].into_iter().chain(tenant);
                owners
                    .map(|owner| cx.store()?.credentials(Some(&owner)))
                    .collect::<Result<Vec<_>>>()?
                    .concat()
            }
        };
        let credentials = Vec::from_iter(
            stored.into_iter().filter_map(|(place, sealed)| Entry::new(place, sealed.stored_at)),
        );
        Ok(Listing { count: credentials.len(), credentials })
    }
}

struct Remove;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RemoveInput {
    /// The upstream. It need no longer be in the settings.
    upstream: UpstreamName,
    /// For the operator: the tenant whose credential this is. Without it, the operator's own.
    tenant: Option<TenantId>,
    /// Whether it is one account's or a whole tenant's. The gateway works it out.
    #[serde(skip_deserializing, default = "own")]
    per: Per,
}

#[derive(Serialize, JsonSchema)]
struct Removed {
    /// False if there was none.
    removed: bool,
}

impl Operation for Remove {
    const DECLARATION: Declaration = Declaration::new(
        "animus.credential.remove",
        "Remove your credential for an upstream, from the next call on.",
    )
    .person_only()
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = RemoveInput;
    type Output = Removed;
    type Target = Scope;

    fn complete(cx: &ReadOnlyCall, input: RemoveInput) -> Result<RemoveInput> {
        Ok(RemoveInput { per: whose(cx, &input.upstream, input.tenant.as_ref())?, ..input })
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Removed> {
        let RemoveInput { upstream, tenant, per } = call.into_input();
        let (store, place) = (cx.store()?, place(cx, &upstream, per, tenant)?);
        let (removed, place) = (store.remove_credential(&place)?, place.of_grant());
        let settings = cx.rules().config.upstreams.get(&upstream).cloned();
        let Some(settings) = settings.filter(|_| cx.credential_is(&place, |_| true).is_ok_and(|it| it))
        else {
            return Ok(Removed { removed: removed | store.remove_credential(&place)? });
        };
        cx.commit_then_act(|gate| {
            let (vault, stored) = (Arc::clone(gate.vault()), gate.vault().get(&place)?);
            gate.store().change(Lock::of(place.owner.account()), |store| store.remove_credential(&place))?;
            // The gateway no longer has it, whatever the issuer says.
            let revoke = |stored| {
                gate.block_on(async move { grant::revoke(&vault, &upstream, &settings, &stored).await })
            };
            if let Some(Err(error)) = stored.map(revoke) {
                tracing::warn!("a grant was removed, but not revoked at its issuer: {error}");
            }
            Ok(Removed { removed: true })
        })
    }
}

struct Rotate;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RotateInput {
    /// Remove the credentials that do not decrypt, such as those of a key that is lost.
    #[serde(default)]
    discard_unreadable: bool,
}

impl Operation for Rotate {
    const DECLARATION: Declaration = Declaration::new(
        "animus.credential.rotate",
        "Encrypt every stored credential again, under the newest key.",
    )
    .operator_only()
    .not_a_tool()
    .destructive();
    type Context = WritingCall;
    type Input = RotateInput;
    type Output = Rotation;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Rotation> {
        let RotateInput { discard_unreadable } = call.into_input();
        cx.commit_then_act(|gate| {
            let rotation =
                gate.store().change(Lock::Project, |store| gate.vault().rotate(store, discard_unreadable))?;
            gate.store().scrub().map(|()| rotation)
        })
    }
}

struct Keys;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KeysInput {
    /// First move on to the next key, and stop publishing the oldest.
    #[serde(default)]
    rotate: bool,
}

impl Operation for Keys {
    const DECLARATION: Declaration = Declaration::new(
        "animus.credential.keys",
        "Print the public keys that verify the gateway's assertions.",
    )
    .operator_only()
    .not_a_tool();
    type Context = WritingCall;
    type Input = KeysInput;
    type Output = PublicKeys;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<PublicKeys> {
        let KeysInput { rotate } = call.into_input();
        cx.commit_then_act(|gate| {
            if rotate {
                gate.vault().rotate_signing_keys()?;
            }
            gate.vault().public_keys()
        })
    }

    fn text(keys: &PublicKeys) -> Option<String> {
        serde_json::to_string_pretty(keys).ok()
    }
}
