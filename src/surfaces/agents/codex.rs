//! Codex in a run.

use toml_edit::{Array, DocumentMut, InlineTable, Item, Value, value};

use super::{Client, ENTRY, HOOK_SECONDS, Prepared, Setup, copy_if_newer};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::identity::PIN_VARIABLE;

const STATE_VARIABLE: &str = "CODEX_HOME";
const SIGN_IN: [&str; 3] = ["OPENAI_API_KEY", "OPENAI_BASE_URL", "CODEX_API_KEY"];
/// These start programs that a run does not have, or are about other projects.
const LEFT_OUT: [&str; 6] = ["mcp_servers", "hooks", "notify", "plugins", "marketplaces", "projects"];
/// Codex skips a hook that nobody has reviewed, and keeps its reviews in a form of its own. Its other
/// servers and its daemon would act where the hook does not see.
#[rustfmt::skip]
const ARGUMENTS: [&str; 5] = [
    "--dangerously-bypass-hook-trust", "--enable=hooks", "--disable=apps", "--disable=plugins",
    "--disable=daemon_auto_start",
];

pub fn prepare(setup: &Setup<'_>, prepared: &mut Prepared) -> Result<()> {
    let persons = setup.persons(STATE_VARIABLE, ".codex");
    copy_if_newer(&persons, setup.state, &["auth.json", "AGENTS.md"])?;
    let path = persons.join("config.toml");
    let text = files::read(&path, &path)?.unwrap_or_default();
    let mut config: DocumentMut = text.parse().map_err(Error::io("read", &path))?;
    let folder = &*setup.folder.to_string_lossy();
    let read = |keys: &[&str]| {
        keys.iter()
            .try_fold(config.as_item(), |item, key| item.get(key))
            .and_then(Item::as_str)
            .map(str::to_owned)
    };
    let provider = read(&["model_provider"]).unwrap_or_default();
    let key_variable = read(&["model_providers", &provider, "env_key"]);
    // Codex would ask, and could not keep the answer.
    let trust = read(&["projects", folder, "trust_level"]).unwrap_or_else(|| "trusted".to_owned());

    config.retain(|key, _| !LEFT_OUT.contains(&key));
    let hook = table([
        ("type", "command".into()),
        ("command", setup.hook_command(Client::Codex).into()),
        ("timeout", i64::from(HOOK_SECONDS).into()),
        ("onFailure", "block".into()),
    ]);
    let entry = table([
        ("command", (&*setup.animus.to_string_lossy()).into()),
        ("args", list(["mcp", "serve", "--tool-names", "underscore"])),
        ("env_vars", list([PIN_VARIABLE])),
        ("required", true.into()),
    ]);
    config["hooks"] = value(table([("PreToolUse", list([table([("hooks", list([hook]))])]))]));
    config["mcp_servers"] = value(table([(ENTRY, entry)]));
    config["projects"] = value(table([(folder, table([("trust_level", trust.into())]))]));
    config["analytics"] = value(table([("enabled", false.into())]));
    config["check_for_update_on_startup"] = value(false);
    // The model's own server would search, and no hook would hear of it.
    config["web_search"] = value("disabled");
    prepared.fix(&setup.state.join("config.toml"), &config.to_string())?;
    prepared.fix(&setup.state.join("hooks.json"), r#"{"hooks":{}}"#)?;

    prepared.arguments.extend(ARGUMENTS.map(Into::into));
    prepared.inherit(|name| SIGN_IN.contains(&name) || key_variable.as_deref() == Some(name));
    prepared.set(STATE_VARIABLE, setup.state_inside);
    Ok(())
}

fn table<const N: usize>(members: [(&str, Value); N]) -> Value {
    InlineTable::from_iter(members).into()
}

fn list<const N: usize>(items: [impl Into<Value>; N]) -> Value {
    Array::from_iter(items).into()
}
