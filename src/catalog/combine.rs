//! The form of a value that several schemas describe.

use super::json_type::{FREE_FORM, JsonType, Kind, MIXED};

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
            (opaque @ Kind::Opaque(_), _) | (_, opaque @ Kind::Opaque(_)) => opaque,
            _ => MIXED,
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
}
