//! Whatever people, rules and failures do, what a call spends is what was sent.
//!
//! A model says which calls may run. After each step the real store and the real upstream must agree
//! with it on every payment, every hold and the count.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use animus_gate::{ActingIdentity, Actor, Caller, Gate, Origin};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::bank::{Bank, Fault};
use super::{AGENT, ASK, PERMIT, answered_minutes_ago};
use crate::support::*;

const QUOTA: usize = 9;
const PAYEES: [&str; 2] = ["ann", "ben"];

#[derive(Debug, Clone, Copy)]
enum Step {
    Call(usize, Failure),
    /// The same call, three times at once.
    Race(usize),
    Answer(usize, Decision),
    GiveStandingApproval,
    RevokeStandingApproval,
    ChangeRules(Rules),
    ElevenMinutesPass,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Failure {
    Upstream(Fault),
    StoreFailsBeforeTheSend,
    StoreFailsAfterTheSend,
    KilledAfterTheSend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Decision {
    Allow,
    Deny,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rules {
    Ask,
    Free,
    Never,
}

struct Hold {
    id: String,
    payee: usize,
    state: &'static str,
}

struct World {
    site: Arc<Site>,
    bank: Bank,
    gate: Gate,
    rules: Rules,
    grant: Option<Value>,
    holds: Vec<Hold>,
    /// Whether the latest answer about each payee was a denial.
    refused: [bool; 2],
    sent: usize,
    requests: usize,
}

fn step() -> impl Strategy<Value = Step> {
    let faults = [
        Fault::Down,
        Fault::Unauthorized,
        Fault::LosesSession,
        Fault::LosesEverySession,
        Fault::PaysThenAnswers(500),
        Fault::PaysThenAnswers(303),
        Fault::PaysThenHangsUp,
    ];
    let ours =
        [Failure::StoreFailsBeforeTheSend, Failure::StoreFailsAfterTheSend, Failure::KilledAfterTheSend];
    let failures = Vec::from_iter(faults.map(Failure::Upstream).into_iter().chain(ours));
    let payee = || 0..PAYEES.len();
    prop_oneof![
        3 => payee().prop_map(|payee| Step::Call(payee, Failure::Upstream(Fault::None))),
        8 => (payee(), prop::sample::select(failures)).prop_map(|(payee, failure)| Step::Call(payee, failure)),
        1 => payee().prop_map(Step::Race),
        5 => payee().prop_map(|payee| Step::Answer(payee, Decision::Allow)),
        2 => payee().prop_map(|payee| Step::Answer(payee, Decision::Deny)),
        1 => Just(Step::GiveStandingApproval),
        1 => Just(Step::RevokeStandingApproval),
        2 => prop::sample::select(vec![Rules::Ask, Rules::Ask, Rules::Free, Rules::Never]).prop_map(Step::ChangeRules),
        1 => Just(Step::ElevenMinutesPass),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 8,
        rng_seed: RngSeed::Fixed(21),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn what_stays_spent_belongs_to_a_call_that_may_have_been_sent(steps in prop::collection::vec(step(), 40)) {
        let mut world = World::new();
        for (position, step) in steps.into_iter().enumerate() {
            println!("{position}: {step:?}");
            world.take(step);
            world.check();
        }
    }
}

impl World {
    fn new() -> Self {
        let bank = Bank::start();
        let site = Arc::new(bank.site(Site::new()));
        let (gate, rules) = (site.gate(), Rules::Ask);
        let mut world = Self {
            site,
            bank,
            gate,
            rules,
            grant: None,
            holds: Vec::new(),
            refused: [false; 2],
            sent: 0,
            requests: 0,
        };
        world.take(Step::ChangeRules(rules));
        world
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Call(payee, failure) => self.call(payee, failure),
            Step::Race(payee) => {
                let ids = [(); 3].map(|()| self.new_request_id());
                race(ids.len(), |racer| self.payment(payee, &ids[racer]).output().unwrap());
                for _ in ids {
                    if self.may_run(payee) {
                        self.note_sent(payee);
                    }
                }
            }
            Step::Answer(payee, decision) => {
                let waiting =
                    self.holds.iter().position(|hold| hold.payee == payee && hold.state == "waiting");
                let Some(waiting) = waiting else { return };
                let (word, state) =
                    if decision == Decision::Allow { ("allow", "allowed") } else { ("deny", "denied") };
                self.as_alice("interactions.answer", json!({"id": self.holds[waiting].id, "decision": word}));
                (self.holds[waiting].state, self.refused[payee]) = (state, decision == Decision::Deny);
            }
            // One that no policy could use is refused.
            Step::GiveStandingApproval if self.grant.is_none() && matches!(self.rules, Rules::Ask) => {
                let grant = json!({"tool": "bank.pay", "scope": "assistant", "expires": "1d"});
                self.grant = Some(self.as_alice("grant.create", grant)["id"].take());
            }
            Step::GiveStandingApproval => {}
            Step::RevokeStandingApproval => {
                self.grant.take().map(|id| self.as_alice("grant.revoke", json!({"id": id})));
            }
            Step::ChangeRules(rules) => {
                let more = match rules {
                    Rules::Ask => ASK,
                    Rules::Free => "",
                    Rules::Never => r#"forbid(principal, action in Action::"bank", resource);"#,
                };
                let quota = format!(
                    r#"forbid(principal, action in Action::"bank", resource) when {{ context.usage.payments > {QUOTA} }};"#
                );
                self.site.policy(&format!("{PERMIT}\n{quota}\n{more}")).age_files();
                self.rules = rules;
            }
            Step::ElevenMinutesPass => {
                answered_minutes_ago(&self.site, 11);
                self.holds
                    .iter_mut()
                    .filter(|hold| hold.state == "allowed")
                    .for_each(|hold| hold.state = "lapsed");
            }
        }
    }

    fn call(&mut self, payee: usize, failure: Failure) {
        let (id, pid) = (self.new_request_id(), Arc::new(AtomicI32::new(0)));
        let (site, request, process) = (Arc::clone(&self.site), id.clone(), Arc::clone(&pid));
        let on_payment = move || {
            let on_record = format!(
                r#"SELECT count(*) FROM audit WHERE record LIKE '%"decision":"allow"%"request_id":"{request}"%'"#
            );
            // If this fails the call gets no answer, and so cannot succeed.
            assert_eq!(site.number(&on_record), 1, "a call was sent before it was on record");
            match failure {
                Failure::StoreFailsAfterTheSend => site.break_updates("audit"),
                Failure::KilledAfterTheSend => {
                    kill(eventually("the process id", || {
                        Some(process.load(Ordering::SeqCst)).filter(|pid| *pid > 0)
                    }));
                }
                _ => {}
            }
        };
        {
            let mut bank = self.bank.state.lock();
            bank.on_payment = Some(Box::new(on_payment));
            bank.fault = if let Failure::Upstream(fault) = failure { fault } else { Fault::None };
        }
        if failure == Failure::StoreFailsBeforeTheSend {
            self.site.break_inserts("audit");
        }
        let child = self.payment(payee, &id).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        pid.store(child.id().try_into().unwrap(), Ordering::SeqCst);
        let output = child.wait_with_output().unwrap();
        let mut bank = self.bank.state.lock();
        (bank.fault, bank.on_payment) = (Fault::None, None);
        drop(bank);

        let stops_before_the_payment = matches!(
            failure,
            Failure::StoreFailsBeforeTheSend
                | Failure::Upstream(Fault::Down | Fault::Unauthorized | Fault::LosesEverySession)
        );
        let is_sent = self.may_run(payee) && !stops_before_the_payment;
        let is_answered = matches!(
            failure,
            Failure::StoreFailsAfterTheSend | Failure::Upstream(Fault::None | Fault::LosesSession)
        );
        assert_eq!(output.status.success(), is_sent && is_answered, "{output:?}");
        if failure == Failure::StoreFailsBeforeTheSend
            || (failure == Failure::StoreFailsAfterTheSend && is_sent)
        {
            self.site.mend("audit");
        }
        if is_sent {
            self.note_sent(payee);
        }
    }

    fn may_run(&self, payee: usize) -> bool {
        let is_approved = self.grant.is_some()
            || self.holds.iter().any(|hold| hold.payee == payee && hold.state == "allowed");
        self.sent < QUOTA
            && !self.refused[payee]
            && (self.rules == Rules::Free || (self.rules == Rules::Ask && is_approved))
    }

    fn note_sent(&mut self, payee: usize) {
        self.sent += 1;
        let open = self
            .holds
            .iter_mut()
            .filter(|hold| hold.payee == payee && ["waiting", "allowed"].contains(&hold.state));
        open.for_each(|hold| hold.state = "used");
    }

    fn check(&mut self) {
        let mut payments = self.bank.payments();
        assert_eq!(payments.len(), self.sent, "the calls that were sent");
        payments.sort();
        payments.dedup();
        assert_eq!(payments.len(), self.sent, "a call was sent twice");
        assert_eq!(
            self.as_alice("history.show", json!({}))["usage"]["payments"]["used"],
            self.sent,
            "the count"
        );

        let stored = self.as_alice("interactions.list", json!({"all": true}))["interactions"].take();
        for stored in stored.as_array().unwrap() {
            let id = stored["id"].as_str().unwrap().to_owned();
            if !self.holds.iter().any(|hold| hold.id == id) {
                let payee = PAYEES.iter().position(|payee| stored["arguments"]["to"] == *payee).unwrap();
                assert!(!self.may_run(payee), "a call was held that could have run");
                assert!(!self.holds.iter().any(|hold| hold.payee == payee && hold.state == "waiting"));
                self.holds.push(Hold { id: id.clone(), payee, state: "waiting" });
            }
            let expected = self.holds.iter().find(|hold| hold.id == id).unwrap().state;
            assert_eq!(stored["state"], expected, "{stored}");
        }
    }

    fn new_request_id(&mut self) -> String {
        self.requests += 1;
        format!("request-{}", self.requests)
    }

    fn payment(&self, payee: usize, request_id: &str) -> std::process::Command {
        let arguments = json!({"to": PAYEES[payee]}).to_string();
        self.site
            .command(AGENT, &["call", "bank.pay", "--args", &arguments, "--request-id", request_id, "--json"])
    }

    fn as_alice(&self, tool: &str, arguments: Value) -> Value {
        let alice = ActingIdentity::person(Actor::new("alice", Some("acme"), &[]).unwrap(), Origin::Portal);
        self.gate.call(&Caller::from(alice), &format!("animus.{tool}"), arguments).unwrap()
    }
}
