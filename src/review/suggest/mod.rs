//! A least-privilege policy from the audit trail: the site's own policies, and forbids of all that was not used.

mod usage;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::usage::{Alternatives, ToolUsage, is_after_untrusted_text};
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::quote;
use crate::model::catalog::{Action, UPSTREAM_GROUP, client_action};
use crate::model::config::Project;
use crate::model::identity::Caller;
use crate::model::records::ActionName;
use crate::model::records::audit::{Decided, Decision};
use crate::policy::Rulebook;
use crate::store::{AuditFilter, ReadTx};

const POLICY_FILE: &str = "suggested.cedar";
const TEST_FILE: &str = "suggested.test.yaml";
const UNTRUSTED: &str = " // Check this: it rests on calls made after untrusted text.";

#[derive(Default)]
pub struct Suggestion {
    pub calls: usize,
    tools: Alternatives,
    usage: BTreeMap<ActionName, ToolUsage>,
    /// For each tool, a caller and its shortest call.
    examples: BTreeMap<ActionName, (Value, Value)>,
}

impl Suggestion {
    /// It learns only from calls that ran. The operator's are left as they are.
    pub fn from_trail(rules: &Rulebook, store: &ReadTx, filter: AuditFilter<'_>) -> Result<Self> {
        let mut found = Self::default();
        store.each_audit(filter, |record, decided| {
            let ran = record.entry.decision == Decision::Allow && record.entry.user_id.is_some();
            let Some(action) = rules.catalog.find(&record.entry.action).filter(|it| ran && is_covered(it))
            else {
                return Ok(());
            };
            let usage = found.usage.entry(action.name.clone()).or_default();
            usage.is_erased |= decided.is_none();
            let own = Vec::from_iter(
                decided.into_iter().flatten().filter(|it| it.allowed && it.request.action == action.name),
            );
            own.iter().for_each(|it| usage.add(action, &it.request));
            found.calls += 1;
            found.tools.add(
                format!("action == Action::{}", quote(&action.name)),
                own.iter().any(|it| is_after_untrusted_text(&it.request)),
            );
            if let Some(example) = own
                .first()
                .map(|it| example(&store.caller_of(&record.entry)?, action, it))
                .transpose()?
                .flatten()
            {
                let known = found.examples.entry(action.name.clone()).or_insert_with(|| example.clone());
                if example.1.to_string().len() < known.1.to_string().len() {
                    *known = example;
                }
            }
            Ok(())
        })?;
        if found.calls == 0 {
            return Err(Error::conflict(
                "no account's call of an upstream's or a client's tool ran in that time",
            ));
        }
        Ok(found)
    }

    /// Each file's place in the new folder of policies, and its text.
    pub fn files(&self, rules: &Rulebook) -> Result<Vec<(PathBuf, String)>> {
        let site = rules.policy_index.files.iter().filter(|file| !file.builtin);
        let place = |name: &str| {
            Path::new(name).strip_prefix(Project::POLICIES).map(Path::to_owned).map_err(Error::internal)
        };
        let mut files =
            site.map(|file| Ok((place(&file.name)?, file.text.to_string()))).collect::<Result<Vec<_>>>()?;
        files.retain(|(place, _)| place != Path::new(POLICY_FILE));
        let tests = serde_saphyr::to_string(&self.tests(rules)).map_err(Error::internal)?;
        files.extend([(POLICY_FILE.into(), self.policy()), (TEST_FILE.into(), tests)]);
        Ok(files)
    }

    fn policy(&self) -> String {
        let forbid = |id: &str,
                      reason: &str,
                      scope: &str,
                      when: &str,
                      Alternatives(allowed): &Alternatives| {
            let lines = allowed.iter().enumerate().map(|(place, (condition, is_doubtful))| {
                format!(
                    "  {}{condition}{}\n",
                    if place == 0 { "" } else { "|| " },
                    if *is_doubtful { UNTRUSTED } else { "" }
                )
            });
            format!(
                "\n@id({})\n@reason(\"{reason}\")\nforbid (principal is Account, {scope}, resource)\nwhen {{\n{when}!(\n{}) }};\n",
                quote(id),
                String::from_iter(lines)
            )
        };
        let groups =
            format!("action in [Action::\"{UPSTREAM_GROUP}\", Action::\"{}\"]", client_action::GROUP);
        let mut text =
            "// Made by `animus policy suggest`. These forbids only narrow the policies beside them.\n"
                .to_owned();
        text += &forbid("suggested-tools", "This tool has not been needed.", &groups, "", &self.tools);
        for (tool, usage) in &self.usage {
            for (part, allowed) in usage.limits() {
                let name = part.split_once(" has ").map_or(&**part, |(_, name)| name.trim_matches('"'));
                let id = format!(
                    "suggested-{tool}{}{name}",
                    if part.starts_with("context.input") { "-argument-" } else { "-" }
                );
                let scope = format!("action == Action::{}", quote(tool));
                text += &forbid(
                    &id,
                    "The tool has not been needed for this.",
                    &scope,
                    &format!("{part} && "),
                    allowed,
                );
            }
        }
        text
    }

    fn tests(&self, rules: &Rulebook) -> Value {
        let mut actors = Object::new();
        let mut cases = Vec::new();
        for (tool, (actor, case)) in &self.examples {
            let mut case = case.clone();
            if let Some(approver) = case.get_mut("approved_by") {
                let name = format!("approver of {tool}");
                actors.insert(name.clone(), std::mem::replace(approver, name.into()));
            }
            (case["actors"], case["expect"]) = (json!([tool]), json!({&**tool: "allow"}));
            actors.insert(tool.to_string(), actor.clone());
            cases.push(case);
        }
        let unused =
            rules.catalog.actions().filter(|it| is_covered(it) && !self.usage.contains_key(&it.name));
        let unused = Vec::from_iter(unused.map(|it| &it.name));
        if let Some((caller, _)) = self.examples.first_key_value().filter(|_| !unused.is_empty()) {
            let expect = json!({&**caller: "deny by suggested-tools"});
            cases.push(json!({"name": "what was not used is denied", "tools": unused, "actors": [caller], "expect": expect}));
        }
        json!({"actors": actors, "cases": cases})
    }
}

fn is_covered(action: &Action) -> bool {
    action.is_in(UPSTREAM_GROUP) || action.of_client().is_some()
}

/// A recorded call as a test's actor and case. None if the trail does not have all of it.
fn example(
    caller: &Caller,
    action: &Action,
    Decided { request, .. }: &Decided,
) -> Result<Option<(Value, Value)>> {
    let (Some(actor), via, false) = (caller.actor(), caller.via(), request.has_hashes()) else {
        return Ok(None);
    };
    let mut described = json!({
        "hops": via.chain, "origin": via.origin, "grant_scope": via.grant_scope, "surface": caller.surface,
        "management": caller.management, "client": caller.client, "facts": caller.application.known_facts().map(|it| &it.values),
    });
    let who = json::object(json::value(actor)?, "an actor")?;
    who.into_iter().for_each(|(name, value)| described[name] = value);
    let trusted = request.destination.iter().filter(|it| it.is_trusted).map(|it| &it.address.value);
    let mut case = json!({
        "name": format!("{} runs as it did", action.name), "tools": [action.name], "args": *request.input, "now": request.now,
        "path": request.path.as_ref().filter(|_| action.offer.is_some()).map(|it| &it.relative),
        "labels": request.history.as_ref().map(|it| &it.labels), "called": request.history.as_ref().map(|it| &it.tools),
        "usage": request.usage, "known": Vec::from_iter(trusted),
        "approved_by": request.approval.as_ref().map(|it| it.by.as_ref().map_or(json!({"operator": true}), |by| json!(by))),
    });
    for members in [&mut described, &mut case].into_iter().filter_map(Value::as_object_mut) {
        members.retain(|_, value| ![Value::Null, json!(false), json!([]), json!({})].contains(value));
    }
    Ok(Some((described, case)))
}
