//! What the policies say to a request that is only partly known. No call is decided here.

use cedar_policy::{Effect, Entities, Policy, PolicyId, PolicySet, Request};
use cedar_policy_core::ast::{Expr, ExprKind, Var};

use super::request::{AGENT_CHAIN, PartialRequest};
use crate::base::error::{Error, ErrorCode, Result};
use crate::model::catalog::Action;
use crate::model::catalog::further::read_action;
use crate::model::identity::Caller;
use crate::model::records::access::{AccessRequest, ResourceType};
use crate::model::records::audit::PolicyName;
use crate::policy::context_use::ContextUse;
use crate::policy::input::Hashes;
use crate::policy::nulls::HiddenNulls;
use crate::policy::syntax::{self, as_bool, get, has};
use crate::policy::{Citation, Verdict, decide};
use crate::policy::{Rulebook, request};

/// The parts of a request that are only an example of what they could be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unknown {
    /// The arguments, and the path, destination and item that the request is about.
    pub input: bool,
    /// Which record it is, and each of its attributes but its owner.
    pub record: bool,
    /// The claims, the facts, the time and the counters' totals.
    pub circumstances: bool,
    /// The conversation's labels and tools.
    pub history: bool,
    /// All of how an agent's call came about, except whether it is unattended.
    pub agent: bool,
    /// Who gave the approval, and whether it is a standing one.
    pub approver: bool,
}

/// An agent calls on one of these surfaces, and never over the API.
const AGENT_SURFACES: &str = r#"context.via.surface == Surface::"cli" || context.via.surface == Surface::"mcp" ||
    context.via.surface == Surface::"http""#;

pub enum Outlook {
    /// The same whatever the unknown parts are.
    Certain(Verdict),
    /// These policies can answer either way.
    Open(Vec<PolicyName>),
}

/// Which policies have a say in a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    All,
    SiteForbids,
}

impl Rulebook {
    /// Decides a request from the audit trail. None if the answer depends on a value that was kept
    /// only as a hash, or if the request no longer fits the catalog.
    pub fn decide_recorded(&self, caller: &Caller, asked: &AccessRequest) -> Result<Option<Verdict>> {
        if self.catalog.find(&asked.action).is_none() {
            return Ok(None);
        }
        match self.outlook(caller, asked, Unknown::default(), Counted::All) {
            Ok(Outlook::Certain(verdict)) => Ok(Some(verdict)),
            Err(error) if error.code() != ErrorCode::InvalidInput => Err(error),
            _ => Ok(None),
        }
    }

    /// A value that was kept only as a hash is unknown too, and so is a history or a total that the
    /// request does not have.
    pub fn outlook(
        &self,
        caller: &Caller,
        asked: &AccessRequest,
        unknown: Unknown,
        counted: Counted,
    ) -> Result<Outlook> {
        let action = self.action(&asked.action)?;
        let slice = self.slice(caller, action)?;
        let nulls = if unknown.input { HiddenNulls::default() } else { HiddenNulls::of(action, asked) };
        let guarded = nulls.guard(&slice)?;
        let site_forbids;
        let policies = match counted {
            Counted::All => &*guarded,
            Counted::SiteForbids => {
                let rest = PolicyId::new("(no site policy forbids it)");
                let rest = Policy::parse(Some(rest), "permit (principal, action, resource);")
                    .map_err(Error::internal)?;
                let forbids =
                    slice.policies.policies().filter(|policy| slice.site_forbids.contains(policy.id()));
                site_forbids =
                    PolicySet::from_policies(forbids.cloned().chain([rest])).map_err(Error::internal)?;
                &site_forbids
            }
        };
        let (example, entities) = request::build(caller, action, asked, Hashes::Unknown)?;
        let reads = |part| slice.context_use.has(part);
        let unknown = Unknown {
            history: reads(ContextUse::HISTORY) && (unknown.history || asked.history.is_none()),
            ..unknown
        };
        let lacks_usage = reads(ContextUse::USAGE)
            && action.is_counted_for(caller)
            && (unknown.circumstances
                || unknown.input
                || action.counters().any(|it| !asked.usage.contains_key(&it.name)));
        let lacks_facts = self.lacks_facts(caller, action)?;
        if unknown == Unknown::default() && !lacks_usage && !lacks_facts && !asked.has_hashes() {
            return decide::evaluate(&example, policies, &entities)
                .map(|verdict| Outlook::Certain(nulls.explain(verdict)));
        }
        let mut known = PartialRequest::among(&entities);
        if lacks_facts {
            note(&mut known, &Expr::var(Var::Context), "facts", None);
        }
        unknown.copy_context(&mut known, &example, action, lacks_usage)?;
        unknown.copy_parties(&mut known, &example, &entities)?;
        let conditions: Vec<_> =
            policies.policies().map(|policy| (policy, syntax::condition(policy))).collect();
        // What neither the example has, nor is left open, is absent.
        for test in conditions.iter().flat_map(|(_, condition)| condition.subexpressions()) {
            if syntax::tested(test)
                .is_some_and(|(holder, _)| ["context", "context.via", "resource"].contains(&&*holder))
            {
                known.set(test.clone(), Expr::val(false));
            }
        }
        let possible = if unknown.agent { syntax::parse(AGENT_SURFACES)? } else { Expr::val(true) };
        let residuals: Vec<_> =
            conditions.iter().map(|(policy, condition)| (*policy, known.evaluate(condition))).collect();
        Outlook::of(&residuals, policies, |outcome| known.can_hold(&Expr::and(possible.clone(), outcome)))
    }
}

impl Unknown {
    /// Notes the parts of the example's context that are not unknown.
    fn copy_context(
        self,
        known: &mut PartialRequest<'_>,
        example: &Request,
        action: &Action,
        lacks_usage: bool,
    ) -> Result<()> {
        let context = Expr::var(Var::Context);
        action.parts().filter(|_| self.input).for_each(|part| leave_open(known, &context, part));
        for (name, value) in example.context().ok_or_else(incomplete)?.clone() {
            let value = Expr::from(value.as_ref().clone());
            let is_unknown = match &*name {
                "via" if self.agent => {
                    copy_agent(known, &value)?;
                    true
                }
                "now" | "claims" | "facts" => self.circumstances,
                "usage" => lacks_usage,
                "history" => self.history,
                "approval" => self.approver,
                "input" | "path" | "destination" | "item" | "command" | "times" | "record" | "field" => {
                    self.input
                }
                _ => false,
            };
            note(known, &context, &name, (!is_unknown).then_some(value));
        }
        Ok(())
    }

    /// The same for its principal, its action and its resource.
    fn copy_parties(
        self,
        known: &mut PartialRequest<'_>,
        example: &Request,
        entities: &Entities,
    ) -> Result<()> {
        let uid = example.resource().ok_or_else(incomplete)?;
        let kind: ResourceType = uid.type_name().basename().parse()?;
        let is_any_record = self.record && read_action(kind).is_some();
        let parties = [
            (Var::Principal, example.principal()),
            (Var::Action, example.action()),
            (Var::Resource, Some(uid).filter(|_| !is_any_record)),
        ];
        for (variable, uid) in parties {
            uid.inspect(|uid| known.set(Expr::var(variable), Expr::val(uid.as_ref().clone())));
        }
        let resource = Expr::var(Var::Resource);
        known.set_entity_type(resource.clone(), uid.type_name().basename())?;
        let optional: &[&str] = match kind {
            ResourceType::Subject => &["priority"],
            ResourceType::Workflow => &["current_phase"],
            ResourceType::Interaction => &["agent", "tool"],
            _ => &[],
        };
        optional.iter().for_each(|name| leave_open(known, &resource, name));
        for (name, value) in entities.get(uid).ok_or_else(incomplete)?.as_ref().attrs() {
            note(known, &resource, name, (name == "owner").then(|| value.clone().into()));
        }
        Ok(())
    }
}

/// An agent of any name, chain, origin, surface and client.
fn copy_agent(known: &mut PartialRequest<'_>, example: &Expr) -> Result<()> {
    let ExprKind::Record(example) = example.expr_kind() else { return Err(incomplete()) };
    let via = get(&Expr::var(Var::Context), "via");
    leave_open(known, &via, "client");
    for (name, value) in example.iter() {
        note(
            known,
            &via,
            name,
            ["unattended", "management", "model"].contains(&&**name).then(|| value.clone()),
        );
    }
    known.define(&syntax::parse(AGENT_CHAIN)?);
    Ok(())
}

/// The holder has the attribute, with this value if it is known.
fn note(known: &mut PartialRequest<'_>, holder: &Expr, name: &str, value: Option<Expr>) {
    known.set(has(holder, name), Expr::val(true));
    value.into_iter().for_each(|value| known.set(get(holder, name), value));
}

/// The holder may have the attribute, whatever the example has.
fn leave_open(known: &mut PartialRequest<'_>, holder: &Expr, name: &str) {
    known.set(has(holder, name), syntax::unknown(&format!("has {name}")));
}

fn incomplete() -> Error {
    Error::internal("a request that the gateway builds has all its parts")
}

impl Outlook {
    /// Each policy comes with what is left of it, or with None if it fails, which denies.
    fn of(
        residuals: &[(&Policy, Option<Expr>)],
        set: &PolicySet,
        can_hold: impl Fn(Expr) -> bool,
    ) -> Result<Self> {
        let any_of = |effect| {
            let of_effect = residuals.iter().filter(|(policy, _)| policy.effect() == effect);
            syntax::any(of_effect.filter_map(|(_, left)| left.clone()))
        };
        let allows = Expr::and(any_of(Effect::Permit), Expr::not(any_of(Effect::Forbid)));
        let (mut failing, mut matching, mut open) = (Vec::new(), Vec::new(), Vec::new());
        for (policy, left) in residuals {
            match left {
                None => failing.push(*policy),
                Some(left) if !can_hold(left.clone()) => {}
                Some(left) if as_bool(left).is_some() || !can_hold(Expr::not(left.clone())) => {
                    matching.push(*policy)
                }
                Some(_) => open.push(*policy),
            }
        }
        let is_permit = |policy: &&Policy| policy.effect() == Effect::Permit;
        let allowed = failing.is_empty() && can_hold(allows.clone());
        if allowed && can_hold(Expr::not(allows)) {
            let is_permitted = matching.iter().any(is_permit);
            open.retain(|policy| !(is_permitted && is_permit(policy)));
            let names = open.iter().map(|policy| AsRef::<str>::as_ref(policy.id()).parse());
            let mut names = names.collect::<Result<Vec<_>>>()?;
            names.sort();
            return Ok(Self::Open(names));
        }
        // Where no one policy settles every such request, those that are open do so between them.
        let has_say = |policy: &&Policy| is_permit(policy) == allowed;
        let is_settled =
            matching.iter().any(has_say) || !failing.is_empty() || !can_hold(any_of(Effect::Permit));
        let settling = if is_settled { matching } else { open }.into_iter().filter(has_say).chain(failing);
        let mut policies =
            settling.map(|policy| Citation::of(policy.id(), set, None)).collect::<Result<Vec<_>>>()?;
        policies.sort();
        Ok(Self::Certain(Verdict { allowed, policies }))
    }
}
