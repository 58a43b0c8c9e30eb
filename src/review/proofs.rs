//! What `prove` found.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::real_call::{RealCall, UNCONFIRMED};
use super::symbolic::call::CallVerdict;
use super::symbolic::{Example, RequestKind};
use super::view::RequestView;
use super::wording::some_of;
use super::wording::{count, indented, list};
use crate::base::error::{Error, Result};
use crate::base::newtypes::closed_set;
use crate::gate::ReadOnlyGate;
use crate::model::records::ActionName;
use crate::model::records::audit::PolicyName;
use crate::policy::Rulebook;
use crate::policy::Verdict;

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
    /// Everything that the proof does not cover, in sentences.
    pub outside: Vec<String>,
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
    /// The further request that is denied, if the call's own is allowed.
    further: Option<RequestView>,
    /// What the gateway's authorizer says to the call.
    verdict: Verdict,
    /// Null if no real call was found for it. It counts all the same.
    real_call: Option<RealCall>,
}

impl Proofs {
    /// `policies` is the folder that the rules came from, if not the project's own.
    pub fn add_real_calls(&mut self, gate: &ReadOnlyGate, rules: &Arc<Rulebook>, policies: Option<&Path>) {
        for example in self.invariants.iter_mut().filter_map(|proof| proof.counterexample.as_mut()) {
            example.real_call =
                RealCall::like(&example.request, gate, &[(rules, example.verdict.allowed)], policies);
        }
    }

    pub fn failure(&self) -> Option<Error> {
        let failed: Vec<_> =
            self.invariants.iter().filter(|proof| proof.status != ProofStatus::Proved).collect();
        (!failed.is_empty())
            .then(|| Error::conflict(format!("not proved: {}", list(failed.iter().map(|proof| &proof.id)))))
    }
}

impl Proof {
    pub fn new(id: PolicyName, reason: Option<String>, status: ProofStatus) -> Self {
        Self { id, reason, status, actions: BTreeSet::new(), counterexample: None, problems: Vec::new() }
    }

    /// Only the first violation is shown, as a readable example takes several queries.
    pub fn violated(
        &mut self,
        kind: RequestKind<'_>,
        example: impl FnOnce() -> Result<Counterexample>,
    ) -> Result<()> {
        self.status = ProofStatus::Violated;
        self.actions.insert(kind.action.name.clone());
        if self.counterexample.is_none() {
            self.counterexample = Some(example()?);
        }
        Ok(())
    }

    /// What a person needs to see of a proof that failed.
    pub fn evidence(&self) -> String {
        let mut lines = self.problems.clone();
        if self.status == ProofStatus::Vacuous && lines.is_empty() {
            lines.push("It matches no request, so it checks nothing.".to_owned());
        }
        if let Some(Counterexample { request, further, verdict, real_call }) = &self.counterexample {
            lines.push(format!("Violated for {}.", some_of(&Vec::from_iter(&self.actions))));
            lines.push(format!(
                "The authorizer {} this request:",
                if verdict.allowed { "allows" } else { "denies" }
            ));
            lines.extend(verdict.policies.iter().map(|policy| format!("  by {policy}")));
            lines.push(
                real_call.as_ref().map_or_else(|| format!("{request}{UNCONFIRMED}"), ToString::to_string),
            );
            lines.extend(
                further.iter().map(|further| format!("The denial is of this further request:\n{further}")),
            );
        }
        lines.join("\n")
    }
}

impl Counterexample {
    /// `confirm` decides the example with the gateway's own authorizer.
    pub fn of(
        example: Option<Example>,
        confirm: impl FnOnce(&Example) -> Result<CallVerdict>,
    ) -> Result<Self> {
        let example =
            example.ok_or_else(|| Error::internal("the solver found a violation, then no example of it"))?;
        let CallVerdict { verdict, further } = confirm(&example)?;
        Ok(Self { request: example.view()?, further, verdict, real_call: None })
    }
}

impl fmt::Display for Proofs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (proved, failed): (Vec<_>, Vec<_>) =
            self.invariants.iter().partition(|it| it.status == ProofStatus::Proved);
        let (invariants, types) =
            (count(self.invariants.len(), "invariant"), count(self.request_types, "request type"));
        writeln!(f, "{} of {invariants} proved, over {types}.\n", proved.len())?;
        for proof in failed.into_iter().chain(proved) {
            let reason = proof.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            write!(
                f,
                "{:<9} {}{reason}\n{}",
                proof.status.to_string(),
                proof.id,
                indented(proof.evidence())
            )?;
        }
        writeln!(f, "\nOutside the proof:")?;
        self.outside.iter().try_for_each(|sentence| writeln!(f, "- {sentence}"))
    }
}
