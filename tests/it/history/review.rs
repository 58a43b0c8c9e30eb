//! What the review commands make of history, usage and destinations.

use super::*;

const POLICIES: &str = ".animus/policies/assistant.cedar";

/// A folder with the example's policies, changed so.
fn candidate(site: &Site, old: &str, new: &str) {
    assert!(site.read(POLICIES).contains(old));
    site.write("next/assistant.cedar", site.read(POLICIES).replace(old, new));
}

#[test]
fn the_example_is_pinned_valid_and_passes_tests_that_can_fail() {
    let site = assistant("");
    site.line(OPERATOR, "upstream pin --check").ok();
    site.line(OPERATOR, "policy validate --strict").ok();
    assert_eq!(site.line(OPERATOR, "policy test --strict").ok()["cases"], 6);

    let tests = site.read(".animus/policies/assistant.test.yaml");
    let run = |old: &str, new: &str| {
        site.write(".animus/policies/assistant.test.yaml", tests.replace(old, new))
            .line(OPERATOR, "policy test")
    };
    let failures = run("amount: 0.02", "amount: 0.01").err("conflict")["details"]["failures"].take();
    assert_eq!(
        each(&failures, "case"),
        ["the cap holds to the cent, call 3", "the cap holds to the cent, call 4"]
    );
    run("[untrusted, private]", "[untrusted, privat]").fails("invalid_input", "did you mean `private`");
    run("{calls: 101}", "{call: 101}").fails("invalid_input", "no counter `call`");
}

#[test]
fn a_misspelt_label_counter_group_or_member_stops_every_call() {
    for (old, new, cause) in [
        ("Label::\"private\"", "Label::\"privat\"", "privat"),
        ("context.usage.calls > 100", "context.usage has cals", "no counter `cals`"),
        ("Action::\"outward\"", "Action::\"outwards\"", "outwards"),
    ] {
        let site = assistant("");
        send(site.write(POLICIES, site.read(POLICIES).replace(old, new)), OPERATOR)
            .fails("unavailable", cause);
    }
    for (old, new, cause) in [
        ("outward: [office.send_email", "outward: [office.send_mail", "did you mean `office.send_email`"),
        ("[office.read_inbox]}", "[upstream-tools]}", "the label `untrusted` names `upstream-tools`"),
        ("[office.read_inbox]}", "[office], except: [office.nope]}", "`office.nope`"),
        ("[office.read_inbox]}", "[office], when: 'context.input.tex == 1'}", "`when`"),
        (
            "[office.read_inbox]}",
            "[office], when: 'true }; permit (principal, action, resource) when { true'}",
            "one condition",
        ),
        ("[office.read_inbox]}", "[office], when: 'context has path'}", "holds for no call"),
        ("payments.amount", "payments.amuont", "no argument of office.send_money"),
        ("[to, cc, bcc]", "[to, cc, bbc]", "`bbc`"),
        ("groups:\n", "groups:\n  read: [office]\n", "`read` is taken"),
        ("window: 1d", "window: 0s", "length of time"),
    ] {
        let site = assistant("");
        edit(&site, old, new);
        send(&site, ALICE).fails("unavailable", "its operator can see");
        assert!(site.line(OPERATOR, "policy validate").0.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn validate_warns_of_an_undeclared_address_a_like_on_a_host_and_an_unknown_tool() {
    let site = assistant("");
    edit(&site, "[to, cc, bcc]", "[to, cc]");
    site.policy(
        r#"@id("a") @reason("r") forbid (principal, action == Action::"office.send_email", resource)
           unless { context.input.body like "https://*.docs.example/*" || context.input.body like "https://docs.example/*" }
           when { context.history.tools.contains("office.read_inbx") };"#,
    );
    let warnings = each(&site.line(OPERATOR, "policy validate").ok()["warnings"], "message");
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, expected) in
        warnings.iter().zip(["leaves out `bcc`", "lead to any host", "office.read_inbx"])
    {
        assert!(warning.contains(expected), "{warnings:?}");
    }
}

#[test]
fn explain_and_replay_use_the_real_history_and_say_when_they_cannot() {
    let site = assistant("");
    let explain = || {
        let arguments = mail_to(STRANGER).to_string();
        site.run(
            OPERATOR,
            &["policy", "explain", "office.send_email", "--as", "acme/alice", "--args", &arguments],
        )
        .ok()
    };
    assert_eq!(explain()["answer"], "allow");
    read_inbox(&site, AGENT);
    let explained = explain();
    let context = &explained["requests"][0]["context"];
    assert_eq!((&explained["answer"], &context["usage"]["calls"]), (&json!("needs-approval"), &json!(2)));
    assert_eq!(context["destination"]["domains"], json!(["example", "stranger.example"]));
    assert_eq!(site.line(ALICE, "history show").ok()["usage"]["calls"]["used"], 1);

    send(&site, AGENT).denied_by(ASKS);
    site.call(AGENT, "office.send_email", mail_to("bob@acme.example")).ok();
    let replay = |flags: &str| {
        let replay = site.line(OPERATOR, &format!("policy replay {flags}")).ok();
        (each(&replay["flips"], "now"), replay["undecidable"].as_u64().unwrap())
    };
    assert_eq!(replay(""), (vec![], 0));
    candidate(
        &site,
        r#"context.claims.contains("plan:trial") && context.usage.calls > 100"#,
        "context.usage.calls > 1",
    );
    assert_eq!(replay("--policies next"), (vec!["deny".to_owned(); 2], 0));
    edit(&site, "\"*@acme.example\"", "\"*@stranger.example\"");
    assert_eq!(replay(""), (vec!["allow".to_owned(), "held".to_owned()], 0));
    edit(&site, "[office.read_inbox]}", "[office.write_notes]}");
    // The mail to a known destination is allowed whatever the labels were.
    assert_eq!(
        replay(""),
        (vec!["allow".to_owned()], 1),
        "the other turns on a label that was defined otherwise"
    );
}

#[test]
fn the_matrix_and_who_can_name_the_conditions() {
    let site = assistant("");
    let matrix = site.line(OPERATOR, "policy matrix").ok();
    let cell = |action: &str| {
        matrix["rows"].as_array().unwrap().iter().find(|row| row["action"] == action).unwrap()["cells"][0]
            .clone()
    };
    assert_eq!(cell("office.send_email")["answer"], "allow");
    assert_eq!(cell("office.send_email")["depends_on"], json!([ASKS, "private-stays-in", "trial-quota"]));
    assert_eq!(cell("office.write_notes")["answer"], "deny");
    assert!(cell("office.write_notes")["depends_on"].to_string().contains("read-before-write"));
    assert!(Client::start(&site, AGENT).names().contains(&"office.write_notes".to_owned()));

    read_inbox(&site, AGENT);
    let at = site.audit("office.read_inbox")[0]["time"].take();
    let ways = site.text(OPERATOR, &["policy", "who-can", "office.send_email", "--at", at.as_str().unwrap()]);
    let ways = ways.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [
        "the conversation's labels do not include \"untrusted\"",
        "the destination is known",
        "the counter `calls`, with this call, is at most 100",
        "once for each of its destinations",
    ] {
        assert!(ways.contains(words), "no `{words}` in {ways}");
    }
}

#[test]
#[ignore = "needs cvc5"]
fn prove_shows_that_nothing_leaves_without_a_person_and_diff_sees_a_loosened_rule() {
    let site = assistant("");
    let proofs = site.line(OPERATOR, "policy prove").ok();
    assert!(
        each(&proofs["invariants"], "id").contains(&"no-unknown-destination-without-a-person".to_owned())
    );

    candidate(&site, "context has approval && !context.approval.standing", "context has approval");
    let proofs =
        site.line(OPERATOR, "policy prove --policies next").err("conflict")["details"]["invariants"].take();
    let violated: Vec<_> =
        proofs.as_array().unwrap().iter().filter(|proof| proof["status"] != "proved").collect();
    assert_eq!(each(&json!(violated), "id"), ["no-unknown-destination-without-a-person"]);
    let context = &violated[0]["counterexample"]["request"]["context"];
    assert!(
        context["approval"]["standing"] == true
            && context["history"]["labels"].to_string().contains("untrusted")
    );

    let changed = |line: &str| {
        let actions = site.line(OPERATOR, line).ok()["actions"].take();
        let changed = actions.as_array().unwrap().iter().filter(|action| action["change"] != "same");
        each(&changed.cloned().collect(), "action")
    };
    candidate(&site, "decimal(\"500.0\")", "decimal(\"500.01\")");
    assert_eq!(changed("policy diff .animus/policies next"), ["office.send_money"]);

    // Between a project with labels and counters and one without, in both directions.
    let settings = site.read(".animus/gate.yaml");
    site.write("plain/.animus/gate.yaml", settings.split("    destinations:").next().unwrap());
    site.write("plain/.animus/upstreams.lock", site.read(".animus/upstreams.lock"));
    site.write(
        "plain/.animus/policies/a.cedar",
        r#"permit (principal is Account, action in Action::"office", resource);"#,
    );
    assert_eq!([changed("policy diff . plain").len(), changed("policy diff plain .").len()], [5, 5]);
}
