//! Reading, building and rewriting Cedar's own syntax tree.

use std::sync::Arc;

use cedar_policy::Policy;
use cedar_policy_core::ast::{self, Expr, ExprKind, Literal, UnaryOp, Unknown};

use crate::base::error::{Error, Result};

/// Only for text that the gateway writes, from parts that Cedar has printed or that are escaped.
pub fn parse(text: &str) -> Result<Expr> {
    text.parse().map_err(Error::internal)
}

/// When the policy matches, its scope included. Each `has` in it tests one attribute.
pub fn condition(policy: &Policy) -> Expr {
    rewrite(&policy.as_ref().condition(), &|node| node)
}

/// A policy with the same effect, id and annotations, which matches when `condition` holds.
pub fn with_condition(policy: &Policy, condition: Expr) -> Policy {
    let policy = policy.as_ref();
    let (id, annotations) = (policy.id().clone(), Arc::clone(policy.annotations_arc()));
    ast::Policy::from_when_clause_annos(policy.effect(), condition.into(), id, None, annotations).into()
}

/// Applies `change` to each node, from the leaves up. `a has b.c` becomes `a has b && a.b has c`.
pub fn rewrite(expr: &Expr, change: &dyn Fn(Expr) -> Expr) -> Expr {
    let part = |part: &Expr| rewrite(part, change);
    change(match expr.expr_kind() {
        ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => expr.clone(),
        ExprKind::If { test_expr, then_expr, else_expr } => {
            Expr::ite(part(test_expr), part(then_expr), part(else_expr))
        }
        ExprKind::And { left, right } => Expr::and(part(left), part(right)),
        ExprKind::Or { left, right } => Expr::or(part(left), part(right)),
        ExprKind::UnaryApp { op, arg } => Expr::unary_app(*op, part(arg)),
        ExprKind::BinaryApp { op, arg1, arg2 } => Expr::binary_app(*op, part(arg1), part(arg2)),
        ExprKind::ExtensionFunctionApp { fn_name, args } => {
            Expr::call_extension_fn(fn_name.clone(), args.iter().map(part).collect())
        }
        ExprKind::GetAttr { expr, attr } => Expr::get_attr(part(expr), attr.clone()),
        ExprKind::HasAttr { expr, attr } => Expr::has_attr(part(expr), attr.clone()),
        ExprKind::ExtHasAttr { expr, attrs } => {
            let holders = attrs
                .iter()
                .scan(Expr::clone(expr), |holder, name| Some(std::mem::replace(holder, get(holder, name))));
            return part(&all(holders.zip(attrs).map(|(holder, name)| has(&holder, name))));
        }
        ExprKind::Like { expr, pattern } => Expr::like(part(expr), pattern.clone()),
        ExprKind::Is { expr, entity_type } => Expr::is_entity_type(part(expr), entity_type.clone()),
        ExprKind::Set(items) => Expr::set(items.iter().map(part)),
        ExprKind::Record(fields) => Expr::record_arc(Arc::new(
            fields.iter().map(|(name, value)| (name.clone(), part(value))).collect(),
        )),
    })
}

pub fn get(holder: &Expr, name: &str) -> Expr {
    Expr::get_attr(holder.clone(), name.into())
}

pub fn has(holder: &Expr, name: &str) -> Expr {
    Expr::has_attr(holder.clone(), name.into())
}

pub fn unknown(name: &str) -> Expr {
    Expr::unknown(Unknown::new_untyped(name))
}

pub fn all(tests: impl IntoIterator<Item = Expr>) -> Expr {
    balanced(&Vec::from_iter(tests), Expr::and).unwrap_or_else(|| Expr::val(true))
}

pub fn any(tests: impl IntoIterator<Item = Expr>) -> Expr {
    balanced(&Vec::from_iter(tests), Expr::or).unwrap_or_else(|| Expr::val(false))
}

/// A site can have thousands of policies, and a chain of them would overflow the stack.
fn balanced(tests: &[Expr], join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if tests.len() < 2 {
        return tests.first().cloned();
    }
    let (left, right) = tests.split_at(tests.len().div_ceil(2));
    Some(join(balanced(left, join)?, balanced(right, join)?))
}

/// The tests that a chain of `&&` joins, or else a chain of `||`.
pub fn operands(expr: &Expr) -> Vec<&Expr> {
    let (ExprKind::And { left, right } | ExprKind::Or { left, right }) = expr.expr_kind() else {
        return vec![expr];
    };
    let is_alike =
        |part: &Expr| std::mem::discriminant(part.expr_kind()) == std::mem::discriminant(expr.expr_kind());
    [left, right]
        .into_iter()
        .flat_map(|part| if is_alike(part) { operands(part) } else { vec![&**part] })
        .collect()
}

/// `context.via.hops` for that chain of attributes. None for anything but a chain from a variable.
pub fn path(expr: &Expr) -> Option<String> {
    match expr.expr_kind() {
        ExprKind::Var(variable) => Some(variable.to_string()),
        ExprKind::GetAttr { expr, attr } => Some(format!("{}.{attr}", path(expr)?)),
        _ => None,
    }
}

/// For a `has`, the path of the holder (empty if it has none), and the attribute.
pub fn tested(expr: &Expr) -> Option<(String, &str)> {
    let ExprKind::HasAttr { expr, attr } = expr.expr_kind() else { return None };
    Some((path(expr).unwrap_or_default(), attr))
}

/// The test within a `!`.
pub fn negated(expr: &Expr) -> Option<&Expr> {
    let ExprKind::UnaryApp { op: UnaryOp::Not, arg } = expr.expr_kind() else { return None };
    Some(arg)
}

pub fn as_bool(expr: &Expr) -> Option<bool> {
    let ExprKind::Lit(Literal::Bool(value)) = expr.expr_kind() else { return None };
    Some(*value)
}

pub fn as_entity(expr: &Expr) -> Option<&ast::EntityUID> {
    let ExprKind::Lit(Literal::EntityUID(uid)) = expr.expr_kind() else { return None };
    Some(uid)
}
