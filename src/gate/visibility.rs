//! Which records a caller may see. A record is visible if its family's read action allows it, and
//! no site policy hides a subject that it is about. No approval makes a hidden record visible.

use std::sync::Arc;

use serde_json::json;

use super::read_only::ReadOnlyCall;
use super::shared::Gate;
use super::situation::Situation;
use super::target::{AboutSubjects, Lookup, Record, Target};
use crate::base::error::{Error, Result};
use crate::model::identity::{Account, Caller};
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::dispatch::QueueEntry;
use crate::model::records::interaction::Reference;
use crate::model::records::subject::{Subject, SubjectId};
use crate::model::records::workflow::Workflow;
use crate::policy::{Verdict, VisibilityCache};
use crate::store::{Reach, ReadTx};

/// The request for a subject, and the denial by which a site policy hides it.
type Hidden = (AccessRequest, Verdict);

impl ReadOnlyCall {
    /// The record, if it exists and the caller may see it. Hidden and absent look the same.
    pub fn require_visible<T: Target>(&mut self, lookup: Lookup<T>) -> Result<T> {
        let (record, missing) = match lookup {
            Lookup::Given(target) => return Ok(target),
            Lookup::Named { record: None, missing } => {
                return Err(missing.because("no such record is within the caller's reach"));
            }
            Lookup::Named { record: Some(record), missing } => (record, missing),
        };
        let (read, input) =
            record.read_request().ok_or_else(|| Error::internal("only a record can be named"))?;
        let request =
            self.state.situation.uncounted_request(read, record.resource_for(self.caller()), input)?;
        let verdict = self.rules().decide(self.caller(), &request)?;
        self.state.trail.note(request, &verdict);
        if !verdict.allowed {
            return Err(missing.because(format!("the record is hidden: {}", verdict.refusal(read).cause())));
        }
        if let Some((request, verdict)) = self.hidden_subject(record.about_subjects())? {
            self.state.trail.note(request, &verdict);
            let denial = verdict.refusal(Subject::READ);
            return Err(missing.because(format!("the record's subject is hidden: {}", denial.cause())));
        }
        Ok(record)
    }

    /// A test of which records the caller may see, for lists and results.
    pub fn visibility_filter<T: Record>(&self) -> Result<impl FnMut(&T) -> Result<bool>> {
        let mut cache = VisibilityCache::new(self.rules(), self.caller(), T::READ)?;
        Ok(move |record: &T| {
            let request =
                || self.state.situation.uncounted_request(T::READ, record.resource(), record.read_input());
            Ok(cache.passes(&record.facts(), request)?
                && self.hidden_subject(Record::about_subjects(record))?.is_none())
        })
    }

    /// Those of the records that the caller may see.
    pub fn visible<T: Record>(&self, records: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        let mut sees = self.visibility_filter::<T>()?;
        records
            .into_iter()
            .filter_map(|record| sees(&record).map(|seen| seen.then_some(record)).transpose())
            .collect()
    }

    /// The queue, less the entries whose subjects a site policy hides from the caller.
    pub fn visible_queue(&self) -> Result<Vec<QueueEntry>> {
        let mut visible = Vec::new();
        for entry in self.store()?.queue()? {
            if self.hidden_subject(Some(AboutSubjects::QueueEntry(&entry)))?.is_none() {
                visible.push(entry);
            }
        }
        Ok(visible)
    }

    pub(super) fn hidden_subject(&self, record: Option<AboutSubjects<'_>>) -> Result<Option<Hidden>> {
        match record {
            Some(record) if self.rules().site_may_forbid(self.caller(), Subject::READ)? => {
                hidden_subject(&self.state.situation, self.store()?, record)
            }
            _ => Ok(None),
        }
    }
}

impl Gate {
    /// Whether a site policy hides the workflow's subject from this caller.
    pub(crate) fn hides_subject_of(&self, workflow: &Workflow, caller: &Caller) -> Result<bool> {
        let caller = &self.with_facts(&*self.rules()?, caller, Subject::READ)?;
        let store = self.store().read()?;
        let conversation = store.conversation(&ConversationKey::of(caller))?.map(|(found, _)| found);
        let situation = Situation {
            conversation: Some(conversation.unwrap_or_default()),
            ..Situation::new(self.rules()?, Arc::new(caller.clone()), Time::now())
        };
        Ok(hidden_subject(&situation, &store, AboutSubjects::Workflow(workflow))?.is_some())
    }
}

/// Only a site's policies count here. The guardrails hide every subject from its owner's
/// colleagues, who may still have to answer an interaction about it.
fn hidden_subject(
    situation: &Situation,
    store: &ReadTx,
    record: AboutSubjects<'_>,
) -> Result<Option<Hidden>> {
    for (owner, id) in subjects_of(store, record)? {
        let facts = store.last_known_subject(owner.as_ref(), &id)?;
        let input = json!({"kind": facts.kind, "id": id});
        let request = situation.uncounted_request(Subject::READ, facts.resource(&id), input)?;
        if let Some(verdict) = situation.rules.denial_by_site(&situation.caller, &request)? {
            return Ok(Some((request, verdict)));
        }
    }
    Ok(None)
}

/// The owner and id of each subject that a record is about.
pub fn subjects_of(store: &ReadTx, record: AboutSubjects<'_>) -> Result<Vec<(Option<Account>, SubjectId)>> {
    let of_workflow = |workflow: &Workflow| Some((workflow.owner(), workflow.subject_id.clone()?));
    let interaction = match record {
        AboutSubjects::Workflow(workflow) => return Ok(of_workflow(workflow).into_iter().collect()),
        AboutSubjects::QueueEntry(entry) => return Ok(vec![(None, entry.subject_id.clone())]),
        AboutSubjects::Interaction(interaction) => interaction,
    };
    // The operator's interactions can be about anyone's workflow.
    let reach = interaction.actor.as_ref().map_or(Reach::Everything, |owner| Reach::Partition(Some(owner)));
    let mut subjects = Vec::new();
    for reference in interaction.references() {
        subjects.extend(match reference {
            Reference::Subject(id) => Some((interaction.actor.clone(), id)),
            Reference::Workflow(id) => store.workflow(reach, &id)?.as_ref().and_then(of_workflow),
        });
    }
    Ok(subjects)
}
