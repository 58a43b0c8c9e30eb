//! The answer of a tool whose results hold records. Nothing of the upstream's is passed on but the
//! data that the policies leave.

use std::sync::Arc;

use serde_json::{Value, json};

use super::application;
use super::call::{Presentation, Reply, ReplyData};
use super::steps::Steps;
use super::upstreams::OWN_ERROR;
use super::writing::WritingCall;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{self, RawObject};
use crate::model::catalog::UpstreamTool;
use crate::policy::filter::{Filtered, unreadable};

pub async fn filtered(steps: &Steps, tool: Arc<UpstreamTool>, result: Result<Reply>) -> Result<Reply> {
    let is_lookup = tool.gives_one_record() && tool.upstream.read.contains(&tool.name);
    // One answer for a record that is denied and for one that is absent.
    let absent = || Error::new(ErrorCode::NotFound, "there is no such record");
    let given = match result {
        Ok(Reply { reported_failure: None, data: ReplyData::Relayed(given), .. }) => given,
        Ok(_) if is_lookup => return Err(absent()),
        Err(error) if is_lookup && error.details().is_some_and(|it| it.get(OWN_ERROR).is_some()) => {
            return Err(absent());
        }
        Ok(Reply { reported_failure, .. }) => {
            let failed = json!({"isError": true});
            return Ok(Reply {
                reported_failure,
                ..reply(steps, "The tool reported an error. Its text is withheld.", failed)?
            });
        }
        Err(error) => {
            return Err(Error::new(
                error.code(),
                "the tool failed, and may have taken effect; what it said is withheld",
            ));
        }
    };
    // The call may have outlasted the facts.
    steps.await_facts().await?;
    let is_structured = given.0.contains_key("structuredContent");
    let filter = move |WritingCall(call): &mut WritingCall| {
        if given.bytes() > crate::base::limits::SMALL_MESSAGE {
            call.state.transaction.require_thread_that_may_wait()?;
        }
        application::load(&call.view.gate, &mut call.view.state)?;
        let own = call.state.trail.decided.iter().find(|decided| decided.request.direct);
        let own = &own.ok_or_else(|| Error::internal("the call was not decided"))?.request;
        let Filtered { left, withheld } = call.rules().filter(call.caller(), &tool, own, data(&given)?)?;
        call.view.state.trail.withheld = Some(withheld);
        Ok(left)
    };
    let (text, left) = match steps.run(filter).await? {
        Some(left) => (left.to_string(), left),
        None if is_lookup => return Err(absent()),
        None => ("The tool ran. Its result is withheld.".to_owned(), json!({})),
    };
    reply(
        steps,
        &text,
        if is_structured { Value::from_iter([("structuredContent", left)]) } else { json!({}) },
    )
}

/// The structured content, or else the one block of text, as JSON.
fn data(result: &RawObject) -> Result<Value> {
    if let Some(structured) = result.0.get("structuredContent") {
        return json::parse(structured.get()).map_err(|_| unreadable());
    }
    let blocks: Vec<Value> = result.get("content").unwrap_or_default();
    match Vec::from_iter(blocks.iter().filter(|it| it["type"] == "text").filter_map(|it| it["text"].as_str()))
        [..]
    {
        [text] => json::parse(text).map_err(|_| unreadable()),
        _ => Err(unreadable()),
    }
}

fn reply(steps: &Steps, text: &str, beside: Value) -> Result<Reply> {
    let mut result = RawObject::default();
    result.set("content", &json!([{"type": "text", "text": text}]))?;
    json::object(beside, "a result")?.iter().try_for_each(|(name, value)| result.set(name, value))?;
    let text = (steps.call.presentation == Presentation::Text).then(|| format!("{text}\n"));
    Ok(Reply { text, ..Reply::new(ReplyData::Relayed(result)) })
}
