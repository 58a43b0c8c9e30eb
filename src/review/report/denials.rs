//! The latest calls that were denied or held, each with why.

use super::denial_causes;
use crate::base::error::Result;
use crate::gate::ReadOnlyGate;
use crate::model::records::ActionName;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::{AuditRecord, Decision, Outcome, PolicyName};
use crate::policy::Citation;
use crate::policy::Rulebook;
use crate::review::answer::Answer;
use crate::review::candidate::Judges;
use crate::store::{AuditFilter, ReadTx};

const MOST_SHOWN: u32 = 50;

pub struct Denials {
    /// The denials and then the holds, each newest first.
    pub(super) shown: Vec<Denial>,
    /// Whether the trail holds more.
    pub(super) cut: bool,
}

pub(super) struct Denial {
    pub record: AuditRecord,
    /// Empty if nothing permits the call, or if it was refused by no policy, as for a stale pin.
    pub causes: Vec<Citation>,
    pub is_unpermitted: bool,
    /// The action that was refused, if the call only decided it on the way.
    pub further_action: Option<ActionName>,
    pub by_earlier_rules: bool,
}

impl Denials {
    pub(super) fn of_kind(&self, are_holds: impl std::borrow::Borrow<bool>) -> Vec<&Denial> {
        self.shown
            .iter()
            .filter(|denial| (denial.record.entry.decision == Decision::Held) == *are_holds.borrow())
            .collect()
    }

    /// `site` is the rules in force, even when the report is about a candidate.
    pub fn recent(gate: &ReadOnlyGate, site: &Rulebook) -> Result<Self> {
        let store = gate.read_store()?;
        let (mut records, mut cut) = (Vec::new(), false);
        for decision in [Decision::Deny, Decision::Held] {
            let filter = AuditFilter { decision: Some(decision), ..AuditFilter::default() };
            let latest = store.audit_records(filter, Some(MOST_SHOWN + 1), true)?;
            cut |= latest.len() > MOST_SHOWN as usize;
            records.extend(latest.into_iter().rev().take(MOST_SHOWN as usize));
        }
        let judges = Judges::new(gate, site)?;
        let unapproved = denial_causes::without_approvals(gate, site)?;
        let explained = |record: AuditRecord| {
            let refused = refused_request(&store, record.seq)?;
            Denial::new(record, refused, &judges, unapproved.as_ref())
        };
        Ok(Self { shown: records.into_iter().map(explained).collect::<Result<_>>()?, cut })
    }
}

impl Denial {
    /// `unapproved` is the rules less each forbid that asks for an approval.
    fn new(
        record: AuditRecord,
        refused: Option<AccessRequest>,
        judges: &Judges<'_>,
        unapproved: Option<&Rulebook>,
    ) -> Result<Self> {
        let entry = &record.entry;
        let rules = judges.of(&entry.action);
        let by_earlier_rules = entry.policy_set_hash.as_ref().is_some_and(|hash| *hash != rules.hash);
        let cause = entry.cause.as_deref();
        let mut causes: Vec<_> = entry.policies.iter().map(|id| as_recorded(id, cause)).collect();
        let mut is_unpermitted =
            causes.is_empty() && cause.is_some_and(|cause| cause.contains("no policy permits it"));

        let is_plain_denial = entry.decision == Decision::Deny && entry.outcome == Outcome::Forbidden;
        if let Some(unapproved) =
            unapproved.filter(|_| is_plain_denial && !by_earlier_rules && !causes.is_empty())
        {
            let caller = entry.identity.caller()?;
            let verdict = match (&refused, unapproved.catalog.find(&entry.action)) {
                (Some(refused), _) => unapproved.decide_recorded(&caller, refused)?,
                (None, Some(action)) => unapproved.certain_denial(&caller, action)?,
                (None, None) => None,
            };
            if let Some(denial) = verdict.filter(|verdict| !verdict.allowed) {
                causes.retain(|cause| denial.names().contains(&cause.id));
                is_unpermitted = denial.policies.is_empty();
            }
        }
        let further_action = refused.map(|refused| refused.action).filter(|action| **action != *entry.action);
        Ok(Self { causes, is_unpermitted, further_action, by_earlier_rules, record })
    }

    pub fn answer(&self) -> Answer {
        match (self.record.entry.decision, self.record.entry.outcome) {
            (Decision::Held, _) => Answer::NeedsApproval,
            (_, Outcome::NotFound) => Answer::NotFound,
            _ => Answer::Deny,
        }
    }
}

/// The request that ended the call. None if it was erased, or the call was refused without one.
fn refused_request(store: &ReadTx, seq: i64) -> Result<Option<AccessRequest>> {
    let filter =
        AuditFilter { after_seq: Some(seq - 1), before_seq: Some(seq + 1), ..AuditFilter::default() };
    let mut refused = None;
    store.each_audit(filter, |_, requests| {
        refused = requests.and_then(|mut requests| requests.pop()).filter(|last| !last.allowed);
        Ok(())
    })?;
    Ok(refused.map(|decided| decided.request))
}

/// The policy with the reason that it gave at the time, which the record's cause quotes.
fn as_recorded(id: &PolicyName, cause: Option<&str>) -> Citation {
    let quoted = cause.and_then(|cause| cause.split_once(&format!("`{id}`: ")));
    let reason = quoted.and_then(|(_, rest)| rest.split(" And by `").next());
    let reason = reason.and_then(|reason| reason.split(" The call is held as ").next());
    Citation { id: id.clone(), reason: reason.map(str::to_owned), error: None }
}
