//! A validated set of policies, indexed by the principal and the actions in each one's scope.
//! A call parses and evaluates only the policies that could apply to it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cedar_policy::{ActionConstraint, Effect, Policy, PolicyId, PolicySet, PrincipalConstraint};
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::context_use::ContextUse;
use super::request::PartiesCache;
use super::source::PolicyFile;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::catalog::Catalog;
use crate::model::identity::Account;
use crate::model::records::ActionName;

/// Bounds the memory of a server that sees many tenants.
const MOST_SLICES: usize = 4096;

pub struct PolicyIndex {
    pub files: Vec<PolicyFile>,
    pub entries: Vec<Entry>,
    /// What any of them reads.
    pub context_use: ContextUse,
    by_principal: HashMap<Principal, Vec<usize>>,
    slices: Cache<SliceKey, Arc<Slice>>,
    pub(super) parties: PartiesCache,
}

/// An action, and the first entry for any principal, for the tenant and for the account.
type SliceKey = (ActionName, [Option<usize>; 3]);

/// Where one policy is, and what its scope names.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "f")]
    pub file: usize,
    #[serde(rename = "s")]
    pub span: Range<usize>,
    #[serde(rename = "p")]
    principal: Principal,
    /// The actions and groups in its scope; none for any action.
    #[serde(rename = "a")]
    actions: Option<Vec<String>>,
    #[serde(rename = "r")]
    pub(super) context_use: ContextUse,
    #[serde(rename = "b")]
    is_builtin: bool,
    #[serde(skip)]
    parsed: OnceLock<Box<Policy>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Principal {
    Any,
    Tenant(String),
    Account(String),
}

/// The policies that could apply to one principal and action.
pub struct Slice {
    pub policies: PolicySet,
    pub context_use: ContextUse,
    pub site_forbids: HashSet<PolicyId>,
}

impl Entry {
    pub fn new(file: usize, span: Range<usize>, policy: Policy, is_builtin: bool) -> Self {
        let principal = match policy.principal_constraint() {
            PrincipalConstraint::Eq(uid)
            | PrincipalConstraint::In(uid)
            | PrincipalConstraint::IsIn(_, uid) => {
                let id = uid.id().unescaped().to_owned();
                match uid.type_name().to_string().as_str() {
                    "Tenant" => Principal::Tenant(id),
                    "Account" => Principal::Account(id),
                    _ => Principal::Any,
                }
            }
            PrincipalConstraint::Any | PrincipalConstraint::Is(_) => Principal::Any,
        };
        let actions = match policy.action_constraint() {
            ActionConstraint::Any => None,
            ActionConstraint::Eq(uid) => Some(vec![uid]),
            ActionConstraint::In(uids) => Some(uids),
        };
        let actions = actions.map(|uids| uids.iter().map(|uid| uid.id().unescaped().to_owned()).collect());
        Self {
            file,
            span,
            principal,
            actions,
            context_use: ContextUse::of(&policy),
            is_builtin,
            parsed: Box::new(policy).into(),
        }
    }

    /// The same policy in another place. It is parsed again there, since its id may be its place.
    pub fn moved_to(&self, file: usize, span: Range<usize>) -> Self {
        let (principal, actions) = (self.principal.clone(), self.actions.clone());
        Self {
            file,
            span,
            principal,
            actions,
            context_use: self.context_use,
            is_builtin: self.is_builtin,
            parsed: OnceLock::new(),
        }
    }

    /// The actions and groups in its scope. None for any action.
    pub fn named_actions(&self) -> Option<&[String]> {
        self.actions.as_deref()
    }

    /// The actions in its scope.
    pub fn actions<'a>(&self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Action> {
        let only = match self.named_actions() {
            Some([name]) => catalog.find(name),
            _ => None,
        };
        let others = only.is_none().then(|| catalog.actions().filter(|action| self.covers(action)));
        only.into_iter().chain(others.into_iter().flatten())
    }

    /// A site's policy on any action is about calls, and has no say in the records of their results.
    pub fn covers(&self, action: &Action) -> bool {
        match &self.actions {
            Some(names) => names.iter().any(|name| action.is_in(name)),
            None => self.is_builtin || action.record_type.is_none(),
        }
    }
}

/// Cedar's own lookup starts its parser on the key, which takes longer than a decision.
pub fn annotation<'a>(policy: &'a Policy, key: &str) -> Option<&'a str> {
    policy.annotations().find_map(|(name, value)| (name == key).then_some(value))
}

/// Gives a policy its `@id`, or else its file and position, as its id.
pub fn named(policy: &Policy, file: &PolicyFile, start: usize) -> Policy {
    let id = match annotation(policy, "id").filter(|id| !id.trim().is_empty()) {
        Some(id) => id.to_owned(),
        None => {
            let before = file.text.get(..start).and_then(|text| text.rsplit('\n').next()).unwrap_or_default();
            let column = if before.trim().is_empty() {
                String::new()
            } else {
                format!(":{}", before.chars().count() + 1)
            };
            format!("{}:{}{column}", file.name, file.line_at(start))
        }
    };
    policy.new_id(PolicyId::new(id))
}

impl PolicyIndex {
    pub fn new(files: Vec<PolicyFile>, entries: Vec<Entry>) -> Self {
        let mut by_principal: HashMap<_, Vec<_>> = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            by_principal.entry(entry.principal.clone()).or_default().push(position);
        }
        let context_use =
            entries.iter().map(|entry| entry.context_use).fold(ContextUse::default(), ContextUse::and);
        Self {
            files,
            entries,
            context_use,
            by_principal,
            slices: Cache::new(MOST_SLICES),
            parties: PartiesCache::default(),
        }
    }

    pub fn policy<'a>(&self, entry: &'a Entry) -> Result<&'a Policy> {
        if let Some(policy) = entry.parsed.get() {
            return Ok(policy);
        }
        let mismatch = || Error::internal("the policy index does not match the policy files");
        let file = self.files.get(entry.file).ok_or_else(mismatch)?;
        let text = file.text.get(entry.span.clone()).ok_or_else(mismatch)?;
        let policy = Policy::parse(None, text).map_err(|error| mismatch().because(error))?;
        Ok(entry.parsed.get_or_init(|| Box::new(named(&policy, file, entry.span.start))))
    }

    /// How many of its policies have been parsed so far.
    #[cfg(test)]
    pub fn parsed(&self) -> usize {
        self.entries.iter().filter(|entry| entry.parsed.get().is_some()).count()
    }

    pub fn set_of<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<PolicySet> {
        let policies =
            entries.into_iter().map(|entry| self.policy(entry).cloned()).collect::<Result<Vec<_>>>()?;
        PolicySet::from_policies(policies).map_err(Error::internal)
    }

    pub fn slice(&self, account: Option<&Account>, action: &Action) -> Result<Arc<Slice>> {
        // Most sites name no tenant or account in a scope.
        let account = account.filter(|_| self.by_principal.keys().any(|named| *named != Principal::Any));
        let scopes = [
            Some(Principal::Any),
            account.map(|account| Principal::Tenant(account.tenant_id().unwrap_or_default().to_owned())),
            account.map(|account| Principal::Account(account.key())),
        ];
        let lists = scopes.map(|scope| self.by_principal.get(&scope?));
        // A list's first position stands for it, so accounts that no policy names share a slice.
        let key = (action.name.clone(), lists.map(|list| list?.first().copied()));
        if let Some(slice) = self.slices.get(&key) {
            return Ok(slice);
        }
        let entries =
            lists.into_iter().flatten().flatten().filter_map(|position| self.entries.get(*position));
        let entries = entries.filter(|entry| entry.covers(action));
        let context_use =
            entries.clone().map(|entry| entry.context_use).fold(ContextUse::default(), ContextUse::and);
        let mut site_forbids = HashSet::new();
        for entry in
            entries.clone().filter(|entry| self.files.get(entry.file).is_some_and(|file| !file.builtin))
        {
            let policy = self.policy(entry)?;
            site_forbids.extend((policy.effect() == Effect::Forbid).then(|| policy.id().clone()));
        }
        let slice = Arc::new(Slice { policies: self.set_of(entries)?, context_use, site_forbids });
        self.slices.insert(key, Arc::clone(&slice));
        Ok(slice)
    }
}

/// Tenants' own rules, as they are kept beside a site's.
pub struct TenantPolicies {
    /// By the hash of the tenant's rules.
    pub parsed: Cache<String, Result<Arc<PolicyIndex>>>,
    /// The site's slice, and the same with a tenant's rules.
    pub joined: Cache<(String, ActionName), [Arc<Slice>; 2]>,
}

impl Default for TenantPolicies {
    fn default() -> Self {
        Self { parsed: Cache::new(1024), joined: Cache::new(4096) }
    }
}
