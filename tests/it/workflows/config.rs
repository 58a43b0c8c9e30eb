use serde_json::json;

use crate::support::*;

#[test]
fn a_partition_replaces_the_global_config_wholly() {
    let site = Site::with_workflows();
    let folder = site.text(OPERATOR, &["config", "path", "--as", ALICE[1]]);
    assert_ne!(folder, site.text(OPERATOR, &["config", "path", "--as", ALICE_ELSEWHERE[1]]));
    let own = "agents: {poet: {tool: scripted}}\nphases: {rhyme: {mode: agent, agent: poet}}\nworkflows: [{id: ode, phases: [rhyme]}]";
    site.write(&format!("{}/workflows.yaml", folder.trim()), own);

    assert_eq!(each(&site.line(ALICE, "agent list").ok()["agents"], "id"), ["poet"]);
    assert_eq!(each(&site.line(ALICE, "config get").ok()["workflows"], "id"), ["ode"]);
    site.line(ALICE, "agent get writer").err("not_found");
    site.line(ALICE, "workflow run --title t --workflow-ref standard").err("invalid_input");
    assert_eq!(site.line(ALICE, "workflow execute --title t").ok()["status"], "completed");
    for other in [BOB, ALICE_ELSEWHERE, OPERATOR] {
        assert_eq!(each(&site.line(other, "agent list").ok()["agents"], "id"), ["writer"]);
    }

    site.write(&format!("{}/workflows.yaml", folder.trim()), "agents: [");
    site.line(ALICE, "agent list").fails("unavailable", "workflows.yaml:1");
    site.line(BOB, "agent list").ok();
}

#[test]
fn actors_are_shown_no_secret_environment_or_host_path() {
    let site = Site::with_workflows();
    let command =
        json!({"program": "/opt/s3cret/deploy", "args": ["--token=s3cret"], "env": {"TOKEN": "s3cret"}});
    site.configure(
        "secret",
        json!({
            "phases": {"deploy": {"mode": "command", "command": command}},
            "mcp_servers": {"vault": {"command": "vault", "env": {"TOKEN": "s3cret"}}},
        }),
    );
    let shown = |who| {
        ["config get", "config validate", "agent list"]
            .map(|line| format!("{:?}", site.line(who, line)))
            .concat()
    };
    assert!(shown(OPERATOR).contains("s3cret"));
    assert!(
        !shown(ALICE).contains("s3cret")
            && !shown(ALICE).contains("scripted-agent")
            && !shown(&["--hop", "a"]).contains("s3cret")
    );

    site.configure("secret", json!({"phases": {"deploy": {"mode": "s3cret"}}}));
    assert!(shown(OPERATOR).contains("s3cret"));
    assert!(!shown(ALICE).contains("s3cret") && !shown(ALICE).contains(site.root().to_str().unwrap()));
}

#[test]
fn errors_give_the_file_and_line() {
    let site = Site::with_workflows();
    for (text, cause) in [
        ("workflows:\n  - {id: a, phases: [check]}\n  - {id: b, phases: [chek]}", "no phase `chek`"),
        ("workflows:\n  - {id: a, phases: [check]}\n  - {id: a, phases: [check]}", "also defined"),
        ("workflows:\n\n  - {id: a, phases: []}", "no phases"),
        ("agents:\n  a: {tool: claude}\n  b: {tool: gpt}", "no provider `gpt`"),
        ("agents:\n  a: {tool: claude}\n  b: {tool: claude, mcp_servers: [x]}", "no MCP server `x`"),
        ("agents:\n  a: {tool: claude}\n  a: {tool: claude}", "duplicate"),
        ("phases:\n\n  p: {mode: agent, agent: ghost}", "no agent `ghost`"),
        ("phases:\n\n  p: {mode: command}", "needs `command`"),
        ("phases:\n\n  p: {mode: manual, agent: writer}", "does not use `agent`"),
        ("phases:\n  p:\n    mode: robot", "not one of"),
    ] {
        site.write(".animus/workflows/Extra.YML", format!("\u{feff}{text}\n").replace('\n', "\r\n"));
        let error =
            site.line(OPERATOR, "config validate").err("invalid_input")["details"]["errors"][0].take();
        assert_eq!(
            (&error["file"], &error["line"]),
            (&json!(".animus/workflows/Extra.YML"), &json!(3)),
            "{error}"
        );
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
        site.line(ALICE, "workflow run --title t").fails("unavailable", "Extra.YML:3");
    }
}

#[test]
fn a_key_that_is_not_implemented_is_reported_and_sets_no_identity() {
    let site = Site::with_workflows();
    site.write(
        ".animus/workflows/more.yaml",
        "schedules: []\nworkflows:\n  - id: more\n    phases: [review]\n    actor: {user_id: bob}\n",
    );
    let warnings = &site.line(ALICE, "workflow config validate").ok()["warnings"];
    assert_eq!(each(warnings, "line"), ["1", "5"]);
    assert_eq!(warnings[1]["message"], "`workflows.0.actor` is not implemented, and has no effect");
    assert_eq!(site.until(&site.start(ALICE, "more"), "paused")["initiated_by"], "alice");
}

#[test]
fn the_starter_workflow_runs() {
    let site = Site::new();
    site.line(ALICE, "workflow run --title t").fails("invalid_input", "no workflow is configured");
    site.line(OPERATOR, "init").ok();
    assert_eq!(
        site.line(ALICE, "config validate").ok(),
        json!({"valid": true, "errors": [], "warnings": []})
    );
    assert_eq!(site.line(ALICE, "workflow execute --title t").ok()["current_phase"], "review");
}
