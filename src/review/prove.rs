//! Proves the invariants for every request, or finds a request that breaks one.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use cedar_policy::{Effect, Policy};
use schemars::JsonSchema;
use serde::Serialize;

use super::candidate::Folder;
use super::symbolic::{Among, Example, RequestKind, Search, covering, permit_all};
use super::view::RequestView;
use super::wording::{count, indented, list};
use super::{invariants, listing, warnings};
use crate::error::{Error, Result};
use crate::newtypes::closed_set;
use crate::policy::{Rulebook, Verdict, validate};
use crate::records::audit::PolicyName;
use crate::records::question::{ActionName, ResourceType};

/// Where a site keeps its own invariants. A candidate set of policies cannot replace them.
pub const SITE_INVARIANTS: &str = ".animus/invariants";

closed_set! {
    pub ProofStatus {
        Proved = "proved",
        Violated = "violated",
        /// It matches no request, so it would hold whatever the policies were.
        Vacuous = "vacuous",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Proofs {
    pub invariants: Vec<Proof>,
    /// How many combinations of principal type, action and resource type were covered.
    pub request_types: usize,
    /// Upstream servers whose data the gateway does not partition.
    pub outside_isolation_proof: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Proof {
    pub id: PolicyName,
    pub reason: Option<String>,
    pub status: ProofStatus,
    /// The actions for which it is violated.
    pub actions: BTreeSet<ActionName>,
    pub counterexample: Option<Counterexample>,
    /// Why it is violated, where there is no single request to show.
    pub problems: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Counterexample {
    request: RequestView,
    /// What the gateway's authorizer says to the request.
    verdict: Verdict,
}

pub fn prove(rules: &Rulebook, site_invariants: &Folder, patience: Duration) -> Result<Proofs> {
    let (library, schema) = (&rules.library, validate::schema(&rules.catalog)?);
    let invariants = invariants::read(site_invariants, &rules.catalog)?;
    if let Some(problem) = warnings::absent_entities(&invariants, &schema)?.first() {
        return Err(Error::invalid(format!("{}:{}: {}", problem.file, problem.line, problem.message)));
    }
    let mut search = Search::start(&schema, &[library, &invariants], patience)?;
    let listed = listing::policies(&invariants)?.into_iter();
    let mut proofs: Vec<_> =
        listed.map(|listed| Proof::new(listed.id, listed.reason, ProofStatus::Vacuous)).collect();
    let reason = "No policy or invariant fails to evaluate, for any request.".to_owned();
    let mut errors = Proof::new("no-policy-errors".parse()?, Some(reason), ProofStatus::Proved);
    for problem in warnings::absent_entities(library, &schema)? {
        errors.status = ProofStatus::Violated;
        errors.problems.push(format!("{}:{}: {}", problem.file, problem.line, problem.message));
    }

    for kind in RequestKind::all(&rules.catalog) {
        let policies = covering(library, &library.entries, kind.action)?;
        let claims = covering(&invariants, &invariants.entries, kind.action)?;
        let fallible = search.fallible(kind, &policies)?;
        for policy in fallible.iter().copied().chain(search.fallible(kind, &claims)?) {
            let example =
                errors.counterexample.is_none().then(|| search.failure(kind, policy)).transpose()?;
            let shown = example
                .flatten()
                .map(|example| Counterexample::of(&example, std::slice::from_ref(policy), false));
            errors.violated(kind, shown.transpose()?);
        }
        let enforced = Search::as_enforced(&policies, &fallible)?;

        // One query settles all the forbids, unless one of them is broken.
        let mut forbids: Vec<_> =
            claims.into_iter().filter(|claim| claim.effect() == Effect::Forbid).collect();
        forbids.push(permit_all()?);
        let forbids_hold = search.example(kind, &enforced, &forbids, Among::All)?.is_none();

        for (entry, proof) in
            invariants.entries.iter().zip(&mut proofs).filter(|(entry, _)| entry.covers(kind.action))
        {
            let claim = invariants.policy(entry)?;
            let is_forbid = claim.effect() == Effect::Forbid;
            let (everything, alone) = ([permit_all()?], [claim.clone()]);
            let all_but = [permit_all()?, claim.clone()];
            if proof.status == ProofStatus::Vacuous {
                let (inner, outer): (&[Policy], &[Policy]) =
                    if is_forbid { (&everything, &all_but) } else { (&alone, &[]) };
                if search.finds(kind, inner, outer)? {
                    proof.status = ProofStatus::Proved;
                }
            }
            if is_forbid && forbids_hold {
                continue;
            }
            // The built-in invariants hold without any assumption about what the gateway builds.
            let among = if invariants.files[entry.file].builtin { Among::All } else { Among::Real };
            let (inner, outer): (&[Policy], &[Policy]) =
                if is_forbid { (&enforced, &all_but) } else { (&alone, &enforced) };
            if let Some(example) = search.example(kind, inner, outer, among)? {
                _ = example.confirm(if is_forbid { &all_but } else { &alone }, !is_forbid)?;
                proof.violated(kind, Some(Counterexample::of(&example, &policies, is_forbid)?));
            }
        }
    }
    proofs.push(errors);
    let shared =
        rules.catalog.actions().filter(|action| action.resources.contains(&ResourceType::SharedUpstream));
    Ok(Proofs {
        invariants: proofs,
        request_types: RequestKind::all(&rules.catalog).count(),
        outside_isolation_proof: shared.map(|action| action.family().to_owned()).collect(),
    })
}

impl Proofs {
    pub fn failure(&self) -> Option<Error> {
        let failed: Vec<_> =
            self.invariants.iter().filter(|proof| proof.status != ProofStatus::Proved).collect();
        (!failed.is_empty())
            .then(|| Error::conflict(format!("not proved: {}", list(failed.iter().map(|proof| &proof.id)))))
    }
}

impl Proof {
    fn new(id: PolicyName, reason: Option<String>, status: ProofStatus) -> Self {
        Self { id, reason, status, actions: BTreeSet::new(), counterexample: None, problems: Vec::new() }
    }

    fn violated(&mut self, kind: RequestKind<'_>, counterexample: Option<Counterexample>) {
        self.status = ProofStatus::Violated;
        self.actions.insert(kind.action.name.clone());
        self.counterexample = self.counterexample.take().or(counterexample);
    }

    /// What a person needs to see of a proof that failed.
    pub fn evidence(&self) -> String {
        let mut lines = self.problems.clone();
        if self.status == ProofStatus::Vacuous {
            lines.push("It matches no request, so it checks nothing.".to_owned());
        }
        if let Some(Counterexample { request, verdict }) = &self.counterexample {
            lines.push(format!("Violated for {}.", list(&self.actions)));
            lines.push(format!(
                "The authorizer {} this request:",
                if verdict.allowed { "allows" } else { "denies" }
            ));
            lines.extend(verdict.policies.iter().map(|policy| format!("  by {policy}")));
            lines.push(request.to_string());
        }
        lines.join("\n")
    }
}

impl Counterexample {
    fn of(example: &Example, policies: &[Policy], allowed: bool) -> Result<Self> {
        Ok(Self { request: example.view()?, verdict: example.confirm(policies, allowed)? })
    }
}

impl fmt::Display for Proofs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for proof in &self.invariants {
            let reason = proof.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            write!(
                f,
                "{:<9} {}{reason}\n{}",
                proof.status.to_string(),
                proof.id,
                indented(proof.evidence())
            )?;
        }
        let proved = self.invariants.iter().filter(|proof| proof.status == ProofStatus::Proved).count();
        let invariants = count(self.invariants.len(), "invariant");
        writeln!(
            f,
            "\n{proved} of {invariants} proved, over {}.",
            count(self.request_types, "request type")
        )?;
        if !self.outside_isolation_proof.is_empty() {
            writeln!(
                f,
                "Outside the isolation proof, as all tenants share them: {}.",
                list(&self.outside_isolation_proof)
            )?;
        }
        Ok(())
    }
}
