//! A call with its ledger: asking the judge, waiting outside the store, and deciding again.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::call::RunKind;
use super::judge::{Denial, Judged, Judgement, Permit, judge};
use super::ledger::{Ending, Ledger};
use super::outside::Outside;
use super::read_only::ReadOnlyCall;
use super::spend::Spend;
use super::stop::Stop;
use super::trail::Trail;
use super::{denial, load};
use crate::base::error::{Error, Result, Severity};
use crate::model::records::access::AccessRequest;
use crate::system::turns::block_on;

/// What the handler of a `read` action gets. It can ask for further actions, and can leave the
/// store, for which the ledger first puts the call on record. It can change no record.
pub struct RunningCall {
    pub(super) view: ReadOnlyCall,
    pub(super) ledger: Ledger,
    /// The allowed requests that it is still acting on: their batch items, and their places in the trail.
    in_effect: Vec<(u32, usize)>,
    /// What it had spent when the last batch item that succeeded was done.
    spend_of_finished_items: Option<Spend>,
}

impl RunningCall {
    pub(super) fn new(view: ReadOnlyCall) -> Self {
        let ledger = Ledger::new(Arc::clone(&view.gate.0.audit), &view.state.call);
        Self { view, ledger, in_effect: Vec::new(), spend_of_finished_items: None }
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
        let (state, ledger) = (&mut self.view.state, &self.ledger);
        load::totals(state, ledger, first)?;
        if state.tool_has_holds {
            load::answers(state, ledger, parts)?;
        }
        let judged = judge(&state.situation, parts)?;
        // Most calls need no approval, and so never look for one.
        if matches!(judged.judgement, Judgement::Hold(..)) && state.situation.answers.is_none() {
            load::answers(state, ledger, parts)?;
            return judge(&state.situation, parts);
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
        if self.state.kind != RunKind::Dry {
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
        if self.state.kind != RunKind::Dry {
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
        self.state.transaction.turn.set(None);
        work(&Outside(self.gate.read_only(), self.state.kind))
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

    pub(super) fn load_situation(&mut self) -> Result<()> {
        load::situation(&self.view.gate, &mut self.view.state, &self.ledger)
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
