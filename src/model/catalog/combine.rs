//! The form of a value that several schemas describe.

use super::json_type::{FREE_FORM, FREE_OBJECT, JsonType, Kind, Member};

impl JsonType {
    /// The form of a value that has either form.
    pub(super) fn or(self, other: Self) -> Self {
        let kind = match (self.kind, other.kind) {
            (Kind::Null, kind) | (kind, Kind::Null) => kind,
            (Kind::Choice { title, mut members }, Kind::Choice { members: more, .. }) => {
                members.extend(more);
                Kind::Choice { title, members }
            }
            (one, another) if one == another => one,
            (Kind::Choice { .. } | Kind::Text, Kind::Choice { .. } | Kind::Text) => Kind::Text,
            (Kind::Integer | Kind::Number, Kind::Integer | Kind::Number) => Kind::Number,
            (Kind::List(item), Kind::List(other)) => Kind::List(Box::new(item.or(*other).loosened())),
            (Kind::Object { members, .. }, Kind::Object { members: more, .. }) => {
                either_object(members, more)
            }
            (one, another) if one.name().is_some() && one.name() == another.name() => FREE_OBJECT,
            (opaque @ Kind::Opaque(_), _) if opaque != FREE_OBJECT => opaque,
            (_, opaque @ Kind::Opaque(_)) if opaque != FREE_OBJECT => opaque,
            (one, another) => Kind::Several(forms(another).into_iter().fold(forms(one), with_form)),
        };
        Self {
            kind,
            nullable: self.nullable || other.nullable,
            takes_null: self.takes_null || other.takes_null,
            default: self.default.or(other.default),
        }
    }

    /// The form of a value that has both forms. Either would be true of it; this is the fuller.
    pub(super) fn and(self, other: Self) -> Self {
        let kind = match (self.kind, other.kind) {
            (Kind::Object { mut members, open }, Kind::Object { members: more, open: also }) => {
                for member in more {
                    match members.iter_mut().find(|known| known.name == member.name) {
                        Some(known) => {
                            known.required |= member.required;
                            known.json_type = std::mem::replace(&mut known.json_type, Kind::Null.into())
                                .and(member.json_type);
                        }
                        None => members.push(member),
                    }
                }
                Kind::Object { members, open: open || also }
            }
            (Kind::List(item), Kind::List(also)) => Kind::List(Box::new(item.and(*also))),
            (one, another) if another == FREE_FORM => one,
            (Kind::Opaque(_), kind)
            | (Kind::Text, kind @ Kind::Choice { .. })
            | (Kind::Number, kind @ Kind::Integer)
            | (kind, _) => kind,
        };
        Self {
            kind,
            nullable: self.nullable && other.nullable,
            takes_null: self.takes_null && other.takes_null,
            default: self.default.or(other.default),
        }
    }

    /// The form of each item, where a value that is no list is its own one item.
    pub(super) fn of_items(&self) -> Self {
        match &self.kind {
            Kind::List(item) => Self::clone(item),
            Kind::Several(forms) => {
                forms.iter().map(Self::of_items).reduce(Self::or).unwrap_or(FREE_FORM.into())
            }
            kind => kind.clone().into(),
        }
    }

    /// As one of several. Which schema the server takes a value by is not known, so no default is
    /// assumed, and no member is refused for being unknown to this one.
    fn loosened(self) -> Self {
        let kind = match self.kind {
            Kind::List(item) => Kind::List(Box::new(item.loosened())),
            Kind::Object { members, .. } => {
                Kind::Object { members: members.into_iter().map(Member::loosened).collect(), open: true }
            }
            kind => kind,
        };
        Self { kind, default: None, ..self }
    }
}

impl Member {
    fn loosened(self) -> Self {
        let required = self.required && self.json_type.default.is_none();
        Self { json_type: self.json_type.loosened(), required, name: self.name }
    }
}

fn forms(kind: Kind) -> Vec<JsonType> {
    match kind {
        Kind::Several(forms) => forms,
        one => vec![JsonType::from(one).loosened()],
    }
}

fn with_form(mut forms: Vec<JsonType>, form: JsonType) -> Vec<JsonType> {
    let type_of =
        |form: &JsonType| form.kind.name().map(|name| if name == "integer" { "number" } else { name });
    let same = forms.iter().position(|known| type_of(known) == type_of(&form));
    let merged =
        same.map(|position| forms.remove(position)).into_iter().fold(form, |form, known| known.or(form));
    forms.push(merged);
    forms
}

/// One object with the members of both. Only what both require is required.
fn either_object(members: Vec<Member>, more: Vec<Member>) -> Kind {
    let mut more: Vec<_> = more.into_iter().map(Member::loosened).collect();
    let mut all = Vec::new();
    for Member { name, json_type, required } in members.into_iter().map(Member::loosened) {
        all.push(
            match more.iter().position(|other| other.name == name).map(|position| more.remove(position)) {
                Some(other) => Member {
                    name,
                    json_type: json_type.or(other.json_type),
                    required: required && other.required,
                },
                None => Member { name, json_type, required: false },
            },
        );
    }
    all.extend(more.into_iter().map(|member| Member { required: false, ..member }));
    Kind::Object { members: all, open: true }
}
