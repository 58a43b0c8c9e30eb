//! One schema in which the policies of two projects can both be asked.

use std::collections::HashMap;

use cedar_policy_core::ast::{Expr, Var};
use serde_json::Value;

use super::settings::are_comparable;
use crate::base::error::Result;
use crate::model::catalog::{Action, Catalog};
use crate::policy::syntax::{has, parse};
use crate::review::symbolic::slots;

pub struct MergedSchema {
    pub schema: Value,
    old: Value,
    new: Value,
}

impl MergedSchema {
    /// The new schema, with whatever else the old policies may name. A tool that has changed its
    /// groups is there twice, as it is and as it was.
    pub fn of(old_catalog: &Catalog, new_catalog: &Catalog) -> Result<Self> {
        let (old, new) = (slots::schema(old_catalog)?, slots::schema(new_catalog)?);
        let mut schema = new.clone();
        for (name, declared) in members(&old[""]["entityTypes"]) {
            let merged = &mut schema[""]["entityTypes"][name];
            if merged.is_null() {
                *merged = declared.clone();
            } else if let Some(Value::Array(known)) = merged.get_mut("enum") {
                let more = declared["enum"].as_array().into_iter().flatten().filter(|it| !known.contains(it));
                let more: Vec<_> = more.cloned().collect();
                known.extend(more);
            }
        }
        add_missing(&mut schema[""]["commonTypes"], &old[""]["commonTypes"]);
        for (name, declared) in members(&old[""]["actions"]) {
            let actions = &mut schema[""]["actions"];
            let Some((before, after)) = old_catalog.find(name).zip(new_catalog.find(name)) else {
                if actions[name].is_null() {
                    actions[name] = declared.clone();
                }
                continue;
            };
            if before.groups != after.groups {
                actions[as_it_was(name)] = declared.clone();
            }
            for (attribute, its_type) in
                members(context(&old, before)).filter(|_| are_comparable(before, after))
            {
                add_missing(&mut actions[name]["appliesTo"]["context"]["attributes"][attribute], its_type);
            }
        }
        Ok(Self { schema, old, new })
    }

    /// What makes the old policies, and the new, see a request as their own project would build it.
    pub fn substitutions(&self, old: &Action, new: &Action) -> Result<[HashMap<Expr, Expr>; 2]> {
        let lacking = |schema: &Value| -> HashMap<_, _> {
            let all = members(context(&self.schema, new));
            all.filter(|(name, _)| context(schema, new)[*name].is_null())
                .map(|(name, _)| (has(&Expr::var(Var::Context), name), Expr::val(false)))
                .collect()
        };
        let mut for_old = lacking(&self.old);
        if old.groups != new.groups {
            let action = |name: &str| parse(&format!("Action::{name:?}"));
            let before = action(&as_it_was(&old.name))?;
            for_old.extend([(Expr::var(Var::Action), before.clone()), (action(&old.name)?, before)]);
        }
        Ok([for_old, lacking(&self.new)])
    }
}

fn add_missing(merged: &mut Value, more: &Value) {
    match merged {
        Value::Null => merged.clone_from(more),
        Value::Object(known) => {
            members(more)
                .for_each(|(name, value)| add_missing(known.entry(name).or_insert(Value::Null), value));
        }
        _ => {}
    }
}

/// No tool's name holds a space.
fn as_it_was(name: &str) -> String {
    format!("{name} as it was")
}

fn context<'a>(schema: &'a Value, action: &Action) -> &'a Value {
    &schema[""]["actions"][&*action.name]["appliesTo"]["context"]["attributes"]
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
