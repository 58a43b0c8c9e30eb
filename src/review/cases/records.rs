//! The records of a file of tests, as the further requests of a case find them.

use serde_json::Value;

use super::format::Suite;
use crate::base::error::Result;
use crate::gate::ReadOnlyGate;
use crate::model::catalog::Action;
use crate::model::identity::Caller;
use crate::model::records::access::{Resource, ResourceType};
use crate::model::records::usage::Usage;
use crate::review::sample;
use crate::review::steps::{Found, Records};

pub struct SuiteRecords<'a> {
    pub gate: &'a ReadOnlyGate,
    pub suite: &'a Suite,
    /// The name of the call's own record.
    pub record: Option<&'a String>,
    pub used_before: Usage,
    pub caller: &'a Caller,
}

impl SuiteRecords<'_> {
    /// The record that states this id, or else the only one that has it by default.
    fn find(&self, is_it: impl Fn(&Resource) -> bool) -> Option<&String> {
        let names = self
            .suite
            .records
            .keys()
            .filter(|name| self.suite.record(name).is_ok_and(|record| is_it(&record)));
        let names: Vec<_> = names.collect();
        let states_its_id = names.iter().find(|name| self.suite.records[**name].id.is_some());
        states_its_id.or(names.first().filter(|_| names.len() == 1)).copied()
    }
}

impl Records for SuiteRecords<'_> {
    fn named(&self, kind: ResourceType, id: &str) -> Option<Resource> {
        // Each partition numbers its own subjects, so their Cedar ids hold the owner.
        let wanted = sample::record(kind, self.caller.account(), Some(id)).ok()?;
        let name = self.find(|record| record.facts.resource_type() == kind && record.id == wanted.id)?;
        self.suite.record(name).ok()
    }

    fn subjects_behind(&self, record: &Resource) -> Result<Option<Vec<Found>>> {
        let name = self.record.or_else(|| self.find(|other| other == record));
        let subject = name.and_then(|name| self.suite.records.get(name)?.subject.as_ref());
        let subject = subject.map(|name| self.suite.record(name)).transpose()?;
        Ok(Some(subject.map(|resource| Found { resource, is_known: true }).into_iter().collect()))
    }

    fn used_before(&self) -> Option<Usage> {
        Some(self.used_before.clone())
    }

    /// A case may leave out arguments that a real call needs. Those that it gives then stay as they are.
    fn parsed(&self, action: &Action, input: Value) -> Value {
        self.gate.parsed_input(self.caller, &action.name, input.clone()).unwrap_or(input)
    }
}
