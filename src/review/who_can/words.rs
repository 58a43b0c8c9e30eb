//! A condition as a sentence. What has no words here is quoted as Cedar.

use cedar_policy::pst::{BinaryOp, UnaryOp};

use super::term::{Term, Whose};
use crate::model::records::access::ResourceType;

pub fn sentence(term: &Term) -> String {
    match term {
        Term::All(terms) => joined(terms, true),
        Term::Any(terms) => joined(terms, false),
        Term::Not(inner) => test(inner, false),
        _ => test(term, true),
    }
}

fn joined(terms: &[Term], is_conjunction: bool) -> String {
    if let Some(choice) = one_of(terms, is_conjunction) {
        return choice;
    }
    let said: Vec<_> =
        terms.iter().filter(|term| !goes_without_saying(term, terms, is_conjunction)).collect();
    let part = |term: &&Term| match (term, sentence(term)) {
        (Term::All(_) | Term::Any(_), words)
            if said.len() > 1 && words.contains(inner_word(is_conjunction)) =>
        {
            format!("({words})")
        }
        (Term::If(_), words) => format!("({words})"),
        (_, words) => words,
    };
    said.iter().map(part).collect::<Vec<_>>().join(inner_word(!is_conjunction))
}

/// The word that joins the parts of a term within a conjunction, or else within a disjunction.
fn inner_word(is_conjunction: bool) -> &'static str {
    if is_conjunction { ", or " } else { " and " }
}

/// "Its priority is p0" says that it has one, and "its priority is not p0" covers having none.
fn goes_without_saying(term: &Term, beside: &[Term], is_conjunction: bool) -> bool {
    let as_stated = |term: &Term| if is_conjunction { term.clone() } else { term.clone().negated() };
    let Term::Has(of, name) = as_stated(term) else { return false };
    let attribute = of.get(&name);
    let is_test_of_it = |other: &Term| match as_stated(other) {
        Term::Binary(BinaryOp::Eq | BinaryOp::Contains, left, _) | Term::Like(left, _) => {
            left.mentions(&|part| *part == attribute)
        }
        _ => false,
    };
    *of != Term::Context && beside.iter().any(is_test_of_it)
}

/// Tests that differ only in their last word, such as "the status is done or cancelled".
fn one_of(terms: &[Term], is_conjunction: bool) -> Option<String> {
    let mut shared = None;
    let mut values = Vec::new();
    for term in terms {
        let stated = if is_conjunction { term.clone().negated() } else { term.clone() };
        let Term::Binary(op @ (BinaryOp::Eq | BinaryOp::Contains), left, right) = stated else { return None };
        if !right.is_scalar() || *shared.get_or_insert_with(|| (op, left.clone())) != (op, left) {
            return None;
        }
        values.push(value(&right));
    }
    let (op, left) = shared?;
    let verb = match (op, is_conjunction) {
        (BinaryOp::Eq, false) => "is one of",
        (BinaryOp::Eq, true) => "is none of",
        (_, false) => "include one of",
        (_, true) => "include none of",
    };
    Some(format!("{} {verb} {}", members(&left, op), values.join(", ")))
}

/// One test, or its opposite.
fn test(term: &Term, holds: bool) -> String {
    let pick = |yes: &str, no: &str| if holds { yes.to_owned() } else { no.to_owned() };
    let is = pick("is", "is not");
    match term {
        Term::Stored(yes, no) => pick(yes, no),
        Term::Has(of, name) => match (&**of, &**name) {
            (Term::Context, "approval") => {
                pick("a person has approved the call", "nobody has approved the call")
            }
            (Term::Context, _) => {
                format!("the call has {} {name}", pick(if name == "item" { "an" } else { "a" }, "no"))
            }
            _ if is_argument(of) => format!("{} {is} given", value(&of.get(name))),
            _ => {
                let (whose, what) = match **of == Term::via() {
                    true => ("the call".to_owned(), via_noun(name)),
                    false => (value(of), spaced(name)),
                };
                let article = if what.starts_with(['a', 'e', 'i', 'o', 'O']) { "an" } else { "a" };
                format!("{whose} has {} {what}", pick(article, "no"))
            }
        },
        Term::Attribute(of, name) if **of == Term::via() && name == "unattended" => {
            format!("the call {is} unattended")
        }
        Term::Attribute(of, name) if **of == Term::via() && name == "agent_account" => {
            pick("the agent has an account of its own", "the agent works for a user")
        }
        Term::Attribute(of, name) if **of == Term::Context.get("approval") && name == "standing" => {
            format!("the approval {is} a standing one")
        }
        Term::Attribute(of, name) if **of == Term::Context.get("destination") && name == "known" => {
            format!("the destination {is} known")
        }
        Term::Attribute(..) => format!("{} is {holds}", value(term)),
        Term::Like(text, pattern) => {
            format!("{} {} \"{pattern}\"", value(text), pick("matches", "does not match"))
        }
        Term::Unary(UnaryOp::IsEmpty, set) => format!("the list of {} {is} empty", value(set)),
        Term::If(parts) if holds => {
            let [test, then, otherwise] = parts.each_ref().map(sentence);
            format!("when {test}: {then}; otherwise: {otherwise}")
        }
        Term::If(parts) => {
            let [test, then, otherwise] = (**parts).clone();
            sentence(&Term::If(Box::new([test, then.negated(), otherwise.negated()])))
        }
        Term::Binary(op, left, right) => match (op, &**left, comparison(*op, left, holds)) {
            (BinaryOp::Eq, Term::Attribute(record, name), _)
                if name == "owner" && matches!(**record, Term::Resource(..)) =>
            {
                format!("{} {} to {}", value(record), pick("belongs", "does not belong"), value(right))
            }
            (BinaryOp::Eq, ..) => format!("{} {is} {}", value(left), value(right)),
            (BinaryOp::Contains, ..) => {
                format!("{} {} {}", members(left, *op), pick("include", "do not include"), value(right))
            }
            (.., Some(relation)) => {
                let bound = clock_time(left, right).unwrap_or_else(|| value(right));
                format!("{} is {relation} {bound}", value(left))
            }
            _ => format!("`{term}` is {holds}"),
        },
        _ => format!("`{term}` is {holds}"),
    }
}

fn comparison(op: BinaryOp, left: &Term, holds: bool) -> Option<&'static str> {
    let (is_below, or_equal) = match op {
        BinaryOp::Less | BinaryOp::DecimalLessThan => (true, false),
        BinaryOp::LessEq | BinaryOp::DecimalLessEq => (true, true),
        BinaryOp::Greater | BinaryOp::DecimalGreater => (false, false),
        BinaryOp::GreaterEq | BinaryOp::DecimalGreaterEq => (false, true),
        _ => return None,
    };
    let now = Term::Context.get("now");
    let is_time = *left == now || matches!(left, Term::Unary(UnaryOp::ToTime | UnaryOp::ToDate, _));
    Some(match (is_time, is_below == holds, or_equal == holds) {
        (false, true, false) => "less than",
        (false, true, true) => "at most",
        (false, false, false) => "more than",
        (false, false, true) => "at least",
        (true, true, false) => "before",
        (true, true, true) => "at or before",
        (true, false, false) => "after",
        (true, false, true) => "at or after",
    })
}

/// `09:30`, for a span of whole minutes that a time of day is compared with.
fn clock_time(time: &Term, bound: &Term) -> Option<String> {
    let (Term::Unary(UnaryOp::ToTime, _), Term::Unary(UnaryOp::Duration, span)) = (time, bound) else {
        return None;
    };
    let Term::Text(span) = &**span else { return None };
    let span = span.parse::<jiff::SignedDuration>().ok()?;
    let minutes = span.as_mins();
    (minutes >= 0 && span == jiff::SignedDuration::from_mins(minutes))
        .then(|| format!("{:02}:{:02}", minutes / 60, minutes % 60))
}

/// The subject of `op`, which for `contains` is a plural.
fn members(set: &Term, op: BinaryOp) -> String {
    if op == BinaryOp::Contains && is_argument(set) {
        format!("the items of {}", value(set))
    } else {
        value(set)
    }
}

pub fn value(term: &Term) -> String {
    match term {
        Term::Bool(_) | Term::Long(_) | Term::Text(_) => term.to_string(),
        Term::Entity(_, id) => format!("{id:?}"),
        Term::Principal => "the caller".to_owned(),
        Term::Resource(record, Whose::Own) => format!("the {}", noun(*record)),
        Term::Resource(_, Whose::Further(words)) => words.clone(),
        Term::Attribute(of, name) => match (&**of, &**name) {
            (Term::Context, "claims") => "the caller's claims".to_owned(),
            (Term::Context, "now") => "the time".to_owned(),
            (Term::Context, _) => format!("the {}", spaced(name)),
            (Term::Input(Whose::Own), _) => format!("the argument `{}`", name.escape_debug()),
            (Term::Input(Whose::Further(whose)), _) => format!("`{}` of {whose}", name.escape_debug()),
            _ if is_argument(of) => format!("`{}` of {}", name.escape_debug(), value(of)),
            (_, "agent") if **of == Term::via() => "the calling agent".to_owned(),
            (_, "agents") if **of == Term::via() => "the agents in the chain".to_owned(),
            (_, "hops") if **of == Term::via() => "the number of agents in the chain".to_owned(),
            _ if **of == Term::via() => format!("the call's {}", via_noun(name)),
            (_, "labels") if **of == Term::Context.get("history") => "the conversation's labels".to_owned(),
            (_, "tools") if **of == Term::Context.get("history") => {
                "the tools that have succeeded in the conversation".to_owned()
            }
            _ if **of == Term::Context.get("usage") => format!("the counter `{name}`, with this call,"),
            _ if **of == Term::Context.get("item") => format!("the item of `{}`", name.escape_debug()),
            (_, "by") if **of == Term::Context.get("approval") => "the approver".to_owned(),
            (_, "relative") if **of == Term::Context.get("path") => "the path".to_owned(),
            (Term::Resource(_, Whose::Further(record)), _) => format!("the {} of {record}", spaced(name)),
            _ => format!("{}'s {}", value(of), spaced(name)),
        },
        Term::Unary(UnaryOp::ToTime, time) if **time == Term::Context.get("now") => {
            "the time of day (UTC)".to_owned()
        }
        Term::Unary(UnaryOp::Datetime | UnaryOp::Duration | UnaryOp::Decimal, text) => match &**text {
            Term::Text(text) => text.escape_debug().to_string(),
            _ => format!("`{term}`"),
        },
        _ => format!("`{term}`"),
    }
}

pub fn noun(record: ResourceType) -> &'static str {
    match record {
        ResourceType::Project => "project",
        ResourceType::Partition => "partition",
        ResourceType::Tenant => "tenant",
        ResourceType::Subject => "subject",
        ResourceType::Workflow => "workflow",
        ResourceType::Interaction => "interaction",
        ResourceType::Grant => "standing approval",
        ResourceType::SharedUpstream => "upstream",
    }
}

fn via_noun(name: &str) -> String {
    if name == "client" { "OAuth client".to_owned() } else { spaced(name) }
}

fn spaced(name: &str) -> String {
    name.escape_debug().to_string().replace('_', " ")
}

/// Whether it is a request's input, or something within that.
fn is_argument(term: &Term) -> bool {
    match term {
        Term::Attribute(of, _) => is_argument(of),
        _ => matches!(term, Term::Input(_)),
    }
}
