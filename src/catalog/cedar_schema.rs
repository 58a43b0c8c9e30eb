//! Writes the catalog as a Cedar schema.

use std::collections::{BTreeMap, BTreeSet};

use super::cedar_type::CedarType;
use super::{Action, Catalog, Gap, UPSTREAM_GROUP};
use crate::identity::{Origin, Surface};
use crate::newtypes::ClosedSet;
use crate::records::interaction::{InteractionKind, InteractionStatus};
use crate::records::subject::{Priority, SubjectStatus};
use crate::records::workflow::WorkflowStatus;

type Enums<'a> = BTreeMap<&'a str, Vec<&'a str>>;

impl Catalog {
    pub fn cedar_schema(&self) -> String {
        let mut enums = Enums::from([
            members::<Origin>(),
            members::<Surface>(),
            members::<SubjectStatus>(),
            members::<Priority>(),
            members::<WorkflowStatus>(),
            members::<InteractionKind>(),
            members::<InteractionStatus>(),
        ]);
        let actions: String = self.actions().map(|action| declare(action, &mut enums)).collect();
        let enums: String = enums
            .iter()
            .map(|(name, members)| format!("entity {name} enum [{}];\n", quoted(members)))
            .collect();
        let groups: String =
            self.groups().iter().map(|group| format!("action {};\n", quote(group))).collect();
        format!("{}\n{enums}\n{groups}{actions}", include_str!("model.cedarschema"))
    }

    pub fn groups(&self) -> BTreeSet<&str> {
        let used = self.actions().flat_map(|action| &action.groups).map(String::as_str);
        let upstreams = self.upstreams.iter().map(|name| &**name);
        used.chain(upstreams).chain(Gap::ALL.iter().map(|gap| gap.as_str())).chain([UPSTREAM_GROUP]).collect()
    }
}

fn members<T: ClosedSet>() -> (&'static str, Vec<&'static str>) {
    (T::NAME, T::ALL.iter().map(|member| member.as_str()).collect())
}

fn declare<'a>(action: &'a Action, enums: &mut Enums<'a>) -> String {
    let resources: Vec<_> = action.resources.iter().map(|resource| resource.as_str()).collect();
    format!(
        "\naction {} in [{}] appliesTo {{\n  principal: [Account, Operator],\n  resource: [{}],\n  context: {{\n    \
         via: Via, claims: Set<String>, now: datetime, direct: Bool, approval?: Approval,{}\n    input: {},\n  }},\n}};\n",
        quote(&action.name),
        quoted(&action.groups),
        resources.join(", "),
        if action.takes_paths { " path?: Path," } else { "" },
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
        CedarType::Record(fields) => {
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

/// Cedar's string escapes are Rust's, so an upstream's names stay text.
fn quote(text: &str) -> String {
    format!("\"{}\"", text.escape_default())
}

fn quoted(texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| quote(text.as_ref())).collect::<Vec<_>>().join(", ")
}
