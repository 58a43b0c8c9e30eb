//! Keeping HTTP connections busy for a while, and what they got done.

use std::net::SocketAddr;
use std::process::Child;
use std::time::{Duration, Instant};

use futures::future::try_join_all;

use crate::Result;
use crate::measure::{Row, Target};
use crate::rig::client::{Connection, Work};
use crate::rig::project::User;
use crate::usage;

const SEALED: Duration = Duration::from_millis(320);

/// Connections that each make one call after another, and the figures of each round so far.
pub struct Lane {
    connections: Vec<Connection>,
    work: Work,
    /// What a connection waits after each answer.
    pause: Option<Duration>,
    rounds: Vec<Round>,
    pub calls: usize,
    /// The process whose CPU time is counted, and what it has used for this lane.
    timed: Option<(u32, Duration)>,
}

struct Round {
    calls_a_second: f64,
    median: Duration,
}

impl Lane {
    /// One connection for each user.
    pub async fn open(address: SocketAddr, users: &[User], work: Work) -> Result<Self> {
        let mut connections = Vec::new();
        for user in users {
            connections.push(Connection::open(address, &user.token).await?);
        }
        Ok(Self { connections, work, pause: None, rounds: Vec::new(), calls: 0, timed: None })
    }

    pub fn timing(self, process: &Child) -> Self {
        Self { timed: Some((process.id(), Duration::ZERO)), ..self }
    }

    pub fn cpu_per_call(&self) -> Duration {
        self.timed.map(|(_, used)| used / self.calls as u32).unwrap_or_default()
    }

    pub fn pausing(self, pause: Duration) -> Self {
        Self { pause: Some(pause), ..self }
    }

    /// The round ends when the last call that began within `spell` has been answered.
    pub async fn round(&mut self, spell: Duration) -> Result<()> {
        let cpu_before = self.timed.map(|(process, _)| usage::cpu_of(process)).transpose()?;
        let start = Instant::now();
        let Self { work, pause, .. } = *self;
        let keep_calling = async |(number, connection): (usize, &mut Connection)| -> Result<_> {
            let mut times = Vec::new();
            while times.is_empty() || start.elapsed() < spell {
                let text = format!("hello {number} {}", times.len());
                let began = Instant::now();
                connection.perform(work, &text, None).await?;
                times.push(began.elapsed());
                if let Some(pause) = pause {
                    tokio::time::sleep(pause).await;
                }
            }
            Ok(times)
        };
        let times = try_join_all(self.connections.iter_mut().enumerate().map(&keep_calling)).await?;
        let elapsed = start.elapsed();
        if let Some(((process, used), before)) = self.timed.as_mut().zip(cpu_before) {
            // Sealing the round's last records is part of its cost, and no other lane's.
            tokio::time::sleep(SEALED).await;
            *used += usage::cpu_of(*process)? - before;
        }
        let times = times.concat();
        self.calls += times.len();
        let calls_a_second = times.len() as f64 / elapsed.as_secs_f64();
        self.rounds.push(Round { calls_a_second, median: median(times, Ord::cmp) });
        Ok(())
    }

    pub fn calls_a_second(&self) -> f64 {
        median(self.after_warm_up().map(|round| round.calls_a_second).collect(), f64::total_cmp)
    }

    pub fn median(&self) -> Duration {
        median(self.after_warm_up().map(|round| round.median).collect(), Ord::cmp)
    }

    /// A row for how many times as many calls as the other lane this one carries.
    pub fn throughput_row(&self, work: &'static str, against: &str, other: &Self, target: Target) -> Row {
        let [ours, theirs] = [self, other].map(Self::calls_a_second);
        Row {
            work,
            measured: format!("{ours:.0} calls/s"),
            against: format!("{against}: {theirs:.0} calls/s"),
            result: ours / theirs,
            unit: "×",
            target,
        }
    }

    fn after_warm_up(&self) -> impl Iterator<Item = &Round> {
        self.rounds.iter().skip(1)
    }
}

pub fn median<T: Copy>(mut values: Vec<T>, order: fn(&T, &T) -> std::cmp::Ordering) -> T {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, order).1
}
