//! Walks the registry and tries every operation as every kind of caller.

mod api;
pub mod cases;
mod gaps;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

/// In the text of every record that a case makes, so that a leak shows in any result.
pub const PRIVATE: &str = "the-owners-own";

const PERSON_ONLY: &str = "animus.person-only";

const STRANGERS: [Who; 3] = [BOB, ALICE_ELSEWHERE, ADMIN];

pub struct Case {
    pub tool: &'static str,
    /// Makes what the call needs, as this owner, and gives the call's arguments.
    pub prepare: fn(&Site, Who) -> Value,
    /// A JSON pointer to the argument that names the owner's record, if one does.
    names: Option<&'static str>,
    /// Text that shows the call's effect, in the result of a command line or in its own result.
    shows: Option<(Option<&'static str>, &'static str)>,
    /// The error that the operator gets after an allow: its code, and a part of its message.
    failure: Option<(&'static str, &'static str)>,
}

impl Case {
    pub fn new(tool: &'static str, prepare: fn(&Site, Who) -> Value) -> Self {
        Self { tool, prepare, names: None, shows: None, failure: None }
    }

    pub fn gives(self, text: &'static str) -> Self {
        Self { shows: Some((None, text)), ..self }
    }

    /// The operator's `line` shows `text` after the call and not before, or the other way round.
    pub fn changes(self, line: &'static str, text: &'static str) -> Self {
        Self { shows: Some((Some(line), text)), ..self }
    }

    /// For a call that would need an outside program to succeed.
    pub fn fails(self, code: &'static str, text: &'static str) -> Self {
        Self { failure: Some((code, text)), ..self }
    }

    pub fn naming(self, pointer: &'static str) -> Self {
        Self { names: Some(pointer), ..self }
    }
}

#[test]
fn every_operation_has_a_case() {
    let tried: BTreeSet<_> = cases::all().iter().map(|case| format!("animus.{}", case.tool)).collect();
    // A client's own tools name no record, and only answer.
    let names =
        each(&catalog().into(), "name").into_iter().filter(|name| !name.starts_with("animus.client."));
    assert_eq!(tried, names.collect());
}

#[test]
fn actors_reach_only_their_own_records() {
    walk_actor_bound("");
}

#[test]
fn actors_reach_only_their_own_records_under_a_permit_all() {
    walk_actor_bound(PERMIT_ALL);
}

#[test]
fn gaps_and_operator_only_actions_are_closed() {
    walk_closed("", Surface::Cli);
}

#[test]
fn gaps_and_operator_only_actions_are_closed_under_a_permit_all() {
    walk_closed(PERMIT_ALL, Surface::Mcp);
}

/// Each case with its catalog entry and the group that says whom it is for.
fn audiences() -> impl Iterator<Item = (Case, Value, String)> {
    let catalog = catalog();
    cases::all().into_iter().map(move |case| {
        let entry =
            catalog.iter().find(|entry| entry["name"] == format!("animus.{}", case.tool)).unwrap().clone();
        let audience = entry["groups"][2].as_str().unwrap().to_owned();
        (case, entry, audience)
    })
}

#[test]
fn a_plain_server_lists_exactly_the_contracts_tools_and_each_one_works() {
    let contract = "agent.ask agent.get agent.list agent.request_approval interactions.answer interactions.list output.phase-outputs \
        output.run subject.batch-create subject.batch-update subject.create subject.get subject.list subject.next subject.status \
        subject.update tools.list tools.search workflow.cancel workflow.checkpoints.list workflow.config.get workflow.config.validate \
        workflow.decisions workflow.execute workflow.get workflow.list workflow.pause workflow.phase.approve workflow.phase.reject \
        workflow.resume workflow.run workflow.run-multiple";
    let contract: Vec<_> = contract.split(' ').map(|tool| format!("animus.{tool}")).collect();
    let site = site("");
    let client = Client::start(&site, &with(ALICE, &["--require-actor"]));
    assert_eq!((client.names(), contract.len()), (contract.clone(), 32));
    let tools = client.tools();
    for case in cases::all() {
        if let Some(tool) = tools.iter().find(|tool| tool.name == format!("animus.{}", case.tool)) {
            let arguments = (case.prepare)(&site, ALICE);
            jsonschema::validate(&json!(*tool.input_schema), &arguments).unwrap();
            client.call(case.tool, arguments).ok();
        }
    }
    let agents = Client::start(&site, &with(ALICE, &["--agent-id", "writer"])).names();
    let withheld: Vec<_> = contract.iter().filter(|name| !agents.contains(name)).collect();
    assert_eq!(
        withheld,
        ["animus.interactions.answer", "animus.workflow.phase.approve", "animus.workflow.phase.reject"]
    );
    assert_eq!(agents.len(), 29);
}

#[test]
fn what_only_a_person_may_do_is_closed_to_every_model_under_a_permit_all() {
    let cases: Vec<_> = audiences().filter(|(.., audience)| audience == PERSON_ONLY).collect();
    assert!(!cases.is_empty());
    for (case, entry, _) in cases {
        let site = site(PERMIT_ALL);
        let arguments = (case.prepare)(&site, ALICE);
        for who in [
            with(ALICE, &["--hop", "helper"]),
            with(ALICE, &["--agent-account", "bot"]),
            vec!["--hop", "helper"],
        ] {
            site.call(&who, case.tool, arguments.clone()).denied_by("only-in-person");
        }
        let client = Client::start(&site, &with(ALICE, &["--management"]));
        assert!(!client.names().iter().any(|name| *name == entry["name"]));
        assert!(client.raw(case.tool, arguments.clone()).is_err());
        for who in [ALICE, OPERATOR] {
            let outcome = site.call(who, case.tool, arguments.clone());
            match case.failure {
                Some((code, text)) => outcome.fails(code, text),
                None => drop(outcome.ok()),
            }
        }
    }
}

fn site(policy: &str) -> Site {
    let site = cases::site();
    site.policy(policy);
    site
}

fn walk_actor_bound(policy: &str) {
    for (case, ..) in audiences().filter(|(.., audience)| audience == "actor-bound") {
        println!("{}", case.tool);
        let site = site(policy);
        let arguments = (case.prepare)(&site, ALICE);
        // The operator oversees workflows, but has subjects of its own; its agents oversee nothing.
        let is_about_a_subject = case.tool.starts_with("subject.") || arguments.to_string().contains("task:");
        let operator = if is_about_a_subject { OPERATOR } else { &["--hop", "helper"] };
        for stranger in STRANGERS.into_iter().chain([operator]) {
            assert_blind(&case, stranger, &arguments, |arguments| site.call(stranger, case.tool, arguments));
        }
        let shows_the_record = |result: Value| result.to_string().contains(PRIVATE);
        let owner_sees = shows_the_record(site.call(ALICE, case.tool, arguments).ok());
        if !is_about_a_subject && case.tool != "grant.create" {
            let result = site.call(OPERATOR, case.tool, (case.prepare)(&site, ALICE)).ok();
            assert_eq!(shows_the_record(result), owner_sees, "the operator oversees what the owner sees");
        }

        // A standing approval always has an owner.
        if !case.tool.starts_with("grant.") {
            let site = self::site(policy);
            let unowned = (case.prepare)(&site, OPERATOR);
            assert_blind(&case, ADMIN, &unowned, |arguments| site.call(ADMIN, case.tool, arguments));
            site.call(OPERATOR, case.tool, unowned).ok();
        }
    }
}

/// Someone else's record gives exactly the error of a record that never existed.
fn assert_blind(case: &Case, who: Who, arguments: &Value, call: impl Fn(Value) -> Outcome) {
    let outcome = call(arguments.clone());
    let Some(pointer) = case.names else {
        assert!(!format!("{outcome:?}").contains(PRIVATE), "{who:?} saw {outcome:?}");
        if case.tool == "grant.create" && !STRANGERS.contains(&who) {
            outcome.denied_by("own-grants-only");
        } else {
            outcome.ok();
        }
        return;
    };
    let id = arguments.pointer(pointer).unwrap().as_str().unwrap();
    let unknown = format!("{id}9");
    let mut invented = arguments.clone();
    *invented.pointer_mut(pointer).unwrap() = json!(unknown);
    let expected = call(invented).err("not_found").to_string().replace(&unknown, id);
    assert_eq!(outcome.err("not_found").to_string(), expected, "as {who:?}");
}

/// Where the operator makes its call. Actors try both surfaces in either case.
#[derive(PartialEq)]
enum Surface {
    Cli,
    Mcp,
}

fn walk_closed(policy: &str, surface: Surface) {
    let listed = Client::start(&site(policy), ADMIN).names();
    for (case, entry, forbid) in
        audiences().filter(|(.., audience)| !["actor-bound", PERSON_ONLY].contains(&&**audience))
    {
        println!("{}", case.tool);
        assert!(!listed.iter().any(|name| *name == entry["name"]));
        let site = site(policy);
        let arguments = (case.prepare)(&site, OPERATOR);
        let shown = || match case.shows {
            Some((Some(line), text)) => Some(site.line(OPERATOR, line).ok().to_string().contains(text)),
            _ => None,
        };
        let before = shown();

        for actor in STRANGERS.into_iter().chain([ALICE]) {
            site.call(actor, case.tool, arguments.clone()).denied_by(&forbid);
        }
        let is_open_to_the_operators_agents = case.tool.starts_with("agent.me");
        if !is_open_to_the_operators_agents {
            site.call(&["--hop", "helper"], case.tool, arguments.clone()).denied_by(&forbid);
        }
        if entry["tool"] == true {
            let mut server = Wire::start(&site, ADMIN);
            server.call(case.tool, arguments.clone()).denied_by(&forbid);
            server.call(case.tool, json!({"nonsense": 1})).denied_by(&forbid);
        }
        assert_eq!(shown(), before, "a denied call had an effect");

        let outcome = match surface {
            Surface::Mcp if entry["tool"] == true => Wire::start(&site, OPERATOR).call(case.tool, arguments),
            Surface::Cli if is_open_to_the_operators_agents => {
                site.call(&["--hop", "helper"], case.tool, arguments)
            }
            _ => site.call(OPERATOR, case.tool, arguments),
        };
        let record = site.audit(case.tool).pop().unwrap();
        let ended = case.failure.map_or("ok", |(code, _)| code);
        assert_eq!([&record["decision"], &record["outcome"]], ["allow", ended], "{outcome:?}");
        if let Some((code, text)) = case.failure {
            outcome.fails(code, text);
            continue;
        }
        let result = outcome.ok();
        jsonschema::validate(&entry["outputSchema"], &json!({"tool": entry["name"], "result": result}))
            .unwrap();
        match case.shows {
            Some((None, text)) => assert!(result.to_string().contains(text), "{result}"),
            Some(_) => assert_ne!(shown(), before, "the operator's call had no effect"),
            None => assert!(!forbid.starts_with("gap-"), "a gap's case must say what shows its effect"),
        }
    }
}
