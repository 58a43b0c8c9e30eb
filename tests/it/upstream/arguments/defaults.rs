//! Policies see an argument's default, and the upstream gets what the client sent.

use serde_json::{Value, json};

use super::super::mock::{Mock, tool};
use super::super::*;

fn blocks(settings: Value) -> (Mock, Site) {
    let style = json!({"bold": {"type": "boolean", "default": false}});
    let mut update = tool(
        "update",
        json!({
            "text": {"type": "string"},
            "archived": {"type": "boolean", "default": true},
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 10},
            "page": {"type": "integer", "minimum": 1, "default": 0},
            "size": {"type": "integer", "default": "large"},
            "style": {"type": "object", "properties": style, "default": {}},
            "rows": {"type": "array", "items": {"type": "object", "properties": {
                "width": {"type": ["integer", "null"], "default": 80},
            }}},
        }),
    );
    // As servers write it when they describe their arguments after parsing.
    update["inputSchema"]["required"] = json!(["page"]);
    let mock = Mock::new([update]);
    let site = mock.site(settings);
    (mock, site)
}

fn forbid(site: &Site, condition: &str) {
    let scope = r#"principal, action == Action::"mock.update", resource"#;
    restrict(site, &format!(r#"@id("rule") forbid({scope}) when {{ {condition} }};"#));
}

#[track_caller]
fn received(site: &Site, arguments: Value) -> Value {
    seen(site.call(ALICE, "mock.update", arguments))["arguments"].take()
}

#[test]
fn an_upstream_gets_no_default_and_loses_no_null_that_its_schema_allows() {
    let (_mock, site) = blocks(json!({}));
    for arguments in [
        json!({}),
        json!({"text": "An edit, not a delete."}),
        json!({"limit": null}),
        json!({"style": {}, "rows": [{}, {"width": null}]}),
    ] {
        assert_eq!(received(&site, arguments.clone()), arguments);
    }
    assert_eq!(received(&site, json!({"text": null, "archived": null, "style": null})), json!({}));
    site.call(ALICE, "mock.update", json!({"page": 0})).fails("invalid_input", "minimum of 1");
}

#[test]
fn a_policy_sees_the_default_of_an_argument_that_was_left_out() {
    let (mock, site) = blocks(json!({}));
    for (condition, denied, allowed) in [
        ("context.input.archived", json!({}), json!({"archived": false})),
        ("context.input.archived", json!({"archived": null}), json!({"archived": false})),
        ("context.input.page == 0", json!({}), json!({"page": 1})),
        ("context.input.limit == 7", json!({"limit": 7.0}), json!({})),
        ("!context.input.style.bold", json!({}), json!({"style": {"bold": true}})),
        (
            "context.input has rows && context.input.rows.contains({width: 80})",
            json!({"rows": [{}]}),
            json!({"rows": [{"width": 1}]}),
        ),
    ] {
        forbid(&site, condition);
        site.call(ALICE, "mock.update", denied).denied_by("rule");
        assert_eq!(received(&site, allowed.clone()), allowed);
    }
    assert_eq!(mock.calls().len(), 6);
}

#[test]
fn a_policy_that_reads_a_null_which_its_type_cannot_show_denies() {
    let (mock, site) = blocks(json!({}));
    let nulls = json!({"limit": null, "rows": [{"width": null}]});
    for (condition, place) in [
        ("context.input.limit > 100", "limit"),
        ("context.input.limit == 500", "limit"),
        ("context.input has limit && context.input.limit > 100", "limit"),
        ("context has input.limit && context.input.limit > 100", "limit"),
        ("{all: context.input}.all has limit && {all: context.input}.all.limit > 100", "limit"),
        ("context.input has rows && context.input.rows.contains({width: 1})", "rows"),
    ] {
        forbid(&site, condition);
        let error = site.call(ALICE, "mock.update", nulls.clone()).denied_by("rule");
        let reason = format!("It cannot judge the null in context.input.{place}.");
        assert_eq!(error["details"]["policies"][0]["reason"], reason, "{condition}");
    }
    assert_eq!(mock.calls().len(), 0);

    for unread in ["context.input has text", "context.via.model && context.input.limit > 100"] {
        forbid(&site, unread);
        assert_eq!(received(&site, nulls.clone()), nulls);
    }
}

#[test]
fn explain_test_and_replay_decide_defaults_and_nulls_as_the_real_call_does() {
    let (_mock, site) = blocks(json!({}));
    let calls = [
        (json!({}), "deny"),
        (json!({"style": {}}), "deny"),
        (json!({"style": {"bold": true}}), "allow"),
        (json!({"style": {"bold": true}, "limit": 7.0, "text": null}), "allow"),
        (json!({"style": {"bold": true}, "limit": null}), "deny"),
    ];
    for (arguments, _) in &calls {
        site.call(ALICE, "mock.update", arguments.clone()).ok();
    }
    forbid(&site, "!context.input.style.bold || (context.input has limit && context.input.limit > 100)");
    assert_eq!(site.line(OPERATOR, "policy replay --since 1d").ok()["flipped"], 3);

    let mut cases = Vec::new();
    for (arguments, answer) in &calls {
        assert_eq!(site.call(ALICE, "mock.update", arguments.clone()).0.is_ok(), *answer == "allow");
        let asked = json!({"tool": "mock.update", "args": arguments, "as": "acme/alice", "expect": answer});
        site.call(OPERATOR, "policy.explain", asked).ok();
        let name = arguments.to_string();
        cases.push(
            json!({"name": name, "tools": ["mock.update"], "args": arguments, "expect": {"alice": answer}}),
        );
    }
    let suite = json!({"actors": {"alice": {"user_id": "alice"}}, "cases": cases});
    site.write(".animus/policies/site.test.yaml", suite.to_string());
    assert_eq!(site.line(OPERATOR, "policy test").ok()["cases"], 5);
}

#[test]
fn an_approval_covers_the_call_as_it_was_shown_and_not_the_call_with_its_defaults() {
    let (mock, site) = blocks(json!({}));
    forbid(&site, "!(context has approval)");
    let writer = with(ALICE, &["--hop", "writer"]);
    let call = |arguments: &Value| site.call(&writer, "mock.update", arguments.clone());
    let edit = json!({"text": "new", "style": {}});
    let id = call(&edit).denied_by("rule")["details"]["interaction_id"].take();
    let shown = site.call(ALICE, "interactions.show", json!({"id": id})).ok().to_string();
    assert!(shown.contains(&edit.to_string()) && !shown.contains("archived"), "{shown}");

    site.call(ALICE, "interactions.answer", json!({"id": id, "decision": "allow"})).ok();
    call(&json!({"text": "new", "style": {}, "archived": true})).denied_by("rule");
    assert_eq!(seen(call(&edit))["arguments"], edit);

    let grant = json!({"tool": "mock.update", "scope": "writer", "expires": "1d", "arguments": edit});
    site.call(ALICE, "grant.create", grant).ok();
    call(&json!({"text": "new", "style": {"bold": true}})).denied_by("rule");
    call(&edit).ok();
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn fill_defaults_sends_the_defaults_that_it_names_and_no_others() {
    let names = ["update.limit", "update.page", "update.style.bold", "update.rows.width"];
    let (_mock, site) = blocks(json!({"fill_defaults": names}));
    assert_eq!(received(&site, json!({})), json!({"limit": 10, "page": 0, "style": {"bold": false}}));
    assert_eq!(
        received(&site, json!({"limit": null, "page": null, "style": {"bold": true}, "rows": [{}]})),
        json!({"limit": null, "page": 0, "style": {"bold": true}, "rows": [{"width": 80}]})
    );
}

#[test]
fn a_name_in_fill_defaults_that_fills_nothing_stops_the_upstream_and_its_pin() {
    let (mock, site) = blocks(json!({}));
    for (name, complaint) in [
        ("update.archivd", "did you mean `update.archived`?"),
        ("mock.update.archived", "did you mean `update.archived`?"),
        ("archived", "no `tool.argument`"),
        ("update", "no `tool.argument`"),
        ("update.*", "no `tool.argument`"),
        ("update.text", "has no default"),
    ] {
        configure(&site, json!({"mock": mock.entry(json!({"fill_defaults": [name]}))}));
        site.line(OPERATOR, "upstream pin").fails("conflict", complaint);
        site.call(OPERATOR, "mock.update", json!({})).fails("unavailable", &format!("names `{name}`"));
    }
    assert_eq!(mock.calls().len(), 0);
}
