//! `animus interactions watch`: the inbox in a terminal, one item at a time.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::output::print;
use crate::base::error::{Error, Result};
use crate::base::{json, visible};
use crate::gate::Gate;
use crate::model::identity::Caller;
use crate::model::records::interaction::{Content, Interaction};
use crate::ops::Inbox;
use crate::surfaces::gist;

const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// Returns at `q`, or at the end of the input.
pub fn run(gate: &Gate, person: &Caller) -> Result<()> {
    let (mut seen, mut skipped) = (None, HashSet::new());
    print("Waiting for held calls and questions. Ctrl-C ends this.\n")?;
    loop {
        // Only a change costs a call, and so an audit record.
        let version = Some(gate.store().read()?.inbox_version(person.account())?);
        if std::mem::replace(&mut seen, version.clone()) == version {
            std::thread::sleep(BETWEEN_LOOKS);
            continue;
        }
        let Inbox { interactions, .. } =
            json::typed(gate.call(person, "animus.interactions.list", json!({}))?)?;
        let may_answer = |it: &Interaction| {
            person.account().is_none_or(|own| it.eligible_responder_user_ids.contains(&own.user_id))
        };
        let Some(next) = interactions.into_iter().find(|it| may_answer(it) && !skipped.contains(&it.id))
        else {
            continue;
        };
        seen = None;
        let options = show(&next)?;
        let Some(line) = std::io::stdin().lines().next().transpose().map_err(Error::internal)? else {
            return Ok(());
        };
        let (key, message) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        let mut answer = match options.into_iter().find(|(own, ..)| *own == key) {
            _ if key == "q" => return Ok(()),
            Some((.., answer)) => answer,
            None => {
                skipped.extend((key == "s").then_some(next.id));
                continue;
            }
        };
        let field = if answer["decision"].is_null() { "text" } else { "message" };
        (answer["id"], answer[field]) =
            (json!(next.id), json!(Some(message).filter(|text| !text.is_empty())));
        print(&match gate.call(person, "animus.interactions.answer", answer) {
            Ok(_) => "Answered.\n".to_owned(),
            Err(error) => format!("Not answered: {}\n", visible::escaped(error.message())),
        })?;
    }
}

/// Prints it whole. Gives each key that would work, with its words and its answer.
fn show(interaction: &Interaction) -> Result<Vec<(&'static str, String, Value)>> {
    let decide = |decision| json!({"decision": decision});
    let mut options =
        vec![("a", "allow once".to_owned(), decide("allow")), ("d", "deny".to_owned(), decide("deny"))];
    let lines = match &interaction.content {
        Content::HeldCall { tool, arguments, policies, reasons, choices, just_made, .. } => {
            let choices = choices.clone().unwrap_or_default();
            options.extend(choices.folder.map(|folder| {
                let words = format!("allow changes under {folder} for this conversation");
                ("f", words, json!({"decision": "allow", "remember": true, "under": folder}))
            }));
            options.extend(choices.remember.then(|| {
                (
                    "r",
                    "allow this tool for 30 days".to_owned(),
                    json!({"decision": "allow", "remember": true}),
                )
            }));
            options.extend(choices.trust.then(|| {
                (
                    "t",
                    "allow, and know its destinations".to_owned(),
                    json!({"decision": "allow", "trust": true}),
                )
            }));
            let why =
                policies.iter().map(|policy| policy.reason.clone().unwrap_or_else(|| policy.id.clone()));
            let again = just_made.map(|time| format!("The same call ran at {time}."));
            let head = [
                format!("{tool}  {}", gist::line(arguments)),
                visible::escaped_json(&format!("{arguments:#}")),
            ];
            head.into_iter()
                .chain(gist::diff(arguments))
                .chain(why)
                .chain(reasons.clone())
                .chain(again)
                .collect()
        }
        other => {
            if !other.prompts().is_empty() {
                options = vec![("a", "answer, with your words after it".to_owned(), json!({}))];
            }
            vec![format!("{:#}", json::value(other)?)]
        }
    };
    let keys = Vec::from_iter(options.iter().map(|(key, words, _)| format!("[{key}] {words}"))).join("  ");
    let text = format!(
        "\n{}\n{keys}  [s] skip  [q] quit\nType a key, and a message after it if you like: ",
        lines.join("\n")
    );
    print(&visible::escaped(&text)).map(|()| options)
}
