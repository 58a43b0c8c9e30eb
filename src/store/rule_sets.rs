//! The rule sets that have decided calls, and when each was in force.

use std::time::Duration;

use rusqlite::types::Value;

use super::audit_row::DecidedBy;
use super::pool::Connection;
use super::postgres::AdvisoryLock;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::{Param, damaged, params};
use crate::base::error::Result;
use crate::base::json;
use crate::base::newtypes::ClosedSet;
use crate::model::records::Time;
use crate::model::records::chain::Note;
use crate::model::records::rule_set::{LiveRules, RulePeriod, RuleScope, RuleSet};

/// By how much right clocks may differ.
const CLOCKS_DIFFER: Duration = Duration::from_secs(60);

impl ReadTx {
    /// Oldest first.
    pub fn rule_periods(&self, scope: RuleScope) -> Result<Vec<RulePeriod>> {
        let sql =
            "SELECT since, hash FROM rule_periods WHERE scope = ?1 AND since <= ?2 ORDER BY since, position";
        self.rows(sql, params![scope.as_str(), Time::now().after(CLOCKS_DIFFER)], |row| {
            Ok(RulePeriod { scope, since: row.get(0)?, hash: row.get(1)? })
        })
    }

    /// The hash of the rule set that was in force then.
    pub fn rule_set_hash_at(&self, scope: RuleScope, time: Time) -> Result<Option<String>> {
        self.scalar(
            "SELECT hash FROM rule_periods WHERE scope = ?1 AND since <= ?2 ORDER BY since DESC, position DESC LIMIT 1",
            params![scope.as_str(), time],
        )
    }

    /// The hashes of those that have this word in their policies or settings.
    pub fn rule_sets_naming(&self, word: &str) -> Result<Vec<String>> {
        let is_apart = |letter: Option<char>| !letter.is_some_and(char::is_alphanumeric);
        let names_it = |text: &str| {
            let mut places = text.match_indices(word).map(|(at, _)| (&text[..at], &text[at + word.len()..]));
            places
                .any(|(before, after)| is_apart(before.chars().next_back()) && is_apart(after.chars().next()))
        };
        let mut naming = Vec::new();
        for hash in self.rows("SELECT hash FROM rule_sets ORDER BY hash", &[], |row| row.get::<String>(0))? {
            let set = self.with_texts(self.rule_set_outline(&hash)?)?;
            naming.extend(
                set.is_some_and(|mut set| set.texts_mut().any(|text| names_it(text))).then_some(hash),
            );
        }
        Ok(naming)
    }

    /// The rule set with a digest in place of each text.
    pub fn rule_set_outline(&self, hash: &str) -> Result<RuleSet> {
        decode(&self.rule_set_record(hash)?.ok_or_else(|| damaged(format_args!("no rule set {hash}")))?)
    }

    pub fn rule_set(&self, hash: &str) -> Result<RuleSet> {
        let whole = self.with_texts(self.rule_set_outline(hash)?)?;
        whole.ok_or_else(|| damaged(format_args!("a text of the rule set {hash} is missing or changed")))
    }

    /// A digest of all that is kept of the rule set, or none if any of it is missing or damaged.
    pub(super) fn rule_set_digest(&self, hash: &str) -> Result<Option<String>> {
        let Some(record) = self.rule_set_record(hash)? else { return Ok(None) };
        let Ok(outline) = decode(&record) else { return Ok(None) };
        Ok(self.with_texts(outline)?.map(|_| digest(&record)))
    }

    pub(super) fn has_rule_period(&self, position: i64, period: &RulePeriod) -> Result<bool> {
        let sql =
            "SELECT 1 FROM rule_periods WHERE position = ?1 AND scope = ?2 AND since = ?3 AND hash = ?4";
        self.exists(sql, params![position, period.scope.as_str(), period.since, period.hash])
    }

    pub(super) fn count_rule_periods(&self) -> Result<i64> {
        Ok(self.scalar("SELECT count(*) FROM rule_periods", &[])?.unwrap_or_default())
    }

    fn rule_set_record(&self, hash: &str) -> Result<Option<String>> {
        self.scalar("SELECT record FROM rule_sets WHERE hash = ?1", params![hash])
    }

    fn with_texts(&self, mut outline: RuleSet) -> Result<Option<RuleSet>> {
        for place in outline.texts_mut() {
            let text = self.scalar("SELECT text FROM rule_texts WHERE digest = ?1", params![*place])?;
            let text = text.and_then(|text| match text {
                Value::Text(text) => Some(text),
                Value::Blob(bytes) => String::from_utf8(bytes).ok(),
                _ => None,
            });
            let Some(text) = text.filter(|text| digest(text) == *place) else { return Ok(None) };
            *place = text;
        }
        Ok(Some(outline))
    }
}

impl WriteTx {
    /// Notes that these rules decided a call at that time, unless that is known. Says whether they
    /// were the latest of their scope already, as they are for nearly every call.
    pub(super) fn keep_rules(&self, by: &DecidedBy) -> Result<bool> {
        let (rules, scope, at) = (&*by.rules, by.scope, by.at);
        let hash = rules.rule_set_hash();
        let were_in_force =
            |time| -> Result<bool> { Ok(self.rule_set_hash_at(scope, time)?.as_deref() == Some(hash)) };
        if self.are_latest(by)? {
            return Ok(true);
        }
        if let Connection::Postgres(postgres) = self.connection()? {
            postgres.lock(AdvisoryLock::CHAIN)?;
            if self.are_latest(by)? {
                return Ok(true);
            }
        }
        // A slow call is recorded after rules that came into force while it ran.
        if were_in_force(at)? {
            return Ok(false);
        }
        let record = self.rule_set_record(hash)?.map_or_else(|| self.save_rule_set(rules), Ok)?;
        let period = RulePeriod { scope, since: at, hash: hash.to_owned() };
        let position = self.append_note(&Note::Rules { period, digest: digest(&record) })?;
        self.execute(
            "INSERT INTO rule_periods (position, scope, since, hash) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (position) DO UPDATE SET scope = ?2, since = ?3, hash = ?4",
            params![position, scope.as_str(), at, hash],
        )?;
        Ok(false)
    }

    /// A period that begins after both this call and the one before it was noted under a wrong clock.
    fn are_latest(&self, by: &DecidedBy) -> Result<bool> {
        let sql = "SELECT since, hash FROM rule_periods WHERE scope = ?1 ORDER BY since DESC, position DESC LIMIT 1";
        let latest =
            self.row(sql, params![by.scope.as_str()], |row| Ok((row.get::<Time>(0)?, row.get(1)?)))?;
        let hash = match latest {
            Some((since, _)) if since > by.at => {
                let previous =
                    self.scalar::<Time>("SELECT time FROM audit ORDER BY seq DESC LIMIT 1", &[])?;
                self.rule_set_hash_at(by.scope, by.at.max(previous.unwrap_or(by.at)).after(CLOCKS_DIFFER))?
            }
            latest => latest.map(|(_, hash)| hash),
        };
        Ok(hash.as_deref() == Some(by.rules.rule_set_hash()))
    }

    /// Gives its record.
    fn save_rule_set(&self, rules: &dyn LiveRules) -> Result<String> {
        let mut set = rules.rule_set()?;
        for text in set.texts_mut() {
            let name = digest(text);
            let stored = self.dialect(Param::of(text), Param::of(text.as_bytes()));
            let sql = "INSERT INTO rule_texts (digest, text) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
            self.execute(sql, &[Param::of(&name), stored])?;
            *text = name;
        }
        let record = json::text(&set)?;
        self.execute(
            "INSERT INTO rule_sets (hash, record) VALUES (?1, ?2)",
            params![rules.rule_set_hash(), record],
        )?;
        Ok(record)
    }
}

fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
