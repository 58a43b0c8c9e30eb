//! The actions that decide the records in an upstream's results.

use std::sync::Arc;

use serde_json::Value;

use super::{Action, Catalog, UpstreamTool};
use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::{Access, ActionMemory, Hints, Offer, lazy};
use crate::model::config::upstream::records::{Place, RecordName, RecordType};
use crate::model::config::upstream::{Tenancy, Upstream, UpstreamName};
use crate::model::records::access::ResourceType;

/// The group of every `<upstream>.see.<Type>`.
pub const RESULT_GROUP: &str = "animus.result";
/// The group of what an upstream with `records` offers, and its settings neither filter nor exempt.
pub const UNDECLARED_GROUP: &str = "animus.undeclared-result";

pub fn record_action(server: &UpstreamName, record: &RecordName) -> String {
    format!("{server}.see.{record}")
}

pub(super) fn resources(upstream: &Upstream) -> &'static [ResourceType] {
    match upstream.tenancy {
        Tenancy::Partitioned => &[ResourceType::Partition, ResourceType::Project],
        Tenancy::Tenant => &[ResourceType::Tenant, ResourceType::Project],
        Tenancy::Shared => &[ResourceType::SharedUpstream],
    }
}

impl UpstreamTool {
    /// The types of record in its results, and where each is.
    pub fn records(&self) -> impl Iterator<Item = (&RecordName, &RecordType, &Place)> {
        let all = self.upstream.records.iter().filter(|_| self.offer == Offer::Tool);
        all.filter_map(|(name, record)| Some((name, record, record.places.get(&self.name)?)))
    }

    pub fn is_filtered(&self) -> bool {
        self.records().next().is_some()
    }

    /// Whether its result is one record, and no list of them.
    pub fn gives_one_record(&self) -> bool {
        let outermost = self.records().map(|(.., place)| &place.at).min_by_key(|at| at.len());
        outermost.is_some_and(|at| {
            !at.split('/').any(|step| step == "*")
                && self.records().all(|(.., place)| place.at.starts_with(&**at))
        })
    }

    pub(super) fn is_undeclared(&self) -> bool {
        let names: &[&str] = match self.offer {
            Offer::Elicitation => return false,
            Offer::Tool => &[&self.name],
            Offer::Prompt => &["prompts"],
            Offer::Completion => &["prompts", "resources"],
            _ => &["resources"],
        };
        let is_exempt = names.iter().any(|name| self.upstream.unfiltered.contains(*name));
        !self.upstream.records.is_empty() && !self.is_filtered() && !is_exempt
    }
}

impl Catalog {
    pub(super) fn add_record_actions(&mut self, server: &UpstreamName, upstream: &Upstream) -> Result<()> {
        for (name, record) in &upstream.records {
            let action = record_action(server, name);
            self.check_free(&action)?;
            self.upstream_places.insert(action.clone(), self.upstream.len());
            self.upstream.push(Action {
                name: action.parse()?,
                description: format!("See a {name}, or one of its fields, in a result."),
                groups: vec![RESULT_GROUP.to_owned()],
                access: Access::Read,
                resources: resources(upstream),
                hints: Hints { destructive: false, idempotent: true, open_world: false },
                offer: None,
                takes_paths: false,
                takes_destinations: false,
                item_type: None,
                record_type: Some(Arc::new(CedarType::of_shape(&record.attributes))),
                memory: ActionMemory::default(),
                declaration: None,
                input_schema: lazy(Object::new),
                output_schema: lazy(|| None),
                input_type: lazy(|| CedarType::Record(Vec::new())),
            });
        }
        Ok(())
    }

    pub fn has_records(&self) -> bool {
        self.servers.iter().any(|server| !server.settings.records.is_empty())
    }

    /// A warning for each action that is denied because nothing says what its results hold.
    pub fn undeclared_results(&self) -> Vec<String> {
        let undeclared = self.upstream.iter().filter(|action| action.is_in(UNDECLARED_GROUP));
        let warning = |action: &Action| {
            format!(
                "upstream `{}` has `records`, and neither an `in` nor `unfiltered` names `{}`, so it is denied",
                action.family(),
                action.name
            )
        };
        undeclared.map(warning).collect()
    }
}

/// Changes an output schema so that it allows a result with any member or item taken out.
pub(super) fn allow_removals(schema: &mut Object) {
    const NEEDING: [&str; 12] = [
        "required",
        "minItems",
        "minProperties",
        "contains",
        "minContains",
        "dependentRequired",
        "dependentSchemas",
        "dependencies",
        "not",
        "if",
        "prefixItems",
        "unevaluatedProperties",
    ];
    schema.retain(|keyword, _| !NEEDING.contains(&&**keyword));
    if let Some(forms) = schema.remove("oneOf") {
        schema.entry("anyOf").or_insert(forms);
    }
    for (keyword, value) in schema {
        let inner: Vec<&mut Value> = match (&**keyword, value) {
            ("const" | "enum" | "default" | "examples", _) => Vec::new(),
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().collect()
            }
            (_, Value::Array(forms)) => forms.iter_mut().collect(),
            (_, one) => vec![one],
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(allow_removals);
    }
}
