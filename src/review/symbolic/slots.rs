//! A call's further requests, as a solver is given them.
//!
//! The solver knows one request at a time. So each further request is an optional attribute of the
//! call's context, a slot, which holds that request's resource and context. Assumptions tie it to
//! the call as the operation's declaration says, and leave the rest free.

use cedar_policy::{Policy, SchemaFragment};
use serde_json::{Value, json};

use super::parse;
use super::rewrite::joined;
use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::further::{Further, On, When};
use crate::model::catalog::{Action, Catalog, Counter};
use crate::model::records::access::ResourceType;

/// The names of slots begin with this.
pub const SLOT: &str = "further";

const DESTINATION: &str = r#"
    if context has destination
    then
      if context.destination has host
      then
        context.destination.kind != DestinationKind::"other" &&
        context.destination.domains.contains(context.destination.host)
      else
        context.destination.kind == DestinationKind::"other" &&
        context.destination.domains.isEmpty() && !context.destination.known
    else true"#;

pub struct Slot<'a> {
    pub name: String,
    pub further: Further,
    pub action: &'a Action,
    resource: ResourceType,
    /// The action that declares it: the call's, or that of a batch's items.
    declarer: &'a Action,
    /// The slot of that batch item.
    parent: Option<String>,
}

/// A slot for each further request that can refuse a call of the action. One item stands for a batch's.
pub fn of<'a>(catalog: &'a Catalog, action: &'a Action) -> Vec<Slot<'a>> {
    let mut slots = Vec::new();
    add(catalog, action, None, &mut slots);
    slots
}

fn add<'a>(catalog: &'a Catalog, declarer: &'a Action, parent: Option<&str>, slots: &mut Vec<Slot<'a>>) {
    for further in declarer.further().filter(|further| further.if_denied.refuses()) {
        let Some(action) = catalog.find(further.action) else { continue };
        let resource = match (action.resources, declarer.resources) {
            ([only], _) | (_, [only @ ResourceType::Project]) => *only,
            _ => ResourceType::Partition,
        };
        let name = format!("{SLOT}{}", slots.len());
        slots.push(Slot {
            name: name.clone(),
            further,
            action,
            resource,
            declarer,
            parent: parent.map(str::to_owned),
        });
        if let On::EachItem(_) = further.on {
            add(catalog, action, Some(&name), slots);
        }
    }
}

/// The catalog's schema, as Cedar's JSON, with the slots of each action.
pub fn schema(catalog: &Catalog) -> Result<Value> {
    let (fragment, _warnings) =
        SchemaFragment::from_cedarschema_str(&catalog.cedar_schema()).map_err(Error::internal)?;
    let plain = fragment.to_json_value().map_err(Error::internal)?;
    let mut schema = plain.clone();
    for action in catalog.actions() {
        for slot in of(catalog, action) {
            let attributes = json!({
                "resource": {"type": "Entity", "name": slot.resource.as_str()},
                "context": plain[""]["actions"][&*slot.action.name]["appliesTo"]["context"],
            });
            schema[""]["actions"][&*action.name]["appliesTo"]["context"]["attributes"][&slot.name] =
                json!({"type": "Record", "attributes": attributes, "required": false});
        }
    }
    Ok(schema)
}

/// Forbids of the requests that no call of the action makes.
pub fn assumptions(catalog: &Catalog, action: &Action) -> Result<Vec<Policy>> {
    let entries =
        catalog.actions().flat_map(Action::further).filter(|further| *action.name == *further.action);
    let (as_item, alone): (Vec<_>, Vec<_>) =
        entries.partition(|further| matches!(further.on, On::EachItem(_)));
    // An action that is decided for another, and not as a whole item, decides nothing further there.
    let is_a_call = if alone.is_empty() { "true" } else { "context.direct" };
    let mut facts: Vec<_> = of(catalog, action).iter().map(|slot| slot.fact(is_a_call)).collect();
    facts.extend((as_item.is_empty() && alone.is_empty()).then(|| "context.direct".to_owned()));
    facts.extend(usage_facts(action, "context", "principal is Operator"));
    facts.extend(action.takes_destinations.then(|| DESTINATION.to_owned()));
    facts
        .iter()
        .map(|fact| parse(&format!("forbid (principal, action, resource) unless {{ {fact} }};")))
        .collect()
}

impl Slot<'_> {
    /// When the slot is filled, and what it then holds.
    fn fact(&self, is_a_call: &str) -> String {
        let (parent_is_there, context, resource) = match &self.parent {
            Some(parent) => (
                format!("context has {parent}"),
                format!("context.{parent}.context"),
                format!("context.{parent}.resource"),
            ),
            None => (is_a_call.to_owned(), "context".to_owned(), "resource".to_owned()),
        };
        let (conditions, is_certain) = self.conditions(&context);
        let called_for = format!("{parent_is_there} && {}", joined(&conditions, "&&"));
        let holds = joined(&[self.context_facts(&context), self.resource_facts(&resource)].concat(), "&&");
        let may_be_empty = if is_certain { format!("!({called_for})") } else { "true".to_owned() };
        format!("if context has {} then {called_for} && {holds} else {may_be_empty}", self.name)
    }

    /// What the call's arguments must be for the request to be made, and whether it then always is.
    fn conditions(&self, context: &str) -> (Vec<String>, bool) {
        let Further { when, on, unless, .. } = self.further;
        let given = |argument: &str| format!("{context}.input has {argument}");
        let is = |argument: &str, text: &str| {
            format!(
                "{} && {context}.input.{argument} == {}",
                given(argument),
                literal(self.declarer, argument, text)
            )
        };
        let mut conditions = Vec::from_iter(match when {
            When::Always | When::Stored(_) => None,
            When::Given(argument) => Some(given(argument)),
            When::True(argument) => Some(format!("{} && {context}.input.{argument}", given(argument))),
            When::Is(argument, text) => Some(is(argument, text)),
            When::IsNot(argument, text) => Some(format!("!({})", is(argument, text))),
        });
        if let On::Named(argument) | On::SubjectBehindNamed(argument) = on {
            conditions.push(given(argument));
        }
        // A read action that is allowed without an approval has shown that its record is visible.
        if self.action.name == self.declarer.name {
            conditions.push("context has approval".to_owned());
        }
        let depends_on_records = matches!(when, When::Stored(_)) || self.further.only_site_forbids_count();
        (conditions, unless.is_none() && !depends_on_records)
    }

    fn context_facts(&self, parent: &str) -> Vec<String> {
        let own = format!("context.{}.context", self.name);
        let mut facts = ["via", "claims", "now", "history"]
            .map(|name| format!("{own}.{name} == context.{name}"))
            .to_vec();
        facts.push(format!("!{own}.direct && !({own} has blocked) && !({own} has refused)"));
        facts.extend(usage_facts(
            self.action,
            &own,
            if self.further.is_sight() { "true" } else { "principal is Operator" },
        ));
        facts.push(match self.further.is_sight() {
            true => format!("!({own} has approval)"),
            false => alike(&own, "context", "approval"),
        });
        for (argument, text) in self.further.fixed {
            let value = literal(self.action, argument, text);
            facts.push(format!("{own}.input has {argument} && {own}.input.{argument} == {value}"));
        }
        let passes_arguments_on = matches!(self.further.on, On::Same | On::NewSubject | On::EachItem(_));
        if let (true, CedarType::Record(fields)) = (passes_arguments_on, &*self.action.input_type) {
            let shared = fields.iter().filter(|field| {
                !matches!(field.cedar_type, CedarType::Opaque(_))
                    && self.declarer.input_type.at(std::slice::from_ref(&field.name))
                        == Some(&field.cedar_type)
            });
            facts.extend(
                shared.map(|field| alike(&format!("{own}.input"), &format!("{parent}.input"), &field.name)),
            );
        }
        facts
    }

    fn resource_facts(&self, parent: &str) -> Vec<String> {
        let own = format!("context.{}.resource", self.name);
        match self.further.on {
            On::Same => vec![format!("{own} == {parent}")],
            On::NewSubject => {
                let kept = ["owner", "kind", "priority", "labels"].map(|name| alike(&own, parent, name));
                kept.into_iter().chain([format!("{own}.status == SubjectStatus::\"ready\"")]).collect()
            }
            On::SubjectBehind | On::Other(_) => vec![alike(&own, parent, "owner")],
            On::Named(_) | On::EachItem(_) | On::SubjectBehindNamed(_) => {
                // A record is looked up in the caller's partition. The operator in person reaches every workflow.
                let through_a_workflow = matches!(
                    (self.further.on, self.resource),
                    (On::SubjectBehindNamed(_), _) | (On::Named(_), ResourceType::Workflow)
                );
                vec![format!(
                    "if principal is Account then {own} has owner && {own}.owner == principal \
                     else !({own} has owner) || {through_a_workflow} && context.via.hops == 0"
                )]
            }
        }
    }
}

/// A total is zero where the request is not counted, and elsewhere holds at least the request itself.
fn usage_facts(action: &Action, context: &str, is_uncounted: &str) -> Vec<String> {
    let fact = |counter: &Counter| {
        let total = format!("{context}.usage[{:?}]", &*counter.name);
        let (is_zero, is_counted) = match counter.rule.sum {
            Some(_) => (
                format!("{total} == decimal(\"0.0\")"),
                format!("{total}.greaterThanOrEqual(decimal(\"0.0\"))"),
            ),
            None => {
                (format!("{total} == 0"), format!("({total} >= 1 || ({total} == 0 && !{context}.direct))"))
            }
        };
        match action.counters().any(|own| own.name == counter.name) {
            true => format!("if {is_uncounted} then {is_zero} else {is_counted}"),
            false => is_zero,
        }
    };
    action.memory.counters.iter().map(fact).collect()
}

/// Both have the attribute, with one value, or neither has it.
fn alike(one: &str, other: &str, name: &str) -> String {
    format!(
        "if {one} has {name} then {other} has {name} && {one}.{name} == {other}.{name} else !({other} has {name})"
    )
}

/// The text as a value of the argument's type.
fn literal(action: &Action, argument: &str, text: &str) -> String {
    match action.input_type.at(&[argument.to_owned()]) {
        Some(CedarType::Enum { name, .. }) => format!("{name}::{text:?}"),
        _ => format!("{text:?}"),
    }
}
