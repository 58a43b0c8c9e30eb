//! The servers in a repository's `.mcp.json`. Anyone may have written that file, so a server counts
//! only if its user has approved it in Claude Code.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::files;
use crate::base::json::Object;

/// What Claude Code keeps about one folder. Its settings files have some of the same keys.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Approvals {
    has_trust_dialog_accepted: bool,
    enable_all_project_mcp_servers: bool,
    enabled_mcpjson_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    disabled_mcp_servers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SharedFile {
    mcp_servers: Object,
}

/// `about` is the folder's entry in the user's own file, which is in `home`.
pub fn approved_servers(home: &Path, folder: &str, about: &Value) -> Option<Object> {
    let own = Approvals::deserialize(about).ok().filter(|own| own.has_trust_dialog_accepted)?;
    let SharedFile { mcp_servers: mut servers } = read(&Path::new(folder).join(".mcp.json"));
    let settings =
        ["settings.json", "settings.local.json"].map(|name| Path::new(folder).join(".claude").join(name));
    let files = settings.into_iter().chain([home.join(".claude/settings.json")]).map(|path| read(&path));
    let all: Vec<Approvals> = files.chain([own]).collect();
    servers.retain(|name, _| {
        let approves =
            |it: &Approvals| it.enable_all_project_mcp_servers || it.enabled_mcpjson_servers.contains(name);
        let refuses = |it: &Approvals| {
            it.disabled_mcpjson_servers.contains(name) || it.disabled_mcp_servers.contains(name)
        };
        // The user's own server of that name is the one that the client starts.
        all.iter().any(approves) && !all.iter().any(refuses) && about["mcpServers"].get(name).is_none()
    });
    Some(servers).filter(|servers| !servers.is_empty())
}

/// The client starts no server from a file that it cannot read either.
fn read<T: DeserializeOwned + Default>(path: &Path) -> T {
    let text = path.is_file().then(|| files::read(path, path).ok().flatten()).flatten();
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}
