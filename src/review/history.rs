//! The rules that were in force at an earlier time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cedar_policy::PolicySet;
use schemars::JsonSchema;
use serde::Serialize;

use super::wording::{list, table};
use crate::base::error::{Error, ErrorCode, Result};
use crate::gate::ReadOnlyGate;
use crate::model::config::{GateConfig, Project};
use crate::model::records::Time;
use crate::model::records::rule_set::{KeptPolicyFile, RuleScope, RuleSet};
use crate::policy::index::annotation;
use crate::policy::source::PolicyFile;
use crate::policy::{Rulebook, Sources};
use crate::store::ReadTx;

const MOST_CHANGES_SHOWN: usize = 4;

#[derive(Serialize, JsonSchema)]
pub struct History {
    /// The site's rules, oldest first.
    rule_sets: Vec<Period>,
    /// The built-in policies alone, which decide the commands that must work while a file is broken.
    builtin_only: Vec<Period>,
}

#[derive(Serialize, JsonSchema)]
struct Period {
    /// The time of the first call that it decided.
    from: Time,
    /// Null for the latest.
    until: Option<Time>,
    /// As in audit records. It covers the policies, the settings and the pins.
    rule_set_hash: String,
    /// As in audit records. It covers the policies alone.
    policy_set_hash: String,
    /// The files that differ from the rule set before it in what decides calls.
    changed: Vec<String>,
}

/// The whole rule set that was in force at that time: built-in and site policies, pins, and the
/// settings that decisions depend on. Its upstreams cannot be started. Its subject backends and
/// HTTP settings, which decide nothing and may hold secrets, are today's.
pub fn rules_at(gate: &ReadOnlyGate, time: Time) -> Result<Rulebook> {
    let (hash, kept) = kept_at(&gate.read_store()?, time)?;
    let file =
        |KeptPolicyFile { name, text, builtin }| PolicyFile { name: name.into(), text: text.into(), builtin };
    let sources = Sources {
        config: Some(kept.settings),
        lock: kept.pins,
        policies: with_distinct_ids(kept.policies).into_iter().map(file).collect(),
    };
    let mut rules = Rulebook::new(sources, gate.builtin_actions(), None)
        .map_err(|error| error.within(format_args!("the rules that were in force at {time}")))?;
    rules.rule_set_hash = hash;
    if let Some(today) = todays_settings(gate.project()) {
        rules.config.subject_backends = today.subject_backends;
        rules.config.http = today.http;
    }
    Ok(rules)
}

/// In a set that format 2 stored, a site's policy could have a built-in one's id. The built-in one then
/// went by `animus.<id>`, as the audit records of that time say.
fn with_distinct_ids(mut files: Vec<KeptPolicyFile>) -> Vec<KeptPolicyFile> {
    let site =
        files.iter().filter(|file| !file.builtin).filter_map(|file| file.text.parse::<PolicySet>().ok());
    let site = Vec::from_iter(site);
    for id in site.iter().flat_map(PolicySet::policies).filter_map(|policy| annotation(policy, "id")) {
        for file in files.iter_mut().filter(|file| file.builtin) {
            file.text = file.text.replace(&format!("@id({id:?})"), &format!("@id(\"animus.{id}\")"));
        }
    }
    files
}

fn kept_at(store: &ReadTx, time: Time) -> Result<(String, RuleSet)> {
    if let Some(hash) = store.rule_set_hash_at(RuleScope::Site, time)? {
        return store.rule_set(&hash).map(|kept| (hash, kept));
    }
    let why = match store.rule_periods(RuleScope::Site)?.first() {
        Some(first) => format!("the history begins at {}", first.since),
        None => "the history begins with the first call that the site's rules decide".to_owned(),
    };
    Err(Error::new(ErrorCode::NotFound, format!("no rules are on record for {time}: {why}")))
}

/// None while the file is broken, which is no reason not to look back.
fn todays_settings(project: &Project) -> Option<GateConfig> {
    GateConfig::parse(&project.read(Project::GATE_CONFIG).ok()??).ok()
}

impl History {
    pub fn read(store: &ReadTx) -> Result<Self> {
        Ok(Self {
            rule_sets: periods(store, RuleScope::Site)?,
            builtin_only: periods(store, RuleScope::Builtin)?,
        })
    }
}

fn periods(store: &ReadTx, scope: RuleScope) -> Result<Vec<Period>> {
    let mut starts = store.rule_periods(scope)?;
    starts.dedup_by(|later, earlier| later.hash == earlier.hash);
    let mut periods: Vec<Period> = Vec::new();
    let mut before = None;
    for start in starts {
        let outline = store.rule_set_outline(&start.hash)?;
        let files = digests(&outline);
        if let Some(last) = periods.last_mut() {
            last.until = Some(start.since);
        }
        periods.push(Period {
            from: start.since,
            until: None,
            rule_set_hash: start.hash,
            policy_set_hash: outline.policy_set_hash,
            changed: before.map(|before| differing(&before, &files)).unwrap_or_default(),
        });
        before = Some(files);
    }
    Ok(periods)
}

/// Each file's digest, by its name.
fn digests(outline: &RuleSet) -> BTreeMap<String, String> {
    let policies = outline.policies.iter().map(|file| (&*file.name, &file.text));
    let pins = outline.pins.iter().map(|pins| (Project::UPSTREAM_LOCK, pins));
    let all = policies.chain(pins).chain([(Project::GATE_CONFIG, &outline.settings)]);
    all.map(|(name, digest)| (name.to_owned(), digest.clone())).collect()
}

fn differing(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    names.into_iter().filter(|name| before.get(*name) != after.get(*name)).cloned().collect()
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |period: &Period| {
            let more = period.changed.len().checked_sub(MOST_CHANGES_SHOWN).filter(|more| *more > 0);
            let shown = period.changed.iter().take(MOST_CHANGES_SHOWN).cloned();
            vec![
                period.from.to_string(),
                period.until.map_or("now".to_owned(), |until| until.to_string()),
                period.rule_set_hash.clone(),
                period.policy_set_hash.clone(),
                list(shown.chain(more.map(|more| format!("and {more} more")))),
            ]
        };
        f.write_str(&table(
            vec!["from", "until", "rule set", "policy set", "changed"],
            self.rule_sets.iter().map(row),
        ))
    }
}

#[test]
fn a_stored_rule_set_loads_though_a_sites_policy_in_it_has_a_built_in_id() {
    let file = |builtin| KeptPolicyFile {
        name: String::new(),
        text: r#"@id("blocked") forbid (principal, action, resource);"#.to_owned(),
        builtin,
    };
    let files = with_distinct_ids(vec![file(true), file(false)]);
    assert!(files[0].text.starts_with(r#"@id("animus.blocked")"#));
    assert_eq!(files[1], file(false));
}
