//! Decides audited calls again, and groups those whose decision would differ.

mod call;
pub mod definitions;

use std::collections::BTreeMap;
use std::fmt;

use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::Serialize;

use super::candidate::Judges;
use super::wording::{count, list, table};
use crate::base::error::Result;
use crate::gate::ReadOnlyGate;
use crate::model::identity::Caller;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::{Decision, PolicyName};
use crate::policy::Rulebook;
use crate::review::wording::some_of;
use crate::store::{AuditFilter, ReadTx};
use call::Change;
use definitions::Definitions;

const MOST_EXAMPLES: usize = 5;

/// A recorded request, decided again.
#[derive(Serialize, JsonSchema)]
pub struct Again {
    /// Null if that depends on a value that was kept only as a hash, or on a tool that has changed.
    pub allowed: Option<bool>,
    pub policies: Vec<PolicyName>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Replay {
    calls: usize,
    same: usize,
    pub flipped: usize,
    /// Calls whose decision needs a value or a record that was not kept, or a tool that has changed.
    pub undecidable: usize,
    /// The audit records of the first undecidable calls.
    undecidable_examples: Vec<i64>,
    /// The audit records of the undecidable calls, up to 1,000 for each reason.
    undecidable_because: BTreeMap<&'static str, Vec<i64>>,
    /// Calls that failed before any decision, and would again.
    undecided: usize,
    flips: Vec<Group>,
    #[serde(skip)]
    pub strict: bool,
}

#[derive(Serialize, JsonSchema)]
struct Group {
    #[serde(flatten)]
    flip: Flip,
    calls: usize,
    /// The audit records of its first calls.
    examples: Vec<i64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
struct Flip {
    /// What the calls would get now.
    now: Decision,
    action: String,
    /// Empty for actors without a tenant, and null for the operator.
    tenant: Option<String>,
    /// The policies that deny now; or those that denied then, or else those that permit now.
    policies: Vec<PolicyName>,
}

impl Again {
    pub fn of(rules: &Rulebook, caller: &Caller, question: &AccessRequest) -> Result<Self> {
        let verdict = rules.decide_recorded(caller, question)?;
        Ok(Self {
            allowed: verdict.as_ref().map(|verdict| verdict.allowed),
            policies: verdict.map(|verdict| verdict.names()).unwrap_or_default(),
        })
    }
}

/// Holds one record at a time.
pub fn replay(
    gate: &ReadOnlyGate,
    judges: &Judges<'_>,
    store: &ReadTx,
    filter: AuditFilter<'_>,
    progress: &ProgressBar,
) -> Result<Replay> {
    let mut replay = Replay::default();
    let mut groups: BTreeMap<Flip, (usize, Vec<i64>)> = BTreeMap::new();
    let mut definitions = BTreeMap::new();
    store.each_audit(filter, |record, decided| {
        let note = |calls: &mut usize, examples: &mut Vec<i64>| {
            *calls += 1;
            examples.extend((examples.len() < MOST_EXAMPLES).then_some(record.seq));
        };
        replay.calls += 1;
        let entry = &record.entry;
        let rules = judges.of(&entry.action);
        let compared = (entry.rule_set_hash.clone(), std::ptr::eq(rules, judges.site));
        let definitions = definitions.entry(compared).or_insert_with(|| Definitions::of(rules, store, entry));
        match call::change(gate, rules, store, entry, definitions, decided.unwrap_or_default())? {
            Change::Same => replay.same += 1,
            Change::Undecided => replay.undecided += 1,
            Change::Undecidable(why) => {
                note(&mut replay.undecidable, &mut replay.undecidable_examples);
                let records = replay.undecidable_because.entry(why).or_default();
                records.extend((records.len() < 1000).then_some(record.seq));
            }
            Change::Flipped(now, policies) => {
                let account = entry.identity.account();
                let tenant = account.map(|account| account.tenant_id().unwrap_or_default().to_owned());
                let flip = Flip { now, action: entry.action.clone(), tenant, policies };
                replay.flipped += 1;
                let (calls, examples) = groups.entry(flip).or_default();
                note(calls, examples);
            }
        }
        progress.inc(1);
        Ok(())
    })?;
    replay.flips =
        groups.into_iter().map(|(flip, (calls, examples))| Group { flip, calls, examples }).collect();
    Ok(replay)
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |Group { flip, calls, examples }: &Group| {
            let tenant = match flip.tenant.as_deref() {
                None => "(operator)",
                Some("") => "(none)",
                Some(tenant) => tenant,
            };
            let policies =
                if flip.policies.is_empty() { "(no permit)".to_owned() } else { list(&flip.policies) };
            vec![
                flip.now.to_string(),
                flip.action.clone(),
                tenant.to_owned(),
                policies,
                calls.to_string(),
                list(examples),
            ]
        };
        if !self.flips.is_empty() {
            let header = vec!["now", "action", "tenant", "policies", "calls", "audit records"];
            writeln!(f, "{}\n", table(header, self.flips.iter().map(row)))?;
        }
        let Self { same, flipped, undecidable, undecided, .. } = self;
        writeln!(
            f,
            "{}: {flipped} flipped, {same} the same, {undecidable} undecidable, {undecided} never decided.",
            count(self.calls, "call")
        )?;
        self.undecidable_because.iter().try_for_each(|(why, records)| {
            writeln!(f, "Undecidable, because {why}: audit records {}.", some_of(records))
        })
    }
}
