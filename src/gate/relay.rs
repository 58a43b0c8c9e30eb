//! A call of anything that an upstream offers, from end to end. Each stage that fails has recorded the failure.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::audit::Standing;
use super::builtin::Committed;
use super::call::Reply;
use super::elicitation::OwnClient;
use super::ruling::{Ruling, Stop};
use super::state::WriteCx;
use super::upstreams::{Allowed, Cleared, Delivery, Reservation, UpstreamRequest};
use crate::base::error::{Error, ErrorCode, Result};
use crate::model::catalog::{Action, Offer, UpstreamTool};
use crate::model::records::access::AccessRequest;
use crate::policy::{Approvers, Verdict};
use crate::store::Volume;

enum Admission {
    Cleared(Cleared),
    /// The rules have changed under the call. Nothing was spent, and it starts again.
    Outdated,
}

impl WriteCx {
    pub(super) async fn relay(mut self) -> Result<Reply> {
        let mut may_send_again = true;
        loop {
            // All the waiting comes first, and spends nothing.
            let (cx, tool, reservation) = self.reserve().await?;
            // The decision is the last thing before the effect. It spends the call's approval, if
            // it needs one, and puts the call on record.
            let (mut cx, admission) = cx.admit(Arc::clone(&tool)).await?;
            match admission {
                Admission::Cleared(mut cleared) => {
                    let sent = Instant::now();
                    let questions = cleared.open_to_questions(&cx.call);
                    let sending = reservation.send(cleared);
                    let delivery;
                    (cx, delivery) = match questions {
                        Some(questions) => Box::pin(cx.attend(&tool.server, sending, questions)).await?,
                        None => (cx, sending.await),
                    };
                    cx.call.observe(|observation| observation.note_upstream(&tool.server, sent));
                    if !(matches!(delivery, Delivery::SessionLost(_)) && std::mem::take(&mut may_send_again))
                    {
                        return cx.record_delivery(tool, delivery).await;
                    }
                    self = cx.take_back().await?;
                }
                Admission::Outdated => self = cx,
            }
        }
    }

    /// Gets a connection. If that means waiting, or starting a process, the call is screened first.
    async fn reserve(self) -> Result<(Self, Arc<UpstreamTool>, Box<dyn Reservation>)> {
        let upstreams = Arc::clone(&self.gate.0.upstreams);
        if let Ok((_, tool)) = self.upstream_tool()
            && let Some(reservation) = match tool.offer {
                Offer::Elicitation => Some(Box::new(OwnClient) as _),
                _ => upstreams.ready(tool, &self.caller),
            }
        {
            let tool = Arc::clone(tool);
            return Ok((self, tool, reservation));
        }
        let (cx, tool) = self.screen().await?;
        let mut cx = cx.require_volume(&tool).await?;
        let (caller, cancel) = (Arc::clone(&cx.caller), cx.call.cancel.clone());
        let asked = Instant::now();
        let reserved = cancel.run_until_cancelled(upstreams.reserve(&tool, &caller)).await;
        cx.call.observe(|observation| observation.note_wait(asked));
        let awaited = cx.0.gate.await_rules(&cx.0.call.tool, cx.0.run).await;
        let error = match awaited.and(reserved.unwrap_or_else(|| Err(Error::cancelled()))) {
            Ok(reservation) => return Ok((cx, tool, reservation)),
            Err(error) => cx.with_link_to_connect(cx.as_told(error)),
        };
        if error.code() == ErrorCode::Forbidden {
            cx.log.ruled_out = Some(Verdict { allowed: false, policies: Vec::new() });
        }
        cx.stage(Self::has_no_charge, move |cx| cx.conclude_failed(error)).await.map(|(_, never)| never)
    }

    /// Denies or holds a call before anything is started for it. An allow is rolled back.
    async fn screen(self) -> Result<(Self, Arc<UpstreamTool>)> {
        self.stage(
            |cx| cx.try_prepare_memory(),
            |cx| match cx.attempt_with_approvals(Self::decide_upstream_call) {
                Ok(Ruling::Allow(allowed)) => Ok(cx.conclude_unrecorded(allowed.tool)),
                refused => Ok(cx.conclude(refused, |_| Standing::UnderWay)?.map(|allowed| allowed.tool)),
            },
        )
        .await
    }

    /// A replica with a folder of its own would show the caller none of what the others keep.
    async fn require_volume(self, tool: &UpstreamTool) -> Result<Self> {
        if !(self.gate.store().is_postgres() && tool.upstream.uses_state_folder()) {
            return Ok(self);
        }
        match self.blocking(false, |cx| cx.use_volume(Volume::State)).await? {
            (cx, Ok(())) => Ok(cx),
            (cx, Err(error)) => cx
                .stage(Self::has_no_charge, move |cx| cx.conclude_failed::<()>(error))
                .await
                .map(|(cx, ())| cx),
        }
    }

    async fn admit(self, reserved_for: Arc<UpstreamTool>) -> Result<(Self, Admission)> {
        let (cx, allowed) = self
            .stage(
                |cx| cx.try_prepare_memory(),
                move |cx| match cx.attempt_with_approvals(Self::decide_upstream_call) {
                    Ok(Ruling::Allow(allowed)) if !allowed.tool.is_same_as(&reserved_for) => {
                        Ok(cx.conclude_unrecorded(None))
                    }
                    ruling => Ok(cx.conclude(ruling, |_| Standing::UnderWay)?.map(Some)),
                },
            )
            .await?;
        // An approval is spent under the store's lock, after the wait for it. Any other call has
        // waited for its record since it was decided.
        let still_stands =
            cx.approval.is_some() || cx.gate.rules().is_ok_and(|now| Arc::ptr_eq(&now, &cx.rules));
        let admission = match allowed.filter(|_| still_stands) {
            Some(allowed) => Admission::Cleared(Cleared::new(allowed, &cx.caller, &cx.call)?),
            None => Admission::Outdated,
        };
        Ok((cx, admission))
    }

    /// Readies a call that the upstream has not acted on to be decided and sent once more.
    async fn take_back(self) -> Result<Self> {
        let refund = |cx: &mut Self| {
            let refunded = cx.refund_approval().map(Ruling::Allow);
            cx.conclude(refunded, |()| Standing::UnderWay)
        };
        self.stage(|cx| !cx.may_add_to_conversation(), refund).await.map(|(cx, ())| cx)
    }

    async fn record_delivery(self, tool: Arc<UpstreamTool>, delivery: Delivery) -> Result<Reply> {
        let was_sent = matches!(delivery, Delivery::Sent(_));
        let conclude = move |cx: &mut Self| {
            let result = match delivery {
                Delivery::Sent(result) => result.and_then(|reply| cx.without_hidden(&tool, reply)),
                Delivery::NotSent(error) | Delivery::SessionLost(error) => {
                    cx.memory.forget_attempt();
                    cx.refund_approval().and(Err(error))
                }
            };
            let result = result.map_err(|error| cx.as_told(error));
            Ok(Committed { recording: cx.commit(Standing::of(&result))?, result })
        };
        self.stage(|cx| !cx.may_add_to_conversation() && (was_sent || cx.has_no_charge()), conclude)
            .await
            .map(|(_, reply)| reply)
    }

    fn has_no_charge(&mut self) -> bool {
        self.memory.charged.is_empty() && !self.may_add_to_conversation()
    }

    /// Takes one step, on a handler thread if it may block, and waits until its record is committed.
    /// `is_prepared` says whether the step has no wait for the conversation or the counters.
    async fn stage<T: Send + 'static>(
        mut self,
        is_prepared: impl FnOnce(&mut Self) -> bool,
        step: impl FnOnce(&mut Self) -> Result<Committed<T>> + Send + 'static,
    ) -> Result<(Self, T)> {
        let is_quick = |(action, _): (&Action, &Arc<UpstreamTool>)| {
            action.is_tool() && action.parts().next().is_none() && !self.rules.may_hold(&self.caller, action)
        };
        let quick = self.call.is_small()
            && self.approval.is_none()
            && self.upstream_tool().map_or(true, is_quick)
            && is_prepared(&mut self);
        let (mut cx, committed) = self.blocking(quick, step).await?;
        let Committed { result, recording } = committed?;
        cx.finish_recording(recording).await?;
        Ok((cx, result?))
    }

    /// Checks the arguments, and decides the call once for each of its paths, destinations and items.
    pub(super) fn decide_upstream_call(&mut self) -> Result<Allowed, Stop> {
        let (action, tool) = self.upstream_tool()?;
        let tool = Arc::clone(tool);
        let upstreams = &self.gate.0.upstreams;
        let UpstreamRequest { arguments, input, paths } = upstreams.request(
            &self.rules.catalog,
            &tool,
            self.caller.account(),
            self.call.argument_object()?,
        )?;
        let mut request = self.request(&action.name, action.scope_of(&self.caller), input, true)?;
        self.log.begin(&arguments);
        self.require_shown(&tool, &arguments)?;

        let _ = self.meter(&mut request)?;
        let mut requests = tool.requests(request, paths, || self.own_destinations())?;
        let unknown = requests.iter().filter_map(|request| request.destination.as_ref());
        let unknown = unknown.filter(|it| !it.known && it.address.host.is_some());
        let unknown: BTreeSet<_> = unknown.map(|it| it.address.value.parse()).collect::<Result<_>>()?;
        self.log.unknown_destinations = unknown.into_iter().collect();
        self.put_unapprovable_first(&mut requests)?;
        let last = requests.pop().ok_or_else(|| Error::internal("a call makes at least one request"))?;
        for request in requests {
            let _ = self.decide(request)?.or_stop()?;
        }
        Ok(Allowed { tool, arguments, _permit: self.decide(last)?.or_stop()? })
    }

    /// So that nobody is asked to approve a call that must still be denied for another of its parts.
    fn put_unapprovable_first(&self, requests: &mut [AccessRequest]) -> Result<()> {
        for position in 1..requests.len() {
            let request = &requests[position];
            if !self.rules.decide(&self.caller, request)?.allowed
                && self.rules.approvers(&self.caller, request)? == Approvers::Nobody
            {
                requests.swap(0, position);
                break;
            }
        }
        Ok(())
    }

    fn upstream_tool(&self) -> Result<(&Action, &Arc<UpstreamTool>)> {
        let catalog = &self.rules.catalog;
        let found =
            catalog.find(&self.call.tool).and_then(|action| Some((action, catalog.upstream_tool(action)?)));
        found.ok_or_else(|| Error::no_such_tool(&self.call.tool))
    }

    fn with_link_to_connect(&self, error: Error) -> Error {
        let is_for_a_person = |details: &&Value| {
            ["secret", "oauth"].iter().any(|kind| details["credential_needed"]["kind"] == *kind)
        };
        let Some((details, console)) =
            error.details().filter(is_for_a_person).zip(self.rules.config.console.as_ref())
        else {
            return error;
        };
        let (mut details, url) = (details.clone(), console.url.of_connections());
        let linked = Error::new(error.code(), format!("{error}. The page for that is {url}"));
        details["credential_needed"]["url"] = url.into();
        linked.with_details(details)
    }

    /// What a server printed, or where it is, is for the operator and the audit trail.
    fn as_told(&self, error: Error) -> Error {
        if self.caller.is_operator() { error.told_in_full() } else { error }
    }
}
