//! Points in time, to the millisecond, in UTC.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::base::error::{Error, Result};
use crate::base::newtypes::{check_id, text_type};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[schemars(with = "String", inline, extend("format" = "date-time"))]
pub struct Time(Timestamp);

impl Time {
    pub fn now() -> Self {
        Self::from_millis(Timestamp::now().as_millisecond())
    }

    pub fn from_millis(millis: i64) -> Self {
        let limit = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Self(Timestamp::from_millisecond(millis).unwrap_or(limit))
    }

    pub fn millis(self) -> i64 {
        self.0.as_millisecond()
    }

    /// Midnight, UTC.
    pub fn start_of_day(self) -> Self {
        Self::from_millis(self.millis() - self.millis().rem_euclid(24 * 60 * 60 * 1000))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis((self.millis() - earlier.millis()).try_into().unwrap_or_default())
    }

    pub fn after(self, wait: Duration) -> Self {
        Self::from_millis(self.millis().saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.0)
    }
}

impl Serialize for Time {
    /// Milliseconds always, so that times sort as text; more only if the time came with more.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.subsec_nanosecond() % 1_000_000 == 0 {
            serializer.collect_str(self)
        } else {
            serializer.collect_str(&self.0)
        }
    }
}

text_type!(
    /// A time as people give it: `2026-01-31T09:00:00Z`, `2026-01-31` (UTC), or a span like `7d`.
    pub Moment, "a time", check_moment
);

fn check_moment(what: &str, text: String) -> Result<String> {
    let moment = Moment(check_id(what, text)?);
    moment.past()?;
    Ok(moment.0)
}

impl Moment {
    /// The time, where a span means so long ago.
    pub fn past(&self) -> Result<Time> {
        self.resolve(-1)
    }

    /// The time, where a span means so long from now.
    pub fn future(&self) -> Result<Time> {
        self.resolve(1)
    }

    fn resolve(&self, direction: i32) -> Result<Time> {
        let span = || Time::now().0.checked_add(length_of(self)?.abs() * direction).ok();
        // A time of day without an offset is ambiguous, so only a bare date is taken as UTC.
        let date = || format!("{self}T00:00:00Z").parse().ok();
        self.parse().ok().or_else(date).or_else(span).map(Time).ok_or_else(|| {
            Error::invalid(format!("`{self}` is not a time: write 2026-01-31T09:00:00Z, 2026-01-31, or a span such as 90m, 12h or 7d"))
        })
    }
}

/// A length of time as people give it, such as `90m` or `1d`. It is at least a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let length = length_of(&text).and_then(|length| Duration::try_from(length).ok());
        length.filter(|length| length.as_secs() > 0 && length.subsec_nanos() == 0).map(Self).ok_or_else(
            || {
                Error::invalid(format!(
                    "`{text}` is not a length of time: write whole seconds or more, as in 30s, 90m, 12h or 7d"
                ))
            },
        )
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{}s", period.0.as_secs())
    }
}

fn length_of(text: &str) -> Option<SignedDuration> {
    Span::from_str(text).ok()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()
}
