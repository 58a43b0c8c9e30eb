//! What is true of every request that the gateway builds, though the schema cannot say it.
//! Without this a solver finds differences between policies that no caller could meet.

use std::collections::BTreeSet;

use cedar_policy::{EntityUid, Policy, PolicySet};
use percent_encoding::percent_decode_str;

use super::policies::requiring;
use crate::base::error::{Error, Result};
use crate::policy::index::PolicyIndex;

/// Each is a forbid of the requests that it leaves out.
pub struct Assumptions {
    pub real: Vec<Policy>,
    /// Tried in turn, to make an example easy to read.
    pub preferred: Vec<Policy>,
    /// Times to try an example at. A solver is slow to find one for a policy on the time of day.
    pub times: Vec<Policy>,
}

impl Assumptions {
    pub fn about(indexes: &[&PolicyIndex]) -> Result<Self> {
        let policies = indexes.iter().flat_map(|index| index.entries.iter().map(|entry| index.policy(entry)));
        Self::about_policies(policies.collect::<Result<Vec<_>>>()?)
    }

    pub fn about_policies<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Result<Self> {
        let spelt = BTreeSet::from_iter(policies.into_iter().flat_map(Policy::entity_literals));
        let mut real = read(include_str!("real.cedar"))?;
        for (present, account) in
            [("principal is Account", "principal"), ("resource has owner", "resource.owner")]
        {
            for fact in spelt.iter().filter_map(|uid| fact_about(uid, account)) {
                real.push(requiring(&format!("if {present} then {fact} else true"))?);
            }
        }
        let at = |time| requiring(&format!("context.now == datetime({time:?})"));
        let times = vec![at("2026-01-05T12:00:00Z")?, at("2026-01-05T03:00:00Z")?];
        Ok(Self { real, preferred: read(include_str!("preferred.cedar"))?, times })
    }
}

fn read(text: &str) -> Result<Vec<Policy>> {
    let set: PolicySet = text.parse().map_err(Error::internal)?;
    let mut policies: Vec<_> = set.policies().cloned().collect();
    policies.sort_by_key(|policy| policy.as_ref().loc().map(|place| place.start()));
    Ok(policies)
}

/// An account is in its own tenant alone, and its id is made of its tenant and user.
fn fact_about(uid: &EntityUid, account: &str) -> Option<String> {
    match (uid.type_name().basename(), uid.id().unescaped().split_once('/')) {
        ("Tenant", _) => Some(format!("({account} in {uid}) == ({account}.tenant == {uid})")),
        ("Account", Some((tenant, user))) => {
            let [tenant, user] = [tenant, user].map(|part| percent_decode_str(part).decode_utf8_lossy());
            let key = [&tenant, &user].map(|part| crate::model::identity::Account::escape(part)).join("/");
            if key != uid.id().unescaped() {
                return Some(format!("{account} != {uid}"));
            }
            let (tenant, user) = (tenant.escape_default(), user.escape_default());
            Some(format!(
                "({account} == {uid}) == ({account}.tenant == Tenant::\"{tenant}\" && {account}.user_id == \"{user}\")"
            ))
        }
        _ => None,
    }
}
