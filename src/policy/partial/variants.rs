//! The requests that one request stands for when parts of it are not known.
//!
//! Cedar can leave a value unknown, but not whether an attribute is there, nor which entity the
//! resource is. Those are tried in turn, as far as the policies can tell them apart.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy::{
    Context, Entities, Entity, EntityUid, EvalResult, Policy, Request, RestrictedExpression as Expression,
};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::catalog::further::read_action;
use crate::model::identity::Surface;
use crate::model::records::access::ResourceType;
use crate::policy::entities::{member, uid};

/// The parts of a request that are only an example of what they could be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unknown {
    /// The arguments, and the path, destination and item that the request is about.
    pub input: bool,
    /// Which record it is, and each of its attributes but its owner.
    pub record: bool,
    /// The claims, the time and the counters' totals.
    pub circumstances: bool,
    /// The conversation's labels and tools.
    pub history: bool,
    /// All of how an agent's call came about, except whether it is unattended.
    pub agent: bool,
    /// Who gave the approval, and whether it is a standing one.
    pub approver: bool,
}

type Attributes = BTreeMap<String, Expression>;

/// In each, `context.now` and `context.usage` are unknown: Cedar reads nothing from a context that
/// holds both an unknown and a datetime or a decimal.
pub fn of(
    (request, entities): (Request, Entities),
    action: &Action,
    unknown: Unknown,
    policies: &[Policy],
) -> Result<Vec<(Request, Entities)>> {
    let texts: Vec<_> = policies.iter().map(ToString::to_string).collect();
    let contexts = contexts(request.context().ok_or_else(incomplete)?, action, unknown, &texts)?;
    let resource = request.resource().ok_or_else(incomplete)?;
    let records = match unknown.record {
        true => records(resource, &entities, policies, &texts)?,
        false => vec![(resource.clone(), entities.clone())],
    };
    let mut variants = Vec::new();
    for context in contexts {
        let context = Context::from_pairs(context).map_err(Error::internal)?;
        for (resource, entities) in &records {
            let variant = Request::builder()
                .principal(request.principal().cloned().ok_or_else(incomplete)?)
                .action(request.action().cloned().ok_or_else(incomplete)?)
                .resource(resource.clone())
                .context(context.clone());
            variants.push((variant.build(), entities.clone()));
        }
    }
    Ok(variants)
}

fn contexts(
    context: &Context,
    action: &Action,
    unknown: Unknown,
    texts: &[String],
) -> Result<Vec<Attributes>> {
    let mut base: Attributes = context.clone().into_iter().collect();
    for (name, value) in &mut base {
        let is_unknown = match name.as_str() {
            "now" | "usage" => true,
            "history" => unknown.history,
            "via" | "direct" | "blocked" | "refused" => false,
            "approval" => unknown.approver,
            "claims" => unknown.circumstances,
            _ => unknown.input,
        };
        if is_unknown {
            *value = Expression::new_unknown(name);
        }
    }
    let mut contexts = vec![base];
    if unknown.input {
        contexts = action.parts().fold(contexts, with_and_without);
    }
    if unknown.agent {
        contexts = with_each(&contexts, "via", &agents(context, texts)?);
    }
    Ok(contexts)
}

/// The values of `context.via` for an agent of any name, chain, origin and surface.
fn agents(context: &Context, texts: &[String]) -> Result<Vec<Expression>> {
    let Some(EvalResult::Record(via)) = context.get("via") else { return Err(incomplete()) };
    let value = |(name, value): (&String, &EvalResult)| match (name.as_str(), value) {
        ("unattended" | "management" | "model", EvalResult::Bool(fixed)) => {
            (name.clone(), Expression::new_bool(*fixed))
        }
        _ => (name.clone(), Expression::new_unknown(format!("via.{name}"))),
    };
    let hops: Vec<_> = telling_hops(texts).into_iter().map(Expression::new_long).collect();
    let mut vias = with_each(&[via.iter().map(value).collect()], "hops", &hops);
    if mention(texts, "surface") {
        let surfaces = Surface::ALL
            .iter()
            .filter(|surface| **surface != Surface::Api)
            .map(|surface| member(*surface))
            .collect::<Result<Vec<_>>>()?;
        vias = with_each(&vias, "surface", &surfaces);
    }
    if mention(texts, "client") {
        vias = with_and_without(vias, "client");
    }
    vias.into_iter().map(|via| Expression::new_record(via).map_err(Error::internal)).collect()
}

/// A length of chain on each side of every number that a policy could compare it with.
fn telling_hops(texts: &[String]) -> BTreeSet<i64> {
    let possible = 1..=limits::CHAIN.max as i64;
    let mut lengths = BTreeSet::from([1]);
    for text in texts.iter().filter(|text| text.contains("hops")) {
        if text.contains(['+', '*']) || ["hops-", "- ", " -"].iter().any(|minus| text.contains(minus)) {
            return possible.collect();
        }
        let numbers = text.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse::<i64>);
        let sides = numbers.flat_map(|number| [number, number.saturating_add(1)]);
        lengths.extend(sides.filter(|length| possible.contains(length)));
    }
    lengths
}

/// Each record that a policy spells out, and one that none does.
fn records(
    resource: &EntityUid,
    entities: &Entities,
    policies: &[Policy],
    texts: &[String],
) -> Result<Vec<(EntityUid, Entities)>> {
    let kind: ResourceType = resource.type_name().basename().parse()?;
    if read_action(kind).is_none() {
        return Ok(vec![(resource.clone(), entities.clone())]);
    }
    let (_, attributes, parents) = entities.get(resource).ok_or_else(incomplete)?.clone().into_inner();
    let blurred = attributes.into_iter().map(|(name, value)| {
        let value = if name == "owner" { value } else { Expression::new_unknown(&name) };
        (name, value)
    });
    let optional: &[&str] = match kind {
        ResourceType::Subject => &["priority"],
        ResourceType::Workflow => &["current_phase"],
        ResourceType::Interaction => &["agent", "tool"],
        _ => &[],
    };
    let read = optional.iter().filter(|name| mention(texts, name));
    let shapes = read.fold(vec![blurred.collect()], |shapes, name| with_and_without(shapes, name));
    let spelt = policies.iter().flat_map(Policy::entity_literals);
    let mut ids: BTreeSet<_> = spelt.filter(|id| id.type_name() == resource.type_name()).collect();
    ids.insert(uid(kind.as_str(), "?")?);

    let mut records = Vec::new();
    for id in ids {
        for shape in &shapes {
            let record = Entity::new_with_tags(id.clone(), shape.clone(), parents.clone(), [])
                .map_err(Error::internal)?;
            records.push((
                id.clone(),
                entities.clone().upsert_entities([record], None).map_err(Error::internal)?,
            ));
        }
    }
    Ok(records)
}

/// It errs towards yes, which only costs time.
fn mention(texts: &[String], attribute: &str) -> bool {
    texts.iter().any(|text| text.contains(attribute))
}

fn with_each(records: &[Attributes], name: &str, values: &[Expression]) -> Vec<Attributes> {
    let with = |record: &Attributes, value: &Expression| {
        let mut record = record.clone();
        record.insert(name.to_owned(), value.clone());
        record
    };
    records.iter().flat_map(|record| values.iter().map(move |value| with(record, value))).collect()
}

fn with_and_without(mut records: Vec<Attributes>, name: &str) -> Vec<Attributes> {
    let with = with_each(&records, name, &[Expression::new_unknown(name)]);
    for record in &mut records {
        record.remove(name);
    }
    [with, records].concat()
}

fn incomplete() -> Error {
    Error::internal("a request that the gateway builds has all its parts")
}
