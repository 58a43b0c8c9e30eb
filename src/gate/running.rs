//! A call with its ledger: loading its situation, asking the judge, and deciding again after a wait.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::conversation::Stored;
use super::judge::{Denial, Judged, Judgement, Permit, judge};
use super::ledger::{Ending, Ledger, Mode};
use super::outside::Outside;
use super::read_only::ReadOnlyCall;
use super::shared::RunKind;
use super::situation::Total;
use super::spend::Spend;
use super::stop::Stop;
use super::trail::Trail;
use super::transaction::LockScope;
use super::{denial, load};
use crate::base::error::{Error, Result, Severity};
use crate::model::catalog::{Access, Action};
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::usage::Amount;
use crate::store::{Durability, Restrictions};
use crate::system::turns::{Turn, block_on};

/// What the handler of a `read` action gets. It can ask for further actions, and can leave the
/// store, for which the ledger first puts the call on record. It can change no record.
pub struct RunningCall {
    pub(super) view: ReadOnlyCall,
    pub(super) ledger: Ledger,
    /// Its place among the handler threads, while it has one.
    pub(super) turn: Option<Turn>,
    /// The allowed requests that it is still acting on: their batch items, and their places in the trail.
    in_effect: Vec<(u32, usize)>,
    /// What it had spent when the last batch item that succeeded was done.
    spend_of_finished_items: Option<Spend>,
    tool_has_holds: bool,
}

impl RunningCall {
    pub(super) fn new(view: ReadOnlyCall) -> Self {
        let mode = if view.kind == RunKind::Dry { Mode::DryRun } else { Mode::Real };
        let ledger = Ledger::new(Arc::clone(&view.gate.0.audit), &view.state.call, mode);
        Self {
            view,
            ledger,
            turn: None,
            in_effect: Vec::new(),
            spend_of_finished_items: None,
            tool_has_holds: false,
        }
    }

    /// Forgets any earlier attempt, which must have spent nothing, and loads the situation of this moment.
    pub(super) fn start_over(&mut self) -> Result<(), Stop> {
        let state = &mut self.view.state;
        (state.arguments, state.trail) = (None, Trail::default());
        (state.situation.spend, state.situation.batch_item) = (Spend::default(), 0);
        (self.in_effect, self.spend_of_finished_items) = (Vec::new(), None);
        self.load_situation()?;
        self.deny_if_blocked()
    }

    /// Decides the parts of one action, and goes on only if all are allowed.
    pub(super) fn require(&mut self, parts: &[AccessRequest]) -> Result<Permit, Stop> {
        let judged = self.judge(parts)?;
        self.accept(judged, parts)
    }

    /// Loads what these requests need beyond the rest of the situation, and asks the judge.
    pub(super) fn judge(&mut self, parts: &[AccessRequest]) -> Result<Judged> {
        let first = parts.first().ok_or_else(|| Error::internal("a call makes at least one request"))?;
        self.load_totals(first)?;
        if self.tool_has_holds {
            self.load_answers(first)?;
        }
        let judged = judge(&self.state.situation, parts)?;
        // Most calls need no approval, and so never look for one.
        if matches!(judged.judgement, Judgement::Hold(..)) && self.state.situation.answers.is_none() {
            self.load_answers(first)?;
            return judge(&self.state.situation, parts);
        }
        Ok(judged)
    }

    /// Notes a judgement in the trail. An allow's spend becomes the call's.
    pub(super) fn accept(
        &mut self,
        Judged { judgement, asked }: Judged,
        parts: &[AccessRequest],
    ) -> Result<Permit, Stop> {
        let state = &mut self.view.state;
        let (situation, first) = (&mut state.situation, state.trail.decided.len());
        state.trail.decided.extend(asked.into_iter().map(Into::into));
        match judgement {
            Judgement::Allow(permit, spend) => {
                self.in_effect
                    .extend((first..state.trail.decided.len()).map(|place| (situation.batch_item, place)));
                situation.spend = spend;
                Ok(permit)
            }
            Judgement::Hold(approvers, Denial::ByPolicy(denied)) => {
                let stop =
                    Stop::NeedsApproval(denial::approvable(situation, &denied, approvers, parts)?.into());
                // An approval is used by running the call again, which one that may have acted cannot be.
                Err(if self.ledger.spent().is_none() { stop } else { Stop::Denied(stop.without_holding()) })
            }
            Judgement::Deny(Denial::ByPolicy(denied)) => {
                Err(Stop::Denied(denial::error(situation, &denied)?))
            }
            Judgement::Hold(_, Denial::UnreadableAmount(error))
            | Judgement::Deny(Denial::UnreadableAmount(error)) => {
                state.trail.denied_outright = (situation.batch_item == 0).then(Vec::new);
                Err(Stop::Denied(error))
            }
        }
    }

    /// After a wait of any kind: loads the situation of this moment, and has the judge decide every
    /// request that the call is still acting on.
    pub fn decide_again(&mut self) -> Result<()> {
        self.state.transaction.require_thread_that_may_wait()?;
        if self.kind != RunKind::Dry {
            self.view.state.roll_back();
            block_on(self.gate.await_rules(self.tool(), RunKind::Blocking))?;
        }
        self.load_situation()?;
        if self.in_effect.is_empty() {
            return self.deny_if_blocked().map_err(Stop::without_holding);
        }
        // An approval that is not spent yet may have gone to another call.
        let spent = self.ledger.spent().cloned();
        let situation = &mut self.view.state.situation;
        situation.spend.approval = spent.as_ref().and_then(|spent| spent.approval.clone());
        let current_item = situation.batch_item;
        let decided = self.in_effect.clone().into_iter().try_for_each(|(item, place)| {
            let is_paid = spent.as_ref().is_some_and(|spent| spent.has_item(item));
            self.view.state.situation.batch_item = item;
            // A batch does not go on once the batch itself is denied.
            self.decide_once_more(place, is_paid)
                .map_err(|error| if item == 0 { error.fatal() } else { error })
        });
        self.view.state.situation.batch_item = current_item;
        decided
    }

    /// A request that is paid for keeps the totals that it had, or later calls would count against it.
    fn decide_once_more(&mut self, place: usize, is_paid: bool) -> Result<()> {
        let (situation, earlier) = (&self.state.situation, &self.state.trail.decided[place].request);
        let parts = [AccessRequest {
            now: situation.now,
            history: situation.history(),
            approval: None,
            usage: if is_paid { earlier.usage.clone() } else { Default::default() },
            ..earlier.clone()
        }];
        let _ = self.require(&parts).map_err(Stop::without_holding)?;
        // The new answer takes the place of the old one.
        self.in_effect.pop();
        self.view.state.trail.decided.swap_remove(place);
        Ok(())
    }

    /// Does slow work that changes no record: it reads files, or asks a program. The call is first
    /// put on record with all that it spends, and no transaction is open meanwhile.
    pub fn commit_then_read_outside<T>(&mut self, work: impl FnOnce(&Outside) -> Result<T>) -> Result<T> {
        if self.kind != RunKind::Dry {
            self.commit(&self.state.situation.spend.clone())?;
        }
        self.leave_the_store(work)
    }

    /// Waits for something that the call needs before it can act, and then decides it again. Only
    /// the batch items that are done are paid for, so a failure here costs the call nothing.
    pub fn wait_outside<T>(&mut self, work: impl FnOnce(&Outside) -> Result<T>) -> Result<T> {
        self.state.transaction.require_thread_that_may_wait()?;
        match self.spend_of_finished_items.take() {
            Some(spend) => self.commit(&spend)?,
            None => block_on(self.ledger.note_under_way(&mut self.view.state)?.wait())?,
        }
        let result = self.leave_the_store(work);
        self.decide_again().and(result)
    }

    pub(super) fn begin_batch_item(&mut self) {
        self.view.state.situation.batch_item += 1;
    }

    /// An item that failed counts for nothing, unless it may have been sent.
    pub(super) fn end_batch_item<T>(&mut self, outcome: &Result<T, Stop>) {
        let situation = &mut self.view.state.situation;
        self.in_effect.retain(|(item, _)| *item != situation.batch_item);
        match outcome {
            Ok(_) => self.spend_of_finished_items = Some(situation.spend.clone()),
            Err(_) if self.ledger.spent().is_some_and(|spent| spent.has_item(situation.batch_item)) => {}
            Err(_) => situation.spend.drop_item(situation.batch_item),
        }
    }

    /// What the call spends if it ends now. A batch of which no item was done or sent has not run.
    pub(super) fn final_spend(&self) -> Spend {
        let situation = &self.state.situation;
        if situation.batch_item > 0 && self.spend_of_finished_items.is_none() && self.ledger.spent().is_none()
        {
            return Spend { labels: situation.spend.labels.clone(), ..Spend::default() };
        }
        situation.spend.clone()
    }

    pub(super) fn commit(&mut self, spend: &Spend) -> Result<()> {
        self.state.transaction.require_thread_that_may_wait()?;
        self.spend_of_finished_items = None;
        block_on(self.ledger.spend(&mut self.view.state, spend, &Ending::UnderWay)?.wait())
    }

    fn leave_the_store<T>(&mut self, work: impl FnOnce(&Outside) -> Result<T>) -> Result<T> {
        self.view.state.roll_back();
        // Others should not wait for a thread while this one waits for a program.
        self.turn = None;
        work(&Outside(self.gate.read_only(), self.kind))
    }

    /// A call that fails before its arguments have parsed is denied if no such call could be allowed.
    pub(super) fn deny_if_never_allowed(&mut self, stop: Stop) -> Stop {
        let is_early = matches!(&stop, Stop::Failed(error) if error.severity() != Severity::WouldBlock)
            && self.state.arguments.is_none()
            && (self.gate.ignores_site_policies(self.tool()) || self.gate.rules().is_ok());
        match is_early.then(|| self.deny_if_certain()) {
            Some(Err(denial)) => denial,
            _ => stop,
        }
    }

    /// Asked first, or a blocked caller would be told that its records do not exist.
    fn deny_if_blocked(&mut self) -> Result<(), Stop> {
        if self.caller().is_blocked { self.deny_if_certain() } else { Ok(()) }
    }

    fn deny_if_certain(&mut self) -> Result<(), Stop> {
        let Some(action) = self.state.action() else { return Ok(()) };
        let Some(verdict) = self.rules().certain_denial(self.caller(), action)? else { return Ok(()) };
        let denial = verdict.refusal(&action.name);
        self.view.state.trail.denied_outright = Some(verdict.names());
        Err(Stop::Denied(denial))
    }

    /// A call that needs the write lock waits for it first, so that it is decided by the rules of
    /// the moment at which it acts.
    pub(super) fn load_situation(&mut self) -> Result<()> {
        self.view.state.roll_back();
        self.ledger.write_late_outcomes(&self.view.state)?;
        self.cache_restrictions()?;
        self.renew_conversation()?;
        self.take_lock_if_needed()?;

        let view = &mut self.view;
        if view.kind != RunKind::Dry {
            (view.state.situation.rules, view.state.rule_scope) =
                view.gate.rules_for_call(view.caller(), view.tool())?;
        }
        view.state.situation.now = Time::now();
        let Restrictions { is_blocked, tool_has_holds } = self.restrictions()?;
        self.tool_has_holds = tool_has_holds;
        if is_blocked != self.caller().is_blocked {
            Arc::<Caller>::make_mut(&mut self.view.state.situation.caller).is_blocked = is_blocked;
        }
        // A call that has ended its holds may still use their approval.
        if self.ledger.spent().is_none() {
            self.view.state.situation.answers = None;
        }
        if self.state.situation.conversation.is_none() && self.rules().keeps_history() {
            let conversation = self.current_conversation(&ConversationKey::of(self.caller()))?;
            self.view.state.situation.conversation = Some(conversation);
        }
        Ok(())
    }

    /// After a wait the store itself is asked, since word of a change may still be on its way.
    pub(super) fn restrictions(&self) -> Result<Restrictions> {
        let (account, tool) = (self.caller().account(), self.tool());
        match self.gate.store().cached_restrictions(account, tool).filter(|_| self.ledger.seq().is_none()) {
            Some(cached) => Ok(cached),
            None => self.store()?.restrictions(account, tool),
        }
    }

    /// A server asks once for all of its calls.
    fn cache_restrictions(&self) -> Result<()> {
        let may_ask = self.kind == RunKind::Task && self.turn.is_some();
        if may_ask && self.gate.store().cached_restrictions(None, "").is_none() {
            self.gate.store().cache_restrictions()?;
        }
        Ok(())
    }

    /// Loads the conversation on the call's arrival, and keeps it alive.
    fn renew_conversation(&mut self) -> Result<()> {
        if self.state.situation.conversation.is_some() || !self.rules().keeps_history() {
            return Ok(());
        }
        let key = ConversationKey::of(self.caller());
        let joins = self.kind != RunKind::Dry && self.state.action().is_some_and(Action::joins_conversation);
        let stored = Stored::load(&self.state.transaction.snapshot()?, &self.state.situation, &key)?;
        let conversation = match stored {
            Stored::Idle(_) | Stored::Lapsed if joins => {
                self.ledger.renew_conversation(&mut self.view.state, &key)?
            }
            stored => stored.into_conversation(),
        };
        self.view.state.situation.conversation = Some(conversation);
        Ok(())
    }

    fn take_lock_if_needed(&mut self) -> Result<()> {
        let Some(action) = self.state.action() else { return Ok(()) };
        let has_tenant = self.caller().account().is_some_and(|account| account.tenant_id().is_some());
        let is_tenant_wide = action.declaration.is_some_and(|it| it.changes_colleagues_records)
            || (has_tenant && action.memory.counts_for_tenant);
        let (access, is_builtin) = (action.access, action.declaration.is_some());
        let is_to_count = action.is_counted_for(self.caller()) && self.ledger.spent().is_none();
        let transaction = &mut self.view.state.transaction;
        transaction.scope = if is_tenant_wide { LockScope::Tenant } else { LockScope::Account };
        match access {
            Access::Write if is_builtin || is_to_count => transaction.take_write_lock(Durability::PowerCut),
            // A read that only adds to a counter does not wait for the disk.
            Access::Read if is_to_count => transaction.take_write_lock(Durability::Crash),
            _ => Ok(()),
        }
    }

    /// A total is read, decided on and added to under one lock.
    fn load_totals(&mut self, request: &AccessRequest) -> Result<()> {
        let rules = Arc::clone(self.rules());
        if rules.config.counters.is_empty() || !request.usage.is_empty() || self.caller().account().is_none()
        {
            return Ok(());
        }
        let state = &mut self.view.state;
        for counter in rules.action(&request.action)?.counters() {
            if state.situation.totals.contains_key(&counter.name) {
                continue;
            }
            state.transaction.take_write_lock(Durability::PowerCut)?;
            let key = ConversationKey::of(&state.situation.caller);
            let found = load::tally(state.transaction.read()?, counter, &key, state.situation.now)?;
            let (spender, stored) = found.ok_or_else(|| Error::internal("the operator is not counted"))?;
            let own = self.ledger.spent().map(|spent| spent.total(&counter.name)).unwrap_or_default();
            let of_other_calls = stored.total.minus(own).max(Amount::default());
            state.situation.totals.insert(counter.name.clone(), Total { spender, stored, of_other_calls });
        }
        Ok(())
    }

    fn load_answers(&mut self, request: &AccessRequest) -> Result<()> {
        if self.state.situation.answers.is_none() {
            let own = self.state.trail.decided.iter().map(|decided| &decided.request).find(|it| it.direct);
            let mut answers = load::answers(&self.state, &own.unwrap_or(request).input)?;
            // Holds that were raised after this call was admitted are another call's.
            if self.ledger.spent().is_some() {
                answers.holds = Arc::default();
            }
            self.view.state.situation.answers = Some(answers);
        }
        Ok(())
    }
}

impl Deref for RunningCall {
    type Target = ReadOnlyCall;

    fn deref(&self) -> &ReadOnlyCall {
        &self.view
    }
}

impl DerefMut for RunningCall {
    fn deref_mut(&mut self) -> &mut ReadOnlyCall {
        &mut self.view
    }
}
