//! Proves the invariants for every request, or finds a request that breaks one.

use std::time::Duration;

use cedar_policy::{Effect, Policy};

use super::candidate::Folder;
use super::proofs::{Counterexample, Proof, ProofStatus, Proofs};
use super::symbolic::{Among, RequestKind, Search, covering, permit_all};
use super::{invariants, listing, outside, warnings};
use crate::error::{Error, Result};
use crate::policy::{Rulebook, validate};

/// Where a site keeps its own invariants. A candidate set of policies cannot replace them.
pub const SITE_INVARIANTS: &str = ".animus/invariants";

pub fn prove(rules: &Rulebook, site_invariants: &Folder, timeout: Duration) -> Result<Proofs> {
    let (policy_index, schema) = (&rules.policy_index, validate::schema(&rules.catalog)?);
    let invariants = invariants::read(site_invariants, &rules.catalog)?;
    if let Some(problem) = warnings::absent_entities(&invariants, &schema)?.first() {
        return Err(Error::invalid(format!("{}:{}: {}", problem.file, problem.line, problem.message)));
    }
    let mut search = Search::start(&schema, &[policy_index, &invariants], timeout)?;
    let listed = listing::policies(&invariants)?.into_iter();
    let mut proofs: Vec<_> =
        listed.map(|listed| Proof::new(listed.id, listed.reason, ProofStatus::Vacuous)).collect();
    let reason = "No policy or invariant fails to evaluate, for any request.".to_owned();
    let mut errors = Proof::new("no-policy-errors".parse()?, Some(reason), ProofStatus::Proved);
    for problem in warnings::absent_entities(policy_index, &schema)? {
        errors.status = ProofStatus::Violated;
        errors.problems.push(format!("{}:{}: {}", problem.file, problem.line, problem.message));
    }

    for kind in RequestKind::all(&rules.catalog) {
        // The commands that mend a site's policies are decided without them.
        let builtin_policies_only =
            kind.action.declaration.is_some_and(|declaration| declaration.builtin_policies_only);
        let deciding = policy_index
            .entries
            .iter()
            .filter(|entry| !builtin_policies_only || policy_index.files[entry.file].builtin);
        let policies = covering(policy_index, deciding, kind.action)?;
        let mut claims = covering(&invariants, &invariants.entries, kind.action)?;
        let fallible = search.fallible(kind, &policies)?;
        for policy in fallible.iter().copied().chain(search.fallible(kind, &claims)?) {
            errors.violated(kind, || {
                let example = search.failure(kind, policy)?;
                Counterexample::of(example, std::slice::from_ref(policy), false)
            })?;
        }
        let enforced = Search::as_enforced(&policies, &fallible)?;

        // One query settles all the forbids, unless one of them is broken.
        claims.retain(|claim| claim.effect() == Effect::Forbid);
        claims.push(permit_all()?);
        let forbids_hold = !search.finds(kind, &enforced, &claims, Among::All)?;

        let round = Round { kind, policies: &policies, enforced: &enforced, forbids_hold };
        for (entry, proof) in invariants.entries.iter().zip(&mut proofs) {
            // The built-in invariants hold without any assumption about what the gateway builds.
            let among = if invariants.files[entry.file].builtin { Among::All } else { Among::Real };
            if entry.covers(kind.action) {
                round.check(&mut search, invariants.policy(entry)?, among, proof)?;
            }
        }
    }
    proofs.push(errors);
    Ok(Proofs {
        invariants: proofs,
        request_types: RequestKind::all(&rules.catalog).count(),
        outside_isolation_proof: outside::shared_upstreams(rules),
        outside: outside::outside_the_proof(rules),
    })
}

/// The policies that decide one kind of request.
struct Round<'a> {
    kind: RequestKind<'a>,
    policies: &'a [Policy],
    /// The same policies, as the solver is to see them.
    enforced: &'a [Policy],
    forbids_hold: bool,
}

impl Round<'_> {
    fn check(&self, search: &mut Search, claim: &Policy, among: Among, proof: &mut Proof) -> Result<()> {
        let (kind, is_forbid) = (self.kind, claim.effect() == Effect::Forbid);
        let everything = [permit_all()?];
        // What a forbid lets through, or what a permit asks for.
        let stated = if is_forbid { vec![permit_all()?, claim.clone()] } else { vec![claim.clone()] };
        let (matches, breaks): ([&[Policy]; 2], [&[Policy]; 2]) = match is_forbid {
            true => ([&everything, &stated], [self.enforced, &stated]),
            false => ([&stated, &[]], [&stated, self.enforced]),
        };
        if proof.status == ProofStatus::Vacuous && search.finds(kind, matches[0], matches[1], Among::Real)? {
            proof.status = ProofStatus::Proved;
        }
        if is_forbid && self.forbids_hold || !search.finds(kind, breaks[0], breaks[1], among)? {
            return Ok(());
        }
        proof.violated(kind, || {
            let example = search.example(kind, breaks[0], breaks[1], among)?;
            example.iter().try_for_each(|example| example.confirm(&stated, !is_forbid).map(drop))?;
            Counterexample::of(example, self.policies, is_forbid)
        })
    }
}
