//! The decision: Cedar's answer, except that a policy which fails to evaluate denies.
#![expect(clippy::disallowed_types, reason = "this module is the authorizer's user")]

use std::collections::HashMap;

use cedar_policy::{
    AuthorizationError, Authorizer, Decision, Entities, PolicyId, PolicySet, Request, Response,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::input::Hashes;
use super::library::annotation;
use super::reads::Reads;
use super::request;
use super::rulebook::Rulebook;
use crate::error::{Error, ErrorCode, Result};
use crate::identity::{Account, Caller};
use crate::records::audit::PolicyName;
use crate::records::question::{Approval, Facts, Question};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[must_use]
pub struct Verdict {
    pub allowed: bool,
    /// The deciding policies, by id. None for a denial means that nothing permits the request.
    pub policies: Vec<Citation>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Citation {
    pub id: PolicyName,
    pub reason: Option<String>,
    /// Why the policy failed to evaluate. It may quote a record, so callers are not shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Rulebook {
    pub fn decide(&self, caller: &Caller, question: &Question) -> Result<Verdict> {
        let action = self.action(&question.action)?;
        let slice = self.library.slice(caller.account(), action)?;
        let (request, entities) = request::build_for(slice.reads, caller, action, question, Hashes::Literal)?;
        evaluate(&request, &slice.policies, &entities)
    }

    /// The eligible responders whose approval would allow a denied question; none stands for the
    /// operator. The list is empty if only a standing approval would, and absent if nothing would.
    pub fn approvers(&self, caller: &Caller, denied: &Question) -> Result<Option<Vec<Option<Account>>>> {
        if !self.library.slice(caller.account(), self.action(&denied.action)?)?.reads.has(Reads::APPROVAL) {
            return Ok(None);
        }
        let allows = |by: Option<&Account>, standing| {
            let approved =
                Question { approval: Some(Approval { by: by.cloned(), standing }), ..denied.clone() };
            self.decide(caller, &approved).map(|verdict| verdict.allowed)
        };
        let eligible = match caller.account() {
            Some(own) if !caller.responders.is_empty() => {
                caller.responders.iter().map(|user| Some(own.colleague(user.clone()))).collect()
            }
            own => vec![own.cloned()],
        };
        let mut enough = Vec::new();
        for responder in eligible {
            if allows(responder.as_ref(), false)? {
                enough.push(responder);
            }
        }
        Ok((!enough.is_empty() || allows(caller.account(), true)?).then_some(enough))
    }
}

pub fn evaluate(request: &Request, policies: &PolicySet, entities: &Entities) -> Result<Verdict> {
    Verdict::of(&Authorizer::new().is_authorized(request, policies, entities), policies)
}

impl Verdict {
    /// Cedar skips a policy whose evaluation fails, even a forbid. Here the failure denies.
    pub(super) fn of(response: &Response, policies: &PolicySet) -> Result<Self> {
        let failed =
            response.diagnostics().errors().map(|AuthorizationError::PolicyEvaluationError(failure)| {
                Citation::of(failure.policy_id(), policies, Some(failure.inner().to_string()))
            });
        let mut cited = failed.collect::<Result<Vec<_>>>()?;
        let allowed = response.decision() == Decision::Allow && cited.is_empty();
        if allowed || response.decision() == Decision::Deny {
            for id in response.diagnostics().reason() {
                cited.push(Citation::of(id, policies, None)?);
            }
        }
        cited.sort();
        Ok(Self { allowed, policies: cited })
    }

    pub fn names(&self) -> Vec<PolicyName> {
        self.policies.iter().map(|policy| policy.id.clone()).collect()
    }

    /// The `forbidden` error for a denial, which names the deciding policies.
    pub fn refusal(&self, action: &str) -> Error {
        let told = |policy: &Citation| Citation {
            reason: policy
                .error
                .as_ref()
                .map(|_| "It could not be evaluated for this request.".to_owned())
                .or(policy.reason.clone()),
            error: None,
            ..policy.clone()
        };
        let told: Vec<_> = self.policies.iter().map(told).collect();
        let message = |policies: &[Citation]| match policies {
            [] => format!("{action} is denied: no policy permits it"),
            _ => format!(
                "{action} is denied by {}",
                policies.iter().map(ToString::to_string).collect::<Vec<_>>().join(" And by ")
            ),
        };
        Error::new(ErrorCode::Forbidden, message(&told))
            .with_details(serde_json::json!({"policies": told}))
            .because(message(&self.policies))
    }
}

impl Citation {
    pub(super) fn of(id: &PolicyId, policies: &PolicySet, error: Option<String>) -> Result<Self> {
        let name: &str = id.as_ref();
        let reason = policies.policy(id).and_then(|policy| annotation(policy, "reason"));
        Ok(Self { id: name.parse()?, reason: reason.map(str::to_owned), error })
    }
}

impl std::fmt::Display for Citation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.error.as_ref().or(self.reason.as_ref()) {
            Some(why) => write!(f, "`{}`: {why}", self.id),
            None => write!(f, "`{}`.", self.id),
        }
    }
}

/// Decides one action for many records. Records with equal attributes share one real decision,
/// unless a policy could tell them apart.
pub struct Sieve<'a> {
    rules: &'a Rulebook,
    caller: &'a Caller,
    shared: Option<HashMap<Facts, bool>>,
}

impl<'a> Sieve<'a> {
    pub fn new(rules: &'a Rulebook, caller: &'a Caller, action: &str) -> Result<Self> {
        let slice = rules.library.slice(caller.account(), rules.action(action)?)?;
        Ok(Self { rules, caller, shared: (!slice.reads.has(Reads::RECORD_ID)).then(HashMap::new) })
    }

    pub fn passes(&mut self, facts: &Facts, question: impl FnOnce() -> Result<Question>) -> Result<bool> {
        if let Some(allowed) = self.shared.as_ref().and_then(|shared| shared.get(facts)) {
            return Ok(*allowed);
        }
        let allowed = self.rules.decide(self.caller, &question()?)?.allowed;
        if let Some(shared) = &mut self.shared {
            shared.insert(facts.clone(), allowed);
        }
        Ok(allowed)
    }
}
