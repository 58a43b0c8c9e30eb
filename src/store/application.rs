//! Accounts' facts and tenants' rules. Each value that has decided calls is kept once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::identity::{Account, AccountFacts, Caller, RuleName, TenantId, TenantRules};
use crate::model::records::audit::AuditEntry;

impl ReadTx {
    /// The hash of the tenant's rules, if it has any.
    pub fn tenant_rules_hash(&self, tenant: &TenantId) -> Result<Option<String>> {
        self.scalar("SELECT id FROM tenant_rules WHERE owner = ?1", params![Account::escape(tenant)])
    }

    pub fn tenants_with_rules(&self) -> Result<Vec<(TenantId, String)>> {
        self.rows("SELECT tenant, id FROM tenant_rules ORDER BY owner", &[], |row| {
            Ok((row.parse(0)?, row.get(1)?))
        })
    }

    pub fn tenant_rules(&self, hash: &str) -> Result<TenantRules> {
        let missing = || Error::internal("the store lacks a tenant's rule");
        let ids: BTreeMap<RuleName, String> = self.kept(hash)?.ok_or_else(missing)?;
        let texts = ids.into_iter().map(|(name, id)| Ok((name, self.kept(&id)?.ok_or_else(missing)?)));
        Ok(TenantRules { hash: hash.to_owned(), texts: texts.collect::<Result<_>>()? })
    }

    /// The caller of an audited call, with the facts and the tenant's rules that it had.
    pub fn caller_of(&self, entry: &AuditEntry) -> Result<Caller> {
        let mut caller = entry.identity.caller()?;
        if let Some(hash) = &entry.facts_hash {
            caller.application.facts =
                self.kept(hash)?.map(|values| Ok(Arc::new(AccountFacts { hash: hash.clone(), values })));
        }
        if let Some(hash) = &entry.tenant_rules_hash
            && self.has_kept(hash)?
        {
            caller.application.rules = Some(Arc::new(self.tenant_rules(hash)?));
        }
        Ok(caller)
    }

    pub fn has_kept(&self, id: &str) -> Result<bool> {
        self.exists("SELECT 1 FROM application_data WHERE id = ?1", params![id])
    }

    fn kept<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        self.record("SELECT record FROM application_data WHERE id = ?1", params![id])
    }
}

impl WriteTx {
    pub fn keep_facts(&self, account: &Account, facts: &AccountFacts) -> Result<()> {
        if self.is_erased(Some(account))? {
            Ok(())
        } else {
            self.keep(&account.key(), &facts.hash, &facts.values)
        }
    }

    /// `changed` is the rule whose text may be new.
    pub fn set_tenant_rules(&self, tenant: &TenantId, rules: &TenantRules, changed: &RuleName) -> Result<()> {
        let owner = Account::escape(tenant);
        if rules.texts.is_empty() {
            return self.execute("DELETE FROM tenant_rules WHERE owner = ?1", params![owner]);
        }
        let id = |text: &String| json::fingerprint(json!([tenant, text]));
        rules.texts.get(changed).map_or(Ok(()), |text| self.keep(&owner, &id(text), text))?;
        self.keep(
            &owner,
            &rules.hash,
            &BTreeMap::from_iter(rules.texts.iter().map(|(name, text)| (name, id(text)))),
        )?;
        let sql = "INSERT INTO tenant_rules (owner, tenant, id) VALUES (?1, ?2, ?3) ON CONFLICT (owner) DO UPDATE SET id = excluded.id";
        self.execute(sql, params![owner, **tenant, rules.hash])
    }

    fn keep(&self, owner: &str, id: &str, value: &impl Serialize) -> Result<()> {
        let sql =
            "INSERT INTO application_data (id, owner, record) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        self.execute(sql, params![id, owner, json::text(value)?])
    }
}
