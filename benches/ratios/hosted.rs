//! What hosting costs: PostgreSQL against SQLite, and metrics against none.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::measure::{Row, Target};
use crate::postgres::{self, Postgres, Traffic};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::on_this_thread;
use crate::rig::project::{Project, Server, User};
use crate::site::binary;
use crate::traffic::Lane;

pub const TENANTS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];

/// Changes a project's `gate.yaml`, which is written as JSON.
pub fn configure(project: &Project, change: impl FnOnce(&mut Value)) -> Result<()> {
    let path = project.path(".animus/gate.yaml");
    let mut settings = serde_json::from_slice(&std::fs::read(&path)?)?;
    change(&mut settings);
    Ok(std::fs::write(path, settings.to_string())?)
}

/// The same work on each server, in turns.
pub fn side_by_side(sides: [(&Server, &[User]); 2], work: Work, rounds: usize) -> Result<[Lane; 2]> {
    on_this_thread(async {
        let [(first, its_users), (second, others)] = sides;
        let mut lanes = [
            Lane::open(first.address, its_users, work).await?,
            Lane::open(second.address, others, work).await?,
        ];
        for _ in 0..rounds {
            for lane in &mut lanes {
                lane.round(Duration::from_millis(450)).await?;
            }
        }
        Ok(lanes)
    })
}

pub fn against_sqlite() -> Result<Vec<Row>> {
    let (postgres, upstream) = (Postgres::start()?, Echo::start(|_| std::future::ready(()))?);
    let on_postgres = Project::on(Some(postgres::url(postgres.address)), &binary(), &upstream)?;
    let on_sqlite = Project::new(&binary(), &upstream)?;
    let (users, sqlites_users) = (on_postgres.users(32, &TENANTS)?, on_sqlite.users(32, &TENANTS)?);
    let (server, sqlites_server) = (on_postgres.serve()?, on_sqlite.serve()?);
    let row = |(name, work, target)| {
        let [ours, theirs] = side_by_side([(&server, &users), (&sqlites_server, &sqlites_users)], work, 10)?;
        Ok(ours.throughput_row(name, "SQLite", &theirs, target))
    };
    let rows = [
        ("On PostgreSQL, a proxied `read` tool, 32 at once", Work::ProxiedRead, Target::AtLeast(0.5)),
        ("The same for a `write` tool", Work::ProxiedWrite, Target::AtLeast(0.5)),
        ("The same for `subject.create`", Work::CreateSubject, Target::None),
        ("The same for `subject.get`", Work::GetSubject, Target::None),
    ];
    rows.into_iter().map(row).collect()
}

pub fn with_metrics() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let project = Project::new(&binary(), &upstream)?;
    let users = project.users(32, &TENANTS)?;
    let (watched, plain) = (project.serve_with(&["--metrics", "127.0.0.1:0"])?, project.serve()?);
    let [with, without] = side_by_side([(&watched, &users), (&plain, &users)], Work::ProxiedRead, 60)?;
    let work = "With metrics, a proxied `read` tool, 32 at once";
    Ok(vec![with.throughput_row(work, "without", &without, Target::AtLeast(0.97))])
}

pub fn round_trips() -> Result<Vec<Row>> {
    let (postgres, upstream) = (Postgres::start()?, Echo::start(|_| std::future::ready(()))?);
    let (relay, traffic) = postgres.relay()?;
    let project = Project::on(Some(postgres::url(relay)), &binary(), &upstream)?;
    let (users, server) = (project.users(1, &TENANTS)?, project.serve()?);
    let mut rows = on_this_thread(async {
        let mut connection = Connection::open(server.address, &users[0].token).await?;
        let mut rows = Vec::new();
        for (name, work, target) in [
            ("Round trips to PostgreSQL: a proxied `read` tool", Work::ProxiedRead, Target::AtMost(2.0)),
            ("A proxied `write` tool", Work::ProxiedWrite, Target::None),
            ("`subject.create`", Work::CreateSubject, Target::None),
            ("`subject.get`", Work::GetSubject, Target::None),
        ] {
            let call = async || connection.perform(work, "hello", None).await;
            rows.push(count(name, target, 1000, &traffic, call).await?);
        }
        Ok(rows)
    })?;
    drop(server);
    let command =
        async || project.call(users.first(), "animus.subject.get", json!({"id": "TASK-001"})).map(drop);
    rows.push(on_this_thread(count(
        "Portal `subject get`, whole process",
        Target::None,
        50,
        &traffic,
        command,
    ))?);
    Ok(rows)
}

/// The median call's round trips. The mean, and the bytes, take in the sealing that goes on beside them.
async fn count(
    work: &'static str,
    target: Target,
    calls: usize,
    traffic: &Traffic,
    mut call: impl AsyncFnMut() -> Result<()>,
) -> Result<Row> {
    call().await?;
    traffic.bytes.store(0, Ordering::SeqCst);
    let mut trips = Vec::new();
    for _ in 0..calls {
        traffic.round_trips.store(0, Ordering::SeqCst);
        call().await?;
        trips.push(traffic.round_trips.load(Ordering::SeqCst));
    }
    trips.sort_unstable();
    Ok(Row {
        work,
        measured: format!("{} bytes", traffic.bytes.load(Ordering::SeqCst) / calls),
        against: format!("with sealing: {:.2} trips", trips.iter().sum::<usize>() as f64 / calls as f64),
        result: trips[calls / 2] as f64,
        unit: " trips",
        target,
    })
}
