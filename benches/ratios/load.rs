//! Many processes at once, and one for a long time.

use std::time::{Duration, Instant};

use crate::Result;
use crate::measure::{Row, Target};
use crate::session::Session;
use crate::site::Site;
use crate::usage::Usage;

const SPELL: Duration = Duration::from_secs(30);

pub fn many_readers() -> Result<Vec<Row>> {
    let site = Site::new()?;
    let (one, sixteen) = (throughput(&site, 1)?, throughput(&site, 16)?);
    Ok(vec![Row {
        work: "16 portal processes reading for 30 s",
        measured: format!("{sixteen:.0} calls/s, no error"),
        against: format!("one: {one:.0} calls/s"),
        result: sixteen / one,
        unit: "×",
        target: Target::AtLeast(1.0),
    }])
}

/// Calls a second. One failed call ends the benchmark.
fn throughput(site: &Site, readers: usize) -> Result<f64> {
    let start = Instant::now();
    let read = || {
        let calls = std::iter::from_fn(|| (start.elapsed() < SPELL).then(|| site.portal_get().map(|_| 1.0)));
        calls.sum::<Result<f64>>()
    };
    let calls = std::thread::scope(|scope| {
        let readers: Vec<_> = (0..readers).map(|_| scope.spawn(read)).collect();
        readers.into_iter().map(|reader| reader.join().map_err(|_| "a reader panicked")?).sum::<Result<f64>>()
    })?;
    Ok(calls / start.elapsed().as_secs_f64())
}

pub fn memory() -> Result<Vec<Row>> {
    let site = Site::new()?;
    let mut session = site.serve()?;
    session.request("tools/list", serde_json::json!({}), "animus.subject.get")?;
    let (early, late) = (resident_after(&mut session, 20_000)?, resident_after(&mut session, 80_000)?);
    Ok(vec![Row {
        work: "Resident memory after 100,000 calls",
        measured: format!("{late:.1} MiB"),
        against: format!("after 20,000: {early:.1} MiB"),
        result: late,
        unit: " MiB",
        target: Target::AtMost(30.0),
    }])
}

fn resident_after(session: &mut Session, calls: usize) -> Result<f64> {
    (0..calls).try_for_each(|_| session.get().map(drop))?;
    Ok(Usage::of(&session.server.0)?.resident_mib)
}
