//! What is known of a call, and what that leaves of a condition.

use std::collections::HashMap;

use cedar_policy::pst::{BinaryOp, UnaryOp};
use percent_encoding::percent_decode_str;

use super::term::Term;
use crate::base::newtypes::ClosedSet;

/// How many cases to try before taking it that some conditions can hold together.
const MOST_CASES: u32 = 200;

#[derive(Clone, Default)]
pub struct Known {
    values: HashMap<Term, Term>,
}

impl Known {
    /// `value` must not lead back to `term`.
    pub fn set(&mut self, term: Term, value: Term) {
        self.values.insert(term, value);
    }

    /// Takes a simplified test, or the negation of one, to be true.
    pub fn assume(&mut self, literal: &Term) {
        if let Term::Not(test) = literal {
            return self.set((**test).clone(), Term::Bool(false));
        }
        if let Term::Binary(BinaryOp::Eq, left, right) = literal {
            if let Some([tenant, user]) = account_parts(right) {
                self.set(left.get("tenant"), tenant);
                self.set(left.get("user_id"), user);
            }
            if matches!(**left, Term::Attribute(..)) && (right.is_scalar() || **right == Term::Principal) {
                self.set((**left).clone(), (**right).clone());
            }
        }
        self.set(literal.clone(), Term::Bool(true));
    }

    pub fn simplify(&self, term: &Term) -> Term {
        let term = self.fold(term.map(|part| self.simplify(part)));
        self.values.get(&term).map_or(term, |value| self.simplify(value))
    }

    /// Works out one step of a term whose parts are simplified.
    fn fold(&self, term: Term) -> Term {
        let folded = match &term {
            Term::All(terms) => Some(joined(terms, true)),
            Term::Any(terms) => Some(joined(terms, false)),
            Term::If(parts) => match &**parts {
                [Term::Bool(true), then, _] => Some(then.clone()),
                [Term::Bool(false), _, otherwise] => Some(otherwise.clone()),
                [test, then @ Term::Bool(_), otherwise] | [test, then, otherwise @ Term::Bool(_)] => {
                    Some(self.simplify(&either(test, then, otherwise)))
                }
                _ => None,
            },
            Term::Attribute(of, name) => match (&**of, account_parts(of), &**name) {
                (Term::Record(fields), ..) => {
                    fields.iter().find(|field| field.0 == *name).map(|field| field.1.clone())
                }
                (_, Some([tenant, _]), "tenant") => Some(tenant),
                (_, Some([_, user]), "user_id") => Some(user),
                _ => None,
            },
            Term::Has(entity, name) => match entity_type(entity) {
                Some("Account") => Some(Term::Bool(name == "tenant" || name == "user_id")),
                Some("Operator") => Some(Term::Bool(false)),
                _ => None,
            },
            Term::Is(entity, wanted) => entity_type(entity).map(|actual| Term::Bool(actual == wanted)),
            Term::Unary(UnaryOp::IsEmpty, set) => members(set).map(|members| Term::Bool(members.is_empty())),
            Term::Binary(op, left, right) => self.fold_binary(*op, left, right),
            _ => None,
        };
        folded.unwrap_or(term)
    }

    fn fold_binary(&self, op: BinaryOp, left: &Term, right: &Term) -> Option<Term> {
        let holds = |value| Some(Term::Bool(value));
        let contained = |items: &[Term]| -> Vec<_> {
            items.iter().map(|item| Term::binary(BinaryOp::Contains, left.clone(), item.clone())).collect()
        };
        if let Some(value) = compare(op, left, right) {
            return holds(value);
        }
        match (op, left, right) {
            (BinaryOp::Eq, ..) => self.fold_equality(left, right),
            (BinaryOp::In, _, Term::Set(groups)) => {
                let each = groups.iter().map(|group| Term::binary(op, left.clone(), group.clone()));
                Some(self.simplify(&Term::Any(each.collect())))
            }
            // An account is in its tenant and an action in its groups. All else is only in itself.
            (BinaryOp::In, ..) => Some(self.simplify(&match entity_type(right)? {
                "Action" => return None,
                "Tenant" if entity_type(left)? == "Account" => left.get("tenant").equals(right.clone()),
                _ => left.clone().equals(right.clone()),
            })),
            (BinaryOp::Contains, Term::Set(items), _) => {
                let each = items.iter().map(|item| right.clone().equals(item.clone()));
                Some(self.simplify(&Term::Any(each.collect())))
            }
            (BinaryOp::ContainsAny, _, Term::Set(items)) => Some(self.simplify(&Term::Any(contained(items)))),
            (BinaryOp::ContainsAll, _, Term::Set(items)) => Some(self.simplify(&Term::All(contained(items)))),
            (BinaryOp::ContainsAny, Term::Set(_), _) => self.fold_binary(op, right, left),
            (BinaryOp::ContainsAll, ..) if members(right)?.is_empty() => holds(true),
            _ => None,
        }
    }

    fn fold_equality(&self, left: &Term, right: &Term) -> Option<Term> {
        let rank = |term: &Term| (term.is_scalar(), *term == Term::Principal);
        let differs = |name, value: Term| self.simplify(&left.get(name).equals(value)) == Term::Bool(false);
        match (left, right) {
            _ if left == right => Some(Term::Bool(true)),
            _ if left.is_scalar() && right.is_scalar() => Some(Term::Bool(false)),
            _ if entity_type(left).zip(entity_type(right)).is_some_and(|(one, other)| one != other) => {
                Some(Term::Bool(false))
            }
            // The better known side goes on the right, so that one test has one spelling.
            _ if rank(left) > rank(right) => Some(self.simplify(&right.clone().equals(left.clone()))),
            (_, Term::Bool(true)) => Some(left.clone()),
            (_, Term::Bool(false)) => Some(left.clone().negated()),
            (Term::Set(one), Term::Set(other)) if one.is_empty() != other.is_empty() => {
                Some(Term::Bool(false))
            }
            _ => {
                let [tenant, user] = account_parts(right)?;
                (differs("tenant", tenant) || differs("user_id", user)).then_some(Term::Bool(false))
            }
        }
    }
}

/// False only if no way of settling its tests makes the simplified term true.
pub fn can_hold(term: &Term) -> bool {
    fn search(known: &Known, term: &Term, cases: &mut u32) -> bool {
        let rest = known.simplify(term);
        if let Term::Bool(value) = rest {
            return value;
        }
        let Some(left) = cases.checked_sub(1) else { return true };
        *cases = left;
        let mut first = &rest;
        while let Term::All(terms) | Term::Any(terms) = first {
            first = &terms[0];
        }
        [first.clone(), first.clone().negated()].iter().any(|case| {
            let mut known = known.clone();
            known.assume(case);
            search(&known, &rest, cases)
        })
    }
    search(&Known::default(), term, &mut { MOST_CASES })
}

/// The conjunction, or else the disjunction, without nesting, repeats or constants.
fn joined(terms: &[Term], is_conjunction: bool) -> Term {
    let parts = terms.iter().flat_map(|term| match (term, is_conjunction) {
        (Term::All(inner), true) | (Term::Any(inner), false) => inner.as_slice(),
        _ => std::slice::from_ref(term),
    });
    let mut seen = std::collections::HashSet::new();
    let mut kept = Vec::new();
    for part in parts.filter(|part| **part != Term::Bool(is_conjunction)) {
        if matches!(part, Term::Bool(_)) || seen.contains(&part.clone().negated()) {
            return Term::Bool(!is_conjunction);
        }
        if seen.insert(part) {
            kept.push(part.clone());
        }
    }
    match kept.len() {
        0 => Term::Bool(is_conjunction),
        1 => kept.remove(0),
        _ if is_conjunction => Term::All(kept),
        _ => Term::Any(kept),
    }
}

/// An `if` of which one branch is a constant.
fn either(test: &Term, then: &Term, otherwise: &Term) -> Term {
    let (passes, fails) = (test.clone(), test.clone().negated());
    match (then, otherwise) {
        (Term::Bool(true), _) => Term::Any(vec![passes, otherwise.clone()]),
        (Term::Bool(false), _) => Term::All(vec![fails, otherwise.clone()]),
        (_, Term::Bool(true)) => Term::Any(vec![fails, then.clone()]),
        _ => Term::All(vec![passes, then.clone()]),
    }
}

/// Compares numbers. A chain whose length is still open has at least one agent.
fn compare(op: BinaryOp, left: &Term, right: &Term) -> Option<bool> {
    let range = |term: &Term| match term {
        Term::Long(value) => Some((*value, *value)),
        Term::Attribute(via, name) if name == "hops" && **via == Term::via() => Some((1, i64::MAX)),
        _ => None,
    };
    let ((least, most), (other_least, other_most)) = (range(left)?, range(right)?);
    let (always, never) = match op {
        BinaryOp::Eq => (false, most < other_least || least > other_most),
        BinaryOp::Less => (most < other_least, least >= other_most),
        BinaryOp::LessEq => (most <= other_least, least > other_most),
        BinaryOp::Greater => (least > other_most, most <= other_least),
        BinaryOp::GreaterEq => (least >= other_most, most < other_least),
        _ => return None,
    };
    (always || never).then_some(always)
}

fn members(set: &Term) -> Option<&[Term]> {
    if let Term::Set(members) = set { Some(members) } else { None }
}

/// The operator's `principal` is a known entity, so one that is still open is an account.
fn entity_type(term: &Term) -> Option<&str> {
    match term {
        Term::Entity(type_name, _) => Some(type_name),
        Term::Principal => Some("Account"),
        Term::Resource(resource_type, _) => Some(resource_type.as_str()),
        Term::Attribute(of, name) => match (&**of, &**name) {
            (Term::Resource(..), "owner") => Some("Account"),
            (_, "by") if **of == Term::Context.get("approval") => Some("Account"),
            (_, "tenant") if entity_type(of) == Some("Account") => Some("Tenant"),
            _ => None,
        },
        _ => None,
    }
}

/// The tenant and the user id of an account that is spelt out.
fn account_parts(term: &Term) -> Option<[Term; 2]> {
    let Term::Entity(type_name, id) = term else { return None };
    let (tenant, user) = id.split_once('/').filter(|_| type_name == "Account")?;
    let [tenant, user] = [tenant, user].map(|part| percent_decode_str(part).decode_utf8_lossy());
    Some([Term::entity("Tenant", &tenant), Term::Text(user.into_owned())])
}
