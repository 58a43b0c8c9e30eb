//! How the audit trail's commands grow with it, and what they and the chain cost a call.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Result;
use crate::measure::{Row, Target, medians};
use crate::session::{Running, Session};
use crate::site::{Site, run};
use crate::usage::{Usage, cpu_of_threads};

const LARGE: usize = 1_000_000;
const SMALL: usize = 100_000;
/// The account that is looked up has this many records, spread evenly over the whole trail.
const RARE_RECORDS: usize = 100;
const BETWEEN_LIVE_CALLS: Duration = Duration::from_millis(1);

/// One pass of a command over the whole trail.
struct Pass {
    time: Duration,
    peak_mib: f64,
}

pub fn long_trail() -> Result<Vec<Row>> {
    let (large, small) = (with_records(LARGE)?, with_records(SMALL)?);
    let mut rows = last_fifty(&large, &small)?;
    let export = |site, records| {
        pass(site, &["audit", "list", "--limit", "0", "--jsonl"], |lines, _| lines >= records)
    };
    rows.extend(growth(
        ["Export 1,000,000 audit records", "Its peak memory"],
        || export(&large, LARGE),
        || export(&small, SMALL),
    )?);
    let verify = |site, records| {
        pass(site, &["audit", "verify"], |_, last| {
            serde_json::from_str::<serde_json::Value>(last)
                .is_ok_and(|answer| answer["data"]["records"].as_u64() >= Some(records as u64))
        })
    };
    rows.extend(growth(
        ["Verify 1,000,000 audit records", "Its peak memory"],
        || verify(&large, LARGE),
        || verify(&small, SMALL),
    )?);
    rows.push(beside_a_prune(&large)?);
    Ok(rows)
}

/// Sealing has a thread of its own, so the kernel's accounts tell its cost from the calls'.
pub fn chain() -> Result<Vec<Row>> {
    const CALLS: u32 = 200_000;
    let site = Site::new()?;
    let mut session = site.serve()?;
    (0..CALLS).try_for_each(|_| session.get().map(drop))?;
    std::thread::sleep(Duration::from_secs(1));
    let sealing = cpu_of_threads(&session.server.0, |name| name == "sealer")?;
    let rest = cpu_of_threads(&session.server.0, |name| name != "sealer")?;
    if sealing.is_zero() {
        return Err("the server has sealed nothing".into());
    }
    let times = [(sealing + rest) / CALLS, rest / CALLS];
    Ok(vec![Row::ratio("CPU time of a `subject.get`, with its link", "without", times, Target::AtMost(1.1))])
}

/// Copies the record of a real call, for 1,000 users of 100 tenants. The gateway then seals them.
#[expect(clippy::disallowed_types, reason = "a million calls would take minutes")]
fn with_records(records: usize) -> Result<Site> {
    let site = Site::new()?;
    site.portal_get()?;
    let rare_every = records / RARE_RECORDS;
    rusqlite::Connection::open(site.root().join(".animus/state/animus.db"))?.execute_batch(&format!(
        "CREATE TEMP TABLE real AS SELECT * FROM audit ORDER BY seq DESC LIMIT 1;
         WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {records})
         INSERT INTO audit (seq, issued, time, record, requests)
         SELECT seq + n, seq + n, time,
                json_set(record, '$.user_id', iif(n % {rare_every} = 0, 'rare', 'user-' || (n % 1000)),
                                 '$.tenant_id', iif(n % {rare_every} = 0, 'rare', 'tenant-' || (n % 100))),
                requests
         FROM copy CROSS JOIN real;"
    ))?;
    run(&mut site.as_operator(&["audit", "head"]), "head")?;
    Ok(site)
}

fn last_fifty(large: &Site, small: &Site) -> Result<Vec<Row>> {
    let serve = |site: &Site| Session::start(site.as_operator(&["mcp", "serve", "--management"]));
    let (mut large, mut small) = (serve(large)?, serve(small)?);
    let mut measure = |work, filter: &str| {
        let list = |session: &mut Session| {
            session.call("animus.audit.list", json!({filter: "rare", "limit": 50}), "\"user_id\":\"rare\"")
        };
        let times = medians(25, 20, [&mut || list(&mut large), &mut || list(&mut small)])?;
        Ok(Row::ratio(work, "of 100,000", times, Target::AtMost(1.5)))
    };
    let rows = [
        measure("A tenant's last 50 of 1,000,000 audit records", "tenant"),
        measure("A user's last 50", "user"),
    ];
    rows.into_iter().collect()
}

fn growth(
    [work, memory]: [&'static str; 2],
    large: impl Fn() -> Result<Pass>,
    small: impl Fn() -> Result<Pass>,
) -> Result<[Row; 2]> {
    let (mut large_peak, mut small_peak) = (0.0, 0.0);
    let noting = |pass: Pass, peak: &mut f64| {
        *peak = peak.max(pass.peak_mib);
        pass.time
    };
    let mut large = || Ok(noting(large()?, &mut large_peak));
    let mut small = || Ok(noting(small()?, &mut small_peak));
    let times = medians(6, 1, [&mut large, &mut small])?;
    Ok([
        Row::ratio(work, "100,000", times, Target::AtMost((LARGE / SMALL) as f64)),
        Row {
            work: memory,
            measured: format!("{large_peak:.1} MiB"),
            against: format!("100,000: {small_peak:.1} MiB"),
            result: large_peak,
            unit: " MiB",
            target: Target::AtMost(64.0),
        },
    ])
}

/// `is_whole` is given the number of lines that the command printed, and the last.
fn pass(site: &Site, words: &[&str], is_whole: impl Fn(usize, &str) -> bool) -> Result<Pass> {
    let start = Instant::now();
    let mut process = Running(site.as_operator(words).stdout(Stdio::piped()).spawn()?);
    let stdout = BufReader::with_capacity(1 << 16, process.0.stdout.take().ok_or("no pipe")?);
    let reader = std::thread::spawn(move || {
        let read = stdout
            .lines()
            .try_fold((0, String::new()), |(lines, _), line| line.map(|last| (lines + 1, last)));
        (read, start.elapsed())
    });
    let mut peak_mib = 0.0;
    // A process that has ended has no memory to report.
    while let Ok(usage) = Usage::of(&process.0) {
        peak_mib = usage.peak_mib;
        std::thread::sleep(Duration::from_millis(10));
    }
    let (read, time) = reader.join().map_err(|_| "the reader panicked")?;
    let (lines, last) = read?;
    if !process.0.wait()?.success() || !is_whole(lines, &last) {
        return Err(format!("{words:?} printed {lines} lines, and ended with {last}").into());
    }
    Ok(Pass { time, peak_mib })
}

fn beside_a_prune(site: &Site) -> Result<Row> {
    let mut session = site.serve()?;
    let start = Instant::now();
    let usual = p99_until(&mut session, || start.elapsed() > Duration::from_secs(20))?;
    let start = Instant::now();
    let during = std::thread::scope(|scope| {
        let prune =
            scope.spawn(|| run(&mut site.as_operator(&["audit", "prune", "--before", "0s"]), "pruned"));
        let during = p99_until(&mut session, || prune.is_finished());
        prune.join().map_err(|_| "the prune panicked")?.and(during)
    })?;
    let took = start.elapsed().as_secs();
    run(&mut site.as_operator(&["audit", "list", "--tenant", "rare"]), "\"records\":[]")?;
    let work = "A call's p99 while 1,000,000 audit records are pruned";
    let row = Row::ratio(work, "its usual", [during, usual], Target::AtMost(5.0));
    Ok(Row { measured: format!("{}, over {took} s", row.measured), ..row })
}

fn p99_until(session: &mut Session, is_over: impl Fn() -> bool) -> Result<Duration> {
    let mut times = vec![session.get()?];
    while !is_over() {
        std::thread::sleep(BETWEEN_LIVE_CALLS);
        times.push(session.get()?);
    }
    let place = times.len() * 99 / 100;
    Ok(*times.select_nth_unstable(place).1)
}
