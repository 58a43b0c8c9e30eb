//! The flags of `interactions answer` that are not simply its arguments.

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json::Object;

pub const TOOL: &str = "animus.interactions.answer";

pub fn add(command: Command) -> Command {
    let consent = |name| Arg::new(name).long(name).action(ArgAction::SetTrue).conflicts_with("decision");
    let select = Arg::new("select")
        .long("select")
        .value_name("QUESTION=LABEL")
        .num_args(1..)
        .action(ArgAction::Append)
        .conflicts_with("answers");
    command
        .arg(consent("allow").conflicts_with("deny").help("Allow an approval or a held call"))
        .arg(consent("deny").help("Deny an approval or a held call"))
        .arg(
            select.help(
                "Choose an option of a question, named by its text, header or number from 1 (repeatable)",
            ),
        )
}

pub fn fill(matches: &ArgMatches, arguments: &mut Object) -> Result<()> {
    if let Some(consent) = ["allow", "deny"].into_iter().find(|consent| matches.get_flag(consent)) {
        arguments.insert("decision".to_owned(), consent.into());
    }
    for choice in matches.get_many::<String>("select").into_iter().flatten() {
        let (question, label) = choice
            .split_once('=')
            .ok_or_else(|| Error::invalid(format!("--select: `{choice}` is not QUESTION=LABEL")))?;
        let chosen = &mut arguments.entry("answers").or_insert(Value::Null)[question];
        *chosen = match chosen.take() {
            Value::Null => label.into(),
            Value::Array(earlier) => earlier.into_iter().chain([label.into()]).collect(),
            earlier => vec![earlier, label.into()].into(),
        };
    }
    Ok(())
}
