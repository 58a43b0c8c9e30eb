//! Which labels and counters the policies behind a denial read.

use std::collections::BTreeSet;

use cedar_policy::Effect;

use super::context_use::context_paths;
use super::rulebook::Rulebook;
use super::verdict::Verdict;
use crate::base::error::Result;
use crate::model::identity::Caller;
use crate::model::records::access::AccessRequest;

#[derive(Default)]
pub struct Read {
    labels: BTreeSet<String>,
    /// A policy reads the labels without naming any.
    every_label: bool,
    pub counters: BTreeSet<String>,
    pub destination: bool,
}

impl Read {
    pub fn has_label(&self, name: &str) -> bool {
        self.every_label || self.labels.contains(name)
    }
}

impl Rulebook {
    /// Where nothing permits the request, any permit may be the one that nearly did.
    pub fn read_by_denial(&self, caller: &Caller, asked: &AccessRequest, denial: &Verdict) -> Result<Read> {
        let slice = self.slice(caller, self.action(&asked.action)?)?;
        let deciding = slice.policies.policies().filter(|policy| match &denial.policies[..] {
            [] => policy.effect() == Effect::Permit,
            cited => cited.iter().any(|citation| *citation.id == *AsRef::<str>::as_ref(policy.id())),
        });
        let mut read = Read::default();
        for policy in deciding {
            let named =
                policy.entity_literals().into_iter().filter(|uid| uid.type_name().basename() == "Label");
            let named: Vec<_> = named.map(|uid| uid.id().unescaped().to_owned()).collect();
            for path in context_paths(policy)? {
                match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                    ["history", "labels"] => read.every_label |= named.is_empty(),
                    ["usage", counter] => drop(read.counters.insert(counter.to_owned())),
                    ["destination", ..] => read.destination = true,
                    _ => {}
                }
            }
            read.labels.extend(named);
        }
        Ok(read)
    }
}
