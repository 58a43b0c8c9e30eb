//! Maps a JSON Schema to the Cedar type of `context.input`.

use serde_json::Value;

pub use super::json_type::types;
use super::json_type::{JsonType, Kind, Member, is_of_type};
use crate::base::json::Object;
use crate::base::newtypes::clip;
use crate::model::config::shape::{Scalar, Shape, ValueType};
use crate::model::config::upstream::UpstreamName;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CedarType {
    Bool,
    Long,
    Decimal,
    String,
    /// An enumerated entity type, so that a misspelt member fails validation.
    Enum {
        name: String,
        members: Vec<String>,
    },
    Set(Box<CedarType>),
    Record(Vec<Field>),
    /// A record with an optional attribute for each of the value's possible JSON types, by its name.
    OneOf(Vec<Field>),
    /// Cedar cannot represent it. It is left out, and a policy that reads it is refused.
    Opaque(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub cedar_type: CedarType,
    pub required: bool,
}

impl CedarType {
    pub fn of_shape(shape: &Shape) -> Self {
        let of = |scalar: &Scalar| match scalar {
            Scalar::String => Self::String,
            Scalar::Integer => Self::Long,
            Scalar::Boolean => Self::Bool,
        };
        let field = |(name, value_type): (&String, &ValueType)| {
            let cedar_type = match value_type {
                ValueType::One(scalar) => of(scalar),
                ValueType::List([scalar]) => Self::Set(Box::new(of(scalar))),
            };
            Field { name: name.clone(), cedar_type, required: true }
        };
        Self::Record(shape.0.iter().map(field).collect())
    }

    pub fn of_builtin(schema: &Object) -> Self {
        Self::of(&JsonType::of(schema), Source::Builtin, "")
    }

    pub fn of_upstream(json_type: &JsonType, upstream: &UpstreamName) -> Self {
        match json_type.kind {
            Kind::Object { .. } | Kind::Opaque(_) => Self::of(json_type, Source::Upstream(upstream), ""),
            _ => Self::Opaque("the arguments are not described as an object"),
        }
    }

    fn of(json_type: &JsonType, source: Source<'_>, argument: &str) -> Self {
        match &json_type.kind {
            Kind::Bool => Self::Bool,
            Kind::Integer => Self::Long,
            Kind::Number => Self::Decimal,
            Kind::Text => Self::String,
            Kind::Choice { title, members } => source
                .type_name(title.as_deref(), argument)
                .map_or(Self::String, |name| Self::Enum { name, members: members.clone() }),
            Kind::List(item) => match Self::of(item, source, argument) {
                opaque @ Self::Opaque(_) => opaque,
                _ if item.nullable => Self::Opaque("its items can be null"),
                item => Self::Set(Box::new(item)),
            },
            Kind::Object { members, .. } => {
                Self::Record(members.iter().map(|member| Field::of(member, source)).collect())
            }
            Kind::Several(forms) => {
                let field = |form: &JsonType| {
                    let name = form.kind.name()?.to_owned();
                    Some(Field { name, cedar_type: Self::of(form, source, argument), required: false })
                };
                Self::OneOf(forms.iter().filter_map(field).collect())
            }
            Kind::Null => Self::Opaque("it is always null"),
            Kind::Opaque(why) => Self::Opaque(why),
        }
    }

    /// The type of `context.item`, if the tool has any of these arguments.
    pub(super) fn of_items(members: &[&Member], upstream: &UpstreamName) -> Option<Self> {
        let field = |member: &&Member| {
            let item = member.json_type.of_items();
            let cedar_type = match Self::of(&item, Source::Upstream(upstream), &member.name) {
                opaque @ Self::Opaque(_) => opaque,
                _ if item.nullable => Self::Opaque("its items can be null"),
                cedar_type => cedar_type,
            };
            Field { name: member.name.clone(), cedar_type, required: members.len() == 1 }
        };
        (!members.is_empty()).then(|| Self::Record(members.iter().map(field).collect()))
    }

    /// Its attributes, if Cedar has it as a record.
    pub fn fields(&self) -> Option<&[Field]> {
        match self {
            Self::Record(fields) | Self::OneOf(fields) => Some(fields),
            _ => None,
        }
    }

    /// What lies at a path of attribute names. An opaque value hides everything below it.
    pub fn at(&self, path: &[String]) -> Option<&Self> {
        match (self, path) {
            (_, []) | (Self::Opaque(_), _) => Some(self),
            (Self::Record(fields) | Self::OneOf(fields), [name, rest @ ..]) => {
                fields.iter().find(|field| field.name == *name)?.cedar_type.at(rest)
            }
            _ => None,
        }
    }

    /// Whether a value can have a member at these steps, through any lists on the way.
    pub fn may_hold(&self, steps: &[&str]) -> bool {
        match (self, steps) {
            (_, []) | (Self::Opaque(_), _) => true,
            (Self::Set(item), _) => item.may_hold(steps),
            (Self::OneOf(forms), _) => forms.iter().any(|form| form.cedar_type.may_hold(steps)),
            (Self::Record(fields), [name, rest @ ..]) => {
                fields.iter().any(|field| field.name == *name && field.cedar_type.may_hold(rest))
            }
            _ => false,
        }
    }

    /// Where it is opaque, as dotted names that begin with `name`.
    pub fn opaque_parts(&self, name: &str) -> Vec<String> {
        match self {
            Self::Opaque(_) => vec![name.to_owned()],
            Self::Set(item) => item.opaque_parts(name),
            Self::Record(fields) | Self::OneOf(fields) => fields
                .iter()
                .flat_map(|field| field.cedar_type.opaque_parts(&format!("{name}.{}", field.name)))
                .collect(),
            _ => Vec::new(),
        }
    }
}

impl Field {
    /// Whether it is the attribute of a [`CedarType::OneOf`] that holds this value.
    pub fn is_form_of(&self, value: &Value) -> bool {
        is_of_type(value, &self.name)
    }

    fn of(Member { name, json_type, required }: &Member, source: Source<'_>) -> Self {
        // A built-in schema describes input whose defaults are already in place.
        let default = json_type.default.as_ref().filter(|_| matches!(source, Source::Upstream(_)));
        let cedar_type = match (CedarType::of(json_type, source, name), default) {
            (opaque @ CedarType::Opaque(_), _) => opaque,
            (_, Some(default)) if !json_type.admits(default) => {
                CedarType::Opaque("its default is not of its type")
            }
            (cedar_type, _) => cedar_type,
        };
        Self {
            name: name.clone(),
            cedar_type,
            required: default.is_some() || (*required && !json_type.nullable),
        }
    }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Builtin,
    Upstream(&'a UpstreamName),
}

impl Source<'_> {
    /// An upstream's tools share one type for each argument name. With a type for each tool, a
    /// forbid over the whole upstream would compare unlike types, and miss without a word.
    fn type_name(self, title: Option<&str>, argument: &str) -> Option<String> {
        match self {
            Self::Builtin => title.map(str::to_owned),
            Self::Upstream(upstream) => Some(
                format!("{upstream}_{}", clip(argument, 64))
                    .replace(|character: char| !character.is_ascii_alphanumeric(), "_"),
            ),
        }
    }
}
