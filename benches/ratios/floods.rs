//! One tenant that takes all that it can, and a server whose accounts keep changing.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::measure::{Row, Target};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::{Echo, HUGE};
use crate::rig::on_this_thread;
use crate::rig::project::{AUDIENCE, Project, User};
use crate::site::binary;
use crate::usage::Usage;

const SPELL: Duration = Duration::from_secs(8);
const QUIET_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
enum Flood {
    DeniedCalls,
    UnreadResults,
    Sessions,
}

pub fn beside_a_quiet_tenant() -> Result<Vec<Row>> {
    let floods = [
        (Flood::DeniedCalls, "A quiet tenant's p99 beside denied calls of 4 MB"),
        (Flood::UnreadResults, "Beside 200 results of 7 MiB that are not read"),
        (Flood::Sessions, "Beside sessions that are opened and left"),
    ];
    let (mut rows, mut peak) = (Vec::new(), 0_f64);
    for (flood, work) in floods {
        let upstream = Echo::start(|_| std::future::ready(()))?;
        let project = Project::new(&binary(), &upstream)?;
        let (flooding, quiet) = (project.users(200, &["flooding"])?, project.user("one", "quiet", AUDIENCE)?);
        project.call(Some(&quiet), Work::CreateSubject.tool(), json!({"title": "To be read"}))?;
        let (server, stop) = (project.serve()?, CancellationToken::new());
        let (address, usual) = (server.address, p99(server.address, &quiet)?);
        let beside = std::thread::scope(|scope| {
            let flooder = scope.spawn(|| {
                on_this_thread(async {
                    stop.run_until_cancelled(flood.run(address, &flooding)).await.unwrap_or(Ok(()))
                })
            });
            let time = p99(address, &quiet);
            stop.cancel();
            flooder.join().map_err(|_| "the flood panicked")?.and(time)
        })?;
        rows.push(Row::ratio(work, "its usual", [beside, usual], Target::AtMost(5.0)));
        peak = peak.max(Usage::of(&server.process)?.peak_mib);
    }
    rows.push(Row {
        work: "The most resident memory in any of those",
        measured: format!("{peak:.1} MiB"),
        against: String::new(),
        result: peak,
        unit: " MiB",
        target: Target::AtMost(600.0),
    });
    Ok(rows)
}

/// Every call must succeed. None goes to the upstream, whose one thread is busy with the flood.
fn p99(address: SocketAddr, user: &User) -> Result<Duration> {
    on_this_thread(async {
        let (mut connection, mut times, start) =
            (Connection::open(address, &user.token).await?, Vec::new(), Instant::now());
        while start.elapsed() < SPELL {
            let began = Instant::now();
            connection.perform(Work::GetSubject, "", None).await?;
            times.push(began.elapsed());
            tokio::time::sleep(QUIET_PAUSE).await;
        }
        times.sort();
        Ok(times[times.len() * 99 / 100])
    })
}

impl Flood {
    /// It goes on until it is dropped. The server may refuse any of it.
    async fn run(self, address: SocketAddr, users: &[User]) -> Result<()> {
        let (open, tool) =
            (async |user: &User| Connection::open(address, &user.token).await, Work::ProxiedRead.tool());
        match self {
            Self::DeniedCalls => {
                let params = json!({"name": tool, "arguments": {"message": "password".repeat(500_000)}});
                let call =
                    json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}).to_string();
                let keep_calling = async |user| -> Result<()> {
                    loop {
                        let mut connection = open(user).await?;
                        while connection.post(&call).await.is_ok() {}
                    }
                };
                try_join_all(users[..8].iter().map(keep_calling)).await.map(drop)
            }
            Self::UnreadResults => {
                let mut connections = try_join_all(users.iter().map(open)).await?;
                for connection in &mut connections {
                    // The first poll sends it.
                    drop(
                        tokio::task::unconstrained(connection.call(tool, json!({"message": HUGE}), None))
                            .now_or_never(),
                    );
                }
                std::future::pending().await
            }
            Self::Sessions => loop {
                join_all(users[..8].iter().map(open)).await;
            },
        }
    }
}

pub fn changing_accounts() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let project = Project::new(&binary(), &upstream)?;
    let server = project.serve()?;
    let visit = async |number: usize| {
        let user = project.user(&format!("user-{number}"), &format!("tenant-{}", number / 10), AUDIENCE)?;
        Connection::open(server.address, &user.token).await?.perform(Work::ProxiedRead, "hello", None).await
    };
    let resident_after = |accounts: std::ops::Range<usize>| -> Result<f64> {
        on_this_thread(async {
            for first in accounts.step_by(8) {
                try_join_all((first..first + 8).map(&visit)).await?;
            }
            Ok(Usage::of(&server.process)?.resident_mib)
        })
    };
    let (half, whole) = (resident_after(0..25_000)?, resident_after(25_000..50_000)?);
    Ok(vec![Row {
        work: "Resident memory after 50,000 accounts have each made a call",
        measured: format!("{whole:.1} MiB"),
        against: format!("after 25,000: {half:.1} MiB"),
        result: whole / half,
        unit: "×",
        target: Target::AtMost(1.1),
    }])
}
