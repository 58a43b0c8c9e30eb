//! A label's `when`, read as a permit of its own.

use std::collections::{BTreeMap, HashSet};
use std::sync::OnceLock;

use cedar_policy::PolicySet;

use super::context_use::ContextUse;
use super::index::Slice;
use super::source::PolicyFile;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::model::catalog::Catalog;
use crate::model::records::conversation::LabelName;

/// They are parsed when a call first needs one.
#[derive(Default)]
pub struct Conditions(OnceLock<Result<BTreeMap<LabelName, Slice>>>);

impl Conditions {
    pub fn of(&self, label: &LabelName, catalog: &Catalog) -> Result<Option<&Slice>> {
        let parsed = || files(catalog).map(|(name, file)| Ok((name.clone(), parse(&file)?))).collect();
        Ok(self.0.get_or_init(parsed).as_ref().map_err(Clone::clone)?.get(label))
    }
}

/// Each label's condition as a policy on the actions that may set it.
pub fn files(catalog: &Catalog) -> impl Iterator<Item = (&LabelName, PolicyFile)> {
    catalog.labels().iter().filter_map(|(name, rule)| {
        let when = rule.when.as_ref()?;
        let setters = catalog.actions().filter(|action| action.memory.labels.contains(name));
        let setters: Vec<_> = setters.map(|action| format!("Action::{:?}", &*action.name)).collect();
        let text =
            format!("permit (principal, action in [{}], resource) when {{\n{when}\n}};", setters.join(", "));
        let file =
            PolicyFile { name: format!("labels.{name}.when").into(), text: text.into(), builtin: false };
        (!setters.is_empty()).then_some((name, file))
    })
}

fn parse(file: &PolicyFile) -> Result<Slice> {
    let policies = PolicySet::from_str_with_depth_limit(&file.text, limits::POLICY_DEPTH.max)
        .map_err(Error::internal)?;
    let context_use = policies.policies().map(ContextUse::of).fold(ContextUse::default(), ContextUse::and);
    Ok(Slice { policies, context_use, site_forbids: HashSet::new() })
}
