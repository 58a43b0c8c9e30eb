//! What one call costs: on a running server, as a whole process, and through to an upstream.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::Result;
use crate::cerbos::Cerbos;
use crate::measure::{Row, Target, medians, timed};
use crate::session::Session;
use crate::site::{Site, binary, installed, run};

pub fn against_cerbos() -> Result<Vec<Row>> {
    let site = Site::new()?;
    let (mut ours, mut cerbos) = (site.serve()?, Cerbos::start(&site)?);
    cerbos.decide("user-1", "EFFECT_DENY")?;
    let times = medians(50, 400, [&mut || ours.get(), &mut || cerbos.decide("user-0", "EFFECT_ALLOW")])?;
    Ok(vec![Row::ratio("`subject.get` over stdio MCP", "one Cerbos decision", times, Target::AtMost(0.15))])
}

pub fn short_processes() -> Result<Vec<Row>> {
    let site = Site::new()?;
    let mut version = || run(Command::new(binary()).arg("--version"), "animus");
    let portal = medians(100, 10, [&mut || site.portal_get(), &mut version])?;
    let mut first_list = || {
        let (started, mut session) = timed(|| site.serve())?;
        Ok(started + session.request("tools/list", json!({}), "animus.subject.get")?)
    };
    let server = medians(50, 10, [&mut first_list, &mut version])?;
    Ok(vec![
        Row::ratio("Portal `subject get`, whole process", "`--version`", portal, Target::AtMost(3.0)),
        Row::ratio("Start to the first `tools/list` answer", "`--version`", server, Target::AtMost(10.0)),
    ])
}

pub fn through_the_gateway() -> Result<Vec<Row>> {
    let program = installed(".bin/mcp-server-everything")?;
    let measure = |read: &[&str]| {
        let site = Site::new()?;
        let demo = json!({"command": program, "pass_env": ["PATH"], "shared": true, "read": read});
        site.write(".animus/gate.yaml", &json!({"upstreams": {"demo": demo}}).to_string())?;
        site.write(
            ".animus/policies/demo.cedar",
            r#"permit (principal, action in Action::"demo", resource);"#,
        )?;
        run(&mut site.as_operator(&["upstream", "pin"]), "echo")?;
        let (mut ours, mut direct) = (site.serve()?, Session::start(Command::new(&program))?);
        let echo =
            |session: &mut Session, tool| session.call(tool, json!({"message": "hello"}), "Echo: hello");
        medians(50, 200, [&mut || echo(&mut ours, "demo.echo"), &mut || echo(&mut direct, "echo")])
    };
    Ok(vec![
        Row::ratio("An upstream's `echo`", "the direct call", measure(&["echo"])?, Target::AtMost(3.0)),
        Row::ratio("The same in the `write` group", "the direct call", measure(&[])?, Target::None),
    ])
}

/// A whole `animus call`, which starts the server. So each start also pays for trying bubblewrap.
pub fn confined_start() -> Result<Vec<Row>> {
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/shell_server.pl");
    let site = |mut shell: Value| -> Result<Site> {
        let site = Site::new()?;
        (shell["command"], shell["shared"]) = (json!(program), json!(true));
        site.write(".animus/gate.yaml", &json!({"upstreams": {"shell": shell}}).to_string())?;
        site.write(
            ".animus/policies/shell.cedar",
            r#"permit (principal, action in Action::"shell", resource);"#,
        )?;
        run(&mut site.as_operator(&["upstream", "pin"]), "try")?;
        Ok(site)
    };
    let call = |site: &Site| run(&mut site.as_caller(&["call", "shell.try"]), "worked");
    let unconfined = site(json!({"sandbox": "off"}))?;
    let row = |work, settings| {
        let confined = site(settings)?;
        let times = medians(50, 2, [&mut || call(&confined), &mut || call(&unconfined)])?;
        let result = times[0].saturating_sub(times[1]).as_secs_f64() * 1000.0;
        Ok(Row {
            result,
            unit: " ms more",
            ..Row::ratio(work, "`sandbox: off`", times, Target::AtMost(30.0))
        })
    };
    [
        row("A call that starts a confined server", json!({})),
        row("The same with a `sandbox`", json!({"sandbox": {}})),
    ]
    .into_iter()
    .collect()
}
