//! Spend, its daily cap, and the daemon's settings.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::{Declaration, Gap};
use crate::model::records::dispatch::{Breach, Daemon};
use crate::store::Journal;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Breaches>()?;
    registry.add::<GetBudget>()?;
    registry.add::<SetBudget>()?;
    registry.add::<GetConfig>()?;
    registry.add::<SetConfig>()
}

#[derive(Serialize, JsonSchema)]
pub struct BreachList {
    decisions: Vec<Breach>,
}

pub struct Breaches;

impl Operation for Breaches {
    const DECLARATION: Declaration =
        Declaration::new("animus.cost.decisions", "List the times that the daily cap held dispatch.")
            .gap(Gap::CostConfig);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = BreachList;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<BreachList> {
        Ok(BreachList { decisions: cx.store()?.entries(Journal::Breaches)? })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Budget {
    max_daily_usd: Option<f64>,
    /// What all phases have reported since midnight, UTC.
    spent_today_usd: f64,
    /// Whether dispatch is held.
    exceeded: bool,
}

impl Budget {
    pub fn of(cx: &ReadOnlyCall, daemon: &Daemon) -> Result<Self> {
        let spent_today_usd = cx.store()?.spent_since(cx.now().start_of_day())?;
        Ok(Self {
            max_daily_usd: daemon.max_daily_usd,
            spent_today_usd,
            exceeded: daemon.is_over_budget(spent_today_usd),
        })
    }
}

pub struct GetBudget;

impl Operation for GetBudget {
    const DECLARATION: Declaration =
        Declaration::new("animus.budget.get", "Show the daily cap and today's spend.").gap(Gap::CostConfig);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Budget;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Budget> {
        Budget::of(cx, &cx.store()?.daemon()?)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetInput {
    /// The spend in one UTC day at which the daemon stops dispatching.
    max_daily_usd: Option<f64>,
    /// Remove the cap.
    #[serde(default)]
    clear: bool,
}

pub struct SetBudget;

impl Operation for SetBudget {
    const DECLARATION: Declaration = Declaration::new("animus.budget.set", "Set or remove the daily cap.")
        .gap(Gap::CostConfig)
        .destructive()
        .idempotent();
    type Context = WritingCall;
    type Input = BudgetInput;
    type Output = Budget;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Budget> {
        let input = call.into_input();
        if input.clear == input.max_daily_usd.is_some() || input.max_daily_usd.is_some_and(|cap| cap < 0.0) {
            return Err(Error::invalid("give either `max_daily_usd`, which is 0 or more, or `clear`"));
        }
        Budget::of(cx, &cx.store()?.change_daemon(|daemon| daemon.max_daily_usd = input.max_daily_usd)?)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// How many queued workflows may be at work at once. A paused one takes no place.
    pool_size: NonZeroU32,
}

pub struct GetConfig;

impl Operation for GetConfig {
    const DECLARATION: Declaration =
        Declaration::new("animus.daemon.config", "Show the daemon's settings.").gap(Gap::CostConfig);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Settings;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Settings> {
        Ok(Settings { pool_size: cx.store()?.daemon()?.pool_size })
    }
}

pub struct SetConfig;

impl Operation for SetConfig {
    const DECLARATION: Declaration = Declaration::new(
        "animus.daemon.config-set",
        "Change the daemon's settings. A running daemon follows at once.",
    )
    .gap(Gap::CostConfig)
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = Settings;
    type Output = Settings;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Settings> {
        let input = call.into_input();
        cx.store()?.change_daemon(|daemon| daemon.pool_size = input.pool_size).map(|_| input)
    }
}
