//! Decides one audited call again: the requests that it made, and those that it would now go on to.

use std::collections::HashSet;

use serde_json::Value;

use super::definitions::Definitions;
use crate::base::error::{ErrorCode, Result};
use crate::base::json::Object;
use crate::gate::ReadOnlyGate;
use crate::gate::{AboutSubjects, subjects_of};
use crate::model::catalog::Action;
use crate::model::identity::Caller;
use crate::model::records::access::HASH_KEY;
use crate::model::records::access::{AccessRequest, Facts, Resource};
use crate::model::records::audit::{AuditEntry, AuditKind, Decided, Decision, PolicyName};
use crate::model::records::destination::AddressPattern;
use crate::model::records::usage::Usage;
use crate::policy::Rulebook;
use crate::policy::partial::Unknown;
use crate::review::answer::{self, Answer, Finding};
use crate::review::sample;
use crate::review::steps::{self, Found, Records, Step};
use crate::store::{Reach, ReadTx};

pub enum Change {
    Same,
    /// With the policies that deny now; or those that denied then, or else those that permit now.
    Flipped(Decision, Vec<PolicyName>),
    /// With the reason.
    Undecidable(&'static str),
    Undecided,
}

/// What the audit trail and the store can still tell of a call's records.
struct Audited<'a> {
    gate: &'a ReadOnlyGate,
    entry: &'a AuditEntry,
    store: &'a ReadTx,
    definitions: &'a Definitions,
    has_same_policies: bool,
    /// The further requests that no step has claimed yet.
    unclaimed: Vec<Decided>,
}

pub fn change(
    gate: &ReadOnlyGate,
    rules: &Rulebook,
    store: &ReadTx,
    entry: &AuditEntry,
    definitions: &Definitions,
    mut decided: Vec<Decided>,
) -> Result<Change> {
    decided.iter_mut().for_each(|then| definitions.forget_outdated(rules, &mut then.request));
    let caller = store.caller_of(entry)?;
    let Some(action) = rules.catalog.find(&entry.action) else {
        let was_decided = !decided.is_empty() || entry.decision != Decision::None;
        return Ok(if was_decided { Change::Undecidable("its tool is gone") } else { Change::Undecided });
    };
    // A denial that lets the call go ahead has an audit record of its own, or changes no answer.
    let refuses = |request: &AccessRequest| {
        request.action == action.name
            || rules
                .catalog
                .further_entry(action, &request.action)
                .is_some_and(|further| further.if_denied.refuses())
    };
    let decided: Vec<_> = decided.into_iter().filter(|then| refuses(&then.request)).collect();
    let denial = decided.iter().find(|then| !then.allowed);
    let then = match (entry.decision, denial) {
        (Decision::None, _) if decided.is_empty() => return Ok(Change::Undecided),
        (Decision::Allow | Decision::None, Some(_)) => Decision::Deny,
        (decision, _) => decision,
    };
    let has_same_policies = entry.policy_set_hash.as_ref() == Some(&rules.hash);
    let unclaimed = decided.iter().filter(|then| !then.request.direct).cloned().collect();
    let mut records = Audited { gate, entry, store, definitions, has_same_policies, unclaimed };
    let finding = match records.finding(rules, &caller, action, &decided) {
        Err(error) if error.code() == ErrorCode::InvalidInput => None,
        finding => finding?,
    };
    let Some((finding, failed_items)) = finding else {
        // With nothing more to go on, only a denial of every such call settles it.
        let stays_denied = then == Decision::Deny && rules.certain_denial(&caller, action)?.is_some();
        let why = match decided.first() {
            None => "its requests were erased, or it failed before it made any",
            Some(_) if decided.iter().any(|then| then.request.has_hashes()) => {
                "a value that the rules read was kept only as a hash"
            }
            Some(_) if rules.lacks_facts(&caller, action)? => {
                "the rules read facts that the call did not ask for"
            }
            Some(then)
                if (then.request.history.is_none() && rules.keeps_history())
                    || action.counters().any(|it| !then.request.usage.contains_key(&it.name)) =>
            {
                "the rules read labels or totals that were not kept in the same way then"
            }
            Some(_) => "its arguments, its paths or its record no longer fit the tool and its settings",
        };
        return Ok(if stays_denied { Change::Same } else { Change::Undecidable(why) });
    };
    // A runner's call is never held, and a person's refusal of a held call stands.
    let was_refused = entry.cause.as_ref().is_some_and(|cause| cause.contains("A person refused it."));
    let now = match finding.answer {
        Answer::Allow => Decision::Allow,
        _ if finding.is_held && entry.kind != AuditKind::Runner && !was_refused => Decision::Held,
        _ => Decision::Deny,
    };
    // A stale pin, or an amount that cannot be read, refuses a call whatever the policies say.
    let refused_unasked =
        then == Decision::Deny && (denial.is_none() || has_no_amount(rules, &caller, &decided));
    let items_differ = now == Decision::Deny && failed_items != finding.failed_items;
    Ok(match (then, now) {
        (Decision::None, Decision::Allow) => Change::Same,
        _ if refused_unasked || then == now && !items_differ => Change::Same,
        (_, Decision::Allow) => {
            let lifted = denial.map(|then| then.policies.clone()).filter(|policies| !policies.is_empty());
            Change::Flipped(now, lifted.unwrap_or_else(|| finding.verdict.names()))
        }
        _ => Change::Flipped(now, finding.verdict.names()),
    })
}

impl Audited<'_> {
    /// What the call comes to now, and the batch items that were denied then.
    fn finding(
        &mut self,
        rules: &Rulebook,
        caller: &Caller,
        action: &Action,
        decided: &[Decided],
    ) -> Result<Option<(Finding, Vec<usize>)>> {
        let Some(first) = decided.first() else { return Ok(None) };
        let was_cut_short = decided.iter().any(|then| !then.allowed);
        let recorded = |then: &Decided| Step {
            was_allowed: Some(then.allowed),
            ..Step::own(then.request.clone(), Unknown::default())
        };
        let own: Vec<_> = decided.iter().filter(|then| then.request.direct).map(recorded).collect();
        if action.declaration.is_none() {
            return Ok(self
                .of_upstream(rules, caller, action, own, was_cut_short)?
                .map(|finding| (finding, Vec::new())));
        }
        // What a control causes under another identity is one request, in a record of its own.
        if self.entry.kind == AuditKind::Runner && own.is_empty() && first.request.action == action.name {
            return Ok(
                answer::settle(rules, caller, &[recorded(first)])?.map(|finding| (finding, Vec::new()))
            );
        }
        let other_parts = self.other_parts(rules, caller, action, &own, was_cut_short)?;
        let own = own.into_iter().next().map_or_else(|| never_asked(caller, action, &first.request), Ok)?;
        let mut steps = steps::possible(rules, caller, own, self)?;
        // A call that ran to its end made every request that it had to, but logs these only if they deny.
        let is_unlogged =
            |step: &Step| step.is_behind() || step.is_sight() && step.request.action == action.name;
        steps.retain(|step| was_cut_short || step.was_allowed.is_some() || is_unlogged(step));
        for then in &self.unclaimed {
            steps.push(Step {
                further: rules.catalog.further_entry(action, &then.request.action),
                ..recorded(then)
            });
        }
        let failed = steps
            .iter()
            .filter(|step| step.was_allowed == Some(false))
            .filter_map(|step| step.item)
            .collect();
        let findings = std::iter::once(answer::settle(rules, caller, &steps)?).chain(other_parts);
        Ok(answer::worst(findings.collect()).map(|finding| (finding, failed)))
    }

    /// For a client's action, its parts after the first. Those that a denial left unasked are read
    /// again from its input, if the audit trail has that.
    fn other_parts(
        &self,
        rules: &Rulebook,
        caller: &Caller,
        action: &Action,
        own: &[Step],
        was_cut_short: bool,
    ) -> Result<Vec<Option<Finding>>> {
        let (Some(of_client), [first, recorded @ ..]) = (action.of_client(), own) else {
            return Ok(Vec::new());
        };
        let mut steps = recorded.to_vec();
        let is_hashed = |name: &&str| first.request.input[*name].to_string().contains(HASH_KEY);
        if was_cut_short
            && ["command", "paths", "urls", "host", "port", "cwd", "folder"].iter().any(is_hashed)
        {
            steps.push(Step { unknown: Unknown { input: true, ..Unknown::default() }, ..first.clone() });
        } else if was_cut_short {
            let parts = of_client.requests(first.request.clone(), &self.own_list(caller, own)?)?;
            steps.extend(parts.into_iter().map(|request| Step { request, ..first.clone() }));
        }
        steps.into_iter().map(|step| answer::settle(rules, caller, &[step])).collect()
    }

    /// An upstream's tool is decided once for each of its parts, up to the first that is denied. Its
    /// destinations and items are read again from its input, and so are its paths, unless they were all recorded.
    fn of_upstream(
        &self,
        rules: &Rulebook,
        caller: &Caller,
        action: &Action,
        own: Vec<Step>,
        was_cut_short: bool,
    ) -> Result<Option<Finding>> {
        let (Some(first), Some(tool)) = (own.first().cloned(), rules.catalog.upstream_tool(action)) else {
            return Ok(None);
        };
        if !action.resources.contains(&first.request.resource.facts.resource_type()) {
            return Ok(None);
        }
        let input = &first.request.input;
        let mut paths = Vec::new();
        for path in own.iter().filter_map(|step| step.request.path.clone()) {
            paths.extend((!paths.contains(&path)).then_some(path));
        }
        // A denial left some paths unasked, or other arguments are paths now.
        let written: HashSet<_> = sample::path_arguments(&rules.catalog, action, input).into_iter().collect();
        let mut has_its_paths = self.definitions.has_same_parts(action)
            && (written.len() == paths.len() || (!was_cut_short && !paths.is_empty()));
        if !has_its_paths && !written.is_empty() {
            let arguments = input.as_object().cloned().unwrap_or_default();
            match self.gate.paths_of(rules, tool, caller, arguments) {
                Ok(worked_out) => (paths, has_its_paths) = (worked_out, true),
                Err(_) => has_its_paths = written.len() == paths.len(),
            }
        }
        let whole =
            AccessRequest { path: None, destination: None, item: Value::Null, ..first.request.clone() };
        let as_step = |request| Step { request, ..first.clone() };
        let anything =
            Step { unknown: Unknown { input: true, ..Unknown::default() }, ..as_step(whole.clone()) };

        let steps: Vec<_> = if tool.reads_a_hash(input) {
            let has_same_parts = self.definitions.has_same_parts(action);
            let recorded = own.iter().filter(|_| has_same_parts).cloned();
            recorded.chain((was_cut_short || !has_same_parts).then_some(anything)).collect()
        } else {
            let paths = if written.is_empty() { Vec::new() } else { paths };
            let is_whole = has_its_paths || written.is_empty();
            let is_true_so_far = is_whole || (was_cut_short && !paths.is_empty());
            let known = tool.requests(whole, paths, || self.own_list(caller, &own))?;
            let known = known.into_iter().filter(|_| is_true_so_far).map(as_step);
            known.chain((!is_whole).then_some(anything)).collect()
        };
        let findings = steps.into_iter().map(|step| answer::settle(rules, caller, &[step]));
        Ok(answer::worst(findings.collect::<Result<_>>()?))
    }

    /// The account's known destinations as they were: those that the call found there, and those
    /// that are older than the call and are there still.
    fn own_list(&self, caller: &Caller, own: &[Step]) -> Result<Vec<AddressPattern>> {
        let stored = self.store.known_destinations(caller.account())?.into_iter();
        let older = stored.filter(|(_, added)| *added < self.entry.time).map(|(address, _)| Ok(address));
        let found =
            own.iter().filter_map(|step| step.request.destination.as_ref()).filter(|it| it.is_trusted);
        older.chain(found.map(|destination| destination.address.value.parse())).collect()
    }
}

impl Records for Audited<'_> {
    fn subjects_behind(&self, record: &Resource) -> Result<Option<Vec<Found>>> {
        // A subject that hid the record then is among the recorded requests.
        if self.has_same_policies {
            return Ok(Some(Vec::new()));
        }
        let store = self.store;
        let subjects = match record.facts {
            Facts::Workflow(_) => store
                .workflow(Reach::Everything, &record.id.parse()?)?
                .map(|it| subjects_of(store, AboutSubjects::Workflow(&it))),
            _ => store
                .interaction(Reach::Everything, &record.id.parse()?)?
                .map(|it| subjects_of(store, AboutSubjects::Interaction(&it))),
        };
        let Some(subjects) = subjects.transpose()? else { return Ok(None) };
        let mut found = Vec::new();
        for (owner, id) in subjects {
            // One that has not changed since is as the call would have seen it.
            let stored = store.subject(owner.as_ref(), &id.kind()?, &id)?;
            let is_known = stored.is_some_and(|subject| subject.updated_at <= self.entry.time);
            found.push(Found {
                resource: store.last_known_subject(owner.as_ref(), &id)?.resource(&id),
                is_known,
            });
        }
        Ok(Some(found))
    }

    fn used_before(&self) -> Option<Usage> {
        None
    }

    fn take_recorded(&mut self, action: &str, given: &Object) -> Option<Decided> {
        let has = |input: &Value| given.iter().all(|(name, value)| value.is_null() || input[name] == *value);
        let position = self
            .unclaimed
            .iter()
            .position(|then| *then.request.action == *action && has(&then.request.input))?;
        Some(self.unclaimed.remove(position))
    }
}

fn has_no_amount(rules: &Rulebook, caller: &Caller, decided: &[Decided]) -> bool {
    decided.iter().any(|Decided { request, .. }| {
        !request.has_hashes()
            && rules.action(&request.action).is_ok_and(|it| it.charges(caller, &request.input).is_err())
    })
}

/// The own request of a call that was refused before it. Its arguments were not kept.
fn never_asked(caller: &Caller, action: &Action, first: &AccessRequest) -> Result<Step> {
    let is_its_record = action.named_record() == Some(first.resource.facts.resource_type());
    let plain =
        sample::question(action, caller, is_its_record.then(|| first.resource.clone()), Object::new())?;
    let unknown =
        Unknown { input: first.action != action.name, record: !is_its_record, ..Unknown::default() };
    Ok(Step::own(
        AccessRequest { now: first.now, history: first.history.clone(), usage: Usage::new(), ..plain },
        unknown,
    ))
}
