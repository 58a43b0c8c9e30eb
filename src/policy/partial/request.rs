//! A request of which only some things are known, and what that leaves of a condition.
//!
//! Cedar's partial evaluator does the evaluating. It cannot leave open whether an attribute is
//! there, and it keeps `x && false` as it is. So what is known goes into the condition beforehand,
//! and the residual is simplified afterwards.

use std::collections::HashMap;

use cedar_policy::{Entities, Schema};
use cedar_policy_core::ast::{
    BinaryOp, EntityType, EntityUIDEntry, Expr, ExprKind, Request, SlotEnv, UnaryOp, Var,
};
use cedar_policy_core::evaluator::Evaluator;
use cedar_policy_core::extensions::Extensions;
use cedar_policy_core::validator::ValidatorSchema;
use cedar_policy_core::validator::types::{Attributes, EntityKind, EntityLUB, Type};

use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::records::access::ResourceType;
use crate::policy::entities::{entity_type, uid};
use crate::policy::syntax::{self, as_bool, as_entity, get, negated, rewrite};

/// How many cases to try before taking it that a condition can hold.
const MOST_CASES: u32 = 200;

/// A call has a chain of agents, in each way that a policy can spell it.
pub const AGENT_CHAIN: &str = "context.via has agent && !context.via.agents.isEmpty() && context.via.hops != 0 && \
    context.via.hops > 0 && context.via.hops >= 1 && 0 < context.via.hops && 1 <= context.via.hops";

/// What a schema says of every request.
pub struct RequestTypes<'a> {
    schema: &'a ValidatorSchema,
    actions: Entities,
}

#[derive(Clone)]
pub struct PartialRequest<'a> {
    schema: Option<&'a ValidatorSchema>,
    entities: &'a Entities,
    types: HashMap<Expr, Type>,
    values: HashMap<Expr, Expr>,
}

impl<'a> RequestTypes<'a> {
    pub fn new(schema: &'a Schema) -> Result<Self> {
        Ok(Self {
            schema: schema.as_ref(),
            actions: schema.action_entities().map_err(Error::internal)?.partial(),
        })
    }

    /// Any request for the action by the operator, or else by an account.
    pub fn request(&self, action: &Action, is_operators: bool) -> Result<PartialRequest<'_>> {
        let mut request =
            PartialRequest { schema: Some(self.schema), ..PartialRequest::among(&self.actions) };
        let [principal, resource, context] = [Var::Principal, Var::Resource, Var::Context].map(Expr::var);
        request.set(Expr::var(Var::Action), entity("Action", &action.name)?);
        request.set_entity_type(principal, if is_operators { "Operator" } else { "Account" })?;
        request.set_types(action, action.resource_type(is_operators), resource, context)?;
        Ok(request)
    }
}

impl<'a> PartialRequest<'a> {
    pub(super) fn among(entities: &'a Entities) -> Self {
        Self { schema: None, entities, types: HashMap::new(), values: HashMap::new() }
    }

    /// Says that two expressions stand for the resource and the context of a request for the action.
    pub fn set_types(
        &mut self,
        action: &Action,
        record: ResourceType,
        resource: Expr,
        context: Expr,
    ) -> Result<()> {
        let action = uid("Action", &action.name)?;
        let context_type = self.schema.and_then(|schema| schema.context_type(action.as_ref()));
        self.types.extend(context_type.map(|known| (context, known.clone())));
        self.set_entity_type(resource, record.as_str())
    }

    pub(super) fn set_entity_type(&mut self, expr: Expr, name: &str) -> Result<()> {
        self.types.insert(expr, of_entities(entity_type(name)?.as_ref()));
        Ok(())
    }

    /// The first value that an expression is given stays. It must not lead back to the expression.
    pub fn set(&mut self, expr: Expr, value: Expr) {
        self.values.entry(expr).or_insert(value);
    }

    /// Takes a condition to be true. Each `a == b` that it requires makes `a` stand for `b`.
    pub fn define(&mut self, fact: &Expr) {
        match fact.expr_kind() {
            ExprKind::And { left, right } => [left, right].into_iter().for_each(|part| self.define(part)),
            ExprKind::BinaryApp { op: BinaryOp::Eq, arg1, arg2 } => {
                self.set(Expr::clone(arg1), Expr::clone(arg2))
            }
            ExprKind::If { test_expr, then_expr, else_expr }
                if let Some(holds) = as_bool(&self.residual(test_expr)) =>
            {
                self.define(if holds { then_expr } else { else_expr });
            }
            _ => self.assume(&self.residual(fact)),
        }
    }

    /// Takes a residual to be true.
    pub fn assume(&mut self, test: &Expr) {
        match test.expr_kind() {
            ExprKind::Lit(_) => return,
            ExprKind::And { left, right } => {
                return [left, right].into_iter().for_each(|part| self.assume(part));
            }
            ExprKind::UnaryApp { op: UnaryOp::Not, arg } => {
                return self.set(Expr::clone(arg), Expr::val(false));
            }
            // An account that is spelt out has no attributes to read, so only its tenant is noted.
            ExprKind::BinaryApp { op: BinaryOp::Eq, arg1, arg2 } => match tenant_of(arg2) {
                Some(tenant) => self.set(get(arg1, "tenant"), tenant),
                None if rank(arg2) > 0 && matches!(arg1.expr_kind(), ExprKind::GetAttr { .. }) => {
                    self.set(Expr::clone(arg1), Expr::clone(arg2));
                }
                None => {}
            },
            _ => {}
        }
        self.set(test.clone(), Expr::val(true));
    }

    /// What is left of the condition, or else the condition itself if its evaluation always fails.
    pub fn residual(&self, condition: &Expr) -> Expr {
        self.evaluate(condition).unwrap_or_else(|| condition.clone())
    }

    /// None if its evaluation always fails.
    pub(super) fn evaluate(&self, condition: &Expr) -> Option<Expr> {
        let open = EntityUIDEntry::unknown;
        let request = Request::new_unchecked(open(), open(), open(), None);
        let evaluator = Evaluator::new(request, self.entities.as_ref(), Extensions::all_available());
        let mut left = condition.clone();
        loop {
            let evaluated = evaluator.partial_interpret(&self.substitute(&left), &SlotEnv::new()).ok()?;
            let simplified = rewrite(&Expr::from(evaluated), &|node| match self.values.get(&node) {
                Some(value) => self.substitute(value),
                None => self.simplify(&node).unwrap_or(node),
            });
            if simplified == left || as_bool(&simplified).is_some() {
                return Some(simplified);
            }
            left = simplified;
        }
    }

    /// False only if the condition is false however its tests come out.
    pub fn can_hold(&self, condition: &Expr) -> bool {
        self.holds_in_some_case(condition, &mut { MOST_CASES })
    }

    fn holds_in_some_case(&self, condition: &Expr, cases_left: &mut u32) -> bool {
        let left = self.residual(condition);
        if as_bool(&left).is_some() || *cases_left == 0 {
            return as_bool(&left) != Some(false);
        }
        *cases_left -= 1;
        let mut first = &left;
        while let ExprKind::And { left, .. } | ExprKind::Or { left, .. } = first.expr_kind() {
            first = left;
        }
        [first.clone(), not(first)].iter().any(|outcome| {
            let mut case = self.clone();
            case.assume(outcome);
            case.holds_in_some_case(&left, cases_left)
        })
    }

    /// Puts in what is known. Where there is a schema, it answers for the entities that are not at hand.
    fn substitute(&self, expr: &Expr) -> Expr {
        rewrite(expr, &|node| match (self.values.get(&node), node.expr_kind()) {
            (Some(value), _) => self.substitute(value),
            (_, ExprKind::HasAttr { .. } | ExprKind::BinaryApp { op: BinaryOp::In, .. })
                if self.schema.is_some() =>
            {
                self.simplify(&node).unwrap_or(node)
            }
            _ => node,
        })
    }

    /// A simpler form of one node whose parts are simplified.
    fn simplify(&self, node: &Expr) -> Option<Expr> {
        match node.expr_kind() {
            // The evaluator turns each open variable into an unknown of that name.
            ExprKind::Unknown(unknown) => {
                let mut variables = [Var::Principal, Var::Resource, Var::Context].into_iter();
                variables.find(|variable| variable.to_string() == unknown.name).map(Expr::var)
            }
            ExprKind::UnaryApp { op: UnaryOp::Not, arg } => Some(not(arg)),
            ExprKind::And { left, right } => simplify_operands(left, right, false),
            ExprKind::Or { left, right } => simplify_operands(left, right, true),
            ExprKind::If { test_expr: test, then_expr: then, else_expr: otherwise } => {
                let cases = [
                    Expr::and(Expr::clone(test), Expr::clone(then)),
                    Expr::and(not(test), Expr::clone(otherwise)),
                ];
                as_bool(then).or(as_bool(otherwise)).map(|_| syntax::any(cases))
            }
            ExprKind::HasAttr { expr, attr } => match self.attributes_of(expr)?.get_attr(attr) {
                None => Some(Expr::val(false)),
                // A request need not hold an entity that a policy spells out.
                Some(known) => (known.is_required && as_entity(expr).is_none()).then(|| Expr::val(true)),
            },
            ExprKind::Is { expr, entity_type } => Some(Expr::val(self.entity_type_of(expr)? == *entity_type)),
            ExprKind::BinaryApp { op: BinaryOp::Eq, arg1, arg2 } => self.simplify_equality(arg1, arg2),
            ExprKind::BinaryApp { op: BinaryOp::In, arg1, arg2 } => self.simplify_membership(arg1, arg2),
            ExprKind::BinaryApp { op: BinaryOp::Contains | BinaryOp::ContainsAny, arg1, arg2 } => {
                [arg1, arg2].iter().any(|side| ***side == Expr::set([])).then(|| Expr::val(false))
            }
            _ => None,
        }
    }

    fn simplify_equality(&self, left: &Expr, right: &Expr) -> Option<Expr> {
        let types = self.entity_type_of(left).zip(self.entity_type_of(right));
        let tenants = tenant_of(right).map(|tenant| (self.substitute(&get(left, "tenant")), tenant));
        let is_of_another_tenant =
            tenants.is_some_and(|(own, other)| as_entity(&own).is_some() && own != other);
        match as_bool(right) {
            _ if left == right => Some(Expr::val(true)),
            _ if types.is_some_and(|(one, other)| one != other) || is_of_another_tenant => {
                Some(Expr::val(false))
            }
            Some(value) => Some(if value { left.clone() } else { not(left) }),
            // The better known side goes on the right, so that one test has one spelling.
            None => (rank(left) > rank(right)).then(|| Expr::is_eq(right.clone(), left.clone())),
        }
    }

    /// An account is in its tenant, and an action in its groups. All else is only in itself.
    fn simplify_membership(&self, member: &Expr, group: &Expr) -> Option<Expr> {
        if let ExprKind::Set(groups) = group.expr_kind() {
            let is_in = |group: &Expr| {
                self.simplify_membership(member, group)
                    .unwrap_or_else(|| Expr::is_in(member.clone(), group.clone()))
            };
            return Some(syntax::any(groups.iter().map(is_in)));
        }
        match (&*self.entity_type_of(member)?.to_string(), &*self.entity_type_of(group)?.to_string()) {
            (_, "Action") => None,
            ("Account", "Tenant") => Some(Expr::is_eq(get(member, "tenant"), group.clone())),
            _ => Some(Expr::is_eq(member.clone(), group.clone())),
        }
    }

    fn type_of(&self, expr: &Expr) -> Option<Type> {
        self.types.get(expr).cloned().or_else(|| match expr.expr_kind() {
            ExprKind::GetAttr { expr, attr } => {
                Some(Type::clone(&self.attributes_of(expr)?.get_attr(attr)?.attr_type))
            }
            _ => Some(of_entities(as_entity(expr)?.entity_type())),
        })
    }

    fn entity_type_of(&self, expr: &Expr) -> Option<EntityType> {
        let Type::Entity(EntityKind::Entity(types)) = self.type_of(expr)? else { return None };
        types.into_single_entity()
    }

    fn attributes_of(&self, expr: &Expr) -> Option<Attributes> {
        Some(self.type_of(expr)?.all_attributes(self.schema?))
    }
}

fn entity(type_name: &str, id: &str) -> Result<Expr> {
    Ok(Expr::val(uid(type_name, id)?.as_ref().clone()))
}

fn of_entities(name: &EntityType) -> Type {
    Type::Entity(EntityKind::Entity(EntityLUB::single_entity(name.clone())))
}

/// The tenant of an account that is spelt out.
fn tenant_of(account: &Expr) -> Option<Expr> {
    let account = as_entity(account).filter(|uid| uid.entity_type().to_string() == "Account")?;
    let (tenant, _) = account.eid().as_ref().split_once('/').unwrap_or_default();
    entity("Tenant", &percent_encoding::percent_decode_str(tenant).decode_utf8_lossy()).ok()
}

/// How well known an expression is: a literal most, and then the caller.
fn rank(expr: &Expr) -> u8 {
    match expr.expr_kind() {
        ExprKind::Lit(_) => 2,
        ExprKind::Var(Var::Principal) => 1,
        _ => 0,
    }
}

/// The opposite of a condition, with each `!` on a single test.
fn not(expr: &Expr) -> Expr {
    match expr.expr_kind() {
        ExprKind::UnaryApp { op: UnaryOp::Not, arg } => Expr::clone(arg),
        ExprKind::And { left, right } => Expr::or(not(left), not(right)),
        ExprKind::Or { left, right } => Expr::and(not(left), not(right)),
        ExprKind::If { test_expr, then_expr, else_expr } => {
            Expr::ite(Expr::clone(test_expr), not(then_expr), not(else_expr))
        }
        _ => as_bool(expr).map_or_else(|| Expr::not(expr.clone()), |value| Expr::val(!value)),
    }
}

/// `deciding` is the value of an operand that settles the whole: false for `&&`, and true for `||`.
fn simplify_operands(left: &Expr, right: &Expr, deciding: bool) -> Option<Expr> {
    let are_opposite = negated(left) == Some(right) || negated(right) == Some(left);
    match [as_bool(left), as_bool(right)] {
        values if values.contains(&Some(deciding)) || are_opposite => Some(Expr::val(deciding)),
        [Some(_), _] => Some(right.clone()),
        [_, Some(_)] => Some(left.clone()),
        _ => (left == right).then(|| left.clone()),
    }
}
