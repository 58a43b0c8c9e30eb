//! Getting the proof that a handler takes: the operation's record is found, hidden if the caller
//! may not see it, and put to the judge.

use std::sync::Arc;

use super::judge::{Judgement, Permit};
use super::operation::{Authorized, Context, Operation, Returned, Step};
use super::running::RunningCall;
use super::stop::Stop;
use super::target::{Lookup, Target};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::records::access::AccessRequest;

impl RunningCall {
    /// Handlers call this for whatever they do that another action names.
    pub fn authorize<O: Operation>(&mut self, input: O::Input) -> Result<Authorized<O>, Stop> {
        let name = O::DECLARATION.name;
        let input = O::complete(self, input)?;
        let seen = Arc::new(json::value(&input)?);
        // The first operation that is authorized is the one that was called.
        let direct = self.state.arguments.is_none();
        self.state.arguments.get_or_insert_with(|| Arc::clone(&seen));
        self.view.fetched = O::fetch(self, &input)?;
        let lookup = O::locate(self, &input)?;

        let request_on = |call: &Self, target: &O::Target| -> Result<AccessRequest> {
            let resource = target.resource_for(call.caller());
            Ok(AccessRequest { direct, ..call.state.situation.request(name, resource, Arc::clone(&seen))? })
        };
        if let Lookup::Named { record: Some(record), .. } = &lookup
            && record.read_request().is_some_and(|(read, _)| read == name)
            && let Some(permit) = self.permit_to_read(request_on(self, record)?, record)?
            && let Lookup::Named { record: Some(record), .. } = lookup
        {
            return Ok(Authorized::new(permit, input, record));
        }
        let target = self.require_visible(lookup)?;
        let permit = self.require(&O::parts(self, request_on(self, &target)?)?)?;
        Ok(Authorized::new(permit, input, target))
    }

    /// Decides another operation on a target that is already in hand.
    pub fn authorize_also<O: Operation>(&mut self, input: &O::Input, target: &O::Target) -> Result<(), Stop> {
        let resource = target.resource_for(self.caller());
        let request = self.state.situation.request(O::DECLARATION.name, resource, json::value(input)?)?;
        self.require(&[request]).map(drop)
    }

    /// A record's own read action, if it is allowed without an approval, also shows that the record
    /// is visible. That saves a decision.
    fn permit_to_read(
        &mut self,
        request: AccessRequest,
        record: &impl Target,
    ) -> Result<Option<Permit>, Stop> {
        let parts = [request];
        let judged = self.judge(&parts)?;
        let is_allowed = matches!(&judged.judgement, Judgement::Allow(_, spend) if spend.approval.is_none());
        if is_allowed && self.hidden_subject(record.about_subjects())?.is_none() {
            return self.accept(judged, &parts).map(Some);
        }
        Ok(None)
    }
}

/// Authorizes and runs another operation as part of this call.
pub fn perform<O: Operation>(cx: &mut O::Context, input: O::Input) -> Result<O::Output, Stop> {
    let running = cx.running();
    let authorized = running.authorize::<O>(O::normalize(input, running.caller())?)?;
    match O::run(cx, authorized).into_step()? {
        Step::Done(output) => Ok(output),
        Step::Wait(_) => Err(Error::internal("an operation that waits cannot be part of another").into()),
    }
}
