//! A site's own groups, labels and counters, as they apply to each action.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::arguments::values_at;
use super::cedar_type::CedarType;
use super::{Action, Audience, Catalog, Gap, Offer, lazy};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::newtypes::ClosedSet;
use crate::base::spelling::suggestion;
use crate::model::config::history::{CounterRule, CounterScope, LabelRule, Members};
use crate::model::config::{GateConfig, Project};
use crate::model::identity::{Caller, Surface};
use crate::model::records::ActionName;
use crate::model::records::conversation::LabelName;
use crate::model::records::usage::{Amount, CounterName, Usage};

pub(super) struct Site {
    pub groups: BTreeMap<ActionName, Members>,
    pub labels: BTreeMap<LabelName, LabelRule>,
    pub counters: BTreeMap<CounterName, Arc<CounterRule>>,
    /// Each upstream, with what the names of its tools start with.
    prefixes: Vec<(String, String)>,
    pub has_api: bool,
    pub has_builtin_tools: bool,
    pub has_tenant_audit: bool,
    pub has_tenant_rules: bool,
    pub facts: Option<Arc<CedarType>>,
}

#[derive(Default)]
pub struct ActionMemory {
    /// Whether its context has `history.labels`.
    pub sees_labels: bool,
    /// The labels that it sets, or may.
    pub labels: Vec<LabelName>,
    /// All of the site's, since its context has each.
    pub counters: Vec<Counter>,
    /// Whether a call of it may count against a whole tenant.
    pub counts_for_tenant: bool,
    /// The type of `context.facts`, if the site has any.
    pub facts: Option<Arc<CedarType>>,
}

pub struct Counter {
    pub name: CounterName,
    pub rule: Arc<CounterRule>,
    counts_the_action: bool,
}

impl Site {
    pub fn of(config: &GateConfig) -> Self {
        let prefixes =
            config.upstreams.iter().map(|(name, each)| (name.to_string(), each.action_name(name, "")));
        Self {
            groups: config.groups.clone(),
            labels: config.labels.clone(),
            counters: config
                .counters
                .iter()
                .map(|(name, rule)| (name.clone(), Arc::new(rule.clone())))
                .collect(),
            prefixes: prefixes.collect(),
            has_api: config.has_api(),
            has_builtin_tools: config.has_builtin_tools(),
            has_tenant_audit: config.audit.tenant_wide,
            has_tenant_rules: config.tenant_rules,
            facts: config.facts.as_ref().map(|facts| Arc::new(CedarType::of_shape(&facts.schema))),
        }
    }

    fn adapt(&self, action: &mut Action) {
        let is_in = |action: &Action, members: &Members| members.iter().any(|name| action.is_in(name));
        // A group may hold other groups.
        while let Some((name, _)) =
            self.groups.iter().find(|(name, members)| !action.is_in(name) && is_in(action, members))
        {
            action.groups.push(name.to_string());
        }
        let covers = |tools, except| is_in(action, tools) && !is_in(action, except);
        let labels = self
            .labels
            .iter()
            .filter(|(_, rule)| action.joins_conversation() && covers(&rule.tools, &rule.except));
        let counter = |(name, rule): (&CounterName, &'_ Arc<CounterRule>)| Counter {
            name: name.clone(),
            rule: Arc::clone(rule),
            counts_the_action: is_in(action, &rule.tools) && !is_in(action, &rule.except),
        };
        let counters: Vec<_> = self.counters.iter().map(counter).collect();
        action.memory = ActionMemory {
            sees_labels: !self.labels.is_empty(),
            facts: self.facts.clone(),
            labels: labels.map(|(name, _)| name.clone()).collect(),
            counts_for_tenant: counters
                .iter()
                .any(|it| it.counts_the_action && it.rule.per == CounterScope::Tenant),
            counters,
        };
    }
}

impl Catalog {
    pub(super) fn adapt_to_site(&mut self) -> Result<()> {
        let site = &self.site;
        if site.groups.is_empty()
            && site.labels.is_empty()
            && site.counters.is_empty()
            && site.facts.is_none()
        {
            return Ok(());
        }
        for name in site.groups.keys() {
            let is_a_gap = Gap::ALL.iter().any(|gap| gap.as_str() == &**name);
            let checked = if is_a_gap {
                Err(Error::invalid(format!("the name `{name}` is taken")))
            } else {
                self.check_free(name)
            };
            checked.map_err(|error| in_settings(&format!("`groups`: {error}")))?;
        }
        let mut adapted: Vec<_> = self.builtin.iter().map(Action::copy).collect();
        adapted.iter_mut().chain(&mut self.upstream).for_each(|action| site.adapt(action));
        // A further action is counted under the lock that its call took.
        let for_tenant = adapted.iter().any(|action| action.memory.counts_for_tenant);
        for action in
            adapted.iter_mut().filter(|action| action.declaration.is_some_and(|it| !it.further.is_empty()))
        {
            action.memory.counts_for_tenant |= for_tenant;
        }
        self.adapted = Some(adapted);
        Ok(())
    }

    /// Those that the site serves. The schema has them all.
    pub fn surfaces(&self) -> impl Iterator<Item = Surface> + use<> {
        let has_api = self.site.has_api;
        Surface::ALL.iter().copied().filter(move |surface| has_api || *surface != Surface::Api)
    }

    pub fn labels(&self) -> &BTreeMap<LabelName, LabelRule> {
        &self.site.labels
    }

    /// One error for each name in a group, a label or a counter that matches nothing.
    pub fn misnamed_members(&self) -> Vec<Error> {
        let Site { groups, labels, counters, prefixes, .. } = &self.site;
        let lists = (groups.iter().map(|(name, members)| ("group", &**name, members, None)))
            .chain(labels.iter().map(|(name, rule)| ("label", &**name, &rule.tools, Some(&rule.except))))
            .chain(counters.iter().map(|(name, rule)| ("counter", &**name, &rule.tools, Some(&rule.except))));
        let known = std::cell::LazyCell::new(|| {
            BTreeSet::from_iter(self.actions().map(|action| &*action.name).chain(self.groups()))
        });
        // An upstream that is not pinned has no calls yet, and pinning it checks these names.
        let awaits_a_pin = |name: &str| {
            prefixes.iter().any(|(server, prefix)| {
                let is_pinned = |it: &Action| it.family() == server && it.offer.is_some_and(Offer::is_pinned);
                name.starts_with(prefix) && !self.upstream.iter().any(is_pinned)
            })
        };
        let mut problems = Vec::new();
        for (noun, owner, members, except) in lists {
            problems.extend(members.is_empty().then(|| format!("the {noun} `{owner}` names no tool")));
            let unknown = members.iter().chain(except.into_iter().flatten());
            for name in unknown.filter(|name| !known.contains(&***name) && !awaits_a_pin(name)) {
                let hint = suggestion(name, known.iter().copied());
                problems
                    .push(format!("the {noun} `{owner}` names `{name}`, which is no tool or group{hint}"));
            }
        }
        for action in self.actions() {
            for (name, sum) in action.counters().filter_map(|it| Some((&it.name, it.rule.sum.as_ref()?))) {
                if !action.input_type.may_hold(&sum.split('.').collect::<Vec<_>>()) {
                    problems.push(format!(
                        "the counter `{name}` adds up `{sum}`, which is no argument of {}",
                        action.name
                    ));
                }
            }
        }
        problems.iter().map(|problem| in_settings(problem)).collect()
    }
}

impl Action {
    fn copy(&'static self) -> Self {
        Self {
            name: self.name.clone(),
            description: self.description.clone(),
            groups: self.groups.clone(),
            item_type: None,
            record_type: None,
            memory: ActionMemory::default(),
            input_schema: lazy(|| (*self.input_schema).clone()),
            output_schema: lazy(|| (*self.output_schema).clone()),
            input_type: lazy(|| (*self.input_type).clone()),
            ..*self
        }
    }

    /// What a person does about a conversation neither adds to it nor keeps it alive.
    pub fn joins_conversation(&self) -> bool {
        self.declaration.is_none_or(|declaration| declaration.audience != Audience::Person)
    }

    /// Those that count it.
    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.memory.counters.iter().filter(|counter| counter.counts_the_action)
    }

    pub fn is_counted_for(&self, caller: &Caller) -> bool {
        caller.account().is_some() && self.counters().next().is_some()
    }

    /// What a check of visibility sees, and what the operator does.
    pub fn no_usage(&self) -> Usage {
        self.counters().map(|counter| (counter.name.clone(), Amount::default())).collect()
    }

    /// What a call with this input adds to each of its counters. It is `forbidden` if there is no telling.
    pub fn charges(&self, caller: &Caller, input: &Value) -> Result<Usage> {
        let charge = |Counter { name, rule, .. }: &Counter| {
            let Some(argument) = &rule.sum else { return Ok((name.clone(), Amount::ONE)) };
            let add = |total: Amount, value: Option<&Value>| {
                Ok(total.plus(match value {
                    Some(Value::Number(number)) => Amount::of_number(number)?,
                    Some(Value::String(text)) => Amount::parse(text)?,
                    Some(_) => return Err("is not a number"),
                    None => return Err("is missing"),
                }))
            };
            let total = values_at(input, argument)?.into_iter().try_fold(Amount::default(), add).map_err(
                |fault| {
                    let message = format!(
                        "{} is denied: the counter `{name}` adds up `{argument}`, which {fault}",
                        self.name
                    );
                    Error::new(ErrorCode::Forbidden, message)
                        .with_details(serde_json::json!({"policies": [], "counter": name}))
                },
            )?;
            Ok((name.clone(), total))
        };
        if caller.account().is_none() { Ok(self.no_usage()) } else { self.counters().map(charge).collect() }
    }
}

fn in_settings(problem: &str) -> Error {
    Error::unavailable(format!("{}: {problem}", Project::GATE_CONFIG))
}
