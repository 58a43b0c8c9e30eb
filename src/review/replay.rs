//! Decides audited requests again, and groups the calls whose decision would differ.

use std::collections::BTreeMap;
use std::fmt;

use indicatif::ProgressBar;
use schemars::JsonSchema;
use serde::Serialize;

use super::candidate::Judges;
use super::wording::{count, list, table};
use crate::error::Result;
use crate::identity::Caller;
use crate::policy::Rulebook;
use crate::records::access::AccessRequest;
use crate::records::audit::{AuditEntry, Decided, Decision, PolicyName};
use crate::store::{AuditFilter, ReadTx};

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
    /// Calls whose decision needs a hashed value, erased requests, or a tool that has changed.
    pub undecidable: usize,
    /// The audit records of the first undecidable calls.
    undecidable_examples: Vec<i64>,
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

enum Change {
    Same,
    Flipped(Flip),
    Undecidable,
    Undecided,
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
    judges: &Judges<'_>,
    store: &ReadTx,
    filter: AuditFilter<'_>,
    progress: &ProgressBar,
) -> Result<Replay> {
    let mut replay = Replay::default();
    let mut groups: BTreeMap<Flip, (usize, Vec<i64>)> = BTreeMap::new();
    store.each_audit(filter, |record, decided| {
        let note = |calls: &mut usize, examples: &mut Vec<i64>| {
            *calls += 1;
            examples.extend((examples.len() < MOST_EXAMPLES).then_some(record.seq));
        };
        replay.calls += 1;
        match change(judges, &record.entry, decided)? {
            Change::Same => replay.same += 1,
            Change::Undecided => replay.undecided += 1,
            Change::Undecidable => note(&mut replay.undecidable, &mut replay.undecidable_examples),
            Change::Flipped(flip) => {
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

/// A call flips at the first of its requests that does.
fn change(judges: &Judges<'_>, entry: &AuditEntry, decided: Option<Vec<Decided>>) -> Result<Change> {
    let (rules, caller) = (judges.of(&entry.action), entry.identity.caller()?);
    let decided = match (decided, entry.decision) {
        (Some(decided), _) if !decided.is_empty() => decided,
        (_, Decision::None) => return Ok(Change::Undecided),
        // With no request to ask again, only a denial of every such call settles it.
        (_, decision) => {
            let action = rules.catalog.find(&entry.action).filter(|_| decision == Decision::Deny);
            let denial = action.map(|action| rules.certain_denial(&caller, action)).transpose()?;
            return Ok(if denial.flatten().is_some() { Change::Same } else { Change::Undecidable });
        }
    };
    let mut change = Change::Same;
    for then in decided {
        let again = Again::of(rules, &caller, &then.request)?;
        let (now, policies) = match (then.allowed, again.allowed) {
            (true, Some(false)) => (Decision::Deny, again.policies),
            (false, Some(true)) if then.policies.is_empty() => (Decision::Allow, again.policies),
            (false, Some(true)) => (Decision::Allow, then.policies),
            (_, Some(_)) => continue,
            (_, None) => {
                change = Change::Undecidable;
                continue;
            }
        };
        let tenant = caller.account().map(|account| account.tenant_id().unwrap_or_default().to_owned());
        return Ok(Change::Flipped(Flip { now, action: entry.action.clone(), tenant, policies }));
    }
    Ok(change)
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
        if *undecidable > 0 {
            writeln!(f, "The first undecidable audit records: {}.", list(&self.undecidable_examples))?;
        }
        Ok(())
    }
}
