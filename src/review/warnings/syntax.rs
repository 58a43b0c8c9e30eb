//! Reading a policy's conditions: what they compare, and what they come to when little is known.

use cedar_policy::pst::{
    BinaryOp, Clause, Expr, Literal, PatternElem, ResourceConstraint, Template, UnaryOp, Var,
};

use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::records::access::ResourceType;

/// Every expression in the policy's conditions, at any depth.
pub fn expressions(policy: &Template) -> Vec<&Expr> {
    let clauses = policy.clauses().iter().map(|(Clause::When(body) | Clause::Unless(body))| &**body);
    let mut found: Vec<&Expr> = clauses.collect();
    let mut next = 0;
    while let Some(&expression) = found.get(next) {
        next += 1;
        match expression {
            Expr::UnaryOp { expr, .. }
            | Expr::GetAttr { expr, .. }
            | Expr::HasAttr { expr, .. }
            | Expr::Like { expr, .. } => found.push(expr),
            Expr::Is { expr, in_expr, .. } => found.extend([&**expr].into_iter().chain(in_expr.as_deref())),
            Expr::BinaryOp { left, right, .. } => found.extend([&**left, &**right]),
            Expr::IfThenElse { cond, then_expr, else_expr } => {
                found.extend([&**cond, &**then_expr, &**else_expr]);
            }
            Expr::Set(items) => found.extend(items.iter().map(|item| &**item)),
            Expr::Record(fields) => found.extend(fields.values().map(|field| &**field)),
            _ => {}
        }
    }
    found
}

/// `context.via.hops` for that chain of attributes. None for anything but a chain from a variable.
pub fn path(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Var(Var::Principal) => Some("principal".to_owned()),
        Expr::Var(Var::Action) => Some("action".to_owned()),
        Expr::Var(Var::Resource) => Some("resource".to_owned()),
        Expr::Var(Var::Context) => Some("context".to_owned()),
        Expr::GetAttr { expr, attr } => Some(format!("{}.{attr}", path(expr)?)),
        _ => None,
    }
}

/// For a `has`, each holder and the attribute that it is tested for.
pub fn tested(expression: &Expr) -> Vec<(String, &str)> {
    let Expr::HasAttr { expr, attrs } = expression else { return Vec::new() };
    let step = |holder: &mut String, name| {
        let tested = (holder.clone(), name);
        *holder = format!("{holder}.{name}");
        Some(tested)
    };
    attrs.iter().map(|name| name.as_str()).scan(path(expr).unwrap_or_default(), step).collect()
}

/// Text that an attribute, or a member of it, is compared with.
#[derive(Clone, PartialEq, Eq)]
pub enum Text {
    Whole(String),
    /// A `like` pattern, with its `*`s.
    Pattern(String),
}

/// The attribute and the texts of an `==`, a `!=`, a `like` or one of the `contains` family.
pub fn compared_texts(expression: &Expr) -> Vec<(String, Text)> {
    let texts = |attribute: &Expr, other: &Expr| {
        let text = |literal: &Expr| match literal {
            Expr::Literal(Literal::String(text)) => Some((path(attribute)?, Text::Whole(text.to_string()))),
            _ => None,
        };
        literals(other).into_iter().filter_map(text).collect::<Vec<_>>()
    };
    match expression {
        Expr::BinaryOp { left, right, .. } => [texts(left, right), texts(right, left)].concat(),
        Expr::Like { expr, pattern } => {
            let character = |element: &PatternElem| match element {
                PatternElem::Char(character) => *character,
                PatternElem::Wildcard => '*',
            };
            Vec::from_iter(
                path(expr).map(|path| (path, Text::Pattern(pattern.iter().map(character).collect()))),
            )
        }
        _ => Vec::new(),
    }
}

/// The members of a set that is written out, or else the expression itself.
pub fn literals(expression: &Expr) -> Vec<&Expr> {
    match expression {
        Expr::Set(items) => items.iter().map(|item| &**item).collect(),
        single => vec![single],
    }
}

/// The request by which the gateway checks that a record is visible. It never has an approval.
pub struct VisibilityCheck<'a> {
    pub action: &'a Action,
    pub record: ResourceType,
}

impl VisibilityCheck<'_> {
    /// Whether the policy's resource and conditions can match it.
    pub fn may_match(&self, policy: &Template) -> bool {
        let in_scope = match &policy.resource {
            ResourceConstraint::Is(name) | ResourceConstraint::IsIn(name, _) => {
                name.to_string() == self.record.as_str()
            }
            _ => true,
        };
        in_scope
            && policy.clauses().iter().all(|clause| match clause {
                Clause::When(body) => self.value(body) != Some(false),
                Clause::Unless(body) => self.value(body) != Some(true),
            })
    }

    /// None where it depends on the caller or the record.
    fn value(&self, expression: &Expr) -> Option<bool> {
        match expression {
            Expr::Literal(Literal::Bool(value)) => Some(*value),
            Expr::UnaryOp { op: UnaryOp::Not, expr } => self.value(expr).map(|value| !value),
            Expr::BinaryOp { op: op @ (BinaryOp::And | BinaryOp::Or), left, right } => {
                let (settling, values) = (*op == BinaryOp::Or, [self.value(left), self.value(right)]);
                if values.contains(&Some(settling)) { Some(settling) } else { values[0].and(values[1]) }
            }
            Expr::BinaryOp { op, left, right } => self.comparison(*op, left, right),
            Expr::IfThenElse { cond, then_expr, else_expr } => match self.value(cond) {
                Some(holds) => self.value(if holds { then_expr } else { else_expr }),
                None => self.value(then_expr).filter(|value| Some(*value) == self.value(else_expr)),
            },
            Expr::Is { expr, entity_type, in_expr: None } if path(expr)? == "resource" => {
                Some(entity_type.to_string() == self.record.as_str())
            }
            Expr::HasAttr { .. } => {
                let is_absent = |(holder, name): &(String, &str)| match holder.as_str() {
                    "context" => {
                        ["approval", "path", "destination", "item", "blocked", "refused"].contains(name)
                    }
                    "context.input" => self.action.input_type.at(&[(*name).to_owned()]).is_none(),
                    _ => false,
                };
                tested(expression).iter().any(is_absent).then_some(false)
            }
            _ => (path(expression)? == "context.direct").then_some(false),
        }
    }

    fn comparison(&self, op: BinaryOp, left: &Expr, right: &Expr) -> Option<bool> {
        let is_action = |side: &Expr| matches!(side, Expr::Var(Var::Action));
        let equal = if is_action(left) || is_action(right) {
            let names = |literal: &Expr| match literal {
                Expr::Literal(Literal::EntityUID(uid)) if op == BinaryOp::In => self.action.is_in(&uid.eid),
                Expr::Literal(Literal::EntityUID(uid)) => *uid.eid == *self.action.name,
                _ => false,
            };
            literals(if is_action(left) { right } else { left }).into_iter().any(names)
        } else if matches!(op, BinaryOp::Eq | BinaryOp::NotEq) {
            self.value(left)? == self.value(right)?
        } else {
            return None;
        };
        Some(equal != (op == BinaryOp::NotEq))
    }
}
