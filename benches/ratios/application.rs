//! What facts, filtered results and tenants' own rules cost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::hosted::configure;
use crate::measure::{Row, Target, medians, timed};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::{Echo, LISTS};
use crate::rig::project::{AUDIENCE, Project};
use crate::site::binary;

const FACTS: &str = r#"forbid (principal, action in Action::"demo", resource) unless { context has facts && context.facts.plan == "paid" };"#;
const RECORDS: &str = r#"forbid (principal, action == Action::"demo.see.Row", resource) when { context.record.region == "us" || context has field };"#;
const RULES: &str = r#"permit (principal is Account, action in [Action::"animus.rule", Action::"demo"], resource) when { principal.user_id == "admin" };"#;

pub fn facts_results_and_rules() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let project = |policy: &str, change: &dyn Fn(&mut Value)| -> Result<Project> {
        let project = Project::new(&binary(), &upstream)?;
        configure(&project, change)?;
        std::fs::write(project.path("facts.yaml"), "acme: {alice: {plan: paid}}")?;
        std::fs::write(project.path(".animus/policies/more.cedar"), policy)?;
        Ok(project)
    };
    let row = json!({"attributes": {"region": "string"}, "fields": ["salary", "ssn"], "in": {"echo": {"at": "/*"}}});
    let projects = [
        project("", &|_| ())?,
        project(FACTS, &|settings| {
            settings["facts"] = json!({"schema": {"plan": "string"}, "file": "facts.yaml"})
        })?,
        project(RECORDS, &|settings| settings["upstreams"]["demo"]["records"] = json!({"Row": row}))?,
        project(RULES, &|settings| settings["tenant_rules"] = true.into())?,
    ];
    (0..200).try_for_each(|number| set_rule(&projects[3], "acme", number))?;
    copy_rules_to_other_tenants(&projects[3])?;

    let servers = projects.iter().map(Project::serve).collect::<Result<Vec<_>>>()?;
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let caller = |side: usize, message: &'static str| -> Result<_> {
        let token = projects[side].user("alice", "acme", AUDIENCE)?.token;
        let mut connection = runtime.block_on(Connection::open(servers[side].address, &token))?;
        Ok(move || -> Result<Duration> {
            let (time, result) = timed(|| {
                runtime.block_on(connection.call(Work::ProxiedRead.tool(), json!({"message": message}), None))
            })?;
            if result["isError"] == true { Err(result.to_string().into()) } else { Ok(time) }
        })
    };
    let row = |work, against, [ours, theirs]: [(usize, &'static str); 2], most| -> Result<Row> {
        let turns = if ours.1 == "hello" { 50 } else { 10 };
        let times = medians(turns, turns, [&mut caller(ours.0, ours.1)?, &mut caller(theirs.0, theirs.1)?])?;
        Ok(Row::ratio(work, against, times, Target::AtMost(most)))
    };
    let p99 = || -> Result<Duration> {
        let mut call = caller(3, "hello")?;
        let mut times = (0..3000).map(|_| call()).collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[2970])
    };
    let (usual, is_over) = (p99()?, AtomicBool::new(false));
    let beside_a_writer = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (0..)
                .take_while(|_| !is_over.load(Ordering::Relaxed))
                .try_for_each(|it| set_rule(&projects[3], "busy", it % 200))
        });
        let time = p99();
        is_over.store(true, Ordering::Relaxed);
        writer.join().map_err(|_| "the writer of rules stopped")??;
        time
    })?;
    Ok(vec![
        row("A proxied call with cached facts", "without", [(1, "hello"), (0, "hello")], 1.1)?,
        row("A result of 1,000 records, filtered", "unfiltered", [(2, LISTS[0]), (0, LISTS[0])], 3.0)?,
        row("One of 10,000", "1,000", [(2, LISTS[1]), (2, LISTS[0])], 12.0)?,
        row(
            "A call with 20 of its tenant's 200 rules on it, among 1,000 tenants",
            "with none",
            [(3, "hello"), (0, "hello")],
            1.5,
        )?,
        Row::ratio(
            "Its p99 while another tenant sets rules",
            "its usual",
            [beside_a_writer, usual],
            Target::AtMost(2.0),
        ),
    ])
}

fn set_rule(project: &Project, tenant: &str, number: usize) -> Result<()> {
    let tool = if number < 20 { Work::ProxiedRead } else { Work::ProxiedWrite }.tool();
    let policy = format!(
        r#"forbid (principal, action == Action::"{tool}", resource) when {{ context.input.message == "word {number}" }};"#
    );
    let admin = project.user("admin", tenant, AUDIENCE)?;
    project
        .call(Some(&admin), "animus.rule.set", json!({"name": number.to_string(), "policy": policy}))
        .map(drop)
}

#[expect(clippy::disallowed_types, reason = "200,000 commands would take an hour")]
fn copy_rules_to_other_tenants(project: &Project) -> Result<()> {
    let tenants =
        "WITH RECURSIVE tenants (name) AS (SELECT 1 UNION ALL SELECT name + 1 FROM tenants WHERE name < 999)";
    Ok(rusqlite::Connection::open(project.path(".animus/state/animus.db"))?.execute_batch(&format!(
        "{tenants} INSERT INTO application_data SELECT id || name, 't' || name, record FROM application_data, tenants;
         {tenants} INSERT INTO tenant_rules SELECT 't' || name, 't' || name, id || name FROM tenant_rules, tenants;"
    ))?)
}
