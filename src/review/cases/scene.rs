//! The calls of one case, each decided in the conversation that the earlier ones have left.

use std::collections::HashMap;
use std::ops::Deref;

use super::format::{Case, Suite};
use super::records::SuiteRecords;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::Object;
use crate::base::spelling::suggestion;
use crate::gate::ReadOnlyGate;
use crate::model::catalog::{Action, ResourceUri, remote_path};
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::access::{AccessRequest, Approval, PathFacts};
use crate::model::records::conversation::{ConversationKey, History};
use crate::model::records::usage::{Amount, CounterName, Spender, Usage};
use crate::policy::Rulebook;
use crate::review::answer::{self, Answer, Finding};
use crate::review::sample;
use crate::review::steps::{self, Records, Step};

pub struct Scene<'a> {
    gate: &'a ReadOnlyGate,
    suite: &'a Suite,
    case: &'a Case,
    pub now: Option<Time>,
    histories: HashMap<ConversationKey, History>,
    /// Each total by who shares it, and by the end of its window.
    totals: HashMap<(CounterName, Spender, Option<Time>), Amount>,
}

pub struct Attempt<'a> {
    pub action: &'a Action,
    pub caller: &'a Caller,
    pub record: Option<&'a String>,
    pub args: &'a Object,
    pub path: Option<&'a String>,
    pub approval: Option<Approval>,
}

impl<'a> Scene<'a> {
    pub fn new(gate: &'a ReadOnlyGate, site: &Rulebook, suite: &'a Suite, case: &'a Case) -> Result<Self> {
        let config = &site.config;
        all_known("label", &case.labels, config.labels.keys())?;
        all_known("counter", case.usage.keys(), config.counters.keys())?;
        all_known("tool", &case.called, site.catalog.actions().map(|action| &action.name))?;
        Ok(Self { gate, suite, case, now: case.now, histories: HashMap::new(), totals: HashMap::new() })
    }

    /// Decides one call with all of its requests. One that is allowed is taken to succeed.
    pub fn play(&mut self, rules: &Rulebook, attempt: &Attempt<'_>) -> Result<Finding> {
        let Attempt { action, caller, .. } = *attempt;
        if let Some((config, facts)) = rules.config.facts.as_ref().zip(caller.application.known_facts()) {
            config.schema.read(&facts.values).map_err(|error| error.within("the actor's `facts`"))?;
        }
        if rules.lacks_facts(caller, action)? {
            return Err(Error::invalid("a policy reads the facts, so each actor needs its `facts`"));
        }
        if caller.is_blocked
            && let Some(verdict) = rules.certain_denial(caller, action)?
        {
            return Ok(Finding::denied(verdict));
        }
        let record = attempt.record.map(|name| self.suite.record(name)).transpose()?;
        let mut stated = SuiteRecords {
            gate: self.gate,
            suite: self.suite,
            record: attempt.record,
            used_before: Usage::new(),
            caller,
        };
        let mut args = attempt.args.clone();
        args.extend(action.of_client().and(attempt.path).map(|path| ("paths".to_owned(), [&**path].into())));
        let plain = sample::question(action, caller, record.clone(), args)?;
        let input = stated.parsed(action, (*plain.input).clone());
        let (key, now) = (ConversationKey::of(caller), self.now.unwrap_or(plain.now));
        let charges = action.charges(caller, &input);
        let total_key = |name: &CounterName| {
            let rule = rules.config.counters.get(name)?;
            Some((name.clone(), rule.spender(&key)?, rule.window_end(now)))
        };
        if self.histories.is_empty() {
            for (name, seen) in &self.case.usage {
                let own =
                    charges.as_ref().ok().and_then(|charges| charges.get(name)).copied().unwrap_or_default();
                self.totals.extend(total_key(name).map(|total_key| (total_key, seen.minus(own))));
            }
            self.histories.insert(
                key.clone(),
                History { labels: self.case.labels.clone(), tools: self.case.called.clone() },
            );
        }
        let before = rules
            .config
            .counters
            .keys()
            .filter_map(|name| Some((name.clone(), *self.totals.get(&total_key(name)?)?)));
        stated.used_before = before.collect();
        let history = self.histories.entry(key.clone()).or_default();
        let whole = AccessRequest {
            resource: record.map_or_else(|| sample::implied(action, caller, &input), Ok)?,
            usage: sample::usage(action, caller, &input, &stated.used_before, 0),
            history: Some(history.clone()),
            input: input.into(),
            now,
            refused: self.case.refused,
            ..plain
        };
        let whole = attempt.approval.clone().map(|approval| whole.with_approval(approval)).unwrap_or(whole);
        let requests = match (rules.catalog.upstream_tool(action), action.of_client()) {
            (Some(tool), _) => {
                tool.requests(whole, paths(rules, attempt)?, || Ok(self.case.known.clone()))?
            }
            (_, Some(of_client)) => of_client.requests(whole, &self.case.known)?,
            _ => vec![whole],
        };
        let (mut findings, mut made) = (Vec::new(), Vec::new());
        for own in requests {
            let steps = steps::stated(rules, caller, own, &mut stated)?;
            findings.push(answer::settle(rules, caller, &steps)?);
            made.extend(steps);
        }
        let mut finding = answer::worst(findings)
            .ok_or_else(|| Error::invalid("its answer depends on an argument that is only a hash"))?;
        match charges {
            Err(error) if error.code() != ErrorCode::Forbidden => return Err(error),
            Err(_) if matches!(finding.answer, Answer::Allow | Answer::NeedsApproval) => {
                (finding.answer, finding.verdict.policies) = (Answer::Deny, Vec::new());
            }
            _ => {}
        }
        if finding.answer == Answer::Allow {
            history.tools.extend(action.joins_conversation().then(|| action.name.clone()));
            for Step { request, .. } in made.iter().filter(|step| !step.is_sight()) {
                history.labels.extend(rules.labels_set_by(caller, request, &Default::default())?);
                for (total_key, seen) in
                    request.usage.iter().filter_map(|(name, seen)| Some((total_key(name)?, seen)))
                {
                    let total = self.totals.entry(total_key).or_default();
                    *total = *seen.max(total);
                }
            }
        }
        Ok(finding)
    }
}

fn paths(rules: &Rulebook, attempt: &Attempt<'_>) -> Result<Vec<PathFacts>> {
    let Attempt { action, args, path, .. } = *attempt;
    if let Some(uri) =
        args.get("uri").and_then(|uri| uri.as_str()).filter(|_| action.has_uri() && path.is_none())
    {
        return Ok(ResourceUri::parse(uri)?.path().into_iter().collect());
    }
    let given = action.partial_input(args.clone())?.into();
    let texts =
        sample::path_arguments(&rules.catalog, action, &given).into_iter().filter_map(|path| path.as_str());
    let texts = path.map_or_else(|| texts.collect(), |path| vec![path.as_str()]);
    let declared = rules.catalog.upstream_tool(action).and_then(|tool| tool.upstream.paths.as_ref());
    let is_remote = declared.is_some_and(|paths| paths.base.is_none());
    texts.into_iter().map(|text| if is_remote { remote_path(text) } else { Ok(sample::path(text)) }).collect()
}

fn all_known<'a, Name: Deref<Target = str> + 'a>(
    noun: &str,
    named: impl IntoIterator<Item = &'a Name>,
    known: impl Iterator<Item = &'a Name>,
) -> Result<()> {
    let known: Vec<&str> = known.map(Deref::deref).collect();
    named.into_iter().map(Deref::deref).find(|name| !known.contains(name)).map_or(Ok(()), |name| {
        Err(Error::invalid(format!("there is no {noun} `{name}`{}", suggestion(name, known))))
    })
}
