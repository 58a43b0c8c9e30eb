//! Proves the invariants for every call, or finds a call that breaks one.

use std::time::Duration;

use cedar_policy::{Effect, Policy, Schema};

use super::candidate::Folder;
use super::progress;
use super::proofs::{Counterexample, Proof, ProofStatus, Proofs};
use super::symbolic::call::{ALL_FURTHER, CallPolicies, CallVerdict};
use super::symbolic::{Among, RequestKind, Search, covering, permit_all, slots};
use super::{invariants, listing, outside, warnings};
use crate::base::error::{Error, Result};
use crate::model::catalog::Catalog;
use crate::model::config::Project;
use crate::policy::{Rulebook, validate};

pub fn prove(
    rules: &Rulebook,
    project: &Project,
    site_invariants: &Folder,
    timeout: Duration,
) -> Result<Proofs> {
    let (policy_index, schema) = (&rules.policy_index, validate::schema(&rules.catalog)?);
    let invariants = invariants::read(site_invariants, &rules.catalog)?;
    if let Some(problem) = warnings::absent_entities(&invariants, &schema)?.first() {
        return Err(Error::invalid(format!("{}:{}: {}", problem.file, problem.line, problem.message)));
    }
    // The built-in invariants hold of each request alone, which is quicker to prove.
    let of_calls = match invariants.files.iter().all(|file| file.builtin) {
        true => None,
        false => Some(Schema::from_json_value(slots::schema(&rules.catalog)?).map_err(Error::internal)?),
    };
    let mut search =
        Search::start(of_calls.as_ref().unwrap_or(&schema), &[policy_index, &invariants], timeout)?;
    let listed = listing::policies(&invariants)?.into_iter();
    let mut proofs: Vec<_> =
        listed.map(|listed| Proof::new(listed.id, listed.reason, ProofStatus::Vacuous)).collect();
    let reason = "No policy or invariant fails to evaluate, for any request.".to_owned();
    let mut errors = Proof::new("no-policy-errors".parse()?, Some(reason), ProofStatus::Proved);
    for problem in warnings::absent_entities(policy_index, &schema)? {
        errors.status = ProofStatus::Violated;
        errors.problems.push(format!("{}:{}: {}", problem.file, problem.line, problem.message));
    }

    for kind in progress::shown(RequestKind::all(&rules.catalog), "Proving") {
        let call = CallPolicies::of(rules, kind.action)?;
        let policies = &call.own;
        let mut claims = covering(&invariants, &invariants.entries, kind.action)?;
        let fallible = search.fallible(kind, policies)?;
        for policy in fallible.iter().copied().chain(search.fallible(kind, &claims)?) {
            errors.violated(kind, || {
                let example = search.failure(kind, policy)?;
                Counterexample::of(example, |example| {
                    Ok(CallVerdict {
                        verdict: example.confirm(std::slice::from_ref(policy), false)?,
                        further: None,
                    })
                })
            })?;
        }
        let enforced = Search::as_enforced(policies, &fallible);

        // One query settles all the forbids, unless one of them is broken.
        claims.retain(|claim| claim.effect() == Effect::Forbid);
        claims.push(permit_all());
        let forbids_hold = !search.finds(kind, &enforced, &claims, Among::All)?;

        let round =
            InvariantCheck { catalog: &rules.catalog, kind, call: &call, enforced: &enforced, forbids_hold };
        for (entry, proof) in invariants.entries.iter().zip(&mut proofs) {
            // The built-in invariants hold without any assumption about what the gateway builds.
            let among = if invariants.files[entry.file].builtin { Among::All } else { Among::Real };
            if entry.covers(kind.action) {
                round.check(&mut search, invariants.policy(entry)?, among, proof)?;
            }
        }
    }
    for (id, why) in warnings::blind_spots(&invariants, rules)? {
        for proof in proofs.iter_mut().filter(|it| *it.id == *id && it.status != ProofStatus::Violated) {
            proof.status = ProofStatus::Vacuous;
            proof.problems.push(format!("{why}."));
        }
    }
    proofs.push(errors);
    Ok(Proofs {
        invariants: proofs,
        request_types: RequestKind::all(&rules.catalog).count(),
        outside_isolation_proof: outside::shared_upstreams(rules),
        outside: outside::outside_the_proof(rules, project),
    })
}

/// The policies that decide one kind of request.
struct InvariantCheck<'a> {
    catalog: &'a Catalog,
    kind: RequestKind<'a>,
    call: &'a CallPolicies<'a>,
    /// The policies of the call's own request, as the solver is to see them.
    enforced: &'a [Policy],
    forbids_hold: bool,
}

impl InvariantCheck<'_> {
    fn check(&self, search: &mut Search, claim: &Policy, among: Among, proof: &mut Proof) -> Result<()> {
        let (kind, is_forbid) = (self.kind, claim.effect() == Effect::Forbid);
        let everything = [permit_all()];
        // What a forbid lets through, or what a permit asks for.
        let stated = if is_forbid { vec![permit_all(), claim.clone()] } else { vec![claim.clone()] };
        let matches: [&[Policy]; 2] = if is_forbid { [&everything, &stated] } else { [&stated, &[]] };
        if proof.status == ProofStatus::Vacuous {
            let of_parts = if among == Among::Real {
                slots::about_paths(self.catalog, kind.action)?
            } else {
                Vec::new()
            };
            if search.finds(kind, &[matches[0], &of_parts].concat(), matches[1], among)? {
                proof.status = ProofStatus::Proved;
            }
        }
        // A further request can only refuse a call, so a forbid that holds without them holds.
        if is_forbid && self.forbids_hold {
            return Ok(());
        }
        let (allowing, assumptions) = match among {
            Among::All => (self.enforced.to_vec(), Vec::new()),
            Among::Real => (
                self.call.allowing(self.enforced, ALL_FURTHER),
                slots::assumptions(self.catalog, kind.action)?,
            ),
        };
        let (inner, outer) = if is_forbid { (&allowing, &stated) } else { (&stated, &allowing) };
        let inner = [&inner[..], &assumptions].concat();
        if !search.finds(kind, &inner, outer, among)? {
            return Ok(());
        }
        proof.violated(kind, || {
            Counterexample::of(search.example(kind, &inner, outer, among)?, |example| {
                let _ = example.confirm(&stated, !is_forbid)?;
                self.call.confirm(example, &|_| among == Among::Real, is_forbid)
            })
        })
    }
}
