//! The decision: Cedar's answer, except that a policy which fails to evaluate denies.
#![expect(clippy::disallowed_types, reason = "this module is the authorizer's user")]

use std::collections::HashMap;

use cedar_policy::{Authorizer, Entities, PolicyId, PolicySet, Request};

use super::context_use::ContextUse;
use super::input::Hashes;
use super::nulls::HiddenNulls;
use super::request::SharedInput;
use super::rulebook::Rulebook;
use super::verdict::Verdict;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::identity::{Account, Caller, UserId};
use crate::model::records::access::{AccessRequest, Approval, Facts};

/// Whose approval would turn a denial into an allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Approvers {
    Nobody,
    /// No answer to a held call would do, but the caller's own standing approval would.
    OnlyStanding,
    Operator,
    /// These of the caller's eligible responders.
    Users(Vec<UserId>),
}

impl Rulebook {
    pub fn decide(&self, caller: &Caller, asked: &AccessRequest) -> Result<Verdict> {
        self.decide_part(caller, asked, &SharedInput::default())
    }

    /// Decides one of several requests that have the same action and input.
    pub fn decide_part(
        &self,
        caller: &Caller,
        asked: &AccessRequest,
        input: &SharedInput,
    ) -> Result<Verdict> {
        let action = self.action(&asked.action)?;
        let slice = self.slice(caller, action)?;
        if slice.context_use.has(ContextUse::HISTORY) && asked.history.is_none() {
            return Err(Error::internal("a policy reads the history, which was not loaded"));
        }
        if self.reads_facts(caller, &slice) {
            caller.application.required_facts()?;
        }
        let parties = self.policy_index.parties.of(caller, action, asked)?;
        let request = parties.request(slice.context_use, caller, action, asked, Hashes::Literal, input)?;
        let nulls = HiddenNulls::of(action, asked);
        let verdict = evaluate(&request, &*nulls.guard(&slice)?, &parties.entities)?;
        Ok(nulls.explain(verdict))
    }

    /// Whose approval would allow a denied request.
    pub fn approvers(
        &self,
        caller: &Caller,
        denied: &AccessRequest,
        input: &SharedInput,
    ) -> Result<Approvers> {
        if !denied.refused && !self.may_hold(caller, self.action(&denied.action)?) {
            return Ok(Approvers::Nobody);
        }
        let allows = |by: Option<&Account>, standing| {
            let approved = denied.with_approval(Approval { by: by.cloned(), standing });
            self.decide_part(caller, &approved, input).map(|verdict| verdict.allowed)
        };
        let mut users = Vec::new();
        if let Some(own) = caller.account() {
            for user in &self.responders(caller)? {
                if allows(Some(&own.colleague(user.clone())), false)? {
                    users.push(user.clone());
                }
            }
        }
        Ok(match caller.account() {
            Some(_) if !users.is_empty() => Approvers::Users(users),
            None if allows(None, false)? => Approvers::Operator,
            own if allows(own, true)? => Approvers::OnlyStanding,
            _ => Approvers::Nobody,
        })
    }

    /// Whether the approval of some colleague would allow a denied request.
    pub fn needs_second_person(&self, caller: &Caller, denied: &AccessRequest) -> Result<bool> {
        let action = self.action(&denied.action)?;
        let Some(own) = caller.account().filter(|_| self.may_hold(caller, action)) else { return Ok(false) };
        let by = Some(own.colleague("(a second person)".parse()?));
        Ok(self.decide(caller, &denied.with_approval(Approval { by, standing: false }))?.allowed)
    }

    /// False if no policy that could apply reads `context.approval`.
    pub fn may_hold(&self, caller: &Caller, action: &Action) -> bool {
        let slice = self.slice(caller, action);
        slice.map_or(true, |slice| slice.context_use.has(ContextUse::APPROVAL))
    }

    /// False if none of the site's own forbids could apply.
    pub fn site_may_forbid(&self, caller: &Caller, action: &str) -> Result<bool> {
        Ok(!self.slice(caller, self.action(action)?)?.site_forbids.is_empty())
    }

    /// The denial of a request by the site's own forbids, whatever the guardrails say of it.
    pub fn denial_by_site(&self, caller: &Caller, asked: &AccessRequest) -> Result<Option<Verdict>> {
        let slice = self.slice(caller, self.action(&asked.action)?)?;
        let mut verdict = self.decide(caller, asked)?;
        verdict.policies.retain(|policy| slice.site_forbids.contains(&PolicyId::new(&*policy.id)));
        Ok(Some(verdict).filter(|verdict| !verdict.allowed && !verdict.policies.is_empty()))
    }
}

pub fn evaluate(request: &Request, policies: &PolicySet, entities: &Entities) -> Result<Verdict> {
    Verdict::of(&Authorizer::new().is_authorized(request, policies, entities), policies)
}

/// Decides one action for many records. Records with equal attributes share one real decision,
/// unless a policy could tell them apart.
pub struct VisibilityCache<'a> {
    rules: &'a Rulebook,
    caller: &'a Caller,
    shared: Option<HashMap<Facts, bool>>,
}

impl<'a> VisibilityCache<'a> {
    pub fn new(rules: &'a Rulebook, caller: &'a Caller, action: &str) -> Result<Self> {
        let slice = rules.slice(caller, rules.action(action)?)?;
        Ok(Self { rules, caller, shared: (!slice.context_use.has(ContextUse::RECORD_ID)).then(HashMap::new) })
    }

    pub fn passes(&mut self, facts: &Facts, asked: impl FnOnce() -> Result<AccessRequest>) -> Result<bool> {
        if let Some(allowed) = self.shared.as_ref().and_then(|shared| shared.get(facts)) {
            return Ok(*allowed);
        }
        let allowed = self.rules.decide(self.caller, &asked()?)?.allowed;
        if let Some(shared) = &mut self.shared {
            shared.insert(facts.clone(), allowed);
        }
        Ok(allowed)
    }
}
