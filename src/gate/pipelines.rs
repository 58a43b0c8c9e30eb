//! Handing a call to its pipeline: for real, or as a dry run.

use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use serde_json::Value;

use super::builtin::{self, call_builtin};
use super::call::Reply;
use super::ledger::Ledger;
use super::read_only::ReadOnlyCall;
use super::refusal::refuse;
use super::registry::Registry;
use super::relay::{self, relay};
use super::running::RunningCall;
use super::shared::{Arrival, DryRun, Pipelines};
use super::steps::Steps;
use super::waiting;
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::records::audit::Outcome;
use crate::model::records::interaction::Consent;
use crate::policy::Rulebook;
use crate::system::telemetry::Ended;
use crate::system::turns::block_on;

impl Pipelines for Registry {
    fn builtin_actions(&self) -> &[Action] {
        self.actions()
    }

    fn builtin_action(&self, tool: &str) -> Option<&Action> {
        self.find(tool).map(|(action, _)| action)
    }

    fn run(&'static self, arrival: Arrival) -> BoxFuture<'static, Result<Reply>> {
        Box::pin(run_and_observe(self, arrival))
    }

    fn dry_run(&'static self, arrival: Arrival, rules: Arc<Rulebook>) -> Result<DryRun> {
        let builtin = self.find(&arrival.call.tool);
        let mut call = WritingCall(RunningCall::new(ReadOnlyCall::new(arrival, rules)));
        let decided = match builtin {
            Some((action, functions)) => {
                builtin::decide_and_run(&mut call, action, functions.handler).map(drop)
            }
            None => relay::decide(&mut call).map(drop),
        };
        // What stops a call that has got as far as acting is only the end of the dry run.
        let stop = decided.err().filter(|_| call.ledger.spent().is_none());
        let error =
            stop.and_then(|stop| refuse::<()>(&mut call, stop).and_then(|it| block_on(it.wait())).err());
        let trail = std::mem::take(&mut call.state.trail);
        let (decision, settling) =
            trail.decision(error.as_ref().map_or(Outcome::Ok, |error| error.code().into()));
        Ok(DryRun {
            caller: Arc::clone(&call.state.situation.caller),
            decision,
            policies: trail.policies(settling),
            decided: trail.decided,
            error,
        })
    }

    fn parsed_input(&'static self, arrival: Arrival) -> Result<Value> {
        let (_, functions) =
            self.find(&arrival.call.tool).ok_or_else(|| Error::no_such_tool(&arrival.call.tool))?;
        let rules = arrival.gate.builtin_rules()?;
        (functions.parser)(&ReadOnlyCall::new(arrival, rules))
    }
}

async fn run_and_observe(registry: &'static Registry, mut arrival: Arrival) -> Result<Reply> {
    let (gate, caller) = (arrival.gate.share(), Arc::clone(&arrival.caller));
    let (telemetry, call) = (&gate.0.telemetry, &mut arrival.call);
    call.observation = telemetry.begin(&call.meta).map(Arc::new);
    let watched =
        call.observation.clone().map(|observation| (observation, call.tool.clone(), call.ids.clone()));
    let result = run(registry, arrival).await;
    if let Err(error) = &result {
        telemetry.note_failure(error);
    }
    if let Some((observation, tool, ids)) = watched {
        let exists = registry.find(&tool).is_some()
            || gate.rules().is_ok_and(|rules| rules.catalog.find(&tool).is_some());
        let outcome = result.as_ref().map_or_else(|error| error.code().into(), |_| Outcome::Ok);
        telemetry.end(
            &observation,
            &Ended { action: exists.then_some(&tool), caller: &caller, ids: &ids, outcome },
        );
    }
    result.map_err(|error| error.shown(caller.is_operator()))
}

async fn run(registry: &'static Registry, arrival: Arrival) -> Result<Reply> {
    let (Arrival { gate, caller, call, kind }, began) = (&arrival, Instant::now());
    let awaited = gate.await_rules(&call.tool, *kind).await;
    let (rules, rule_scope) = match awaited.and_then(|()| gate.rules_for_call(caller, &call.tool)) {
        Ok(rules) => rules,
        Err(error) => {
            Ledger::record_without_rules(&gate.0.audit, caller, call, began, &error).await?;
            return Err(error);
        }
    };
    let builtin = registry.find(&call.tool);
    let mut call = ReadOnlyCall::new(arrival, rules);
    (call.state.began, call.state.rule_scope) = (began, rule_scope);
    loop {
        let steps = Steps::new(RunningCall::new(call));
        // A failure is met again, and recorded, when the situation is loaded.
        drop(steps.await_facts().await);
        let result = match builtin {
            Some((action, functions)) => call_builtin(&steps, action, functions.handler).await,
            // Boxed, so that a built-in call does not carry its large state.
            None => Box::pin(relay(&steps)).await,
        };
        if result.is_ok() || !Box::pin(waiting::is_answered_in_time(&steps, began)).await? {
            return match steps.peek(approvers_message) {
                Some(message) => with_message(result, message),
                None => result,
            };
        }
        call = steps.peek(|call| call.anew());
    }
}

/// What a person wrote when they allowed the call, if the call has used up their answer.
fn approvers_message(call: &RunningCall) -> Option<String> {
    let answered = call.ledger.spent()?.holds.as_ref()?.last_answered()?;
    answered.message().filter(|_| answered.consent() == Some(Consent::Allow)).map(str::to_owned)
}

fn with_message(result: Result<Reply>, message: String) -> Result<Reply> {
    match result {
        Ok(reply) => Ok(Reply { approver_message: Some(message), ..reply }),
        Err(error) => Err(error.followed_by(&Reply::introduce(&message))),
    }
}
