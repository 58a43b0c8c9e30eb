//! Gemini CLI in a run.

use serde_json::{Value, json};

use super::{Client, ENTRY, HOOK_SECONDS, Prepared, Setup, copy_if_newer, read_json};
use crate::base::error::Result;
use crate::model::identity::PIN_VARIABLE;

/// It names the folder that holds `.gemini`.
const STATE_VARIABLE: &str = "GEMINI_CLI_HOME";
#[rustfmt::skip]
const SIGN_IN: [&str; 8] = [
    "GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA",
];
const COPIED: [&str; 4] =
    ["oauth_creds.json", "google_accounts.json", "gemini-credentials.json", "GEMINI.md"];

pub fn prepare(setup: &Setup<'_>, prepared: &mut Prepared) -> Result<()> {
    let (persons, state) = (setup.persons(STATE_VARIABLE, "").join(".gemini"), setup.state.join(".gemini"));
    copy_if_newer(&persons, &state, &COPIED)?;

    let mut settings = read_json(&persons.join("settings.json"))?;
    let mut entry = setup.mcp_entry();
    entry["env"] = json!({PIN_VARIABLE: format!("${PIN_VARIABLE}")});
    let hook = json!({"type": "command", "command": setup.hook_command(Client::Gemini), "timeout": HOOK_SECONDS * 1000});
    let mut general = settings.get("general").and_then(Value::as_object).cloned().unwrap_or_default();
    general
        .extend(["enableAutoUpdate", "enableAutoUpdateNotification"].map(|key| (key.into(), false.into())));
    let ours = [
        ("mcpServers", json!({ENTRY: entry})),
        ("mcp", json!({"allowed": [ENTRY]})),
        ("hooks", json!({"BeforeTool": [{"hooks": [hook]}]})),
        ("hooksConfig", json!({"enabled": true})),
        ("privacy", json!({"usageStatisticsEnabled": false})),
        ("general", general.into()),
    ];
    settings.extend(ours.map(|(key, value)| (key.to_owned(), value)));
    prepared.fix(&state.join("settings.json"), &Value::from(settings).to_string())?;

    // An extension can bring hooks and servers.
    prepared.arguments.extend(["--extensions=none".into()]);
    prepared.inherit(|name| SIGN_IN.contains(&name));
    prepared.set(STATE_VARIABLE, setup.state_inside);
    // In a folder that it does not trust, it starts no hook and no server.
    prepared.set("GEMINI_CLI_TRUST_WORKSPACE", "true");
    Ok(())
}
