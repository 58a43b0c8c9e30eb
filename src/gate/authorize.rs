//! Loading is authorizing: the only way to get the proof that a handler needs.

use serde_json::Value;

use super::context::Cx;
use super::operation::{Lookup, Operation, Record, Target};
use crate::error::{Error, Result};
use crate::json;
use crate::policy::{Sieve, Verdict};
use crate::records::question::{PathFacts, Question, Resource};

/// Proof that Cedar allowed this operation with this input on this target.
#[must_use]
pub struct Authorized<O: Operation> {
    pub input: O::Input,
    pub target: O::Target,
    _proof: Permit,
}

/// Proof that Cedar allowed one question. Only [`Cx::require`] makes one.
#[must_use]
pub struct Permit(());

impl Cx<'_> {
    /// Finds the target, hides it if the caller may not see it, and decides the operation.
    /// Handlers call this for whatever they do that another action names.
    pub fn authorize<O: Operation>(&mut self, input: O::Input) -> Result<Authorized<O>> {
        let input = O::complete(self, input)?;
        let seen = json::value(&input)?;
        let direct = self.trail.begin(&seen);
        let lookup = O::locate(self, &input)?;
        // For the read action itself an allow is already the proof of sight.
        if let Lookup::Named { record: Some(record), .. } = &lookup
            && record.sight().is_some_and(|(read, _)| read == O::DECLARATION.name)
            && self.approval.is_none()
        {
            let question =
                self.question(O::DECLARATION.name, record.resource_for(self.caller), seen.clone(), direct)?;
            let verdict = self.rules.decide(self.caller, &question)?;
            if verdict.allowed
                && let Lookup::Named { record: Some(target), .. } = lookup
            {
                self.trail.note(question, &verdict);
                return Ok(Authorized { input, target, _proof: Permit(()) });
            }
        }
        let target = self.reveal(lookup)?;
        let question = self.question(O::DECLARATION.name, target.resource_for(self.caller), seen, direct)?;
        Ok(Authorized { _proof: self.settle(question)?, input, target })
    }

    /// Authorizes and runs another operation as part of this call.
    pub fn perform<O: Operation>(&mut self, input: O::Input) -> Result<O::Output> {
        let call = self.authorize::<O>(O::normalize(input, self.caller)?)?;
        O::run(self, call)
    }

    /// Decides another operation on a target that is already in hand.
    pub fn also<O: Operation>(&mut self, input: &O::Input, target: &O::Target) -> Result<()> {
        self.decide_indirectly(O::DECLARATION.name, target.resource_for(self.caller), json::value(input)?)
    }

    pub(super) fn decide_indirectly(&mut self, action: &str, resource: Resource, input: Value) -> Result<()> {
        self.settle(self.question(action, resource, input, false)?).map(drop)
    }

    /// Decides the called action itself, for a handler whose input has no Rust type.
    pub fn require(&mut self, resource: Resource, input: Value, path: Option<PathFacts>) -> Result<Permit> {
        self.trail.begin(&input);
        let question = Question { path, ..self.question(&self.call.tool, resource, input, true)? };
        self.settle(question)
    }

    /// The record, if it exists and the caller may see it. Hidden and absent look the same.
    pub fn reveal<T: Target>(&mut self, lookup: Lookup<T>) -> Result<T> {
        let (record, missing) = match lookup {
            Lookup::Given(target) => return Ok(target),
            Lookup::Named { record: None, missing } => {
                return Err(missing.because("no such record is within the caller's reach"));
            }
            Lookup::Named { record: Some(record), missing } => (record, missing),
        };
        let (read, input) = record.sight().ok_or_else(|| Error::internal("only a record can be named"))?;
        let question = self.question(read, record.resource_for(self.caller), input, false)?;
        let verdict = self.rules.decide(self.caller, &question)?;
        self.trail.note(question, &verdict);
        if !verdict.allowed {
            return Err(missing.because(format!("the record is hidden: {}", verdict.refusal(read).cause())));
        }
        Ok(record)
    }

    /// A test of which records the caller may see, for lists and results.
    pub fn sight<T: Record>(&self) -> Result<impl FnMut(&T) -> Result<bool>> {
        let mut sieve = Sieve::new(&self.rules, self.caller, T::READ)?;
        Ok(move |record: &T| {
            sieve.passes(&record.facts(), || {
                self.question(T::READ, record.resource(), record.read_input(), false)
            })
        })
    }

    /// Those of the records that the caller may see.
    pub fn visible<T: Record>(&self, records: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        let mut sees = self.sight::<T>()?;
        records
            .into_iter()
            .filter_map(|record| sees(&record).map(|seen| seen.then_some(record)).transpose())
            .collect()
    }

    /// A question without an approval: no approval makes a hidden record visible.
    fn question(&self, action: &str, resource: Resource, input: Value, direct: bool) -> Result<Question> {
        Ok(Question {
            action: action.parse()?,
            resource,
            input,
            direct,
            now: self.now,
            approval: None,
            path: None,
        })
    }

    fn settle(&mut self, question: Question) -> Result<Permit> {
        let question =
            Question { approval: self.approval.as_ref().map(|given| given.approval.clone()), ..question };
        let verdict: Verdict = self.rules.decide(self.caller, &question)?;
        let refusal = (!verdict.allowed).then(|| verdict.refusal(&question.action));
        let wanted = if verdict.allowed { None } else { self.approvers(&question)? };
        self.trail.note(question, &verdict);
        match (refusal, wanted) {
            (None, _) => Ok(Permit(())),
            (Some(refusal), None) => Err(refusal),
            (Some(refusal), wanted) => {
                // An approval is for the whole call, so a batch stops here and is rolled back.
                self.trail.approvers = wanted;
                Err(refusal.fatal())
            }
        }
    }
}
