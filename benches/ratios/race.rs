//! One HTTP upstream, called directly, through nginx, through Envoy and through the gateway.

use std::time::Duration;
use std::time::Instant;

use serde_json::json;

use crate::Result;
use crate::envoy;
use crate::measure::{Row, Target};
use crate::measure::{medians, timed};
use crate::nginx::Nginx;
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::echo::LARGE;
use crate::rig::on_this_thread;
use crate::rig::project::{Project, Server, User};
use crate::site::binary;
use crate::traffic::Lane;
use crate::traffic::median;

const ROUNDS: usize = 8;
const SPELL: Duration = Duration::from_millis(450);

const IDLE: Duration = Duration::from_secs(15);
const TENANTS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];

pub fn against_proxies() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let project = Project::new(&binary(), &upstream)?;
    let users = project.users(32, &TENANTS)?;
    let nginx = Nginx::start(upstream.address)?;
    let envoy = envoy::start(upstream.address, &std::fs::read_to_string(project.path("keys.json"))?)?;
    let gateway = project.serve()?;
    on_this_thread(check_that_it_guards(&gateway, &users[0]))?;
    on_this_thread(check_that_envoy_guards(&envoy, &users[0]))?;

    let race = async |users: &[User]| -> Result<[Lane; 5]> {
        let mut lanes = [
            Lane::open(upstream.address, users, Work::ProxiedRead).await?,
            Lane::open(nginx.address, users, Work::ProxiedRead).await?,
            Lane::open(envoy.address, users, Work::ProxiedRead).await?.timing(&envoy.process),
            Lane::open(gateway.address, users, Work::ProxiedRead).await?.timing(&gateway.process),
            Lane::open(gateway.address, users, Work::ProxiedWrite).await?.timing(&gateway.process),
        ];
        for _ in 0..ROUNDS {
            for lane in &mut lanes {
                lane.round(SPELL).await?;
            }
        }
        Ok(lanes)
    };
    let (one, many) = (on_this_thread(race(&users[..1]))?, on_this_thread(race(&users))?);
    check_that_it_audited(&project, one[3..].iter().chain(&many[3..]).map(|lane| lane.calls).sum())?;

    let [direct, through_nginx, through_envoy, read, write] = &many;
    let cpu = |work, lane: &Lane| {
        Row::ratio(work, "Envoy", [lane, through_envoy].map(Lane::cpu_per_call), Target::None)
    };
    let alone = |work, against, [ours, theirs]: [usize; 2], target| {
        Row::ratio(work, against, [one[ours].median(), one[theirs].median()], target)
    };
    Ok(vec![
        read.throughput_row(
            "A proxied `read` tool over HTTP, 32 at once",
            "Envoy",
            through_envoy,
            Target::AtLeast(1.0),
        ),
        read.throughput_row("The same", "nginx", through_nginx, Target::AtLeast(0.33)),
        cpu("Its CPU time for each call", read),
        write.throughput_row(
            "A proxied `write` tool, 32 at once",
            "Envoy",
            through_envoy,
            Target::AtLeast(1.0),
        ),
        write.throughput_row("The same", "nginx", through_nginx, Target::AtLeast(0.33)),
        cpu("Its CPU time for each call", write),
        direct.throughput_row(
            "The upstream called directly, 32 at once",
            "nginx",
            through_nginx,
            Target::None,
        ),
        alone("A proxied `read` tool, one at a time", "Envoy", [3, 2], Target::AtMost(1.2)),
        alone("The same", "nginx", [3, 1], Target::None),
        alone("A proxied `write` tool, one at a time", "Envoy", [4, 2], Target::None),
        large_result([&gateway, &envoy], &users[0])?,
    ])
}

fn large_result(servers: [&Server; 2], user: &User) -> Result<Row> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let caller = |server: &Server| -> Result<_> {
        let (mut connection, runtime) =
            (runtime.block_on(Connection::open(server.address, &user.token))?, &runtime);
        Ok(move || {
            let call = connection.call(Work::ProxiedRead.tool(), json!({"message": LARGE}), None);
            let (time, result) = timed(|| runtime.block_on(call))?;
            let length = result["content"][0]["text"].as_str().map(str::len);
            (length == Some(1 << 20)).then_some(time).ok_or("the large result is not whole".into())
        })
    };
    let times = medians(20, 10, [&mut caller(servers[0])?, &mut caller(servers[1])?])?;
    Ok(Row::ratio("A result of 1 MiB", "Envoy", times, Target::None))
}

/// Each user has a session of their own with the upstream, so one pause serves them all.
pub fn after_a_pause() -> Result<Vec<Row>> {
    let upstream = Echo::with_more_tools(98, |_| std::future::ready(()))?;
    let project = Project::new(&binary(), &upstream)?;
    let (users, gateway) = (project.users(31, &TENANTS)?, project.serve()?);
    on_this_thread(async {
        let mut connections = Vec::new();
        for user in &users {
            connections.push(Connection::open(gateway.address, &user.token).await?);
        }
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..3 {
            tokio::time::sleep(if round == 0 { Duration::ZERO } else { IDLE }).await;
            for connection in &mut connections {
                for times in &mut times {
                    let began = Instant::now();
                    connection.perform(Work::ProxiedRead, &format!("hello {}", times.len()), None).await?;
                    times.extend((round > 0).then(|| began.elapsed()));
                }
            }
        }
        let times = times.map(|times| median(times, Ord::cmp));
        Ok(vec![Row::ratio(
            "A call after 15 idle seconds, with 100 tools",
            "the next call",
            times,
            Target::AtMost(3.0),
        )])
    })
}

async fn check_that_envoy_guards(envoy: &Server, user: &User) -> Result<()> {
    let mut connection = Connection::open(envoy.address, &user.token).await?;
    let forbidden = connection.call(envoy::FORBIDDEN_TOOL, json!({"message": "hello"}), None).await;
    match forbidden.is_ok() || Connection::open(envoy.address, "not-a-token").await.is_ok() {
        true => Err("Envoy's token check or its rule is not in force".into()),
        false => Ok(()),
    }
}

async fn check_that_it_guards(gateway: &Server, user: &User) -> Result<()> {
    if Connection::open(gateway.address, "not-a-token").await.is_ok() {
        return Err("the gateway asks for no token".into());
    }
    let mut connection = Connection::open(gateway.address, &user.token).await?;
    let result = connection.call(Work::ProxiedRead.tool(), json!({"message": "a password"}), None).await?;
    if !result.to_string().contains("no-passwords") {
        return Err(format!("the policy is not in force: {result}").into());
    }
    Ok(())
}

fn check_that_it_audited(project: &Project, calls: usize) -> Result<()> {
    let newest = project.call(None, "animus.audit.list", json!({"limit": 1}))?;
    match newest["records"][0]["seq"].as_u64() {
        Some(records) if records >= calls as u64 => Ok(()),
        records => Err(format!("{calls} calls left {records:?} audit records").into()),
    }
}
