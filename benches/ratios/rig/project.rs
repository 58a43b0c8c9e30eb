//! A temporary project that verifies RS256 tokens, and has the echo server behind a policy.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::Result;
use super::client::Work;
use super::echo::Echo;

pub const ISSUER: &str = "https://login.example.com";
pub const AUDIENCE: &str = "https://gate.example.com/mcp";
const POLICIES: &str = r#"
@id("members")
permit (principal is Account, action in Action::"demo", resource)
when { context.claims.contains("member") };

@id("no-passwords")
forbid (principal, action in Action::"demo", resource)
when { context.input.message like "*password*" };
"#;

pub struct Project {
    binary: PathBuf,
    folder: tempfile::TempDir,
    key: RsaKeyPair,
    /// The URL of its store, if that is PostgreSQL.
    database: Option<String>,
}

pub struct User {
    pub token: String,
    /// The same caller, for `--actor-json`.
    actor: String,
}

/// It is killed with this value.
pub struct Server {
    pub process: Child,
    pub address: SocketAddr,
}

impl Project {
    /// On the build folder's disk: the temporary folder may be in memory.
    pub fn new(binary: &Path, upstream: &Echo) -> Result<Self> {
        Self::on(None, binary, upstream)
    }

    pub fn on(database: Option<String>, binary: &Path, upstream: &Echo) -> Result<Self> {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let key = RsaKeyPair::generate(KeySize::Rsa2048)?;
        let modulus = BASE64.encode(key.public_key().modulus().big_endian_without_leading_zero());
        let keys = json!({"keys": [{"kid": "1", "kty": "RSA", "alg": "RS256", "n": modulus, "e": "AQAB"}]});
        let settings = json!({
            "http": {
                "issuer": ISSUER,
                "audience": AUDIENCE,
                "jwks": "keys.json",
                "identity": {"tenant": "org", "claims": "roles"},
                "limits": {"calls": 4096, "sessions": 4096},
            },
            // Without a prefix, a request to the gateway is the same as one to the upstream.
            "upstreams": {"demo": {
                "url": format!("http://{}/mcp", upstream.address),
                "shared": true,
                "prefix": "",
                "read": [Work::ProxiedRead.tool()],
                "timeout_secs": 600,
            }},
        });
        let project = Self { binary: binary.to_owned(), folder, key, database };
        std::fs::create_dir_all(project.path(".animus/policies"))?;
        std::fs::write(project.path("keys.json"), keys.to_string())?;
        std::fs::write(project.path(".animus/gate.yaml"), settings.to_string())?;
        std::fs::write(project.path(".animus/policies/demo.cedar"), POLICIES)?;
        project.call(None, "animus.upstream.pin", json!({}))?;
        Ok(project)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// So many users, dealt out over these tenants.
    pub fn users(&self, count: usize, tenants: &[impl AsRef<str>]) -> Result<Vec<User>> {
        let members = (0..count).zip(tenants.iter().cycle());
        members
            .map(|(number, tenant)| self.user(&format!("user-{number}"), tenant.as_ref(), AUDIENCE))
            .collect()
    }

    pub fn user(&self, name: &str, tenant: &str, audience: &str) -> Result<User> {
        let tomorrow = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 86_400;
        let header = json!({"alg": "RS256", "kid": "1", "typ": "at+jwt"});
        let claims = json!({
            "iss": ISSUER, "aud": audience, "exp": tomorrow, "sub": name, "org": tenant, "roles": ["member"],
            "client_id": "benchmark",
        });
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        Ok(User {
            token: format!("{signed}.{}", BASE64.encode(signature)),
            actor: json!({"user_id": name, "tenant_id": tenant}).to_string(),
        })
    }

    /// The binary, as this user or else as the operator.
    pub fn command(&self, user: Option<&User>) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("NO_PROXY", "127.0.0.1").env_remove("ANIMUS_PIN").stdin(Stdio::null());
        command
            .env_remove("ANIMUS_DATABASE_URL")
            .envs(self.database.iter().map(|url| ("ANIMUS_DATABASE_URL", url)));
        command.arg("--json").arg("--project-root").arg(self.folder.path());
        command.args(user.into_iter().flat_map(|user| ["--actor-json", user.actor.as_str()]));
        command
    }

    /// The `data` of an `animus call`.
    pub fn call(&self, user: Option<&User>, tool: &str, arguments: Value) -> Result<Value> {
        let output = self.command(user).args(["call", tool, "--args", &arguments.to_string()]).output()?;
        if !output.status.success() {
            return Err(format!("{tool} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(serde_json::from_slice::<Value>(&output.stdout)?["data"].take())
    }

    pub fn serve(&self) -> Result<Server> {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, flags: &[&str]) -> Result<Server> {
        let mut command = self.command(None);
        let mut process = command
            .args(["mcp", "serve", "--http", "127.0.0.1:0"])
            .args(flags)
            .stdout(Stdio::piped())
            .spawn()?;
        let announced = process.stdout.as_mut().and_then(|stdout| {
            let line = BufReader::new(stdout).lines().next()?.ok()?;
            serde_json::from_str::<Value>(&line).ok()?["data"]["address"].as_str()?.parse().ok()
        });
        let Some(address) = announced else {
            process.kill()?;
            return Err(format!("the server gave no address: {}", process.wait()?).into());
        };
        Ok(Server { process, address })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
