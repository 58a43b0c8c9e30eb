//! A `postgres://` URL. No error here quotes it, since it may hold a password.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::tls::{Check, TlsSettings};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::secret::Secret;

/// libpq's settings for what the gateway does not use or always does, and hints for other drivers.
#[rustfmt::skip]
const WITHOUT_EFFECT: &[&str] = &[
    "gssencmode", "gsslib", "gssdelegation", "krbsrvname", "sslcompression", "sslsni", "client_encoding",
    "fallback_application_name", "pgbouncer", "supa",
];

#[derive(Clone)]
pub struct DatabaseUrl {
    text: Secret,
    pub(super) config: Box<Config>,
    pub(super) tls: TlsSettings,
}

impl DatabaseUrl {
    pub const VARIABLE: &'static str = "ANIMUS_DATABASE_URL";

    /// A variable that is set but empty, as by a template, is an error and never "use SQLite".
    pub fn from_environment() -> Result<Option<Self>> {
        let text = Secret::from_environment(Self::VARIABLE)?;
        text.map(|text| Self::parse(text.expose()).map_err(|error| error.within(Self::VARIABLE))).transpose()
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let text =
            files::read(path, path)?.ok_or_else(|| Error::io("read", path)("there is no such file"))?;
        Self::parse(&text).map_err(|error| error.within(path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_postgres = |scheme: &str| ["postgres", "postgresql"].contains(&&*scheme.to_ascii_lowercase());
        let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| is_postgres(scheme)) else {
            return Err(Error::invalid("expected a URL such as postgres://user:password@host/database"));
        };
        if rest.matches('@').count() > 1 || rest.contains(['\n', '\r']) {
            return Err(Error::invalid("expected one URL, with any `@` in a name or a password written %40"));
        }
        let (login, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (place, query) = place.split_once('?').unwrap_or((place, ""));

        // The client library knows only some of libpq's settings for TLS.
        let (mut tls, mut mode, mut others) = (TlsSettings::default(), "prefer", Vec::new());
        for setting in query.split('&').filter(|setting| !setting.is_empty()) {
            let file = |path| Some(PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()));
            match setting.split_once('=') {
                Some(("sslmode", given)) => mode = given,
                Some(("sslrootcert", "system")) => tls.check = Check::Host,
                Some(("sslrootcert", path)) => tls.roots = file(path),
                Some(("sslcert", path)) => tls.certificate = file(path),
                Some(("sslkey", path)) => tls.key = file(path),
                Some(("gssencmode", "require")) => {
                    return Err(Error::invalid("GSSAPI is not supported; use `sslmode`"));
                }
                Some(("keepalives_count", count)) => others.push(format!("keepalives_retries={count}")),
                Some(("ssl_min_protocol_version", version)) => tls.only_newest = version == "TLSv1.3",
                Some((name, _)) if WITHOUT_EFFECT.contains(&name) => {}
                _ => others.push(setting.to_owned()),
            }
        }
        let parsed = format!("postgres://{login}{place}?{}", others.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| {
            let why =
                std::error::Error::source(&error).map(ToString::to_string).filter(|_| !login.is_empty());
            Error::invalid(format!(
                "the URL cannot be read: {}",
                why.as_deref().unwrap_or("check its port and settings")
            ))
        })?;
        config.ssl_mode(tls.follow(mode)?);
        if config.get_application_name().is_none() {
            config.application_name("animus");
        }
        config.keepalives_idle(Duration::from_secs(10)).keepalives_interval(Duration::from_secs(3));
        config.keepalives_retries(3).tcp_user_timeout(Duration::from_secs(20));
        Ok(Self { text: text.to_owned().into(), config: Box::new(config), tls })
    }

    /// For another process of the same project.
    pub fn text(&self) -> &Secret {
        &self.text
    }
}

impl TlsSettings {
    /// Each mode means what it does to libpq, where naming the roots is enough to have them checked.
    fn follow(&mut self, mode: &str) -> Result<SslMode> {
        let (wanted, check) = match mode.to_ascii_lowercase().as_str() {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" => (SslMode::Require, Check::Nothing),
            "verify-ca" if self.roots.is_some() => (SslMode::Require, Check::Issuer),
            "verify-ca" => return Err(Error::invalid("sslmode=verify-ca needs a file in `sslrootcert`")),
            "verify-full" => (SslMode::Require, Check::Host),
            _ => {
                return Err(Error::invalid(
                    "`sslmode` is one of disable, prefer, require, verify-ca and verify-full",
                ));
            }
        };
        self.check =
            self.check.max(check).max(if self.roots.is_some() { Check::Issuer } else { Check::Nothing });
        Ok(if self.check == Check::Host && wanted == SslMode::Prefer { SslMode::Require } else { wanted })
    }
}
