//! Each way in which an action can be allowed.
//!
//! For each kind of caller, the policies are partially evaluated with what is known of such a
//! caller. Each permit that can still match, with no forbid matching, is a way. What is left of the
//! policies is its conditions.

mod call;
mod callers;
mod ways;
mod words;

pub use ways::WhoCan;

use super::candidate::Judges;
use super::symbolic::call::CallPolicies;
use crate::base::error::{Error, Result};
use crate::base::spelling::suggestion;
use crate::model::catalog::Action;
use crate::model::records::ActionName;
use crate::policy::partial::RequestTypes;
use crate::policy::validate;
use call::OpenCall;
use callers::CallerKind;
use ways::{Refusal, Source, Way};

impl WhoCan {
    /// With a tenant, the accounts are that tenant's.
    pub fn new(judges: &Judges<'_>, name: &str, tenant: Option<&str>) -> Result<Self> {
        let catalog = &judges.site.catalog;
        let action = catalog.find(name).ok_or_else(|| {
            let hint = suggestion(name, catalog.actions().map(|action| &*action.name));
            Error::invalid(format!("there is no action named `{name}`{hint}"))
        })?;
        let decides_it =
            |other: &&Action| other.name != action.name && catalog.further_entry(other, name).is_some();
        let parents: Vec<_> = catalog.actions().filter(decides_it).collect();
        let mut found = Self {
            action: action.name.clone(),
            tenant: tenant.map(str::to_owned),
            ways: Vec::new(),
            never: Vec::new(),
            also_decided_in: parents.iter().map(|parent| parent.name.clone()).collect(),
            for_each_path: action.takes_paths,
            for_each: action.parts().filter(|part| *part != "path").collect(),
        };
        let schema = validate::schema(catalog)?;
        let types = RequestTypes::new(&schema)?;
        let policies = CallPolicies::of(judges.of(name), action)?;
        for caller in CallerKind::all(catalog) {
            let open = |direct| OpenCall::new(&types, (action, &policies), (caller, tenant), direct);
            let (direct, indirect) = (open(true)?, open(false)?);
            // Only a policy that reads `context.direct` tells the two apart.
            let mut open_parents = Vec::new();
            for &parent in parents.iter().filter(|_| !direct.asks_the_same_as(&indirect)) {
                let policies = CallPolicies::of(judges.of(&parent.name), parent)?;
                let call = OpenCall::new(&types, (parent, &policies), (caller, tenant), true)?;
                if call.with_further_requests(&policies)?.prospects().any(|(_, way)| way.is_ok()) {
                    open_parents.push(parent.name.clone());
                }
            }
            if let Err(causes) = found.add_ways(caller, &direct.with_further_requests(&policies)?, &[]) {
                found.add_refusal(caller, causes);
            }
            if !open_parents.is_empty() {
                let _ = found.add_ways(caller, &indirect, &open_parents);
            }
        }
        found.ways.sort_by_key(|way| !way.only_within.is_empty());
        Ok(found)
    }

    /// Adds the call's ways. If it has none, says why.
    fn add_ways(
        &mut self,
        caller: CallerKind,
        call: &OpenCall<'_>,
        within: &[ActionName],
    ) -> Result<(), Vec<Source>> {
        let mut causes = call.certain_refusals();
        if !causes.is_empty() {
            return Err(causes);
        }
        let mut has_way = false;
        for (permit, prospect) in call.prospects() {
            let conditions = match prospect {
                Ok(conditions) => conditions,
                Err(sources) => {
                    causes.retain(|cause| !sources.contains(cause));
                    causes.extend(sources);
                    continue;
                }
            };
            has_way = true;
            let is_same = |way: &&mut Way| {
                way.permit == *permit && way.conditions == conditions && way.only_within == within
            };
            match self.ways.iter_mut().find(is_same) {
                Some(way) => way.callers.push(caller),
                None => self.ways.push(Way {
                    callers: vec![caller],
                    permit: permit.clone(),
                    conditions,
                    only_within: within.to_vec(),
                }),
            }
        }
        if has_way { Ok(()) } else { Err(causes) }
    }

    fn add_refusal(&mut self, caller: CallerKind, causes: Vec<Source>) {
        match self.never.iter_mut().find(|refusal| refusal.causes == causes) {
            Some(refusal) => refusal.callers.push(caller),
            None => self.never.push(Refusal { callers: vec![caller], causes }),
        }
    }
}
