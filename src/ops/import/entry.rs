//! One server's entry, in any client's words, as that client would start it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::json::{self, Object, or_default};

/// Keys that only say how the client shows a server, or what it does not ask about.
const COSMETIC: [&str; 11] = [
    "description",
    "source",
    "gallery",
    "version",
    "trust",
    "autoApprove",
    "alwaysAllow",
    "startup_timeout_sec",
    "startup_timeout_ms",
    "required",
    "icon",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Server {
    #[serde(rename = "type", alias = "transport")]
    kind: Option<String>,
    pub command: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub args: Vec<Text>,
    #[serde(deserialize_with = "or_default", alias = "environment")]
    pub env: BTreeMap<String, Text>,
    /// Variables that the client passes on.
    pub env_vars: Vec<String>,
    #[serde(rename = "envFile")]
    env_file: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    #[serde(deserialize_with = "or_default", alias = "http_headers")]
    pub headers: BTreeMap<String, Text>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
    disabled: bool,
    enabled: Option<bool>,
    /// In milliseconds.
    timeout: Option<f64>,
    tool_timeout_sec: Option<f64>,
    #[serde(alias = "disabledTools", alias = "excludeTools")]
    disabled_tools: Vec<String>,
    #[serde(alias = "includeTools")]
    enabled_tools: Option<Vec<String>>,
    #[serde(flatten)]
    pub other_keys: Object,
}

/// People leave the quotes off a port or a switch.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("it must be text"),
        }
    }
}

impl Server {
    /// `folder` is where the client would start it. It fails with the reason if it cannot be carried over whole.
    pub fn read(written: &Value, folder: &Path) -> Result<Self> {
        let mut server: Self = json::typed(with_plain_command(written.clone()))?;
        server.check()?;
        server.headers.extend(
            std::mem::take(&mut server.env_http_headers)
                .into_iter()
                .map(|(name, it)| (name, Text(format!("${{{it}}}")))),
        );
        let bearer = server.bearer_token_env_var.take();
        server
            .headers
            .extend(bearer.map(|it| ("Authorization".to_owned(), Text(format!("Bearer ${{{it}}}")))));

        let own = Vec::from_iter(server.env.keys().cloned());
        for Text(text) in &mut server.args {
            *text = fill(text, folder, &own)?;
        }
        let values = server.env.values_mut().chain(server.headers.values_mut()).map(|Text(text)| text);
        for text in values.chain(&mut server.command).chain(&mut server.url) {
            *text = fill(text, folder, &[])?;
        }
        let path =
            |written: PathBuf| Result::<_>::Ok(folder.join(fill(&written.to_string_lossy(), folder, &[])?));
        if let Some(file) = server.env_file.take().map(path).transpose()? {
            let text =
                files::read(&file, &file)?.ok_or_else(|| Error::invalid("its `envFile` does not exist"))?;
            for pair in dotenvy::from_read_iter(text.as_bytes()) {
                let (name, value) = pair.map_err(|_| Error::invalid("its `envFile` cannot be read"))?;
                server.env.entry(name).or_insert(Text(value));
            }
        }
        let mut words = server.command.iter().chain(server.args.iter().map(|Text(text)| text));
        let is_relative = |word: &String| {
            word == "run" || (!word.is_empty() && Path::new(word).is_relative() && folder.join(word).exists())
        };
        let implied = words.any(is_relative).then(|| folder.to_owned());
        server.cwd = server.cwd.take().map(path).transpose()?.or(implied);
        Ok(server)
    }

    pub fn timeout_secs(&self) -> Option<u32> {
        // Some clients count in seconds, and no call ends within a second.
        let seconds = self.timeout.map(|time| if time < 1000.0 { time } else { time / 1000.0 });
        seconds
            .or(self.tool_timeout_sec)
            .filter(|seconds| *seconds > 0.0)
            .map(|seconds| seconds.ceil() as u32)
    }

    pub fn is_switched_off(&self, tool: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|name| name == tool);
        is_in(&self.disabled_tools) || self.enabled_tools.as_deref().is_some_and(|only| !is_in(only))
    }

    pub fn is_gateway(written: &Value) -> bool {
        let plain = with_plain_command(written.clone());
        // The binary may have been given another name.
        let has = |flag: &str| plain["args"].as_array().is_some_and(|words| words.contains(&flag.into()));
        plain["command"].as_str().is_some_and(|command| Path::new(command).ends_with("animus"))
            || ["mcp", "serve", "--project-root", "--require-actor"].into_iter().all(has)
    }

    fn check(&self) -> Result<()> {
        let kind = self.kind.as_deref().map(|kind| kind.trim().to_lowercase().replace(['-', '_'], ""));
        let unknown = self.other_keys.keys().find(|key| !COSMETIC.contains(&key.as_str()));
        Err(Error::invalid(match (kind.as_deref(), unknown) {
            _ if self.disabled || self.enabled == Some(false) => "it is disabled".to_owned(),
            (Some("sse"), _) => {
                "it uses the older HTTP+SSE transport; give its Streamable HTTP address".to_owned()
            }
            (Some(kind), _) if !["stdio", "local", "http", "remote", "streamablehttp"].contains(&kind) => {
                "its `type` is neither `stdio` nor `http`".to_owned()
            }
            (_, Some(key)) => format!("the gateway cannot carry over its `{key}`"),
            _ => return Ok(()),
        }))
    }
}

/// OpenCode writes the command and its arguments as one list, and Zed once wrote them as an object.
fn with_plain_command(mut written: Value) -> Value {
    let plain = match &written["command"] {
        Value::Array(words) if !words.is_empty() => json!({"command": words[0], "args": words[1..]}),
        inner @ Value::Object(_) => {
            json!({"command": inner["path"], "args": inner["args"], "env": inner["env"]})
        }
        _ => return written,
    };
    written
        .as_object_mut()
        .into_iter()
        .zip(plain.as_object())
        .for_each(|(all, plain)| all.extend(plain.clone()));
    written
}

/// Puts in what the client would. A variable in `left` is the server's own, and the server expands it.
fn fill(written: &str, folder: &Path, left: &[String]) -> Result<String> {
    let is_bare =
        |name: &&str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let written = match written.strip_prefix('$').filter(is_bare) {
        Some(name) => format!("${{{name}}}"),
        None => written.replace("${env:", "${").replace("{env:", "${"),
    };
    let (mut text, mut rest) = (String::new(), &*written);
    while let Some((before, (inner, after))) =
        rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        let value = match name {
            _ if left.iter().any(|own| own == name) => Some(format!("${{{name}}}")),
            "workspaceFolder" | "CLAUDE_PROJECT_DIR" => folder.to_str().map(str::to_owned),
            "userHome" => std::env::var("HOME").ok(),
            _ => std::env::var(name).ok().or(default.map(str::to_owned)),
        };
        let value = value.ok_or_else(|| {
            Error::invalid(format!(
                "only the client can fill in ${{{name}}}; set that variable, or write its value in"
            ))
        })?;
        (text, rest) = (text + before + &value, after);
    }
    Ok(text + rest)
}
