//! Plain records and inputs, for the parts of a request that an author leaves out.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::spelling::suggestion;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::further::read_action;
use crate::model::catalog::{Action, Catalog, ResourceUri};
use crate::model::identity::AccountFacts;
use crate::model::identity::{Account, Caller};
use crate::model::records::Time;
use crate::model::records::access::ResultRecord;
use crate::model::records::access::{AccessRequest, Facts, PathFacts, Resource, ResourceType};
use crate::model::records::conversation::History;
use crate::model::records::grant::GrantFacts;
use crate::model::records::interaction::{InteractionFacts, InteractionKind, InteractionStatus};
use crate::model::records::subject::{Kind, SubjectFacts, SubjectId};
use crate::model::records::usage::{Amount, CounterName, Usage};
use crate::model::records::workflow::{WorkflowFacts, WorkflowStatus};

/// Noon UTC on Monday 5 January 2026, so that no result depends on when it is asked for.
const NOON: i64 = 1_767_614_400_000;

/// A direct call, without an approval. Without a record, it is on the resource that it implies.
pub fn question(
    action: &Action,
    caller: &Caller,
    record: Option<Resource>,
    given: Object,
) -> Result<AccessRequest> {
    let input = input(action, record.as_ref().filter(|_| action.named_record().is_some()), given)?;
    let resource = record.map_or_else(|| implied(action, caller, &input), Ok)?;
    with_a_part(
        action,
        AccessRequest {
            direct: true,
            history: Some(History::default()),
            usage: usage(action, caller, &input, &Usage::new(), 0),
            ..AccessRequest::new(action.name.clone(), resource, input, Time::from_millis(NOON))
        },
    )
}

/// A client's action is always about one command, file or address: here, the first in its input.
pub fn with_a_part(action: &Action, whole: AccessRequest) -> Result<AccessRequest> {
    let record = action
        .record_type
        .as_ref()
        .map(|it| Box::new(ResultRecord { attributes: placeholder(it), field: None }));
    let Some(action) = action.of_client() else { return Ok(AccessRequest { record, ..whole }) };
    action
        .requests(whole, &Vec::new())?
        .into_iter()
        .next()
        .ok_or_else(|| Error::internal("a call has no part"))
}

/// The caller with a placeholder for each of the application's facts.
pub fn with_plain_facts(mut caller: Caller, action: &Action) -> Caller {
    let values = action.memory.facts.as_deref().and_then(|facts| placeholder(facts).as_object().cloned());
    caller.application.facts =
        caller.account().zip(values).map(|(account, it)| Ok(Arc::new(AccountFacts::new(account, it))));
    caller
}

/// The totals that a request sees, after others have used `before` and its batch has had so many items.
pub fn usage(action: &Action, caller: &Caller, input: &Value, before: &Usage, earlier_items: usize) -> Usage {
    let Some(charges) = action.charges(caller, input).ok().filter(|_| action.is_counted_for(caller)) else {
        return action.no_usage();
    };
    let total = |(counter, amount): (CounterName, Amount)| {
        let before = before.get(&counter).copied().unwrap_or_default();
        (counter, std::iter::repeat_n(amount, earlier_items + 1).fold(before, Amount::plus))
    };
    charges.into_iter().map(total).collect()
}

/// None for a type that cannot be without an owner.
pub fn facts(record: ResourceType, owner: Option<&Account>) -> Result<Option<Facts>> {
    Ok(Some(match (record, owner.cloned()) {
        (ResourceType::Project, _) => Facts::Project,
        (ResourceType::SharedUpstream, _) => Facts::SharedUpstream,
        (ResourceType::Tenant, Some(owner)) => Facts::Tenant { tenant: owner.tenant_id },
        (ResourceType::Partition | ResourceType::Tenant | ResourceType::Grant, None) => return Ok(None),
        (ResourceType::Partition, Some(owner)) => Facts::Partition { owner },
        (ResourceType::Grant, Some(owner)) => Facts::Grant(GrantFacts {
            owner,
            tool: "animus.subject.status".parse()?,
            scope: "assistant".parse()?,
            unattended: false,
        }),
        (ResourceType::Subject, owner) => Facts::Subject(SubjectFacts::plain(owner, Kind::default())),
        (ResourceType::Workflow, owner) => Facts::Workflow(WorkflowFacts {
            owner,
            workflow_ref: "standard".parse()?,
            status: WorkflowStatus::Running,
            current_phase: None,
        }),
        (ResourceType::Interaction, owner) => Facts::Interaction(InteractionFacts {
            responders: owner.iter().map(|owner| owner.user_id.clone()).collect(),
            owner,
            kind: InteractionKind::Question,
            status: InteractionStatus::Pending,
            agent: None,
            tool: None,
        }),
    }))
}

/// The facts with some attributes changed. One that they do not have goes to `unknown`.
pub fn changed(facts: &Facts, attributes: &Object, unknown: impl Fn(&str) -> Result<()>) -> Result<Facts> {
    let mut all = json::object(json::value(facts)?, "a record")?;
    for (name, value) in attributes.iter().filter(|(_, value)| !value.is_null()) {
        match all.get_mut(name) {
            Some(slot) => *slot = value.clone(),
            None => unknown(name)?,
        }
    }
    json::typed(all.into())
}

pub fn resource(facts: Facts, id: Option<&str>) -> Result<Resource> {
    Ok(match facts {
        Facts::Project => Resource::project(),
        Facts::Tenant { tenant } => Resource::tenant(tenant),
        Facts::Partition { ref owner } => Resource { id: owner.key(), facts },
        Facts::Subject(subject) => {
            let id = match id {
                Some(id) => id.parse::<SubjectId>()?.qualified(&subject.kind)?,
                None => SubjectId::numbered(&subject.kind, 1),
            };
            subject.resource(&id)
        }
        _ => Resource { id: id.unwrap_or("example").to_owned(), facts },
    })
}

/// A plain stored record. A subject's id says its kind.
pub fn record(kind: ResourceType, owner: Option<&Account>, id: Option<&str>) -> Result<Resource> {
    let mut plain = facts(kind, owner)?.ok_or_else(|| Error::invalid(format!("a {kind} needs an owner")))?;
    if let (Facts::Subject(subject), Some(id)) = (&mut plain, id) {
        subject.kind = id.parse::<SubjectId>()?.kind()?;
    }
    resource(plain, id)
}

/// The id by which a call names the record.
pub fn id_of(record: &Resource) -> Option<Value> {
    naming(record, "id")
}

/// The texts of a call's arguments that its upstream declares to be paths.
pub fn path_arguments<'a>(catalog: &Catalog, action: &Action, input: &'a Value) -> Vec<&'a Value> {
    fn visit<'a>(value: &'a Value, steps: &[&str], found: &mut Vec<&'a Value>) {
        match (value, steps) {
            (Value::Null, _) => {}
            (Value::Array(items), _) => items.iter().for_each(|item| visit(item, steps, found)),
            (_, []) => found.push(value),
            (_, [step, rest @ ..]) => visit(&value[*step], rest, found),
        }
    }
    if action.has_uri() {
        return Vec::from_iter(
            input.get("uri").filter(|_| ResourceUri::of(input).is_ok_and(|uri| uri.path().is_some())),
        );
    }
    let mut found = Vec::new();
    let tool = catalog.upstream_tool(action).filter(|_| action.takes_paths);
    let declared = tool.and_then(|tool| tool.upstream.paths.as_ref());
    for argument in declared.iter().flat_map(|paths| &paths.arguments) {
        visit(input, &argument.split('.').collect::<Vec<_>>(), &mut found);
    }
    found
}

/// A path from the base folder, without its dots. There is no folder here to follow links in.
pub fn path(relative: &str) -> PathFacts {
    let mut segments: Vec<String> = Vec::new();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_owned()),
        }
    }
    segments.into()
}

/// The given arguments, then those that name the record, then defaults, then placeholders.
pub fn input(action: &Action, record: Option<&Resource>, given: Object) -> Result<Value> {
    let CedarType::Record(fields) = &*action.input_type else { return Ok(given.into()) };
    let aliases = action.declaration.map_or(&[][..], |declaration| declaration.aliases);
    let mut input = Object::new();
    for (name, value) in action.partial_input(given)? {
        let name = aliases.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, argument)| argument);
        let field = fields.iter().find(|field| field.name == name).ok_or_else(|| {
            let hint = suggestion(name, fields.iter().map(|field| &*field.name));
            Error::invalid(format!("{} has no argument `{name}`{hint}", action.name))
        })?;
        let value = match (&field.cedar_type, value) {
            (CedarType::Enum { members, .. }, Value::String(text)) if action.declaration.is_some() => {
                parse_spelling(members, text).into()
            }
            (_, value) => value,
        };
        input.insert(field.name.clone(), value);
    }
    for field in fields {
        let schema = action.input_schema.get("properties").and_then(|properties| properties.get(&field.name));
        let default = schema.and_then(|schema| schema.get("default"));
        let value = record
            .and_then(|record| naming(record, &field.name))
            .or_else(|| default.filter(|default| !default.is_null()).cloned())
            .or_else(|| field.required.then(|| placeholder(&field.cedar_type)));
        if let Some(value) = value {
            input.entry(&field.name).or_insert(value);
        }
    }
    Ok(input.into())
}

/// The caller's partition, the project, a shared upstream, or a new record as it would be.
pub fn implied(action: &Action, caller: &Caller, input: &Value) -> Result<Resource> {
    let &[only] = action.resources else { return Ok(action.scope_of(caller)) };
    let Some(plain) = facts(only, caller.account())? else { return Ok(Resource::project()) };
    match (read_action(only), action.named_record(), input) {
        (Some(_), None, Value::Object(input)) => {
            resource(changed(&as_created(plain, action, caller, input), input, |_| Ok(()))?, None)
        }
        (None, ..) => resource(plain, Some(action.family())),
        _ => resource(plain, None),
    }
}

/// What a new record takes from its caller and its tool, and from arguments of other names.
fn as_created(mut facts: Facts, action: &Action, caller: &Caller, input: &Object) -> Facts {
    match &mut facts {
        Facts::Workflow(workflow) => workflow.status = WorkflowStatus::Pending,
        Facts::Interaction(interaction) => {
            let named = || input.get("agent_id")?.as_str()?.parse().ok();
            interaction.agent = caller.calling_agent().cloned().or_else(named);
            if caller.account().is_some() && !caller.responders.is_empty() {
                interaction.responders = caller.responders.clone();
            }
            if action.is_in("animus.agent.request_approval") {
                interaction.kind = InteractionKind::Approval;
            }
        }
        _ => {}
    }
    facts
}

fn naming(record: &Resource, argument: &str) -> Option<Value> {
    match (&record.facts, argument) {
        (Facts::Subject(subject), "kind") => Some(json!(subject.kind)),
        (Facts::Subject(_), "id") => {
            let id = percent_encoding::percent_decode_str(record.id.rsplit('/').next()?);
            Some(id.decode_utf8_lossy().into())
        }
        (_, "id") | (Facts::Workflow(_), "workflow_id") => Some(json!(record.id)),
        _ => None,
    }
}

fn placeholder(cedar_type: &CedarType) -> Value {
    match cedar_type {
        CedarType::Bool => json!(false),
        CedarType::String => json!("example"),
        CedarType::Enum { members, .. } => json!(members.first()),
        CedarType::Set(_) => json!([]),
        CedarType::OneOf(forms) => {
            let readable = forms.iter().find(|form| !matches!(form.cedar_type, CedarType::Opaque(_)));
            readable.map_or(json!({}), |form| placeholder(&form.cedar_type))
        }
        CedarType::Record(fields) => {
            let required = fields.iter().filter(|field| field.required);
            required
                .map(|field| (field.name.clone(), placeholder(&field.cedar_type)))
                .collect::<Object>()
                .into()
        }
        _ => json!(1),
    }
}

/// The member that the text spells in any letter case, with `_` or `-`; else the text.
fn parse_spelling(members: &[String], text: String) -> String {
    let fold = |text: &str| text.to_ascii_lowercase().replace('_', "-");
    members.iter().find(|member| fold(member) == fold(&text)).cloned().unwrap_or(text)
}
