//! A call whose server answers with elicitations, and must be called again with their answers.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::Value;

use super::answer::{Response, own_error};
use super::outgoing::Outgoing;
use super::roots;
use crate::base::error::{Error, ErrorCode, Result};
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

pub fn needs_input(response: &Response) -> bool {
    match response {
        Ok(result) => result.get::<String>("resultType").is_some_and(|kind| kind == rpc::INPUT_REQUIRED),
        Err(failed) => pages_to_visit(failed.error()).is_some(),
    }
}

/// An error that sends the user to pages is elicitations too, so it never reaches a client undecided.
fn pages_to_visit(error: &Error) -> Option<&Vec<Value>> {
    let own = own_error(error).filter(|own| own["code"] == RpcCode::URL_ELICITATION_REQUIRED.0)?;
    own["data"]["elicitations"].as_array()
}

pub async fn answer_until_done(
    call: &Outgoing<'_>,
    params: &(impl Serialize + Sync),
    mut response: Response,
) -> Response {
    let (connection, began) = (call.connection, Instant::now());
    let (instance, longest) = (&connection.instance, connection.instance.upstream.longest_call);
    for round in 0..MOST_ROUNDS {
        let result = match response {
            Ok(result) => result,
            Err(failed) => {
                for page in pages_to_visit(failed.error()).into_iter().flatten().take(MOST_ROUNDS) {
                    ask(call, page).await?;
                }
                let error = instance.failure("needs the user to finish on its page; then call again");
                return Err(error.with_code(ErrorCode::Conflict).into());
            }
        };
        let answering = async {
            let answers = answers(call, &result).await?;
            if answers.is_empty() {
                tokio::time::sleep(PAUSE * 2_u32.pow(round.min(4) as u32)).await;
            }
            Ok::<_, Error>(answers)
        };
        let in_time = tokio::time::timeout(longest.saturating_sub(began.elapsed()), answering);
        let answered = call.cleared.cancel().run_until_cancelled(in_time).await;
        let input_responses =
            answered.ok_or_else(Error::cancelled)?.map_err(|_| connection.late(longest))??;
        let request_state = result.get("requestState");
        if input_responses.is_empty() && request_state.is_none() {
            return Err(connection.inbox.unreadable().into());
        }
        response = call.send(Again { params, input_responses, request_state }).await;
        if !needs_input(&response) {
            return response;
        }
    }
    Err(instance.failure(format_args!("had no result after {MOST_ROUNDS} rounds")).into())
}

async fn answers(call: &Outgoing<'_>, result: &RawObject) -> Result<Object> {
    let mut answers = Object::new();
    for (key, request) in result.get::<Object>("inputRequests").unwrap_or_default() {
        let instance = &call.connection.instance;
        let answer = match request["method"].as_str().filter(|_| answers.len() < MOST_ROUNDS) {
            Some(method) if method == Offer::Elicitation.method() => {
                ask(call, &request["params"]).await?.into()
            }
            Some(roots::METHOD) if let Some(listed) = roots::listed(instance) => json::value(&listed)?,
            _ => {
                return Err(
                    instance.failure("asks for sampling, roots or too many answers, which are not offered")
                );
            }
        };
        answers.insert(key, answer);
    }
    Ok(answers)
}

async fn ask(call: &Outgoing<'_>, params: &Value) -> Result<Object> {
    let instance = &call.connection.instance;
    let asker = call.cleared.asker();
    let asker =
        asker.ok_or_else(|| instance.failure("asks the user for input, which needs `elicitation: true`"))?;
    if json::text(params)?.len() > limits::SMALL_MESSAGE {
        return Err(instance.failure("asks a question that is too long"));
    }
    asker.ask(json::object(params.clone(), "the upstream's question")?).await
}
