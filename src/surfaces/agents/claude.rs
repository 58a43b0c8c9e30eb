//! Claude Code in a run.

use serde_json::{Value, json};

use super::{Client, ENTRY, HOOK_SECONDS, Prepared, Setup, copy_if_newer, is_plain_file, read_json};
use crate::base::error::Result;
use crate::base::files;

const STATE_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const ACCOUNT_FILE: &str = ".claude.json";
/// The rest of that file is about other projects, and holds their servers' secrets.
#[rustfmt::skip]
const OF_THE_ACCOUNT: [&str; 7] = [
    "oauthAccount", "userID", "primaryApiKey", "customApiKeyResponses",
    "hasCompletedOnboarding", "lastOnboardingVersion", "theme",
];
/// These start programs that a run does not have.
const LEFT_OUT: [&str; 5] =
    ["hooks", "statusLine", "enabledPlugins", "extraKnownMarketplaces", "fileSuggestion"];

pub fn prepare(setup: &Setup<'_>, prepared: &mut Prepared) -> Result<()> {
    let persons = setup.persons(STATE_VARIABLE, ".claude");
    copy_if_newer(&persons, setup.state, &[".credentials.json", "CLAUDE.md", "keybindings.json"])?;
    if !is_plain_file(&setup.state.join(ACCOUNT_FILE)) {
        let mut account = read_json(&setup.persons(STATE_VARIABLE, "").join(ACCOUNT_FILE))?;
        account.retain(|key, _| OF_THE_ACCOUNT.contains(&&**key));
        files::replace(&setup.state.join(ACCOUNT_FILE), Value::from(account).to_string().as_bytes())?;
    }

    let mut settings = read_json(&persons.join("settings.json"))?;
    settings.retain(|key, _| !LEFT_OUT.contains(&&**key));
    if let Some(variables) = settings.get_mut("env").and_then(Value::as_object_mut) {
        variables.retain(|name, _| is_sign_in(name));
    }
    let command = setup.hook_command(Client::ClaudeCode);
    let hook = json!({"type": "command", "command": command, "timeout": HOOK_SECONDS, "onFailure": "block"});
    settings.insert("hooks".into(), json!({"PreToolUse": [{"hooks": [hook]}]}));
    prepared.fix(&setup.state.join("settings.json"), &Value::from(settings).to_string())?;

    let servers = json!({"mcpServers": {ENTRY: setup.mcp_entry()}});
    // A project's own settings rank above the person's, and below these.
    let arguments = [
        r#"--settings={"disableAllHooks":false}"#,
        &format!("--mcp-config={servers}"),
        "--strict-mcp-config",
    ];
    prepared.arguments.extend(arguments.map(Into::into));
    prepared.inherit(is_sign_in);
    prepared.set(STATE_VARIABLE, setup.state_inside);
    // Each update check and report would be a connection for the person to answer.
    prepared.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    // Without it, Claude Code will not switch its prompts off for root.
    prepared.set("IS_SANDBOX", "1");
    Ok(())
}

fn is_sign_in(variable: &str) -> bool {
    variable.starts_with("ANTHROPIC_") || variable == "CLAUDE_CODE_OAUTH_TOKEN"
}
