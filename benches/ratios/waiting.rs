//! What a server holds while 2,000 calls wait, each on a connection of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::measure::{Row, Target};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::on_this_thread;
use crate::rig::project::{Project, User};
use crate::session::Session;
use crate::site::binary;
use crate::usage::Usage;

const CALLS: usize = 2000;
const USERS: usize = 100;
const TENANTS: usize = 20;
const WATCHED_SECONDS: usize = 30;
const LONGEST_ARRIVAL: Duration = Duration::from_secs(300);
const ASK: &str = "animus.agent.ask";

/// The most threads and memory of any second, and the CPU of all of them.
struct Held {
    idle: Usage,
    threads: f64,
    resident_mib: f64,
    percent_of_a_core: f64,
}

pub fn on_an_upstream() -> Result<Vec<Row>> {
    let arrived = Arc::new(AtomicUsize::new(0));
    let release = CancellationToken::new();
    let (counted, released) = (Arc::clone(&arrived), release.clone());
    let upstream = Echo::start(move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        released.clone().cancelled_owned()
    })?;
    let held = hold(
        &Project::new(&binary(), &upstream)?,
        async |connection, text| {
            connection.perform(Work::ProxiedRead, text, Some(asking_for_progress())).await
        },
        || Ok(arrived.load(Ordering::Relaxed)),
        |_| {
            release.cancel();
            Ok(())
        },
    )?;
    Ok(held.rows("2,000 calls waiting on an upstream: threads"))
}

pub fn on_a_person() -> Result<Vec<Row>> {
    let project = Project::new(&binary(), &Echo::start(|_| std::future::ready(()))?)?;
    let ask = async |connection: &mut Connection, text: &str| -> Result<()> {
        let result = connection.call(ASK, json!({"question": text}), Some(asking_for_progress())).await?;
        if result["structuredContent"]["result"]["text"] != format!("Yes to {text}") {
            return Err(format!("expected an answer to {text}, and got {result}").into());
        }
        Ok(())
    };
    let asked = || {
        let records = project.call(None, "animus.audit.list", json!({"action": ASK, "limit": 0}))?;
        Ok(serde_json::from_value(records["count"].clone())?)
    };
    let held =
        hold(&project, ask, asked, |users| users.iter().try_for_each(|user| answer_all(&project, user)))?;
    Ok(held.rows("2,000 calls waiting on a person: threads"))
}

/// As real clients do, so that what the server spends on keeping them alive is counted.
fn asking_for_progress() -> Value {
    json!({"progressToken": 1})
}

fn answer_all(project: &Project, user: &User) -> Result<()> {
    let inbox = project.call(Some(user), "animus.interactions.list", json!({}))?;
    let mut command = project.command(Some(user));
    command.args(["mcp", "serve", "--management"]);
    let mut session = Session::start(command)?;
    for asked in inbox["interactions"].as_array().ok_or("an inbox has no interactions")? {
        let text = format!("Yes to {}", asked["question"].as_str().ok_or("a question has no text")?);
        session.call("animus.interactions.answer", json!({"id": asked["id"], "text": text}), &text)?;
    }
    Ok(())
}

/// Makes the calls, watches the server once all have `arrived`, and then ends their wait.
fn hold(
    project: &Project,
    call: impl AsyncFn(&mut Connection, &str) -> Result<()>,
    arrived: impl Fn() -> Result<usize>,
    release: impl FnOnce(&[User]) -> Result<()>,
) -> Result<Held> {
    let tenants: Vec<_> = (0..TENANTS).map(|number| format!("tenant-{number}")).collect();
    let users = project.users(USERS, &tenants)?;
    let server = project.serve()?;
    // This process has the client's and the upstream's end of every call.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let idle = Usage::of(&server.process)?;

    let connecting = Semaphore::new(8);
    let is_released = std::cell::Cell::new(false);
    let wait = async |number: usize| -> Result<()> {
        let turn = connecting.acquire().await?;
        let mut connection = Connection::open(server.address, &users[number % USERS].token).await?;
        drop(turn);
        call(&mut connection, &format!("call {number}")).await?;
        if is_released.get() { Ok(()) } else { Err("a call did not wait".into()) }
    };
    let watch = async {
        let start = Instant::now();
        while arrived()? < CALLS {
            if start.elapsed() > LONGEST_ARRIVAL {
                return Err(format!("only {} calls are waiting", arrived()?).into());
            }
            sleep(Duration::from_secs(1)).await;
        }
        let mut samples = Vec::new();
        for _ in 0..=WATCHED_SECONDS {
            sleep(Duration::from_secs(1)).await;
            samples.push(Usage::of(&server.process)?);
        }
        is_released.set(true);
        release(&users)?;
        Ok(Held::of(idle, &samples))
    };
    let calls = try_join_all((0..CALLS).map(&wait));
    on_this_thread(async { tokio::try_join!(calls, watch) }).map(|(_, held)| held)
}

impl Held {
    fn of(idle: Usage, samples: &[Usage]) -> Self {
        let most = |part: fn(&Usage) -> f64| samples.iter().map(part).fold(0.0, f64::max);
        let [first, last] = [&samples[0], &samples[WATCHED_SECONDS]];
        Self {
            idle,
            threads: most(|usage| usage.threads),
            resident_mib: most(|usage| usage.resident_mib),
            percent_of_a_core: 100.0 * (last.cpu - first.cpu).div_duration_f64(last.at - first.at),
        }
    }

    fn rows(&self, work: &'static str) -> Vec<Row> {
        let Self { idle, threads, resident_mib, percent_of_a_core } = self;
        vec![
            Row {
                work,
                measured: format!("{threads} threads"),
                against: format!("idle: {} threads", idle.threads),
                result: *threads,
                unit: " threads",
                target: Target::AtMost(40.0),
            },
            Row {
                work: "The same: resident memory",
                measured: format!("{resident_mib:.1} MiB"),
                against: format!("idle: {:.1} MiB", idle.resident_mib),
                result: *resident_mib,
                unit: " MiB",
                target: Target::AtMost(200.0),
            },
            Row {
                work: "The same: CPU",
                measured: format!("{:.0} ms a second", percent_of_a_core * 10.0),
                against: "one core".to_owned(),
                result: *percent_of_a_core,
                unit: "%",
                target: Target::AtMost(2.0),
            },
        ]
    }
}
