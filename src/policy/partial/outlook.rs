//! What the policies say to a request that is only partly known. No call is decided here.

use std::collections::BTreeSet;

use cedar_policy::{
    Authorizer, Decision, Effect, Entities, Policy, PolicyId, PolicySet, Request,
    RestrictedExpression as Expression,
};

use super::variants::{self, Unknown};
use crate::base::error::{Error, ErrorCode, Result};
use crate::model::identity::Caller;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::PolicyName;
use crate::policy::context_use::ContextUse;
use crate::policy::decide::{self, Citation, Verdict};
use crate::policy::input::{Hashes, HiddenNulls};
use crate::policy::{Rulebook, request};

pub enum Outlook {
    /// The same whatever the unknown parts are.
    Certain(Verdict),
    /// These policies can answer either way.
    Open(Vec<PolicyName>),
}

/// Which policies have a say in a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    All,
    SiteForbids,
}

/// What one variant of a request comes to.
struct Partial {
    allowed: Option<bool>,
    /// The policies that match, and those that fail to evaluate.
    matching: BTreeSet<PolicyId>,
    failing: BTreeSet<PolicyId>,
    undecided: BTreeSet<PolicyId>,
}

impl Rulebook {
    /// Decides a request from the audit trail. None if the answer depends on a value that was kept
    /// only as a hash, or if the request no longer fits the catalog.
    pub fn decide_recorded(&self, caller: &Caller, asked: &AccessRequest) -> Result<Option<Verdict>> {
        if self.catalog.find(&asked.action).is_none() {
            return Ok(None);
        }
        match self.outlook(caller, asked, Unknown::default(), Counted::All) {
            Ok(Outlook::Certain(verdict)) => Ok(Some(verdict)),
            Err(error) if error.code() != ErrorCode::InvalidInput => Err(error),
            _ => Ok(None),
        }
    }

    /// A value that was kept only as a hash is unknown too, and so is a history or a total that the
    /// request does not have.
    pub fn outlook(
        &self,
        caller: &Caller,
        asked: &AccessRequest,
        unknown: Unknown,
        counted: Counted,
    ) -> Result<Outlook> {
        let action = self.action(&asked.action)?;
        let slice = self.policy_index.slice(caller.account(), action)?;
        let nulls = if unknown.input { HiddenNulls::default() } else { HiddenNulls::of(action, asked) };
        let guarded = nulls.guard(&slice)?;
        let site_forbids;
        let policies = match counted {
            Counted::All => &*guarded,
            Counted::SiteForbids => {
                let rest = PolicyId::new("(no site policy forbids it)");
                let rest = Policy::parse(Some(rest), "permit (principal, action, resource);")
                    .map_err(Error::internal)?;
                let forbids =
                    slice.policies.policies().filter(|policy| slice.site_forbids.contains(policy.id()));
                site_forbids =
                    PolicySet::from_policies(forbids.cloned().chain([rest])).map_err(Error::internal)?;
                &site_forbids
            }
        };
        let built = request::build(caller, action, asked, Hashes::Unknown)?;
        let reads = |part| slice.context_use.has(part);
        let unknown = Unknown {
            history: reads(ContextUse::HISTORY) && (unknown.history || asked.history.is_none()),
            ..unknown
        };
        let lacks_usage = reads(ContextUse::USAGE)
            && action.is_counted_for(caller)
            && (unknown.circumstances
                || unknown.input
                || action.counters().any(|it| !asked.usage.contains_key(&it.name)));
        if unknown == Unknown::default() && !lacks_usage && !asked.has_hashes() {
            return decide::evaluate(&built.0, policies, &built.1)
                .map(|verdict| Outlook::Certain(nulls.explain(verdict)));
        }
        let now = (!unknown.circumstances).then(|| Expression::new_datetime(asked.now.to_string()));
        let usage = request::usage(action, &asked.usage)?.filter(|_| !lacks_usage);
        let known: Vec<_> = [("now", &now), ("usage", &usage)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .collect();
        let each: Vec<_> = policies.policies().cloned().collect();
        let variants = variants::of(built, action, unknown, &each)?;
        let partials = variants.iter().map(|variant| Partial::of(variant, policies, &known));
        Outlook::over(&partials.collect::<Result<Vec<_>>>()?, policies)
    }
}

impl Partial {
    /// The time and the usage, if they are known, are given in a second step.
    fn of(
        (request, entities): &(Request, Entities),
        policies: &PolicySet,
        known: &[(&str, &Expression)],
    ) -> Result<Self> {
        let mut response = Authorizer::new().is_authorized_partial(request, policies, entities);
        let mut failing: BTreeSet<_> = response.definitely_errored().cloned().collect();
        if !known.is_empty() {
            response = response
                .reauthorize_with_bindings(known.iter().copied(), &Authorizer::new(), entities)
                .map_err(Error::internal)?;
            failing.extend(response.definitely_errored().cloned());
        }
        let decision = response.decision().map(|decision| decision == Decision::Allow);
        let allowed = if failing.is_empty() { decision } else { Some(false) };
        let undecided = response.nontrivial_residuals().filter(|_| allowed.is_none());
        Ok(Self {
            allowed,
            matching: response.definitely_satisfied().map(|policy| policy.id().clone()).collect(),
            failing,
            undecided: undecided.map(|policy| policy.id().clone()).collect(),
        })
    }
}

impl Outlook {
    fn over(partials: &[Partial], policies: &PolicySet) -> Result<Self> {
        let first = partials.first().ok_or_else(|| Error::internal("a request has at least one variant"))?;
        let permits =
            |id: &PolicyId| policies.policy(id).is_some_and(|policy| policy.effect() == Effect::Permit);
        if let Some(allowed) =
            first.allowed.filter(|_| partials.iter().all(|other| other.allowed == first.allowed))
        {
            let settling = first.matching.iter().filter(|id| permits(id) == allowed).chain(&first.failing);
            let mut cited =
                settling.map(|id| Citation::of(id, policies, None)).collect::<Result<Vec<_>>>()?;
            cited.sort();
            return Ok(Self::Certain(Verdict { allowed, policies: cited }));
        }
        let always = |id: &PolicyId| partials.iter().all(|partial| partial.matching.contains(id));
        let is_permitted = first.matching.iter().any(|id| permits(id) && always(id));
        let open: BTreeSet<_> = partials
            .iter()
            .flat_map(|partial| partial.matching.iter().chain(&partial.failing).chain(&partial.undecided))
            .filter(|id| !(always(id) || is_permitted && permits(id)))
            .collect();
        open.into_iter().map(|id| AsRef::<str>::as_ref(id).parse()).collect::<Result<_>>().map(Self::Open)
    }
}
