//! A Cedar expression of which some parts are not known yet.

use std::fmt;

use cedar_policy::pst::{BinaryOp, UnaryOp};

use crate::model::records::access::ResourceType;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Term {
    Bool(bool),
    Long(i64),
    Text(String),
    /// Its type and its id.
    Entity(String, String),
    Principal,
    Context,
    Resource(ResourceType, Whose),
    Input(Whose),
    /// A fact that only the stored records can tell, as its sentence and the opposite one.
    Stored(String, String),
    Attribute(Box<Term>, String),
    Has(Box<Term>, String),
    /// Never around `Not`, `All` or `Any`.
    Not(Box<Term>),
    All(Vec<Term>),
    Any(Vec<Term>),
    If(Box<[Term; 3]>),
    Set(Vec<Term>),
    Record(Vec<(String, Term)>),
    /// With the pattern as Cedar writes it.
    Like(Box<Term>, String),
    Is(Box<Term>, String),
    Unary(UnaryOp, Box<Term>),
    Binary(BinaryOp, Box<Term>, Box<Term>),
}

/// Which of a call's requests a resource or an input belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Whose {
    Own,
    /// With what a reader calls it.
    Further(String),
}

impl Term {
    pub fn entity(type_name: &str, id: &str) -> Self {
        Self::Entity(type_name.to_owned(), id.to_owned())
    }

    pub fn via() -> Self {
        Self::Context.get("via")
    }

    pub fn get(&self, name: &str) -> Self {
        Self::Attribute(Box::new(self.clone()), name.to_owned())
    }

    pub fn has(&self, name: &str) -> Self {
        Self::Has(Box::new(self.clone()), name.to_owned())
    }

    pub fn binary(op: BinaryOp, left: Self, right: Self) -> Self {
        Self::Binary(op, Box::new(left), Box::new(right))
    }

    pub fn equals(self, other: Self) -> Self {
        Self::binary(BinaryOp::Eq, self, other)
    }

    pub fn negated(self) -> Self {
        let each = |terms: Vec<Self>| terms.into_iter().map(Self::negated).collect();
        match self {
            Self::Bool(value) => Self::Bool(!value),
            Self::Not(term) => *term,
            Self::All(terms) => Self::Any(each(terms)),
            Self::Any(terms) => Self::All(each(terms)),
            atom => Self::Not(Box::new(atom)),
        }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self, Self::Bool(_) | Self::Long(_) | Self::Text(_) | Self::Entity(..))
    }

    /// The same term, with `change` applied to each of its direct parts.
    pub fn map(&self, mut change: impl FnMut(&Self) -> Self) -> Self {
        match self {
            Self::Attribute(term, name) => Self::Attribute(change(term).into(), name.clone()),
            Self::Has(term, name) => Self::Has(change(term).into(), name.clone()),
            Self::Not(term) => change(term).negated(),
            Self::All(terms) => Self::All(terms.iter().map(change).collect()),
            Self::Any(terms) => Self::Any(terms.iter().map(change).collect()),
            Self::If(parts) => Self::If(Box::new(parts.each_ref().map(change))),
            Self::Set(terms) => Self::Set(terms.iter().map(change).collect()),
            Self::Record(fields) => {
                Self::Record(fields.iter().map(|(name, term)| (name.clone(), change(term))).collect())
            }
            Self::Like(term, pattern) => Self::Like(change(term).into(), pattern.clone()),
            Self::Is(term, type_name) => Self::Is(change(term).into(), type_name.clone()),
            Self::Unary(op, term) => Self::Unary(*op, change(term).into()),
            Self::Binary(op, left, right) => Self::binary(*op, change(left), change(right)),
            leaf => leaf.clone(),
        }
    }

    /// Whether this term or any within it passes the test.
    pub fn mentions(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        let any = |terms: &[Self]| terms.iter().any(|term| term.mentions(test));
        test(self)
            || match self {
                Self::Attribute(term, _) | Self::Has(term, _) | Self::Like(term, _) | Self::Is(term, _) => {
                    term.mentions(test)
                }
                Self::Not(term) | Self::Unary(_, term) => term.mentions(test),
                Self::All(terms) | Self::Any(terms) | Self::Set(terms) => any(terms),
                Self::If(parts) => any(parts.as_slice()),
                Self::Record(fields) => fields.iter().any(|(_, term)| term.mentions(test)),
                Self::Binary(_, left, right) => left.mentions(test) || right.mentions(test),
                _ => false,
            }
    }

    /// The Cedar for it, over the call's own request. None if it is about more than that request.
    pub fn cedar(&self) -> Option<String> {
        let is_further = |term: &Self| {
            matches!(
                term,
                Self::Stored(..) | Self::Resource(_, Whose::Further(_)) | Self::Input(Whose::Further(_))
            )
        };
        (!self.mentions(&is_further)).then(|| self.to_string())
    }

    /// As an operand, in brackets unless it binds tightly.
    fn operand(&self) -> String {
        match self {
            Self::Binary(op, ..) if !is_infix(*op) => self.to_string(),
            Self::Has(..) | Self::Not(_) | Self::All(_) | Self::Any(_) | Self::If(_) => format!("({self})"),
            Self::Like(..) | Self::Is(..) | Self::Binary(..) | Self::Unary(UnaryOp::Neg, _) => {
                format!("({self})")
            }
            _ => self.to_string(),
        }
    }
}

fn is_infix(op: BinaryOp) -> bool {
    use BinaryOp::{Add, Eq, Greater, GreaterEq, In, Less, LessEq, Mul, Sub};
    matches!(op, Eq | Less | LessEq | Greater | GreaterEq | Add | Sub | Mul | In)
}

/// Whether Cedar takes the attribute's name without quotes.
fn is_bare(name: &str) -> bool {
    const RESERVED: [&str; 10] =
        ["true", "false", "if", "then", "else", "in", "is", "like", "has", "__cedar"];
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        && !RESERVED.contains(&name)
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |terms: &[Self], word: &str| {
            let part = |term: &Self| match term {
                Self::All(_) | Self::Any(_) | Self::If(_) => term.operand(),
                _ => term.to_string(),
            };
            terms.iter().map(part).collect::<Vec<_>>().join(word)
        };
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Long(value) => write!(f, "{value}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Entity(type_name, id) => write!(f, "{type_name}::{id:?}"),
            Self::Principal => f.write_str("principal"),
            Self::Context => f.write_str("context"),
            Self::Resource(_, Whose::Own) => f.write_str("resource"),
            Self::Input(Whose::Own) => f.write_str("context.input"),
            Self::Resource(_, Whose::Further(words))
            | Self::Input(Whose::Further(words))
            | Self::Stored(words, _) => write!(f, "<{words}>"),
            Self::Attribute(term, name) if is_bare(name) => write!(f, "{}.{name}", term.operand()),
            Self::Attribute(term, name) => write!(f, "{}[{name:?}]", term.operand()),
            Self::Has(term, name) if is_bare(name) => write!(f, "{} has {name}", term.operand()),
            Self::Has(term, name) => write!(f, "{} has {name:?}", term.operand()),
            Self::Not(term) => match &**term {
                Self::Binary(BinaryOp::Eq, left, right) => {
                    write!(f, "{} != {}", left.operand(), right.operand())
                }
                term => write!(f, "!{}", term.operand()),
            },
            Self::All(terms) => f.write_str(&joined(terms, " && ")),
            Self::Any(terms) => f.write_str(&joined(terms, " || ")),
            Self::If(parts) => {
                let [test, then, otherwise] = parts.each_ref().map(Self::operand);
                write!(f, "if {test} then {then} else {otherwise}")
            }
            Self::Set(terms) => write!(f, "[{}]", joined(terms, ", ")),
            Self::Record(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, term)| format!("{name:?}: {term}")).collect();
                write!(f, "{{{}}}", fields.join(", "))
            }
            Self::Like(term, pattern) => write!(f, "{} like \"{pattern}\"", term.operand()),
            Self::Is(term, type_name) => write!(f, "{} is {type_name}", term.operand()),
            Self::Unary(UnaryOp::Neg, term) => write!(f, "-({term})"),
            Self::Unary(
                op @ (UnaryOp::Datetime | UnaryOp::Decimal | UnaryOp::Duration | UnaryOp::Ip),
                term,
            ) => {
                write!(f, "{op}({term})")
            }
            Self::Unary(op, term) => write!(f, "{}.{op}()", term.operand()),
            Self::Binary(op, left, right) if is_infix(*op) => {
                write!(f, "{} {op} {}", left.operand(), right.operand())
            }
            Self::Binary(op, left, right) => write!(f, "{}.{op}({right})", left.operand()),
        }
    }
}
