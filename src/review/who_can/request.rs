//! One of a call's requests, with its resource and its input left open, and a policy as a term
//! over it.

use std::sync::LazyLock;

use cedar_policy::pst::{self, BinaryOp, Expr, Literal, PatternElem, UnaryOp, Var};
use cedar_policy::{Policy, SchemaFragment};
use serde_json::Value;

use super::term::{Term, Whose};
use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::records::access::ResourceType;

/// The entity types, in the JSON form of a Cedar schema.
static MODEL: LazyLock<Option<Value>> = LazyLock::new(|| {
    let (model, _) =
        SchemaFragment::from_cedarschema_str(include_str!("../../model/catalog/model.cedarschema")).ok()?;
    model.to_json_value().ok()
});

#[derive(Clone)]
pub struct OpenRequest<'a> {
    pub action: &'a Action,
    pub resource_type: ResourceType,
    pub resource: Term,
    pub input: Term,
    pub direct: bool,
    pub is_operators: bool,
    /// False for a check of visibility, which is made without the call's approval.
    pub takes_approval: bool,
}

impl<'a> OpenRequest<'a> {
    pub fn new(action: &'a Action, is_operators: bool, resource: Whose, input: Whose) -> Self {
        let resource_type = action.resource_type(is_operators);
        let resource = match resource_type {
            ResourceType::Project => Term::entity("Project", "project"),
            ResourceType::Tenant => Term::Principal.get("tenant"),
            ResourceType::SharedUpstream => Term::entity("SharedUpstream", action.family()),
            _ => Term::Resource(resource_type, resource),
        };
        Self {
            action,
            resource_type,
            resource,
            input: Term::Input(input),
            direct: false,
            is_operators,
            takes_approval: true,
        }
    }

    /// When a policy that has the action in its scope matches the request.
    pub fn matches(&self, policy: &Policy) -> Result<Term> {
        let policy = policy.to_pst().map_err(Error::internal)?;
        let policy = policy.body();
        let mut parts = Vec::new();
        let (type_name, relation) = match &policy.principal {
            pst::PrincipalConstraint::Any => (None, None),
            pst::PrincipalConstraint::Eq(entity) => (None, Some((BinaryOp::Eq, entity))),
            pst::PrincipalConstraint::In(entity) => (None, Some((BinaryOp::In, entity))),
            pst::PrincipalConstraint::Is(type_name) => (Some(type_name), None),
            pst::PrincipalConstraint::IsIn(type_name, entity) => {
                (Some(type_name), Some((BinaryOp::In, entity)))
            }
        };
        parts.push(in_scope(&Term::Principal, type_name, relation)?);
        let (type_name, relation) = match &policy.resource {
            pst::ResourceConstraint::Any => (None, None),
            pst::ResourceConstraint::Eq(entity) => (None, Some((BinaryOp::Eq, entity))),
            pst::ResourceConstraint::In(entity) => (None, Some((BinaryOp::In, entity))),
            pst::ResourceConstraint::Is(type_name) => (Some(type_name), None),
            pst::ResourceConstraint::IsIn(type_name, entity) => {
                (Some(type_name), Some((BinaryOp::In, entity)))
            }
        };
        parts.push(in_scope(&self.resource, type_name, relation)?);
        for clause in policy.clauses() {
            parts.push(match clause {
                pst::Clause::When(test) => self.term(test)?,
                pst::Clause::Unless(test) => self.term(test)?.negated(),
            });
        }
        Ok(Term::All(parts))
    }

    fn term(&self, expr: &Expr) -> Result<Term> {
        Ok(match expr {
            Expr::Literal(Literal::Bool(value)) => Term::Bool(*value),
            Expr::Literal(Literal::Long(value)) => Term::Long(*value),
            Expr::Literal(Literal::String(text)) => Term::Text(text.to_string()),
            Expr::Literal(Literal::EntityUID(uid)) => entity(uid),
            Expr::Var(Var::Principal) => Term::Principal,
            Expr::Var(Var::Action) => Term::entity("Action", &self.action.name),
            Expr::Var(Var::Resource) => self.resource.clone(),
            Expr::Var(Var::Context) => Term::Context,
            Expr::UnaryOp { op: UnaryOp::Not, expr } => self.term(expr)?.negated(),
            Expr::UnaryOp { op, expr } => Term::Unary(*op, self.term(expr)?.into()),
            Expr::BinaryOp { op, left, right } => self.binary(*op, self.term(left)?, self.term(right)?),
            Expr::VariadicOp { op: pst::VariadicOp::IsInRange, left, rights } => {
                let within = |range: &Expr| -> Result<Term> {
                    Ok(Term::binary(BinaryOp::IsInRange, self.term(left)?, self.term(range)?))
                };
                Term::Any(rights.iter().map(|range| within(range)).collect::<Result<_>>()?)
            }
            Expr::GetAttr { expr, attr } => self.get(&self.term(expr)?, attr),
            Expr::HasAttr { expr, attrs } => {
                let mut of = self.term(expr)?;
                let mut tests = Vec::new();
                for name in attrs.iter() {
                    tests.push(self.has(&of, name)?);
                    of = self.get(&of, name);
                }
                Term::All(tests)
            }
            Expr::Like { expr, pattern } => {
                let part = |part: &PatternElem| match part {
                    PatternElem::Wildcard => "*".to_owned(),
                    PatternElem::Char('*') => "\\*".to_owned(),
                    PatternElem::Char(character) => character.escape_debug().to_string(),
                };
                Term::Like(self.term(expr)?.into(), pattern.iter().map(part).collect())
            }
            Expr::Is { expr, entity_type, in_expr } => {
                let entity = self.term(expr)?;
                let mut tests = vec![Term::Is(entity.clone().into(), entity_type.to_string())];
                if let Some(group) = in_expr {
                    tests.push(self.binary(BinaryOp::In, entity, self.term(group)?));
                }
                Term::All(tests)
            }
            Expr::IfThenElse { cond, then_expr, else_expr } => {
                Term::If(Box::new([self.term(cond)?, self.term(then_expr)?, self.term(else_expr)?]))
            }
            Expr::Set(items) => Term::Set(items.iter().map(|item| self.term(item)).collect::<Result<_>>()?),
            Expr::Record(fields) => {
                let fields = fields.iter().map(|(name, value)| Ok((name.clone(), self.term(value)?)));
                Term::Record(fields.collect::<Result<_>>()?)
            }
            _ => return Err(Error::internal(format!("`{expr}` cannot be put into words"))),
        })
    }

    fn binary(&self, op: BinaryOp, left: Term, right: Term) -> Term {
        match (op, right) {
            (BinaryOp::And, right) => Term::All(vec![left, right]),
            (BinaryOp::Or, right) => Term::Any(vec![left, right]),
            (BinaryOp::NotEq, right) => left.equals(right).negated(),
            (BinaryOp::In, Term::Set(groups)) => {
                Term::Any(groups.into_iter().map(|group| self.binary(op, left.clone(), group)).collect())
            }
            (BinaryOp::In, Term::Entity(type_name, group))
                if type_name == "Action" && left == Term::entity("Action", &self.action.name) =>
            {
                Term::Bool(self.action.is_in(&group))
            }
            (_, right) => Term::binary(op, left, right),
        }
    }

    fn get(&self, of: &Term, name: &str) -> Term {
        match (of, name) {
            (Term::Context, "input") => self.input.clone(),
            (Term::Context, "direct") => Term::Bool(self.direct),
            _ if *of == Term::Context.get("usage") => self.total(name).unwrap_or_else(|| of.get(name)),
            _ => of.get(name),
        }
    }

    /// Zero, for a counter that does not count this request.
    fn total(&self, name: &str) -> Option<Term> {
        let counter = self.action.memory.counters.iter().find(|counter| *counter.name == *name)?;
        let is_counted = !self.is_operators
            && self.takes_approval
            && self.action.counters().any(|own| own.name == counter.name);
        (!is_counted).then(|| match counter.rule.sum {
            Some(_) => Term::Unary(UnaryOp::Decimal, Term::Text("0.0".to_owned()).into()),
            None => Term::Long(0),
        })
    }

    /// A `has` test, which is a constant where the schema settles it.
    pub fn has(&self, of: &Term, name: &str) -> Result<Term> {
        let is_required = if *of == self.resource {
            declared(&["entityTypes", self.resource_type.as_str(), "shape"], name)?
        } else if *of == Term::via() {
            declared(&["commonTypes", "Via"], name)?
        } else if *of == Term::Context {
            match name {
                "approval" => self.takes_approval.then_some(false),
                "path" | "destination" | "item" => {
                    self.action.parts().any(|part| part == name).then_some(false)
                }
                "blocked" | "refused" => None,
                "usage" => (!self.action.memory.counters.is_empty()).then_some(true),
                "via" | "claims" | "now" | "direct" | "input" | "history" => Some(true),
                _ => Some(false),
            }
        } else if *of == Term::Context.get("destination") {
            declared(&["commonTypes", "Destination"], name)?
        } else if *of == Term::Context.get("usage") {
            Some(true)
        } else if let Some(fields) = self.argument_type(of).and_then(CedarType::fields) {
            fields.iter().find(|field| field.name == name).map(|field| field.required)
        } else {
            Some(false)
        };
        Ok(match is_required {
            None => Term::Bool(false),
            Some(true) => Term::Bool(true),
            Some(false) => of.has(name),
        })
    }

    /// The type of the input, or of something within it.
    fn argument_type(&self, term: &Term) -> Option<&CedarType> {
        match term {
            _ if *term == Term::Context.get("item") => self.action.item_type(),
            Term::Attribute(of, name) => self.argument_type(of)?.at(std::slice::from_ref(name)),
            _ => (*term == self.input).then(|| &*self.action.input_type),
        }
    }

    /// The value that this text stands for as the argument.
    pub fn value(&self, argument: &str, text: &str) -> Term {
        match self.argument_type(&self.input.get(argument)) {
            Some(CedarType::Enum { name, .. }) => Term::entity(name, text),
            _ => Term::Text(text.to_owned()),
        }
    }

    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let fields = match &*self.action.input_type {
            CedarType::Record(fields) => fields.as_slice(),
            _ => &[],
        };
        fields.iter().map(|field| field.name.as_str())
    }
}

/// Whether a type of the model requires the attribute. None if it has no such attribute.
fn declared(path: &[&str], name: &str) -> Result<Option<bool>> {
    let model = MODEL.as_ref().ok_or_else(|| Error::internal("the built-in schema does not parse"))?;
    let shape = path.iter().fold(&model[""], |node, step| &node[*step]);
    Ok(shape["attributes"].get(name).map(|attribute| attribute["required"] != false))
}

fn entity(uid: &pst::EntityUID) -> Term {
    Term::entity(&uid.ty.to_string(), &uid.eid)
}

fn in_scope(
    of: &Term,
    type_name: Option<&pst::EntityType>,
    relation: Option<(BinaryOp, &pst::EntityOrSlot)>,
) -> Result<Term> {
    let mut tests = Vec::from_iter(type_name.map(|name| Term::Is(of.clone().into(), name.to_string())));
    match relation {
        Some((op, pst::EntityOrSlot::Entity(uid))) => tests.push(Term::binary(op, of.clone(), entity(uid))),
        Some(_) => return Err(Error::internal("a template cannot be put into words")),
        None => {}
    }
    Ok(Term::All(tests))
}
