//! A tenant's own rules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::gate::{
    Authorized, Nothing, Operation, OwnTenant, ReadOnlyCall, ReadOnlyGate, Registry, RunningCall, WritingCall,
};
use crate::model::catalog::{Declaration, Switch};
use crate::model::identity::{Account, RuleName, TenantId, TenantRules};
use crate::model::records::ActionName;
use crate::policy::{Rulebook, Sources};

const RULES: Limit = Limit::new(200, "200 rules");

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Set>()?;
    registry.add::<List>()?;
    registry.add::<Remove>()
}

/// Fails if these settings and pins would break a rule of any tenant's.
pub fn require_none_broken(gate: &ReadOnlyGate, sources: Sources) -> Result<()> {
    let store = gate.read_store()?;
    let tenants = store.tenants_with_rules()?;
    if tenants.is_empty() {
        return Ok(());
    }
    let rules = Rulebook::new(sources, gate.builtin_actions(), None)?;
    for (tenant, hash) in tenants.into_iter().filter(|_| rules.config.tenant_rules) {
        let account = Account { tenant_id: Some(tenant.clone()), user_id: "anyone".parse()? };
        rules.parse_tenant_rules(&account, &store.tenant_rules(&hash)?).map_err(|error| {
            Error::conflict(format!(
                "this would break a rule of the tenant `{tenant}`; give `force` to go on. {}",
                error.cause()
            ))
        })?;
    }
    Ok(())
}

const fn declare(name: &'static str, about: &'static str) -> Declaration {
    Declaration::new(name, about).person_only().needs(Switch::TenantRules)
}

fn current(cx: &ReadOnlyCall) -> Result<BTreeMap<RuleName, String>> {
    let Ok((_, tenant)) = own_tenant(cx) else { return Ok(BTreeMap::new()) };
    let store = cx.store()?;
    let rules = store.tenant_rules_hash(&tenant)?.map(|hash| store.tenant_rules(&hash)).transpose()?;
    Ok(rules.map(|rules| rules.texts).unwrap_or_default())
}

fn own_tenant(cx: &ReadOnlyCall) -> Result<(Account, TenantId)> {
    let own = cx.caller().account().and_then(|account| Some((account.clone(), account.tenant_id.clone()?)));
    own.ok_or_else(|| Error::invalid("rules are a tenant's own, so call as one of its accounts"))
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Denials call it `rule:NAME`.
    pub name: RuleName,
    /// One Cedar `forbid`.
    pub policy: String,
}

struct Set;

impl Operation for Set {
    const DECLARATION: Declaration =
        declare("animus.rule.set", "Add or replace one of your tenant's own rules.")
            .changes_colleagues_records()
            .destructive()
            .idempotent();
    type Context = WritingCall;
    type Input = Rule;
    type Output = Rule;
    type Target = OwnTenant;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Rule> {
        let (rule, (account, tenant)) = (call.into_input(), own_tenant(cx)?);
        // Validating takes too long to do under the store's lock.
        let (rules, author) = (std::sync::Arc::clone(cx.rules()), cx.caller().clone());
        cx.wait_outside(|_| rules.check_tenant_rule(&author, &account, &rule.name, &rule.policy))?;
        let mut texts = current(cx)?;
        texts.insert(rule.name.clone(), rule.policy.clone());
        RULES.check("your tenant", texts.len())?;

        cx.require_room_for(&rule)?;
        cx.store()?.set_tenant_rules(&tenant, &TenantRules::new(&tenant, texts), &rule.name).map(|()| rule)
    }
}

struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub rules: Vec<Rule>,
    pub count: usize,
    /// The tools that a rule can name.
    pub tools: Vec<ActionName>,
}

impl Operation for List {
    const DECLARATION: Declaration = declare("animus.rule.list", "List your tenant's own rules.");
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = OwnTenant;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        let rules = Vec::from_iter(current(cx)?.into_iter().map(|(name, policy)| Rule { name, policy }));
        let tools =
            cx.rules().upstream_actions_for(cx.caller())?.into_iter().filter(|action| action.is_tool());
        Ok(Listing { count: rules.len(), rules, tools: tools.map(|action| action.name.clone()).collect() })
    }

    fn text(listing: &Listing) -> Option<String> {
        let rules =
            listing.rules.iter().map(|Rule { name, policy }| format!("// {name}\n{}\n\n", policy.trim()));
        Some(if listing.count == 0 { "Your tenant has no rules.".to_owned() } else { rules.collect() })
    }
}

struct Remove;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    /// The rule's name.
    name: RuleName,
}

impl Operation for Remove {
    const DECLARATION: Declaration = declare("animus.rule.remove", "Remove one of your tenant's own rules.")
        .changes_colleagues_records()
        .destructive()
        .positional(&["name"]);
    type Context = WritingCall;
    type Input = Named;
    type Output = Named;
    type Target = OwnTenant;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Named> {
        let (input, mut texts) = (call.into_input(), current(cx)?);
        texts.remove(&input.name).ok_or_else(|| Error::not_found("rule", &input.name))?;
        let (_, tenant) = own_tenant(cx)?;
        cx.store()?.set_tenant_rules(&tenant, &TenantRules::new(&tenant, texts), &input.name).map(|()| input)
    }
}
