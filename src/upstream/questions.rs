//! A call whose server answers with questions, and must be called again with their answers.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::failure::Unanswered;
use super::inbox::Response;
use super::outgoing::Outgoing;
use crate::base::error::{ErrorCode, Result};
use crate::base::json::{self, Object, RawObject};
use crate::base::limits;
use crate::model::catalog::Offer;
use crate::system::rpc::{self, RpcCode};

const MOST_ROUNDS: usize = 16;
/// Before a round that brings no answers: the server is not ready yet.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Again<'a, Params> {
    #[serde(flatten)]
    params: &'a Params,
    #[serde(skip_serializing_if = "Object::is_empty")]
    input_responses: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_state: Option<String>,
}

pub fn are_in(response: &Response) -> bool {
    match response {
        Response::Result(result) => {
            result.get::<String>("resultType").is_some_and(|kind| kind == rpc::INPUT_REQUIRED)
        }
        Response::Error(own) => {
            own["code"] == RpcCode::URL_ELICITATION_REQUIRED.0 && own["data"]["elicitations"].is_array()
        }
        _ => false,
    }
}

/// Goes on until a response has no questions.
pub async fn see_through(
    call: &Outgoing<'_>,
    params: &(impl Serialize + Sync),
    mut response: Response,
) -> Result<Response, Unanswered> {
    let (instance, began) = (&call.connection.instance, Instant::now());
    for round in 0..MOST_ROUNDS {
        let result = match response {
            Response::Result(ref result) if are_in(&response) => result,
            Response::Error(ref own) if are_in(&response) => return Ok(send_to_pages(call, own).await),
            _ => return Ok(response),
        };
        let request_state = result.get("requestState");
        let answering = async {
            let answers = answers(call, result).await?;
            if answers.is_empty() {
                tokio::time::sleep(PAUSE * 2_u32.pow(round.min(4) as u32)).await;
            }
            Ok(answers)
        };
        let left = instance.upstream.longest_call.saturating_sub(began.elapsed());
        let answered = call.cleared.cancel().run_until_cancelled(tokio::time::timeout(left, answering)).await;
        let input_responses =
            match answered.ok_or(Unanswered::Cancelled)?.map_err(|_| Unanswered::TookTooLong)? {
                Ok(answers) => answers,
                Err(error) => return Ok(Response::Failed(error)),
            };
        if input_responses.is_empty() && request_state.is_none() {
            return Ok(Response::Unreadable);
        }
        let again = Again { params, input_responses, request_state };
        response = call.send(&again).await.map_err(Unanswered::after_sending)?;
    }
    Ok(match are_in(&response) {
        true => Response::Failed(instance.failure(format_args!("had no result after {MOST_ROUNDS} rounds"))),
        false => response,
    })
}

async fn answers(call: &Outgoing<'_>, result: &RawObject) -> Result<Object> {
    let mut answers = Object::new();
    for (key, request) in result.get::<Object>("inputRequests").unwrap_or_default() {
        if request["method"] != Offer::Elicitation.method() || answers.len() == MOST_ROUNDS {
            return Err(call
                .connection
                .instance
                .failure("asks for sampling, roots or too many answers, which are not offered"));
        }
        answers.insert(key, ask(call, &request["params"]).await?.into());
    }
    Ok(answers)
}

/// An error that sends the user to pages is questions too, so it never reaches a client undecided.
async fn send_to_pages(call: &Outgoing<'_>, own: &Value) -> Response {
    for question in own["data"]["elicitations"].as_array().into_iter().flatten().take(MOST_ROUNDS) {
        if let Err(error) = ask(call, question).await {
            return Response::Failed(error);
        }
    }
    let error = call.connection.instance.failure("needs the user to finish on its page; then call again");
    Response::Failed(error.with_code(ErrorCode::Conflict))
}

async fn ask(call: &Outgoing<'_>, question: &Value) -> Result<Object> {
    let instance = &call.connection.instance;
    let asker = call.cleared.asker();
    let asker =
        asker.ok_or_else(|| instance.failure("asks the user for input, which needs `elicitation: true`"))?;
    if json::text(question)?.len() > limits::SMALL_MESSAGE {
        return Err(instance.failure("asks a question that is too long"));
    }
    asker.ask(json::object(question.clone(), "the upstream's question")?).await
}
