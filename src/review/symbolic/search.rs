//! Looks for a request that tells two sets of policies apart.

use std::time::Duration;

use cedar_policy::{Context, Effect, EvalResult, Policy, PolicySet, Request, Schema};
use cedar_policy_symcc::Env;

use super::assumptions::Assumptions;
use super::policies::{evaluates, guarded, numbered, permit_all, policy};
use super::request_kind::RequestKind;
use super::slots::{SLOT, Slot};
use super::solver::Solver;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::policy::entities::uid;
use crate::policy::index::PolicyIndex;
use crate::policy::{Verdict, decide};
use crate::review::view::RequestView;

pub struct Search {
    solver: Solver,
    assumptions: Assumptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Among {
    /// Every request that the schema admits.
    All,
    /// Those that the gateway could build.
    Real,
}

pub struct Example(Env);

impl Search {
    /// `indexes` hold every policy that will be asked about. `timeout` is for each query.
    pub fn start(schema: &Schema, indexes: &[&PolicyIndex], timeout: Duration) -> Result<Self> {
        Ok(Self { solver: Solver::start(schema, timeout)?, assumptions: Assumptions::about(indexes)? })
    }

    /// From now on, only these policies will be asked about.
    pub fn narrow_to(&mut self, policies: &[Policy]) -> Result<()> {
        Assumptions::about_policies(policies).map(|assumptions| self.assumptions = assumptions)
    }

    /// Whether some request is allowed by `inner` and not by `outer`.
    pub fn finds(
        &mut self,
        kind: RequestKind<'_>,
        inner: &[Policy],
        outer: &[Policy],
        among: Among,
    ) -> Result<bool> {
        let outer = numbered(outer)?;
        let mut finds = |narrowing: &[Policy]| {
            Ok::<_, Error>(
                self.solver.outside(kind, &numbered(inner.iter().chain(narrowing))?, &outer)?.is_some(),
            )
        };
        Ok(match among {
            Among::All => finds(&[])?,
            Among::Real => kind.occurs() && finds(&[])? && finds(&self.assumptions.real)?,
        })
    }

    /// A request that `inner` allows and `outer` does not, as ordinary a one as there is.
    pub fn example(
        &mut self,
        kind: RequestKind<'_>,
        inner: &[Policy],
        outer: &[Policy],
        among: Among,
    ) -> Result<Option<Example>> {
        if among == Among::Real && !kind.occurs() {
            return Ok(None);
        }
        let Assumptions { real, preferred, times } = &self.assumptions;
        let timed = |policy: &Policy| {
            policy.to_string().contains(".toTime") || policy.to_string().contains(".toDate")
        };
        let reads_the_time = among == Among::Real && inner.iter().chain(outer).any(timed);
        let outer = numbered(outer)?;
        let mut find = |narrowing: &[&Policy]| {
            let inner = numbered(inner.iter().chain(narrowing.iter().copied()))?;
            Ok::<_, Error>(self.solver.outside(kind, &inner, &outer)?.map(Example))
        };
        let mut narrowing: Vec<_> = real.iter().collect();

        // Most queries end at the proof that there is none, so that comes first unless it is slow.
        let any = if reads_the_time { None } else { Some(find(&[])?) };
        if let Some(None) = any {
            return Ok(None);
        }
        let mut best = None;
        for time in times {
            best = find(&[&narrowing[..], &[time]].concat())?;
            if best.is_some() {
                narrowing.push(time);
                break;
            }
        }
        let Some(mut best) = best.map_or_else(|| find(&narrowing), |best| Ok(Some(best)))? else {
            return Ok(any.flatten().filter(|_| among == Among::All));
        };
        if let Some(plainest) = find(&narrowing.iter().copied().chain(preferred).collect::<Vec<_>>())? {
            return Ok(Some(plainest));
        }
        for preference in preferred {
            narrowing.push(preference);
            match find(&narrowing)? {
                Some(plainer) => best = plainer,
                None => drop(narrowing.pop()),
            }
        }
        Ok(Some(best))
    }

    /// Those of the policies whose evaluation fails for some real request.
    pub fn fallible<'a>(&mut self, kind: RequestKind<'_>, policies: &'a [Policy]) -> Result<Vec<&'a Policy>> {
        let mut fallible = Vec::new();
        for each in policies {
            if !self.solver.never_errors(kind, each)?
                && self.finds(
                    kind,
                    &[permit_all()],
                    &[policy(Effect::Permit, evaluates(each))],
                    Among::Real,
                )?
            {
                fallible.push(each);
            }
        }
        Ok(fallible)
    }

    /// A request for which the policy's evaluation fails.
    pub fn failure(&mut self, kind: RequestKind<'_>, fallible: &Policy) -> Result<Option<Example>> {
        self.example(kind, &[permit_all()], &[policy(Effect::Permit, evaluates(fallible))], Among::Real)
    }

    /// Policies under which Cedar, which skips a policy that fails, decides as the gateway does,
    /// which denies. Each permit first evaluates the fallible policies, and so fails with them.
    pub fn as_enforced(policies: &[Policy], fallible: &[&Policy]) -> Vec<Policy> {
        guarded(policies, &Vec::from_iter(fallible.iter().copied().map(evaluates)))
    }
}

impl Example {
    /// What the gateway's own authorizer says to it.
    pub fn decide(&self, policies: &[Policy]) -> Result<Verdict> {
        let policies = PolicySet::from_policies(policies.iter().cloned()).map_err(Error::internal)?;
        decide::evaluate(&self.0.request, &policies, &self.0.entities)
    }

    /// As [`Self::decide`], where the solver has said what the answer is.
    pub fn confirm(&self, policies: &[Policy], allowed: bool) -> Result<Verdict> {
        self.agree(self.decide(policies)?, allowed)
    }

    pub(super) fn agree(&self, verdict: Verdict, allowed: bool) -> Result<Verdict> {
        if verdict.allowed != allowed {
            return Err(Error::internal(format!(
                "the authorizer and the solver disagree on:\n{}",
                self.view()?
            )));
        }
        Ok(verdict)
    }

    pub fn view(&self) -> Result<RequestView> {
        let mut view = RequestView::new(&self.0.request, &self.0.entities)?;
        view.context.retain(|name, _| !name.starts_with(SLOT));
        Ok(view)
    }

    /// The further request in this slot, if the call makes it.
    pub fn further_view(&self, slot: &Slot<'_>) -> Result<Option<RequestView>> {
        let Env { request, entities } = &self.0;
        let Some(EvalResult::Record(further)) = request.context().and_then(|context| context.get(&slot.name))
        else {
            return Ok(None);
        };
        let (Some(principal), Some(EvalResult::EntityUid(resource))) =
            (request.principal(), further.get("resource"))
        else {
            return Err(Error::internal("a further request has a principal and a resource"));
        };
        let alone = Request::builder()
            .principal(principal.clone())
            .action(uid("Action", &slot.action.name)?)
            .resource(resource.clone())
            .context(Context::empty());
        let context = RequestView::new(request, entities)?.context[&slot.name]["context"].take();
        Ok(Some(RequestView {
            context: json::object(context, "a context")?,
            ..RequestView::new(&alone.build(), entities)?
        }))
    }
}
