//! Loading the part of a situation that the application and the tenant give: facts and rules.

use std::sync::Arc;

use super::shared::Gate;
use super::state::CallState;
use crate::base::error::Result;
use crate::model::catalog::Action;
use crate::model::config::facts::FactsConfig;
use crate::model::identity::{Account, Caller, TenantRules};
use crate::policy::Rulebook;

/// The tenant's rules come first, since they may be what reads the facts. No transaction is left open.
pub fn load(gate: &Gate, state: &mut CallState) -> Result<()> {
    if !state.situation.rules.config.has_application_data() {
        return Ok(());
    }
    load_tenant_rules(gate, state)?;
    let situation = &state.situation;
    let facts = match facts_to_ask_for(&situation.rules, &situation.caller, &state.call.tool) {
        None => None,
        Some((config, account)) => Some(match gate.0.upstreams.cached_facts(&config, &account) {
            Some(cached) => cached.facts,
            // On a server, only if they have lapsed since the call waited for them.
            None => {
                state
                    .transaction
                    .require_thread_that_may_wait()
                    .and_then(|()| gate.block_for_facts(config, account))?
                    .facts
            }
        }),
    };
    Arc::make_mut(&mut state.situation.caller).application.facts = facts;
    Ok(())
}

pub fn facts_to_ask_for(
    rules: &Rulebook,
    caller: &Caller,
    tool: &str,
) -> Option<(Arc<FactsConfig>, Account)> {
    let (config, account) = rules.config.facts.as_ref().zip(caller.account())?;
    // Whatever keeps this from being known also fails the decision.
    rules
        .may_need_facts(caller, rules.catalog.find(tool)?)
        .ok()?
        .then(|| (Arc::clone(config), account.clone()))
}

pub fn load_tenant_rules(gate: &Gate, state: &mut CallState) -> Result<()> {
    // A standing approval may be for a call that only a tenant's rule holds.
    let reads_them =
        |it: &Action| it.declaration.is_none() || ["grant", "interactions"].contains(&it.family());
    let applies = state.situation.rules.config.tenant_rules && state.action().is_some_and(reads_them);
    let tenant = state.situation.caller.account().and_then(|account| account.tenant_id.as_ref());
    let Some(tenant) = tenant.filter(|_| applies) else { return Ok(()) };
    let store = state.transaction.snapshot()?;
    let read = |hash: String| {
        let known = gate.0.tenant_rules.get(&hash).filter(|own| state.situation.rules.has_parsed(own));
        known.map_or_else(
            || {
                state
                    .transaction
                    .require_thread_that_may_wait()
                    .and_then(|()| gate.read_tenant_rules(&store, hash))
            },
            Ok,
        )
    };
    let own = store.tenant_rules_hash(tenant)?.map(read).transpose()?;
    if let Some((account, own)) = state.situation.caller.account().zip(own.as_ref()) {
        // A broken rule is reported by the decision.
        drop(state.situation.rules.parse_tenant_rules(account, own));
    }
    drop(store);
    Arc::make_mut(&mut state.situation.caller).application.rules = own;
    Ok(())
}

impl Gate {
    fn read_tenant_rules(&self, store: &crate::store::ReadTx, hash: String) -> Result<Arc<TenantRules>> {
        self.0.tenant_rules.get_or_insert_with(&hash, || store.tenant_rules(&hash).map(Arc::new))
    }

    /// The caller with its tenant's rules, for a list of its tools. It blocks.
    pub(crate) fn with_tenant_rules(&self, rules: &Rulebook, caller: &Caller) -> Result<Caller> {
        let mut caller = caller.clone();
        let account = caller.account().filter(|_| rules.config.tenant_rules).cloned();
        if let Some((account, tenant)) = account.as_ref().and_then(|it| Some((it, it.tenant_id.as_ref()?))) {
            let store = self.store().read()?;
            let own = store
                .tenant_rules_hash(tenant)?
                .map(|hash| self.read_tenant_rules(&store, hash))
                .transpose()?;
            caller.application.rules = own.filter(|own| rules.parse_tenant_rules(account, own).is_ok());
        }
        Ok(caller)
    }

    /// The caller with its facts, for a decision of this action outside any call. It blocks.
    pub(super) fn with_facts(&self, rules: &Rulebook, caller: &Caller, action: &str) -> Result<Caller> {
        let mut caller = caller.clone();
        if let Some((config, account)) = facts_to_ask_for(rules, &caller, action) {
            caller.application.facts = Some(self.block_for_facts(config, account)?.facts);
        }
        Ok(caller)
    }

    fn block_for_facts(
        &self,
        config: Arc<FactsConfig>,
        account: Account,
    ) -> Result<super::upstreams::FetchedFacts> {
        let upstreams = Arc::clone(&self.0.upstreams);
        self.block_on(async move { Ok(upstreams.fetch_facts(&config, &account).await) })
    }
}
