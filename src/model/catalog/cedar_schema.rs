//! Writes the catalog as a Cedar schema.

use std::collections::{BTreeMap, BTreeSet};

use super::cedar_type::CedarType;
use super::client_action::ClientAction;
use super::{Action, Catalog, Gap, UPSTREAM_GROUP};
use super::{RESULT_GROUP, UNDECLARED_GROUP};
use crate::base::newtypes::ClosedSet;
use crate::model::identity::{Origin, Surface};
use crate::model::records::destination::DestinationKind;
use crate::model::records::interaction::{InteractionKind, InteractionStatus};
use crate::model::records::subject::{Priority, SubjectStatus};
use crate::model::records::workflow::WorkflowStatus;

type Enums<'a> = BTreeMap<&'a str, Vec<&'a str>>;

/// A schema's text, in the parts from which one for only some actions can be made.
pub struct SchemaText<'a> {
    /// The types and the groups.
    pub shared: String,
    pub actions: Vec<(&'a Action, String)>,
}

impl Action {
    /// It is declared with its groups, as something that no request is for.
    pub fn cedar_name_only(&self) -> String {
        format!("action {} in [{}];\n", quote(&self.name), quoted(&self.groups))
    }
}

impl Catalog {
    pub fn cedar_schema(&self) -> String {
        let SchemaText { mut shared, actions } = self.schema_text();
        shared.extend(actions.into_iter().map(|(_, text)| text));
        shared
    }

    pub fn schema_text(&self) -> SchemaText<'_> {
        let mut enums = Enums::from([
            members::<Origin>(),
            members::<Surface>(),
            members::<SubjectStatus>(),
            members::<Priority>(),
            members::<WorkflowStatus>(),
            members::<InteractionKind>(),
            members::<InteractionStatus>(),
            members::<DestinationKind>(),
        ]);
        let labels: Vec<_> = self.site.labels.keys().map(|name| &**name).collect();
        let history = match labels.is_empty() {
            true => "type History = { tools: Set<String> };\n",
            false => "type History = { labels: Set<Label>, tools: Set<String> };\n",
        };
        enums.extend((!labels.is_empty()).then_some(("Label", labels)));
        let totals = self.site.counters.iter().map(|(name, rule)| {
            format!("{}: {}", quote(name), if rule.sum.is_some() { "decimal" } else { "Long" })
        });
        let usage = match Vec::from_iter(totals).join(", ") {
            none if none.is_empty() => none,
            totals => format!("type Usage = {{ {totals} }};\n"),
        };
        let facts = self.site.facts.as_ref().and_then(|facts| written(facts, &mut enums));
        let facts = facts.map(|facts| format!("type Facts = {facts};\n")).unwrap_or_default();
        let actions = self.actions().map(|action| (action, declare(action, &mut enums))).collect();
        let enums: String = enums
            .iter()
            .map(|(name, members)| format!("entity {name} enum [{}];\n", quoted(members)))
            .collect();
        let groups: String =
            self.groups().iter().map(|group| format!("action {};\n", quote(group))).collect();
        let shared =
            format!("{}\n{history}{usage}{facts}\n{enums}\n{groups}", include_str!("model.cedarschema"));
        SchemaText { shared, actions }
    }

    pub fn groups(&self) -> BTreeSet<&str> {
        let used = self.actions().flat_map(|action| &action.groups).map(String::as_str);
        let upstreams = self.servers.iter().map(|server| &*server.name);
        used.chain(upstreams)
            .chain(self.site.groups.keys().map(|name| &**name))
            .chain(Gap::ALL.iter().map(|gap| gap.as_str()))
            .chain([UPSTREAM_GROUP])
            .chain([RESULT_GROUP, UNDECLARED_GROUP].into_iter().filter(|_| self.has_records()))
            .collect()
    }
}

fn members<T: ClosedSet>() -> (&'static str, Vec<&'static str>) {
    (T::NAME, T::ALL.iter().map(|member| member.as_str()).collect())
}

fn declare<'a>(action: &'a Action, enums: &mut Enums<'a>) -> String {
    let resources: Vec<_> = action.resources.iter().map(|resource| resource.as_str()).collect();
    let item =
        action.item_type().and_then(|item| written(item, enums)).map(|item| format!(" item?: {item},"));
    let record = action.record_type.as_ref().and_then(|record| written(record, enums));
    let record = record.map(|record| format!(" record: {record}, field?: String,"));
    let times = Vec::from_iter(action.times().map(|name| format!("{}?: datetime", quote(name))));
    let times = (!times.is_empty()).then(|| format!(" times: {{{}}},", times.join(", ")));
    let further = [
        action.memory.facts.is_some().then_some(" facts?: Facts,"),
        record.as_deref(),
        times.as_deref(),
        (!action.memory.counters.is_empty()).then_some(" usage: Usage,"),
        action.of_client().map(ClientAction::context_schema),
        (action.offer.is_some() && action.takes_paths).then_some(" path?: Path,"),
        (action.offer.is_some() && action.takes_destinations).then_some(" destination?: Destination,"),
        item.as_deref(),
    ];
    format!(
        "\naction {} in [{}] appliesTo {{\n  principal: [Account, Operator],\n  resource: [{}],\n  context: {{\n    \
         via: Via, claims: Set<String>, now: datetime, direct: Bool, approval?: Approval, blocked?: Bool, refused?: Bool, history: History,{}\n    input: {},\n  }},\n}};\n",
        quote(&action.name),
        quoted(&action.groups),
        resources.join(", "),
        String::from_iter(further.into_iter().flatten()),
        written(&action.input_type, enums).unwrap_or_else(|| "{}".to_owned()),
    )
}

fn written<'a>(cedar_type: &'a CedarType, enums: &mut Enums<'a>) -> Option<String> {
    Some(match cedar_type {
        CedarType::Opaque(_) => return None,
        CedarType::Bool => "Bool".to_owned(),
        CedarType::Long => "Long".to_owned(),
        CedarType::Decimal => "decimal".to_owned(),
        CedarType::String => "String".to_owned(),
        CedarType::Enum { name, members } => {
            let known = enums.entry(name).or_default();
            let mut seen: BTreeSet<&str> = known.iter().copied().collect();
            known.extend(members.iter().map(String::as_str).filter(|member| seen.insert(member)));
            name.clone()
        }
        CedarType::Set(item) => format!("Set<{}>", written(item, enums)?),
        CedarType::Record(fields) | CedarType::OneOf(fields) => {
            let attributes: Vec<_> = fields
                .iter()
                .filter_map(|field| {
                    let mark = if field.required { "" } else { "?" };
                    Some(format!("{}{mark}: {}", quote(&field.name), written(&field.cedar_type, enums)?))
                })
                .collect();
            format!("{{{}}}", attributes.join(", "))
        }
    })
}

/// Cedar's string escapes are Rust's, so any text stays text.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

fn quoted(texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| quote(text.as_ref())).collect::<Vec<_>>().join(", ")
}
