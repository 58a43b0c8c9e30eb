//! A tenant's own rules. They are forbids, and join the site's policies only for that tenant's
//! accounts and for upstreams' actions, so they can widen nothing.

use std::sync::Arc;

use cedar_policy::{Effect, PolicyId};

use super::index::{PolicyIndex, Slice, annotation};
use super::source::PolicyFile;
use super::{Rulebook, syntax, validate};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::limits::Limit;
use crate::model::catalog::{Action, Catalog};
use crate::model::config::GateConfig;
use crate::model::identity::{Account, Caller, RuleName, TenantRules};

const TEXT: Limit = Limit::new(16 * 1024, "16 KiB");
/// With the number of rules, it bounds the work of a decision.
const EXPRESSIONS: Limit = Limit::new(1000, "1,000 expressions");

impl Rulebook {
    /// The policies that could apply to this caller's requests for the action.
    pub(super) fn slice(&self, caller: &Caller, action: &Action) -> Result<Arc<Slice>> {
        let site = self.policy_index.slice(caller.account(), action)?;
        let own = caller
            .application
            .rules
            .as_ref()
            .filter(|_| action.declaration.is_none() && self.config.tenant_rules);
        let Some((own, account)) = own.zip(caller.account()) else { return Ok(site) };
        let key = (own.hash.clone(), action.name.clone());
        if let Some([_, joined]) =
            self.tenant_policies.joined.get(&key).filter(|[of, _]| Arc::ptr_eq(of, &site))
        {
            return Ok(joined);
        }
        let index = self.parse_tenant_rules(account, own)?;
        let (mut policies, mut site_forbids) = (site.policies.clone(), site.site_forbids.clone());
        for entry in index.entries.iter().filter(|entry| entry.covers(action)) {
            let id = PolicyId::new(&*index.files[entry.file].name);
            policies.add(index.policy(entry)?.new_id(id.clone())).map_err(Error::internal)?;
            site_forbids.insert(id);
        }
        let of_rules =
            index.entries.iter().filter(|entry| entry.covers(action)).map(|entry| entry.context_use);
        let context_use = of_rules.fold(site.context_use, |all, more| all.and(more));
        let joined = Arc::new(Slice { policies, context_use, site_forbids });
        self.tenant_policies.joined.insert(key, [site, Arc::clone(&joined)]);
        Ok(joined)
    }

    /// If not, the first decision with them takes a while.
    pub fn has_parsed(&self, rules: &TenantRules) -> bool {
        self.tenant_policies.parsed.contains_key(&rules.hash)
    }

    /// It is `unavailable` if a rule no longer fits the tools. `account` is any of the tenant's.
    pub fn parse_tenant_rules(&self, account: &Account, rules: &TenantRules) -> Result<Arc<PolicyIndex>> {
        let parse = || {
            let files = rules.texts.iter().map(|(name, text)| file(name, text)).collect();
            let checked = validate::check(files, &self.tenants_catalog(account)?)?;
            if let Some(broken) = checked.errors.first() {
                return Err(Error::unavailable(format!(
                    "`{}` no longer fits the tools; change it or remove it",
                    broken.file
                ))
                .because(format!("{}: {}", broken.file, broken.message)));
            }
            only_forbids(checked.policy_index).map(Arc::new)
        };
        self.tenant_policies.parsed.get_or_insert_with(&rules.hash, || Ok::<_, Error>(parse()))?
    }

    /// Errors name only the tools that the author could call.
    pub fn check_tenant_rule(
        &self,
        author: &Caller,
        account: &Account,
        name: &RuleName,
        text: &str,
    ) -> Result<()> {
        TEXT.check("the rule", text.len())?;
        let mut catalog = self.tenants_catalog(account)?;
        let fits_all = validate::check(vec![file(name, text)], &catalog)?.errors.is_empty();
        let usable = self.upstream_actions_for(author)?;
        catalog.retain(|action| usable.iter().any(|it| it.name == action.name));
        let checked = validate::check(vec![file(name, text)], &catalog)?;
        let matches_nothing = !checked.impossible.is_empty();
        let index = checked
            .valid()
            .and_then(only_forbids)
            .map_err(|error| error.with_code(ErrorCode::InvalidInput))?;
        let [entry] = &index.entries[..] else { return Err(Error::invalid("a rule is exactly one policy")) };
        let policy = index.policy(entry)?;
        EXPRESSIONS.check("the rule", syntax::condition(policy).subexpressions().count())?;
        let fault = match annotation(policy, "id") {
            Some(id) if id != &**name => "the rule's @id must be its name, or be left out",
            _ if matches_nothing => "the rule can match no call of an upstream's tool",
            _ if !fits_all => "the rule does not fit every tool in its scope; name its tools",
            _ => return Ok(()),
        };
        Err(Error::invalid(fault))
    }

    /// The upstreams' actions that the site's own policies may let a model of this caller's use.
    pub fn upstream_actions_for(&self, caller: &Caller) -> Result<Vec<&Action>> {
        let mut caller = caller.clone();
        caller.application = Default::default();
        let as_model = caller.clone().with_hop("agent")?;
        let mut usable = Vec::new();
        for action in self.catalog.actions().filter(|action| action.declaration.is_none()) {
            if self.certain_denial(&caller, action)?.is_none()
                || self.certain_denial(&as_model, action)?.is_none()
            {
                usable.push(action);
            }
        }
        Ok(usable)
    }

    /// With no built-in action, and no upstream that is for other tenants.
    fn tenants_catalog(&self, account: &Account) -> Result<Catalog> {
        let GateConfig { upstreams, groups, labels, counters, facts, .. } = &self.config;
        let mut config = GateConfig {
            upstreams: upstreams.clone(),
            groups: groups.clone(),
            labels: labels.clone(),
            counters: counters.clone(),
            facts: facts.clone(),
            ..GateConfig::default()
        };
        config.upstreams.retain(|_, upstream| upstream.is_offered_to(Some(account)));
        Catalog::new(&[], &config, self.pins.as_deref())
    }
}

fn file(name: &RuleName, text: &str) -> PolicyFile {
    PolicyFile { name: format!("rule:{name}").into(), text: text.to_owned().into(), builtin: false }
}

fn only_forbids(index: PolicyIndex) -> Result<PolicyIndex> {
    for entry in &index.entries {
        if index.policy(entry)?.effect() != Effect::Forbid {
            return Err(Error::unavailable("a tenant's rule must be a `forbid`"));
        }
    }
    Ok(index)
}
