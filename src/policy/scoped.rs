//! Finds the policies that validate cleanly against only the actions in their scope.
//!
//! Cedar checks each policy for every action of its schema, and a site can have thousands of both.
//! For any other action a policy's scope is false, so nothing more of it would be checked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cedar_policy::{PolicyId, Schema, ValidationMode, Validator};

use super::index::{Entry, PolicyIndex};
use crate::base::error::{Error, Result};
use crate::model::catalog::{Catalog, SchemaText};

/// Making a schema costs about as much as checking a few policies for this many actions.
const ACTIONS_TOGETHER: usize = 8;

#[derive(Default)]
struct Batch<'a> {
    /// By their places in the catalog.
    actions: BTreeSet<usize>,
    entries: Vec<&'a Entry>,
}

/// The others, for the whole schema to say what is wrong with them.
pub fn doubtful<'a>(index: &PolicyIndex, entries: &[&'a Entry], catalog: &Catalog) -> Result<Vec<&'a Entry>> {
    let schema = catalog.schema_text();
    let mut members: HashMap<&str, Vec<usize>> = HashMap::new();
    for (place, (action, _)) in schema.actions.iter().enumerate() {
        let names = action.groups.iter().map(String::as_str).chain([&*action.name]);
        names.for_each(|name| members.entry(name).or_default().push(place));
    }
    let mut by_scope: BTreeMap<_, Vec<_>> = BTreeMap::new();
    entries.iter().for_each(|entry| by_scope.entry(entry.named_actions()).or_default().push(*entry));
    let mut batches: Vec<Batch<'a>> = Vec::new();
    for (named, entries) in by_scope {
        let actions: BTreeSet<usize> = match named {
            Some(names) => names.iter().filter_map(|name| members.get(&**name)).flatten().copied().collect(),
            None => (0..schema.actions.len()).collect(),
        };
        match batches.last_mut().filter(|batch| batch.actions.len() + actions.len() <= ACTIONS_TOGETHER) {
            Some(batch) => {
                batch.actions.extend(actions);
                batch.entries.extend(entries);
            }
            None => batches.push(Batch { actions, entries }),
        }
    }
    let mut doubtful = Vec::new();
    for batch in batches {
        let policies = index.set_of(batch.entries.iter().copied())?;
        let result = Validator::new(batch.schema(index, catalog, &schema)?)
            .validate(&policies, ValidationMode::Strict);
        let remarked = result.validation_errors().map(|error| error.policy_id());
        let remarked: HashSet<&PolicyId> =
            remarked.chain(result.validation_warnings().map(|warning| warning.policy_id())).collect();
        for entry in batch.entries {
            doubtful.extend(remarked.contains(index.policy(entry)?.id()).then_some(entry));
        }
    }
    Ok(doubtful)
}

impl Batch<'_> {
    fn schema(&self, index: &PolicyIndex, catalog: &Catalog, whole: &SchemaText<'_>) -> Result<Schema> {
        let mut declared = BTreeMap::new();
        for entry in &self.entries {
            let literals = index.policy(entry)?.entity_literals();
            let named = literals.iter().filter(|uid| uid.type_name().basename() == "Action");
            for action in named.filter_map(|uid| catalog.find(uid.id().unescaped())) {
                declared.entry(&action.name).or_insert_with(|| action.cedar_name_only());
            }
        }
        let in_scope = self.actions.iter().map(|place| &whole.actions[*place]);
        declared.extend(in_scope.map(|(action, text)| (&action.name, text.clone())));
        let text = whole.shared.clone() + &String::from_iter(declared.into_values());
        Ok(Schema::from_cedarschema_str(&text).map_err(Error::internal)?.0)
    }
}
