//! Asks the solver how the calls of each action differ between two sets of rules.

use std::collections::HashMap;
use std::time::Duration;

use cedar_policy::{Policy, Schema};

use super::difference::{ActionChange, ExampleCall};
use super::schema::MergedSchema;
use super::settings;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::catalog::further::{Further, SUBJECT_GET, read_action};
use crate::policy::{Rulebook, Verdict, validate};
use crate::review::progress;
use crate::review::symbolic::call::{ALL_FURTHER, CallPolicies, CallVerdict, FurtherFilter};
use crate::review::symbolic::{Among, RequestKind, Search, slots, substituted};

pub struct Comparison<'a> {
    old: &'a Rulebook,
    new: &'a Rulebook,
    merged: MergedSchema,
    search: Search,
    /// For the tools that only the old schema describes.
    old_search: Option<Search>,
    timeout: Duration,
}

impl<'a> Comparison<'a> {
    pub fn start(old: &'a Rulebook, new: &'a Rulebook, timeout: Duration) -> Result<Self> {
        let merged = MergedSchema::of(&old.catalog, &new.catalog)?;
        let schema = Schema::from_json_value(merged.schema.clone()).map_err(Error::internal)?;
        let search = Search::start(&schema, &[&old.policy_index, &new.policy_index], timeout)?;
        Ok(Self { old, new, merged, search, old_search: None, timeout })
    }

    pub fn of_every_action(mut self) -> Result<Vec<ActionChange>> {
        let (old, new) = (self.old, self.new);
        let removed = old.catalog.actions().filter(|action| new.catalog.find(&action.name).is_none());
        let mut changes: Vec<ActionChange> = Vec::new();
        for action in progress::shown(new.catalog.actions().chain(removed), "Comparing") {
            let subjects = changes.iter().find(|change| *change.action == *SUBJECT_GET);
            let reported =
                subjects.map_or([false; 2], |it| [it.newly_allowed.is_some(), it.newly_denied.is_some()]);
            changes.push(self.of(action, reported)?);
        }
        Ok(changes)
    }

    /// `reported` says whether subjects are already known to be newly visible, and newly hidden.
    fn of(&mut self, action: &Action, reported: [bool; 2]) -> Result<ActionChange> {
        let name = action.name.clone();
        let (old, new) = match (self.old.catalog.find(&name), self.new.catalog.find(&name)) {
            (Some(old), Some(new)) => (old, new),
            (Some(old), None) => return Ok(ActionChange::new(name, None, self.any_old(old)?, None)),
            (None, _) => return Ok(ActionChange::new(name, self.any_new(action)?, None, None)),
        };
        let unseen = settings::unseen_change((self.old, old), (self.new, new));
        let is_usable = unseen.is_some() && self.any_new(new)?.is_some();
        let (allowed, denied) = match settings::are_comparable(old, new) {
            true => self.between(old, new, reported)?,
            false if !is_usable => (None, self.any_old(old)?),
            false if self.any_old(old)?.is_none() => (self.any_new(new)?, None),
            false => (None, None),
        };
        Ok(ActionChange::new(name, allowed, denied, unseen.filter(|_| is_usable)))
    }

    /// A call that is newly allowed, and one that is newly denied.
    fn between(
        &mut self,
        old: &Action,
        new: &Action,
        reported: [bool; 2],
    ) -> Result<(Option<ExampleCall>, Option<ExampleCall>)> {
        // A change in what is visible is reported once, on the record's read action. A subject can
        // also hide a workflow or an interaction from somebody who could never see the subject itself.
        let is_a_read = new.named_record().and_then(read_action) == Some(&*new.name);
        let counting = |reported: bool| {
            move |further: &Further| {
                !further.is_sight() || is_a_read && !reported && further.only_site_forbids_count()
            }
        };
        let (for_allowed, for_denied) = (counting(reported[0]), counting(reported[1]));
        let mut before = CallPolicies::of(self.old, old)?;
        let mut after = CallPolicies::of(self.new, new)?;
        let substitutions = self.merged.substitutions(old, new)?;
        let counted = counting(reported == [true; 2]);
        if substitutions.iter().all(HashMap::is_empty) && before.texts(&counted) == after.texts(&counted) {
            return Ok((None, None));
        }
        for (side, substitutions) in [&mut before.own, &mut after.own].into_iter().zip(&substitutions) {
            side.iter_mut().for_each(|policy| *policy = substituted(policy, substitutions));
        }
        let assumptions = slots::assumptions(&self.new.catalog, new)?;
        let (mut allowed, mut denied) = (None, None);
        for kind in RequestKind::of(new) {
            let (before, after) =
                (Side::of(&mut self.search, kind, &before)?, Side::of(&mut self.search, kind, &after)?);
            if allowed.is_none() {
                allowed = after.beyond(&before, &mut self.search, &assumptions, &for_allowed)?;
            }
            if denied.is_none() {
                denied = before
                    .beyond(&after, &mut self.search, &assumptions, &for_denied)?
                    .map(ExampleCall::reversed);
            }
        }
        Ok((allowed, denied))
    }

    fn any_new(&mut self, action: &Action) -> Result<Option<ExampleCall>> {
        any_allowed(&mut self.search, self.new, action)
    }

    fn any_old(&mut self, action: &Action) -> Result<Option<ExampleCall>> {
        let search = match &mut self.old_search {
            Some(search) => search,
            empty => {
                let schema = validate::schema(&self.old.catalog)?;
                empty.insert(Search::start(&schema, &[&self.old.policy_index], self.timeout)?)
            }
        };
        Ok(any_allowed(search, self.old, action)?.map(ExampleCall::reversed))
    }
}

/// One set's policies for one kind of request.
struct Side<'a> {
    kind: RequestKind<'a>,
    policies: &'a CallPolicies<'a>,
    enforced: Vec<Policy>,
}

impl<'a> Side<'a> {
    fn of(search: &mut Search, kind: RequestKind<'a>, policies: &'a CallPolicies<'a>) -> Result<Self> {
        let enforced = Search::as_enforced(&policies.own, &search.fallible(kind, &policies.own)?);
        Ok(Self { kind, policies, enforced })
    }

    /// A call that this side allows, and that `other` denies in a request that counts.
    fn beyond(
        &self,
        other: &Self,
        search: &mut Search,
        assumptions: &[Policy],
        counts: FurtherFilter<'_>,
    ) -> Result<Option<ExampleCall>> {
        let inner = [&self.policies.allowing(&self.enforced, ALL_FURTHER), assumptions].concat();
        let outer = other.policies.allowing(&other.enforced, counts);
        let Some(example) = search.example(self.kind, &inner, &outer, Among::Real)? else { return Ok(None) };
        let CallVerdict { verdict: old, further } = other.policies.confirm(&example, counts, false)?;
        let new = self.policies.confirm(&example, ALL_FURTHER, true)?.verdict;
        Ok(Some(ExampleCall { request: example.view()?, further, old, new, real_call: None }))
    }
}

/// A call that the rules allow, of an upstream's tool that the other rules have no say in.
fn any_allowed(search: &mut Search, rules: &Rulebook, action: &Action) -> Result<Option<ExampleCall>> {
    let policies = CallPolicies::of(rules, action)?;
    let assumptions = slots::assumptions(&rules.catalog, action)?;
    for kind in RequestKind::of(action) {
        let inner = [Side::of(search, kind, &policies)?.enforced, assumptions.clone()].concat();
        if let Some(example) = search.example(kind, &inner, &[], Among::Real)? {
            let old = Verdict { allowed: false, policies: Vec::new() };
            let new = example.confirm(&policies.own, true)?;
            return Ok(Some(ExampleCall {
                request: example.view()?,
                further: None,
                old,
                new,
                real_call: None,
            }));
        }
    }
    Ok(None)
}
