//! The requests that a call makes, in their order, worked out from what its operation declares.

use serde_json::Value;

use super::sample;
use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::catalog::Action;
use crate::model::catalog::further::{Further, On, Unless, When};
use crate::model::identity::Caller;
use crate::model::records::access::{AccessRequest, Facts, Resource, ResourceType};
use crate::model::records::audit::Decided;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::usage::Usage;
use crate::policy::Rulebook;
use crate::policy::partial::{Counted, Outlook, Unknown};

/// One request of a call that can refuse it.
#[derive(Clone)]
pub struct Step {
    pub request: AccessRequest,
    /// None for the call's own request.
    pub further: Option<Further>,
    /// The batch item that it is for.
    pub item: Option<usize>,
    pub unknown: Unknown,
    /// False if the call may do without it.
    pub is_certain: bool,
    /// The answer that it had, if it is from the audit trail.
    pub was_allowed: Option<bool>,
}

pub struct Found {
    pub resource: Resource,
    /// False if its attributes are only an example.
    pub is_known: bool,
}

/// What a review knows of the records that a call reaches. By default: nothing.
pub trait Records {
    /// The caller's record of this id.
    fn named(&self, _kind: ResourceType, _id: &str) -> Option<Resource> {
        None
    }

    /// The subjects that a workflow or an interaction is about. None if there is no telling.
    fn subjects_behind(&self, _record: &Resource) -> Result<Option<Vec<Found>>> {
        Ok(None)
    }

    /// What earlier calls have added to the counters. None if there is no telling.
    fn used_before(&self) -> Option<Usage> {
        Some(Usage::new())
    }

    /// The input as the operation would parse it.
    fn parsed(&self, _action: &Action, input: Value) -> Value {
        input
    }

    /// The request with these arguments that the call really made.
    fn take_recorded(&mut self, _action: &str, _given: &Object) -> Option<Decided> {
        None
    }
}

/// Knows of no record.
pub struct NoRecords;

impl Records for NoRecords {}

impl Step {
    pub fn own(request: AccessRequest, unknown: Unknown) -> Self {
        Self { request, further: None, item: None, unknown, is_certain: true, was_allowed: None }
    }

    pub fn is_sight(&self) -> bool {
        self.further.is_some_and(|further| further.is_sight())
    }

    pub fn is_behind(&self) -> bool {
        self.further.is_some_and(|further| further.only_site_forbids_count())
    }

    pub fn outlook(&self, rules: &Rulebook, caller: &Caller) -> Result<Outlook> {
        let counted = if self.is_behind() { Counted::SiteForbids } else { Counted::All };
        rules.outlook(caller, &self.request, self.unknown, counted)
    }
}

/// Every request that a call may make, its own among them.
pub fn possible(
    rules: &Rulebook,
    caller: &Caller,
    own: Step,
    records: &mut dyn Records,
) -> Result<Vec<Step>> {
    let mut planner = Planner { rules, caller, records, steps: Vec::new() };
    planner.call(own)?;
    Ok(planner.steps)
}

/// The requests of one particular call. A record that `records` does not have is a plain one.
pub fn stated(
    rules: &Rulebook,
    caller: &Caller,
    own: AccessRequest,
    records: &mut dyn Records,
) -> Result<Vec<Step>> {
    let steps = possible(rules, caller, Step::own(own, Unknown::default()), records)?;
    let made = steps.into_iter().filter(|step| step.is_certain);
    Ok(made.map(|step| Step { unknown: Unknown::default(), ..step }).collect())
}

struct Planner<'a> {
    rules: &'a Rulebook,
    caller: &'a Caller,
    records: &'a mut dyn Records,
    steps: Vec<Step>,
}

/// What one further request is about.
struct FurtherTarget {
    /// None for the resource that its input implies.
    record: Option<Found>,
    given: Object,
    /// False if `given` is not all of the input that the handler makes.
    is_whole: bool,
    is_certain: bool,
    item: Option<usize>,
}

impl FurtherTarget {
    fn new(record: Option<Found>, given: Object, is_whole: bool) -> Self {
        Self { record, given, is_whole, is_certain: true, item: None }
    }
}

impl Planner<'_> {
    fn call(&mut self, own: Step) -> Result<()> {
        let action = self.rules.action(&own.request.action)?;
        let refusing = action.further().filter(|further| further.if_denied.refuses());
        let (before, after): (Vec<_>, Vec<_>) = refusing.partition(|further| action.decides_first(further));
        before.into_iter().try_for_each(|further| self.further(&own, further))?;
        self.steps.push(own.clone());
        after.into_iter().try_for_each(|further| self.further(&own, further))
    }

    fn further(&mut self, parent: &Step, further: Further) -> Result<()> {
        let holds = self.is_called_for(parent, further)?;
        if holds == Some(false) {
            return Ok(());
        }
        let action = self.rules.action(further.action)?;
        for mut target in self.targets(parent, further, action)? {
            target.is_certain &= parent.is_certain && holds.is_some();
            target
                .given
                .extend(further.fixed.iter().map(|(name, text)| ((*name).to_owned(), (*text).into())));
            let step = self.step(parent, further, action, target)?;
            let is_over = matches!(&step.request.resource.facts, Facts::Workflow(it) if it.status.is_over());
            match further.on {
                _ if is_over && further.unless == Some(Unless::WorkflowIsOver) => {}
                On::EachItem(_) => self.call(step)?,
                _ => self.steps.push(step),
            }
        }
        Ok(())
    }

    /// Whether the call decides the further action. None if there is no telling.
    fn is_called_for(&self, parent: &Step, further: Further) -> Result<Option<bool>> {
        // A read action that is allowed without an approval has shown that its record is visible.
        if further.is_sight()
            && *parent.request.action == *further.action
            && parent.request.approval.is_none()
        {
            return Ok(match parent.outlook(self.rules, self.caller)? {
                Outlook::Certain(verdict) => Some(!verdict.allowed),
                Outlook::Open(_) => None,
            });
        }
        let is_spared = further.unless == Some(Unless::CallerIsAPhase) && self.caller.workflow_id.is_some()
            || further.only_site_forbids_count()
                && !self.rules.site_may_forbid(self.caller, further.action)?;
        Ok(match parent.unknown.input {
            _ if is_spared => Some(false),
            false if further.on == On::Redirected => {
                parent.request.input["command"].is_string().then_some(true)
            }
            true => (further.when == When::Always).then_some(true),
            false => further.when.holds(&parent.request.input),
        })
    }

    fn step(
        &mut self,
        parent: &Step,
        further: Further,
        action: &Action,
        target: FurtherTarget,
    ) -> Result<Step> {
        let FurtherTarget { record, mut given, is_whole, is_certain, item } = target;
        let item = item.or(parent.item);
        if let Some(found) = record.as_ref().filter(|found| found.is_known && action.takes("id")) {
            given.extend(sample::id_of(&found.resource).map(|id| ("id".to_owned(), id)));
        }
        if let Some(Decided { request, allowed, .. }) = self.records.take_recorded(further.action, &given) {
            let recalled = Step::own(request, Unknown::default());
            return Ok(Step { further: Some(further), item, was_allowed: Some(allowed), ..recalled });
        }
        let mut input = sample::input(action, record.as_ref().map(|found| &found.resource), given)?;
        if action.takes("confirm") {
            input["confirm"] = input["id"].clone();
        }
        let input = self.records.parsed(action, input);
        let is_known = record.as_ref().is_some_and(|found| found.is_known);
        let mut resource = match record {
            Some(found) => found.resource,
            None => self.implied(parent, further, action, &input)?,
        };
        if let (Facts::Grant(grant), Some(owner)) =
            (&mut resource.facts, parent.request.resource.facts.owner())
        {
            grant.owner = owner.clone();
        }
        let usage = match self.records.used_before() {
            _ if further.is_sight() => action.no_usage(),
            Some(before) => sample::usage(action, self.caller, &input, &before, item.unwrap_or_default()),
            None => Usage::new(),
        };
        Ok(Step {
            request: sample::with_a_part(
                action,
                AccessRequest {
                    usage,
                    action: action.name.clone(),
                    resource,
                    input: input.into(),
                    direct: false,
                    refused: false,
                    approval: parent.request.approval.clone().filter(|_| !further.is_sight()),
                    ..parent.request.clone()
                },
            )?,
            further: Some(further),
            item,
            unknown: Unknown { input: !is_whole, record: !is_known, ..parent.unknown },
            is_certain,
            was_allowed: None,
        })
    }

    /// A resource that the call makes. Two entries that describe it alike are about the same one.
    fn implied(&self, parent: &Step, further: Further, action: &Action, input: &Value) -> Result<Resource> {
        let is_about_it = |step: &&Step| step.further.is_some_and(|other| other.on == further.on);
        match (further.on, self.steps.iter().find(is_about_it), action.resources) {
            (On::Other(_), Some(earlier), _) => Ok(earlier.request.resource.clone()),
            // The operator has no standing approvals, and asks for one on the record's owner's behalf.
            (_, _, [ResourceType::Grant]) if self.caller.account().is_none() => {
                let owner = parent.request.resource.facts.owner();
                owner.map_or(Ok(Resource::project()), |_| sample::record(ResourceType::Grant, owner, None))
            }
            _ => sample::implied(action, self.caller, input),
        }
    }

    fn targets(&self, parent: &Step, further: Further, action: &Action) -> Result<Vec<FurtherTarget>> {
        let AccessRequest { resource, input, .. } = &parent.request;
        let has_input = !parent.unknown.input;
        let shared =
            input.as_object().into_iter().flatten().filter(|(name, _)| has_input && action.takes(name));
        let shared: Object = shared.map(|(name, value)| (name.clone(), value.clone())).collect();
        let own = Found { resource: resource.clone(), is_known: !parent.unknown.record };
        let names_none = |argument: &str| has_input && input[argument].is_null();
        let id_in = |argument: &str| input[argument].as_str().filter(|_| has_input);
        Ok(match further.on {
            On::Same => {
                let is_whole = has_input || further.is_sight() && own.is_known;
                vec![FurtherTarget::new(Some(own), shared, is_whole)]
            }
            On::NewSubject => {
                let mut new = own;
                if let Facts::Subject(subject) = &mut new.resource.facts {
                    subject.status = SubjectStatus::default();
                }
                let is_whole = has_input && new.is_known;
                vec![FurtherTarget::new(Some(new), shared, is_whole)]
            }
            On::Named(argument) | On::SubjectBehindNamed(argument) if names_none(argument) => Vec::new(),
            On::Named(argument) => {
                let id = id_in(argument);
                let given = id.map(|id| ("id".to_owned(), Value::from(id))).into_iter().collect();
                let record = action.named_record().map(|kind| self.named(kind, id)).transpose()?;
                vec![FurtherTarget {
                    is_certain: has_input,
                    ..FurtherTarget::new(record, given, id.is_some())
                }]
            }
            On::SubjectBehind => self.behind(&own)?,
            On::SubjectBehindNamed(argument) => {
                self.behind(&self.named(ResourceType::Workflow, id_in(argument))?)?
            }
            On::EachItem(list) => {
                let items = input[list].as_array().filter(|items| has_input && !items.is_empty());
                // A batch has at least one item, whether or not it is known.
                let items: Vec<_> =
                    items.map_or(vec![None], |items| items.iter().map(Value::as_object).collect());
                let each = items.into_iter().enumerate().map(|(position, item)| {
                    let mut given = shared.clone();
                    given.extend(item.cloned().unwrap_or_default());
                    let id = given.get("id").and_then(Value::as_str);
                    let record = action.named_record().map(|kind| self.named(kind, id)).transpose()?;
                    // The handler fills in the default workflow, which the batch's input leaves out.
                    let is_whole = item.is_some()
                        && (!action.takes("workflow_ref")
                            || given.get("workflow_ref").is_some_and(Value::is_string));
                    Ok(FurtherTarget { item: Some(position), ..FurtherTarget::new(record, given, is_whole) })
                });
                each.collect::<Result<_>>()?
            }
            On::Redirected => {
                match action.of_client().filter(|_| has_input && input["command"].is_string()) {
                    Some(access) => access
                        .redirected_by(input)?
                        .into_iter()
                        .map(|given| FurtherTarget::new(None, given, true))
                        .collect(),
                    None => vec![FurtherTarget::new(None, shared, false)],
                }
            }
            On::Other(_) => vec![FurtherTarget::new(None, held_call(resource, action), false)],
        })
    }

    fn named(&self, kind: ResourceType, id: Option<&str>) -> Result<Found> {
        Ok(match id.and_then(|id| self.records.named(kind, id)) {
            Some(resource) => Found { resource, is_known: true },
            None => Found { resource: sample::record(kind, self.caller.account(), id)?, is_known: false },
        })
    }

    fn behind(&self, record: &Found) -> Result<Vec<FurtherTarget>> {
        let target = |found: Found| {
            let is_whole = found.is_known;
            FurtherTarget::new(Some(found), Object::new(), is_whole)
        };
        Ok(match self.records.subjects_behind(&record.resource)? {
            Some(subjects) => subjects.into_iter().map(target).collect(),
            None => {
                let resource = sample::record(ResourceType::Subject, record.resource.facts.owner(), None)?;
                vec![FurtherTarget { is_certain: false, ..target(Found { resource, is_known: false }) }]
            }
        })
    }
}

/// What a standing approval takes from the held call that it is made for.
fn held_call(resource: &Resource, action: &Action) -> Object {
    let Facts::Interaction(held) = &resource.facts else { return Object::new() };
    let known = [("tool", held.tool.as_deref()), ("scope", held.agent.as_deref())];
    let taken = known.into_iter().filter(|(name, _)| action.takes(name));
    taken.filter_map(|(name, text)| Some((name.to_owned(), text?.into()))).collect()
}
