//! Accounts, which own records, and actors, which are accounts with claims.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::newtypes::text_type;
use crate::base::{json, limits};

text_type!(pub UserId, "a user id");
text_type!(pub TenantId, "a tenant id");
text_type!(pub Claim, "a claim");

/// One user in one tenant. Each account has a partition of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub(crate) user_id: UserId,
    #[serde(default)]
    pub(crate) tenant_id: Option<TenantId>,
}

impl Account {
    /// The user id, exactly as the host gave it.
    pub fn user_id(&self) -> &str {
        &self.user_id
    }

    /// The tenant id. Having none is a tenant of its own.
    pub fn tenant_id(&self) -> Option<&str> {
        self.tenant_id.as_deref()
    }

    /// Another user of the same tenant.
    pub(crate) fn colleague(&self, user_id: UserId) -> Self {
        Self { user_id, tenant_id: self.tenant_id.clone() }
    }

    /// `<tenant>/<user>`: the Cedar id and the store's partition key. No two accounts share one.
    pub(crate) fn key(&self) -> String {
        let tenant = self.tenant_id().unwrap_or_default();
        format!("{}/{}", Self::escape(tenant), Self::escape(&self.user_id))
    }

    /// Only the separator and the escape are encoded, so an author can write ids as they are.
    pub(crate) fn escape(part: &str) -> String {
        part.replace('%', "%25").replace('/', "%2F")
    }

    /// A name for the partition's folders. Ids are never used as paths.
    pub(crate) fn folder_name(&self) -> String {
        blake3::hash(self.key().as_bytes()).to_hex()[..32].to_owned()
    }

    /// The same for its tenant's.
    pub(crate) fn tenant_folder_name(&self) -> Option<String> {
        self.tenant_id.as_ref().map(Self::folder_name_of_tenant)
    }

    pub(crate) fn folder_name_of_tenant(tenant: &TenantId) -> String {
        format!("tenant-{}", &blake3::hash(tenant.as_bytes()).to_hex()[..32])
    }
}

/// An account as the host authenticated it, with the host's claims about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Actor {
    #[serde(flatten)]
    account: Account,
    claims: Vec<Claim>,
}

/// An actor's JSON form. `Actor` itself has no `Deserialize`, so no payload can hold one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ActorFields {
    user_id: UserId,
    tenant_id: Option<TenantId>,
    claims: Option<Vec<Claim>>,
}

impl Actor {
    /// An actor with these exact ids. Blank ids and control characters are refused.
    pub fn new(user_id: &str, tenant_id: Option<&str>, claims: &[&str]) -> Result<Self> {
        Self::from_fields(ActorFields {
            user_id: user_id.parse()?,
            tenant_id: tenant_id.map(str::parse).transpose()?,
            claims: Some(claims.iter().map(|claim| claim.parse()).collect::<Result<_>>()?),
        })
    }

    /// Reads `{"user_id": …, "tenant_id": …, "claims": […]}`. Unknown and repeated keys are refused.
    pub fn from_json(text: &str) -> Result<Self> {
        let read = || {
            let object = json::object(json::parse(text)?, "it")?;
            Self::from_fields(json::typed(object.into())?)
        };
        read().map_err(|error: Error| error.within("the actor is not valid"))
    }

    /// The account that owns what this actor makes.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The host's claims. Site policies may read them; they are no part of ownership.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().map(|claim| &**claim)
    }

    pub(super) fn from_fields(fields: ActorFields) -> Result<Self> {
        let ActorFields { user_id, tenant_id, claims } = fields;
        let claims = claims.unwrap_or_default();
        limits::CLAIMS.check("the list of claims", claims.len())?;
        Ok(Self { account: Account { user_id, tenant_id }, claims })
    }

    pub(super) fn fields(&self) -> ActorFields {
        let Account { user_id, tenant_id } = self.account.clone();
        ActorFields { user_id, tenant_id, claims: Some(self.claims.clone()) }
    }
}

impl ActorFields {
    pub(super) fn account(&self) -> Account {
        Account { user_id: self.user_id.clone(), tenant_id: self.tenant_id.clone() }
    }
}
