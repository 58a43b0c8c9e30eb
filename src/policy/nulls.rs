//! Nulls that Cedar's type of the input cannot show, and times that cannot be read. A policy that
//! comes to read one fails, and so denies.
//!
//! Leaving the argument out would not do: a forbid that first tests it with `has` would miss.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cedar_policy::{Policy, PolicySet};
use serde_json::{Value, json};

use super::input::readable_time;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::records::access::AccessRequest;
use crate::policy::Verdict;
use crate::policy::context_use::{ContextUse, chain};
use crate::policy::index::Slice;

/// Where each is, as attributes of `context`. A null within a list hides the whole list.
#[derive(Default)]
pub struct HiddenNulls<'a>(BTreeSet<Vec<&'a str>>);

impl<'a> HiddenNulls<'a> {
    pub fn of(action: &'a Action, asked: &AccessRequest) -> Self {
        let mut nulls = Self::default();
        // A built-in operation takes a null for an argument that was left out.
        if action.declaration.is_none() {
            nulls.find(&action.input_type, &asked.input, &mut vec!["input"]);
        }
        if let Some(item_type) = action.item_type().filter(|_| !asked.item.is_null()) {
            nulls.find(item_type, &asked.item, &mut vec!["item"]);
        }
        let is_unreadable =
            |name: &&str| asked.input[name].is_string() && readable_time(&asked.input[name]).is_none();
        nulls.0.extend(action.times().filter(is_unreadable).map(|name| vec!["times", name]));
        nulls
    }

    /// The policies, with an expression that fails in place of each that reads a hidden null.
    pub fn guard<'s>(&self, slice: &'s Slice) -> Result<Cow<'s, PolicySet>> {
        if self.0.is_empty() || !slice.context_use.has(ContextUse::RECORD_ID.and(ContextUse::TIMES)) {
            return Ok(Cow::Borrowed(&slice.policies));
        }
        let guarded = |policy: &Policy| {
            let mut tree = policy.to_json().map_err(Error::internal)?;
            if !tree.get_mut("conditions").is_some_and(|conditions| self.replace_reads(conditions)) {
                return Ok(policy.clone());
            }
            Policy::from_json(Some(policy.id().clone()), tree).map_err(Error::internal)
        };
        let policies = slice.policies.policies().map(guarded).collect::<Result<Vec<_>>>()?;
        PolicySet::from_policies(policies).map(Cow::Owned).map_err(Error::internal)
    }

    /// Gives each policy that failed on a null a reason that the caller can act on.
    pub fn explain(&self, mut verdict: Verdict) -> Verdict {
        for cited in &mut verdict.policies {
            let is_cause =
                |name: &String| cited.error.as_ref().is_some_and(|error| error.contains(name.as_str()));
            if let Some(name) =
                self.0.iter().map(|null| described(null)).filter(is_cause).max_by_key(String::len)
            {
                cited.reason = Some(format!("It cannot judge {name}."));
                cited.error = None;
            }
        }
        verdict
    }

    fn find(&mut self, cedar_type: &'a CedarType, value: &Value, path: &mut Vec<&'a str>) {
        match (cedar_type, value) {
            (CedarType::Opaque(_), _) => {}
            (_, Value::Null) => self.0.extend([path.clone()]),
            (CedarType::Set(item), Value::Array(items)) => {
                let mut within = Self::default();
                items.iter().for_each(|value| within.find(item, value, path));
                self.0.extend((!within.0.is_empty()).then(|| path.clone()));
            }
            (CedarType::Record(fields), Value::Object(object)) => {
                for field in fields {
                    // An optional attribute shows a null by being absent.
                    if let Some(value) =
                        object.get(&field.name).filter(|value| field.required || !value.is_null())
                    {
                        path.push(&field.name);
                        self.find(&field.cedar_type, value, path);
                        path.pop();
                    }
                }
            }
            (CedarType::OneOf(forms), value)
                if let Some(form) = forms.iter().find(|form| form.is_form_of(value)) =>
            {
                path.push(&form.name);
                self.find(&form.cedar_type, value, path);
                path.pop();
            }
            _ => {}
        }
    }

    /// Says whether it replaced any.
    fn replace_reads(&self, node: &mut Value) -> bool {
        if let Some(read) = chain(node) {
            // A record that is used whole holds the null. Testing that the record is there does not read it.
            let is_test = node.get("has").is_some();
            let reaches = |null: &&Vec<&str>| {
                null.iter().zip(&read).all(|(one, other)| *one == other.as_str())
                    && (read.len() >= null.len() || !is_test)
            };
            let Some(null) = self.0.iter().find(reaches) else { return false };
            *node = json!({".": {"left": {"Record": {}}, "attr": described(null)}});
            return true;
        }
        let children: Vec<_> = match node {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(members) => members.values_mut().collect(),
            _ => Vec::new(),
        };
        let mut replaced = false;
        for child in children {
            replaced |= self.replace_reads(child);
        }
        replaced
    }
}

fn described(null: &[&str]) -> String {
    let what = if null.starts_with(&["times"]) { "unreadable time" } else { "null" };
    format!("the {what} in context.{}", null.join("."))
}
