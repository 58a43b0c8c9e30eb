//! A condition as a sentence. What has no words here is quoted as Cedar prints it.

use std::collections::HashMap;

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp, Var};

use crate::model::records::access::ResourceType;
use crate::policy::syntax::{self, as_entity, negated, path};
use crate::review::wording::list;

/// What a reader calls the parts of a request whose own names would not do.
const NOUNS: [(&str, &str); 13] = [
    ("principal", "the caller"),
    ("context", "the call"),
    ("context.via", "the call"),
    ("context.claims", "the caller's claims"),
    ("context.now", "the time"),
    ("context.via.agent", "the calling agent"),
    ("context.via.agents", "the agents in the chain"),
    ("context.via.hops", "the number of agents in the chain"),
    ("context.via.client", "the call's OAuth client"),
    ("context.history.labels", "the conversation's labels"),
    ("context.history.tools", "the tools that have succeeded in the conversation"),
    ("context.approval.by", "the approver"),
    ("context.path.relative", "the path"),
];

/// Tests as Cedar prints them, each with its sentence and the opposite one.
const SENTENCES: [(&str, &str, &str); 9] = [
    ("context has approval", "a person has approved the call", "nobody has approved the call"),
    ("context.approval.standing", "the approval is a standing one", "the approval is not a standing one"),
    ("context.via.unattended", "the call is unattended", "the call is not unattended"),
    ("context.via.agent_account", "the agent has an account of its own", "the agent works for a user"),
    ("context.destination.known", "the destination is known", "the destination is not known"),
    ("context.command.opaque", "the command is opaque", "the command is plain"),
    ("context.path.gateway", "the file is the gateway's", "the file is not the gateway's"),
    ("context.path.outside", "the file is outside the working folder", "the file is in the working folder"),
    ("context.input.in_run", "the agent is in a run", "the agent is not in a run"),
];

/// What a reader calls the resource and the input of each of a call's requests.
pub struct Words(HashMap<Expr, String>);

impl Words {
    pub fn about(record: ResourceType) -> Self {
        Self([(Expr::var(Var::Resource), format!("the {}", noun(record)))].into())
    }

    pub fn name(&mut self, expr: Expr, name: String) {
        self.0.insert(expr, name);
    }

    pub fn sentence(&self, expr: &Expr) -> String {
        let (is_all, word, inner_word) = match expr.expr_kind() {
            ExprKind::And { .. } => (true, " and ", ", or "),
            ExprKind::Or { .. } => (false, ", or ", " and "),
            ExprKind::If { test_expr, then_expr, else_expr } => {
                let [test, then, otherwise] =
                    [test_expr, then_expr, else_expr].map(|part| self.sentence(part));
                return format!("(when {test}: {then}; otherwise: {otherwise})");
            }
            _ => return negated(expr).map_or_else(|| self.test(expr, true), |test| self.test(test, false)),
        };
        let parts = syntax::operands(expr);
        let said: Vec<_> = parts.iter().filter(|part| !goes_without_saying(part, &parts, is_all)).collect();
        let part = |part: &&&Expr| match self.sentence(part) {
            words if said.len() > 1 && words.contains(inner_word) => format!("({words})"),
            words => words,
        };
        said.iter().map(part).collect::<Vec<_>>().join(word)
    }

    /// One test, or its opposite.
    fn test(&self, expr: &Expr, holds: bool) -> String {
        let pick = |yes: &'static str, no: &'static str| if holds { yes } else { no };
        let (is, cedar) = (pick("is", "is not"), expr.to_string());
        if let Some((_, yes, no)) = SENTENCES.iter().find(|(test, ..)| *test == cedar) {
            return pick(yes, no).to_owned();
        }
        let (left, verb, right): (&Expr, _, _) = match expr.expr_kind() {
            ExprKind::Unknown(fact) => return format!("{}{}", pick("", "it is not so that "), fact.name),
            ExprKind::HasAttr { expr, attr } if is_argument(expr) => {
                return format!("{} {is} given", self.value(&syntax::get(expr, attr)));
            }
            ExprKind::HasAttr { expr, attr } => {
                let has = if attr.starts_with(['a', 'e', 'i', 'o']) { "has an" } else { "has a" };
                (expr, pick(has, "has no"), spaced(attr))
            }
            ExprKind::Like { expr, pattern } => {
                (expr, pick("matches", "does not match"), format!("\"{pattern}\""))
            }
            ExprKind::UnaryApp { op: UnaryOp::IsEmpty, arg } => {
                return format!("the list of {} {is} empty", self.value(arg));
            }
            ExprKind::BinaryApp { op, arg1, arg2 } => match (op, arg1.expr_kind()) {
                (BinaryOp::Eq, ExprKind::GetAttr { expr, attr })
                    if attr == "owner" && !is_argument(expr) && self.0.contains_key(&**expr) =>
                {
                    (expr, pick("belongs to", "does not belong to"), self.value(arg2))
                }
                (BinaryOp::Eq, _) => (arg1, is, self.value(arg2)),
                (BinaryOp::Contains, ExprKind::Set(_)) => {
                    (arg2, pick("is one of", "is none of"), self.value(arg1))
                }
                (BinaryOp::Contains, _) => (arg1, pick("include", "do not include"), self.value(arg2)),
                (BinaryOp::ContainsAny, _) => {
                    (arg1, pick("include one of", "include none of"), self.value(arg2))
                }
                (BinaryOp::ContainsAll, _) => {
                    (arg1, pick("include all of", "do not include all of"), self.value(arg2))
                }
                (BinaryOp::Less | BinaryOp::LessEq, _) => {
                    return self.comparison(arg1, holds, (*op == BinaryOp::LessEq) == holds, arg2);
                }
                _ => (expr, "is", holds.to_string()),
            },
            ExprKind::ExtensionFunctionApp { fn_name, args }
                if let ([left, right], name) = (&args[..], fn_name.to_string())
                    && name.contains("Than") =>
            {
                return self.comparison(
                    left,
                    name.starts_with("less") == holds,
                    name.ends_with("Equal") == holds,
                    right,
                );
            }
            _ => (expr, "is", holds.to_string()),
        };
        let items = if verb.contains("include") && is_argument(left) { "the items of " } else { "" };
        format!("{items}{} {verb} {right}", self.value(left))
    }

    fn comparison(&self, left: &Expr, is_below: bool, or_equal: bool, right: &Expr) -> String {
        let value = self.value(left);
        let relation = match (value.starts_with("the time"), is_below, or_equal) {
            (false, true, false) => "less than",
            (false, true, true) => "at most",
            (false, false, false) => "more than",
            (false, false, true) => "at least",
            (true, true, false) => "before",
            (true, true, true) => "at or before",
            (true, false, false) => "after",
            (true, false, true) => "at or after",
        };
        let bound = self.value(right);
        let clock = clock_time(&bound).filter(|_| value.starts_with("the time of day"));
        format!("{value} is {relation} {}", clock.unwrap_or(bound))
    }

    pub fn value(&self, expr: &Expr) -> String {
        let own_path = path(expr).unwrap_or_default();
        let noun = NOUNS.iter().find(|(path, _)| *path == own_path).map(|(_, noun)| (*noun).to_owned());
        noun.or_else(|| self.0.get(expr).cloned()).unwrap_or_else(|| match expr.expr_kind() {
            ExprKind::Lit(value) => {
                as_entity(expr).map_or(value.to_string(), |uid| format!("{:?}", uid.eid().as_ref()))
            }
            ExprKind::Unknown(record) => record.name.to_string(),
            ExprKind::Set(items) if !items.is_empty() => list(items.iter().map(|item| self.value(item))),
            ExprKind::GetAttr { expr: holder, attr } => {
                match (&*path(holder).unwrap_or_default(), attr.escape_debug()) {
                    ("context", _) => format!("the {}", spaced(attr)),
                    ("context.input", name) => format!("the argument `{name}`"),
                    ("context.usage", name) => format!("the counter `{name}`, with this call,"),
                    ("context.item", name) => format!("the item of `{name}`"),
                    (_, name) if is_argument(holder) => format!("`{name}` of {}", self.value(holder)),
                    (path, _) if path.ends_with(".resource") => {
                        format!("the {} of {}", spaced(attr), self.value(holder))
                    }
                    _ => format!("{}'s {}", self.value(holder), spaced(attr)),
                }
            }
            _ if expr.to_string() == "context.now.toTime()" => "the time of day (UTC)".to_owned(),
            // A decimal, a time or a span, as it was written.
            ExprKind::ExtensionFunctionApp { args, .. }
                if let [text] = &args[..]
                    && let ExprKind::Lit(Literal::String(text)) = text.expr_kind() =>
            {
                text.escape_debug().to_string()
            }
            _ => format!("`{}`", syntax::rewrite(expr, &|part| self.named_if_further(part))),
        })
    }

    /// Cedar has no variable for a further request's resource or input.
    fn named_if_further(&self, part: Expr) -> Expr {
        let name = self.0.get(&part).filter(|_| part != Expr::var(Var::Resource));
        name.map_or(part, |name| syntax::unknown(name))
    }
}

/// "Its priority is p0" says that it has one, and "its priority is not p0" covers having none.
fn goes_without_saying(part: &Expr, beside: &[&Expr], is_all: bool) -> bool {
    let stated =
        |part: &Expr| if is_all { Some(part) } else { negated(part) }.map(|test| test.expr_kind().clone());
    let Some(ExprKind::HasAttr { expr: holder, attr }) = stated(part) else { return false };
    let attribute = syntax::get(&holder, &attr);
    let is_test_of_it = |other: &&Expr| match stated(other) {
        Some(
            ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Contains, arg1: expr, .. }
            | ExprKind::Like { expr, .. },
        ) => expr.subexpressions().any(|read| *read == attribute),
        _ => false,
    };
    *holder != Expr::var(Var::Context) && beside.iter().any(is_test_of_it)
}

/// `09:30`, for a span of whole minutes.
fn clock_time(span: &str) -> Option<String> {
    let span = span.parse::<jiff::SignedDuration>().ok()?;
    let minutes = span.as_mins();
    (minutes >= 0 && span == jiff::SignedDuration::from_mins(minutes))
        .then(|| format!("{:02}:{:02}", minutes / 60, minutes % 60))
}

pub fn noun(record: ResourceType) -> String {
    match record {
        ResourceType::Grant => "standing approval".to_owned(),
        ResourceType::SharedUpstream => "upstream".to_owned(),
        _ => record.to_string().to_lowercase(),
    }
}

fn spaced(name: &str) -> String {
    name.escape_debug().to_string().replace('_', " ")
}

/// Whether it is a request's input, or something within that.
fn is_argument(expr: &Expr) -> bool {
    path(expr).is_some_and(|path| path.contains("context.input"))
}
