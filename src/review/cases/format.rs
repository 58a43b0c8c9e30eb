//! A file of policy tests, as an author writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::spelling::suggestion;
use crate::model::config::yaml::or_default;
use crate::model::identity::{AccountFacts, RuleName, TenantRules};
use crate::model::identity::{
    Actor, AgentName, Caller, ClientId, ConversationId, IdentityFlags, Origin, Surface, UserId,
};
use crate::model::records::access::{Approval, Resource, ResourceType};
use crate::model::records::audit::PolicyName;
use crate::model::records::conversation::LabelName;
use crate::model::records::destination::AddressPattern;
use crate::model::records::usage::Usage;
use crate::model::records::{ActionName, Time};
use crate::review::answer::Answer;
use crate::review::caller::{self, Arrival};
use crate::review::sample;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Suite {
    #[serde(deserialize_with = "or_default")]
    pub actors: BTreeMap<String, ActorEntry>,
    #[serde(deserialize_with = "or_default")]
    pub records: BTreeMap<String, RecordEntry>,
    #[serde(deserialize_with = "or_default")]
    pub cases: Vec<Case>,
}

/// An actor or the operator, with the identity flags of a call.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ActorEntry {
    operator: bool,
    user_id: Option<String>,
    tenant_id: Option<String>,
    claims: Vec<String>,
    agent_account: Option<AgentName>,
    origin: Option<Origin>,
    grant_scope: Option<String>,
    hops: Vec<AgentName>,
    responders: Vec<UserId>,
    surface: Option<Surface>,
    management: bool,
    model: Option<bool>,
    blocked: bool,
    client: Option<ClientId>,
    conversation: Option<ConversationId>,
    /// What the application says about it.
    facts: Option<Object>,
    /// Its tenant's own rules, by name.
    rules: BTreeMap<RuleName, String>,
}

/// The fields that are serialized are the attributes that policies read.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordEntry {
    #[serde(rename = "type", skip_serializing)]
    record_type: ResourceType,
    /// The name of one of the file's actors.
    #[serde(skip_serializing)]
    owner: Option<String>,
    #[serde(skip_serializing)]
    pub id: Option<String>,
    /// The name of the file's record that this workflow or interaction is about.
    #[serde(skip_serializing)]
    pub subject: Option<String>,
    kind: Option<String>,
    status: Option<String>,
    priority: Option<String>,
    labels: Option<Vec<String>>,
    workflow_ref: Option<String>,
    current_phase: Option<String>,
    responders: Option<Vec<String>>,
    agent: Option<String>,
    tool: Option<String>,
    scope: Option<String>,
    unattended: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// Tools, or groups of them.
    #[serde(default, deserialize_with = "or_default")]
    pub tools: Vec<String>,
    /// ActorEntry is tried; by default all the file's actors.
    pub actors: Option<Vec<String>>,
    pub record: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub args: Object,
    pub path: Option<String>,
    pub now: Option<Time>,
    pub approved_by: Option<String>,
    /// Whether that approval is a standing one.
    #[serde(default)]
    pub standing: bool,
    /// Whether a person denied this same call less than a day ago.
    #[serde(default)]
    pub refused: bool,
    /// An actor that is tried and is not listed here must be refused outright.
    #[serde(default, deserialize_with = "or_default")]
    pub expect: BTreeMap<String, Expectation>,
    /// The labels that the conversation starts with.
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeSet<LabelName>,
    /// The tools that have succeeded in it.
    #[serde(default, deserialize_with = "or_default")]
    pub called: BTreeSet<ActionName>,
    /// The totals that policies see in the first call.
    #[serde(default, deserialize_with = "or_default")]
    pub usage: Usage,
    /// The account's own known destinations.
    #[serde(default, deserialize_with = "or_default")]
    pub known: Vec<AddressPattern>,
    /// The data in the tool's result.
    pub result: Option<Value>,
    /// What is left of it for each actor, or null where it is one record and that is withheld.
    #[serde(default, deserialize_with = "or_default")]
    pub left: BTreeMap<String, Value>,
    /// In place of `tools` and `expect`: calls that follow one another.
    #[serde(default, deserialize_with = "or_default")]
    pub calls: Vec<Turn>,
}

/// One call of a sequence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    pub tool: ActionName,
    /// ActorEntry makes it, if not the actor who is being tried.
    pub actor: Option<String>,
    pub record: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub args: Object,
    pub path: Option<String>,
    /// The time from this call on.
    pub now: Option<Time>,
    pub approved_by: Option<String>,
    #[serde(default)]
    pub standing: bool,
    pub expect: Expectation,
}

/// `deny`, or `deny by <policy>`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Expectation {
    pub answer: Answer,
    pub policy: Option<PolicyName>,
}

impl Suite {
    pub fn caller(&self, name: &str) -> Result<Caller> {
        find(&self.actors, "actor", name)?.caller().map_err(|error| error.within(format!("actor `{name}`")))
    }

    pub fn approval(&self, by: Option<&String>, standing: bool) -> Result<Option<Approval>> {
        let approver = by.map(|name| self.caller(name)).transpose()?;
        Ok(approver.map(|by| Approval { by: by.account().cloned(), standing }))
    }

    pub fn record(&self, name: &str) -> Result<Resource> {
        let stored = find(&self.records, "record", name)?;
        self.resource(stored).map_err(|error| error.within(format!("record `{name}`")))
    }

    fn resource(&self, stored: &RecordEntry) -> Result<Resource> {
        let (kind, owner) =
            (stored.record_type, stored.owner.as_deref().map(|name| self.caller(name)).transpose()?);
        let plain = sample::facts(kind, owner.as_ref().and_then(Caller::account))?
            .ok_or_else(|| Error::invalid(format!("a {kind} needs an actor as its owner")))?;
        if let Some(name) = &stored.subject {
            if !matches!(kind, ResourceType::Workflow | ResourceType::Interaction) {
                return Err(Error::invalid(format!("a {kind} has no `subject`")));
            }
            if find(&self.records, "record", name)?.record_type != ResourceType::Subject {
                return Err(Error::invalid(format!("its `subject`, `{name}`, is not a subject")));
            }
        }
        let attributes = json::object(json::value(stored)?, "a record")?;
        let unknown = |name: &str| Err(Error::invalid(format!("a {kind} has no `{name}`")));
        sample::resource(sample::changed(&plain, &attributes, unknown)?, stored.id.as_deref())
    }
}

fn find<'a, T>(named: &'a BTreeMap<String, T>, noun: &str, name: &str) -> Result<&'a T> {
    named.get(name).ok_or_else(|| {
        let hint = suggestion(name, named.keys().map(String::as_str));
        Error::invalid(format!("this file has no {noun} `{name}`{hint}"))
    })
}

impl ActorEntry {
    fn caller(&self) -> Result<Caller> {
        let claims: Vec<_> = self.claims.iter().map(String::as_str).collect();
        let actor = match (&self.user_id, self.operator) {
            (Some(user), false) => Some(Actor::new(user, self.tenant_id.as_deref(), &claims)?),
            (None, true) if self.tenant_id.is_none() && claims.is_empty() => None,
            (None, false) => return Err(Error::invalid("it needs a `user_id`, or `operator: true`")),
            (_, true) => return Err(Error::invalid("the operator has no user, tenant or claims")),
        };
        let flags = IdentityFlags {
            actor,
            agent_account: self.agent_account.clone(),
            origin: self.origin,
            grant_scope: self.grant_scope.clone(),
            hops: self.hops.clone(),
            responders: self.responders.clone(),
            management: self.management,
            conversation: self.conversation.clone(),
            ..IdentityFlags::default()
        };
        let arrival = Arrival { surface: self.surface, model: self.model, client: self.client.clone() };
        let mut caller = caller::described(&flags, arrival)?;
        caller.is_blocked = self.blocked;
        if let Some(account) = caller.account().cloned() {
            caller.application.facts =
                self.facts.clone().map(|facts| Ok(Arc::new(AccountFacts::new(&account, facts))));
            let tenant = account.tenant_id.filter(|_| !self.rules.is_empty());
            caller.application.rules =
                tenant.map(|tenant| Arc::new(TenantRules::new(&tenant, self.rules.clone())));
        }
        Ok(caller)
    }
}

impl TryFrom<String> for Expectation {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let (answer, policy) =
            text.split_once(" by ").map_or((&*text, None), |(answer, id)| (answer, Some(id)));
        Ok(Self { answer: answer.trim().parse()?, policy: policy.map(|id| id.trim().parse()).transpose()? })
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.answer)?;
        self.policy.iter().try_for_each(|policy| write!(f, " by {policy}"))
    }
}
