//! What a running process holds, as Linux reports it.

use std::process::Child;
use std::time::{Duration, Instant};

use crate::Result;

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Usage {
    pub at: Instant,
    pub threads: f64,
    /// With the pages of the binary itself.
    pub resident_mib: f64,
    /// The most that has ever been resident.
    pub peak_mib: f64,
    /// All that it has used so far, in user and in kernel mode.
    pub cpu: Duration,
}

impl Usage {
    pub fn of(process: &Child) -> Result<Self> {
        let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", process.id()));
        let status = read("status")?;
        let number = |name: &str| -> Result<f64> {
            let found = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
            Ok(found.ok_or_else(|| format!("the process has no {name}"))?.parse()?)
        };
        Ok(Self {
            at: Instant::now(),
            threads: number("Threads:")?,
            resident_mib: number("VmRSS:")? / 1024.0,
            peak_mib: number("VmHWM:")? / 1024.0,
            cpu: cpu_of(process.id())?,
        })
    }
}

/// All that the process's living threads of these names have used.
pub fn cpu_of_threads(process: &Child, is_counted: impl Fn(&str) -> bool) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in std::fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let folder = thread?.path();
        if is_counted(std::fs::read_to_string(folder.join("comm"))?.trim()) {
            let counts = std::fs::read_to_string(folder.join("schedstat"))?;
            total += Duration::from_nanos(counts.split_whitespace().next().ok_or("no count")?.parse()?);
        }
    }
    Ok(total)
}

pub fn cpu_of(process: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').ok_or("the process has no name")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<std::result::Result<u32, _>>()?)
}
