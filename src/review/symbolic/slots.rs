//! A call's further requests, as a solver and the partial evaluator are given them.
//!
//! Each knows one request at a time. So each further request is an optional attribute of the
//! call's context, a slot, which holds that request's resource and context. Assumptions tie it to
//! the call as the operation's declaration says, and leave the rest free.

use std::fmt;

use cedar_policy::{Policy, SchemaFragment};
use serde_json::{Value, json};

use super::policies::requiring;
use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::further::{Further, On, When};
use crate::model::catalog::{Action, Catalog, Counter};
use crate::model::records::access::ResourceType;

/// The names of slots begin with this.
pub const SLOT: &str = "further";

const PATH: &str = r#"
    if context has path
    then
      if context.path.segments.isEmpty()
      then context.path.name == ""
      else context.path.name != "" && context.path.segments.contains(context.path.name) && !context.path.segments.contains("")
    else true"#;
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
    item: Option<String>,
    /// The request that declares it.
    pub parent: RequestPaths,
}

/// Where a request's resource and context are, as Cedar.
pub struct RequestPaths {
    pub resource: String,
    pub context: String,
}

/// Something that is true of a further request.
pub enum Fact {
    /// A Cedar condition. In an `==`, the further request's side comes first.
    Holds(String),
    /// Both have the attribute, with one value, or neither has it.
    Alike { one: String, other: String, name: String },
}

/// A slot for each further request that can refuse a call of the action. One item stands for a batch's.
pub fn of<'a>(catalog: &'a Catalog, action: &'a Action) -> Vec<Slot<'a>> {
    let mut slots = Vec::new();
    add(catalog, action, None, &mut slots);
    slots
}

fn add<'a>(catalog: &'a Catalog, declarer: &'a Action, item: Option<&str>, slots: &mut Vec<Slot<'a>>) {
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
            item: item.map(str::to_owned),
            parent: item.map_or_else(RequestPaths::own, RequestPaths::of_slot),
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
    facts.extend(RequestPaths::own().usage_facts(action, "principal is Operator"));
    facts.extend(
        action.memory.facts.as_ref().map(|_| "(context has facts) == (principal is Account)".to_owned()),
    );
    facts.extend(action.takes_destinations.then(|| DESTINATION.to_owned()));
    facts
        .iter()
        .map(|fact| requiring(fact))
        .chain(about_paths(catalog, action)?.into_iter().map(Ok))
        .collect()
}

/// The same for its paths alone. A tool with no declared argument has none.
pub fn about_paths(catalog: &Catalog, action: &Action) -> Result<Vec<Policy>> {
    let tool = catalog.upstream_tool(action).filter(|tool| tool.offer.is_pinned());
    let has_none = tool.is_some_and(|tool| {
        let mut declared = tool.upstream.paths.iter().flat_map(|paths| &paths.arguments);
        !declared.any(|name| action.input_type.may_hold(&Vec::from_iter(name.split('.'))))
    });
    action
        .takes_paths
        .then(|| requiring(if has_none { "!(context has path)" } else { PATH }))
        .into_iter()
        .collect()
}

impl Slot<'_> {
    pub fn paths(&self) -> RequestPaths {
        RequestPaths::of_slot(&self.name)
    }

    /// When the slot is filled, and what it then holds.
    fn fact(&self, is_a_call: &str) -> String {
        let called_for = self.is_called_for(is_a_call);
        let facts = self.shared_with_parent().into_iter().chain(self.owner());
        let holds = facts.map(|fact| format!("({fact})")).collect::<Vec<_>>().join(" && ");
        let depends_on_records = matches!(self.further.when, When::Stored(_))
            || self.further.unless.is_some()
            || self.further.only_site_forbids_count();
        let may_be_empty = if depends_on_records { "true".to_owned() } else { format!("!({called_for})") };
        format!("if context has {} then {called_for} && {holds} else {may_be_empty}", self.name)
    }

    /// What the call and its arguments must be for the request to be made.
    pub fn is_called_for(&self, is_a_call: &str) -> String {
        let input = format!("{}.input", self.parent.context);
        let given = |argument: &str| format!("{input} has {argument}");
        let is = |argument: &str, text: &str| {
            format!("{} && {input}.{argument} == {}", given(argument), literal(self.declarer, argument, text))
        };
        let mut conditions =
            vec![self.item.as_ref().map_or(is_a_call.to_owned(), |item| format!("context has {item}"))];
        conditions.extend(match self.further.when {
            When::Always | When::Stored(_) => None,
            When::Given(argument) => Some(given(argument)),
            When::True(argument) => Some(format!("{} && {input}.{argument}", given(argument))),
            When::Is(argument, text) => Some(is(argument, text)),
            When::IsNot(argument, text) => Some(format!("!({})", is(argument, text))),
        });
        if let On::Named(argument) | On::SubjectBehindNamed(argument) = self.further.on {
            conditions.push(given(argument));
        }
        // A read action that is allowed without an approval has shown that its record is visible.
        if self.action.name == self.declarer.name {
            conditions.push("context has approval".to_owned());
        }
        conditions.join(" && ")
    }

    /// What follows from the call: who asks and how, and the arguments and the record that it passes on.
    pub fn shared_with_parent(&self) -> Vec<Fact> {
        let (own, is_sight) = (self.paths(), self.further.is_sight());
        let RequestPaths { resource, context } = &own;
        let mut holds = ["via", "claims", "now", "history"]
            .map(|name| format!("{context}.{name} == context.{name}"))
            .to_vec();
        let mut alike = Vec::from_iter(
            self.action.memory.facts.as_ref().map(|_| Fact::alike(context, "context", "facts")),
        );
        holds.push(format!("!{context}.direct && {}", own.is_not_blocked_or_refused()));
        holds.extend(own.usage_facts(self.action, if is_sight { "true" } else { "principal is Operator" }));
        match is_sight {
            true => holds.push(format!("!({context} has approval)")),
            false => alike.push(Fact::alike(context, "context", "approval")),
        }
        let (input, parent_input) = (format!("{context}.input"), format!("{}.input", self.parent.context));
        for (argument, text) in self.further.fixed {
            let value = literal(self.action, argument, text);
            holds.push(format!("{input} has {argument} && {input}.{argument} == {value}"));
        }
        let passes_arguments_on =
            matches!(self.further.on, On::Same | On::NewSubject | On::EachItem(_) | On::Redirected);
        if let (true, CedarType::Record(fields)) = (passes_arguments_on, &*self.action.input_type) {
            let shared = fields.iter().filter(|field| {
                !matches!(field.cedar_type, CedarType::Opaque(_))
                    && self.declarer.input_type.at(std::slice::from_ref(&field.name))
                        == Some(&field.cedar_type)
            });
            alike.extend(shared.map(|field| Fact::alike(&input, &parent_input, &field.name)));
        }
        let kept = |name| Fact::alike(resource, &self.parent.resource, name);
        match self.further.on {
            On::Same => holds.push(format!("{resource} == {}", self.parent.resource)),
            On::NewSubject => {
                alike.extend(["owner", "kind", "priority", "labels"].map(kept));
                holds.push(format!("{resource}.status == SubjectStatus::\"ready\""));
            }
            _ => {}
        }
        holds.into_iter().map(Fact::Holds).chain(alike).collect()
    }

    /// Whose its record is, where that is not the call's own.
    fn owner(&self) -> Option<Fact> {
        let own = self.paths().resource;
        match self.further.on {
            On::Same | On::NewSubject => None,
            On::SubjectBehind | On::Other(_) | On::Redirected => {
                Some(Fact::alike(&own, &self.parent.resource, "owner"))
            }
            On::Named(_) | On::EachItem(_) | On::SubjectBehindNamed(_) => {
                // A record is looked up in the caller's partition. The operator in person reaches every workflow.
                let through_a_workflow = matches!(
                    (self.further.on, self.resource),
                    (On::SubjectBehindNamed(_), _) | (On::Named(_), ResourceType::Workflow)
                );
                Some(Fact::Holds(format!(
                    "if principal is Account then {own} has owner && {own}.owner == principal \
                     else !({own} has owner) || {through_a_workflow} && context.via.hops == 0"
                )))
            }
        }
    }
}

impl RequestPaths {
    /// The call's own request.
    pub fn own() -> Self {
        Self { resource: "resource".to_owned(), context: "context".to_owned() }
    }

    fn of_slot(name: &str) -> Self {
        Self { resource: format!("context.{name}.resource"), context: format!("context.{name}.context") }
    }

    /// A review is of what callers can do until their account is blocked, or a person denies the call.
    pub fn is_not_blocked_or_refused(&self) -> String {
        format!("!({0} has blocked) && !({0} has refused)", self.context)
    }

    /// A total is zero where the request is not counted, and elsewhere holds at least the request itself.
    pub fn usage_facts(&self, action: &Action, is_uncounted: &str) -> Vec<String> {
        let context = &self.context;
        let fact = |counter: &Counter| {
            let total = format!("{context}.usage[{:?}]", &*counter.name);
            let (is_zero, is_counted) = match counter.rule.sum {
                Some(_) => (
                    format!("{total} == decimal(\"0.0\")"),
                    format!("{total}.greaterThanOrEqual(decimal(\"0.0\"))"),
                ),
                None => (
                    format!("{total} == 0"),
                    format!("({total} >= 1 || ({total} == 0 && !{context}.direct))"),
                ),
            };
            match action.counters().any(|own| own.name == counter.name) {
                true => format!("if {is_uncounted} then {is_zero} else {is_counted}"),
                false => is_zero,
            }
        };
        action.memory.counters.iter().map(fact).collect()
    }
}

impl Fact {
    fn alike(one: &str, other: &str, name: &str) -> Self {
        Self::Alike { one: one.to_owned(), other: other.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds(condition) => f.write_str(condition),
            Self::Alike { one, other, name } => write!(
                f,
                "if {one} has {name} then {other} has {name} && {one}.{name} == {other}.{name} \
                 else !({other} has {name})"
            ),
        }
    }
}

/// The text as a value of the argument's type.
fn literal(action: &Action, argument: &str, text: &str) -> String {
    match action.input_type.at(&[argument.to_owned()]) {
        Some(CedarType::Enum { name, .. }) => format!("{name}::{text:?}"),
        _ => format!("{text:?}"),
    }
}
