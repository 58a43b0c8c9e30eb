//! What counters add up, exactly.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::Time;
use super::conversation::{ConversationName, check_name};
use crate::base::error::{Error, Result};
use crate::base::newtypes::text_type;
use crate::model::identity::{Account, TenantId};

text_type!(pub CounterName, "a counter's name", check_name);

/// The total of each counter that counts a request's action.
pub type Usage = BTreeMap<CounterName, Amount>;

/// In ten-thousandths, as Cedar's decimals are. A call counts as one whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Number", into = "Value")]
#[schemars(with = "f64", inline)]
pub struct Amount(pub i64);

/// Who shares one total.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Spender {
    Conversation(Account, ConversationName),
    Account(Account),
    Tenant(TenantId),
}

/// A total, and when its window ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    pub total: Amount,
    pub until: Option<Time>,
}

impl Amount {
    pub const ONE: Self = Self(10_000);

    /// Nothing is rounded: many tiny amounts would then add up to less than was spent.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (whole, places) = text.split_once('.').unwrap_or((text, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        match places.trim_end_matches('0') {
            _ if text.starts_with('-') => Err("is negative"),
            _ if !is_digits(whole) || !is_digits(places) => Err("is not a number"),
            places if places.len() > 4 => Err("has more than four decimal places"),
            places => format!("{whole}{places:0<4}").parse().map(Self).map_err(|_| "is too large"),
        }
    }

    pub fn of_number(number: &Number) -> Result<Self, &'static str> {
        // A float prints without an exponent, and with the fewest digits that give it back.
        let float = number.as_f64().filter(|_| number.is_f64());
        Self::parse(&float.map_or_else(|| number.to_string(), |float| float.to_string()))
    }

    pub fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }

    pub fn minus(self, less: Self) -> Self {
        Self(self.0.saturating_sub(less.0))
    }

    pub fn whole(self) -> i64 {
        self.0 / Self::ONE.0
    }

    /// With all four places.
    pub fn decimal(self) -> String {
        format!("{}.{:04}", self.whole(), self.0 % Self::ONE.0)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.decimal().trim_end_matches('0').trim_end_matches('.'))
    }
}

impl TryFrom<Number> for Amount {
    type Error = Error;

    fn try_from(number: Number) -> Result<Self> {
        Self::of_number(&number).map_err(|fault| Error::invalid(format!("the amount {fault}")))
    }
}

impl From<Amount> for Value {
    /// From this size on, a float could not give the places back.
    fn from(amount: Amount) -> Self {
        const EXACT: i64 = 1_000_000_000_000_000;
        match amount.0 {
            units if units % Amount::ONE.0 == 0 || units >= EXACT => amount.whole().into(),
            units => (units as f64 / Amount::ONE.0 as f64).into(),
        }
    }
}
