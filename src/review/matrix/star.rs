//! The policies that could give another call of a cell's kind another answer.

use std::collections::BTreeSet;

use crate::base::error::Result;
use crate::model::identity::Caller;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::PolicyName;
use crate::policy::Rulebook;
use crate::policy::partial::{Outlook, Unknown};
use crate::review::answer;
use crate::review::steps::{self, NoRecords, Step};

/// Empty if every call of this caller's on a record of this owner's gets the same answer.
pub fn depends_on(rules: &Rulebook, caller: &Caller, plain: AccessRequest) -> Result<Vec<PolicyName>> {
    let agent = caller.calling_agent().is_some();
    // Nobody makes a record for another owner, so there is no other such call to try.
    let record = rules.action(&plain.action)?.named_record().is_some()
        || plain.resource.facts.owner() == caller.account();
    let unknown = Unknown { input: true, record, circumstances: true, history: true, agent, approver: false };
    let mut open = BTreeSet::new();
    let mut is_held = false;
    // Whether only checks of what is visible have been open so far.
    let mut is_about_sight = true;
    for step in steps::possible(rules, caller, Step::own(plain, unknown), &mut NoRecords)? {
        let known = open.len();
        let denial = match step.outlook(rules, caller)? {
            Outlook::Certain(verdict) if verdict.allowed => continue,
            Outlook::Certain(verdict) => Some(verdict),
            Outlook::Open(policies) => {
                open.extend(policies);
                None
            }
        };
        let may_hold = !step.is_sight() && rules.may_hold(caller, rules.action(&step.request.action)?);
        let approved =
            may_hold.then(|| answer::approved(&step, caller).outlook(rules, caller)).transpose()?;
        let is_never_allowed = match approved {
            Some(Outlook::Open(policies)) => {
                open.extend(policies);
                false
            }
            Some(Outlook::Certain(verdict)) => !verdict.allowed,
            None => true,
        };
        match denial {
            // What is always denied is refused, whether or not its record is visible.
            Some(_) if is_never_allowed && step.is_certain && !is_held => {
                return Ok(if is_about_sight { Vec::new() } else { open.into_iter().collect() });
            }
            Some(_) if !is_never_allowed && (step.is_certain || is_held) => is_held = true,
            Some(verdict) => open.extend(verdict.names()),
            None => {}
        }
        is_about_sight &= step.is_sight() || open.len() == known;
    }
    Ok(open.into_iter().collect())
}
