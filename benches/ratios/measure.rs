//! Timing two things side by side, and a line of the table.

use std::fmt;
use std::time::{Duration, Instant};

use crate::Result;

/// Does the work once, checks its answer, and says how long the work alone took.
pub type Work<'a> = &'a mut dyn FnMut() -> Result<Duration>;

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let start = Instant::now();
    work().map(|answer| (start.elapsed(), answer))
}

/// The median of each. They take turns of `turn` runs, so that the machine's noise falls on both,
/// and the first fifth of the turns is a warm-up.
pub fn medians(turns: usize, turn: usize, mut works: [Work<'_>; 2]) -> Result<[Duration; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (work, samples) in works.iter_mut().zip(&mut samples) {
            for _ in 0..turn {
                samples.push(work()?);
            }
        }
    }
    Ok(samples.map(|mut samples| {
        let kept = &mut samples[turns / 5 * turn..];
        *kept.select_nth_unstable(kept.len() / 2).1
    }))
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

pub struct Row {
    pub work: &'static str,
    pub measured: String,
    pub against: String,
    pub result: f64,
    pub unit: &'static str,
    pub target: Target,
}

impl Row {
    /// How many times longer ours takes than theirs.
    pub fn ratio(work: &'static str, against: &str, [ours, theirs]: [Duration; 2], target: Target) -> Self {
        let show = |time: Duration| match time.as_micros() {
            micros @ ..1000 => format!("{micros} µs"),
            _ => format!("{:.2} ms", time.as_secs_f64() * 1000.0),
        };
        let against = format!("{against}: {}", show(theirs));
        Self {
            work, measured: show(ours), against, result: ours.div_duration_f64(theirs), unit: "×", target
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { work, measured, against, result, unit, target } = self;
        let verdict = |met| if met { "yes" } else { "**no**" };
        let (target, met) = match *target {
            Target::AtMost(most) => (format!("≤ {most}{unit}"), verdict(*result <= most)),
            Target::AtLeast(least) => (format!("≥ {least}{unit}"), verdict(*result >= least)),
            Target::None => ("none".to_owned(), ""),
        };
        write!(f, "| {work} | {measured} | {against} | {result:.2}{unit} | {target} | {met} |")
    }
}
