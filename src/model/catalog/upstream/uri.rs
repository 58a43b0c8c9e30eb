//! A resource's URI: one form for the server, and one for policies that all of its spellings share.

use std::path::Path;

use iri_string::spec::IriSpec;
use iri_string::template::UriTemplateStr;
use iri_string::template::simple_context::SimpleContext;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use url::Url;

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::limits;
use crate::model::records::access::PathFacts;

const FILE: &str = "file";

#[derive(Debug, Clone)]
pub struct ResourceUri {
    /// Without its dots, so that the server need not resolve any.
    sent: Url,
    /// Decoded, and without what a server may ignore.
    seen: String,
    segments: Vec<String>,
}

impl ResourceUri {
    pub fn parse(text: &str) -> Result<Self> {
        limits::PATH.check("the URI", text.len())?;
        let sent = Url::parse(text).map_err(|error| Error::invalid(error).within("the URI is not valid"))?;
        let host = steps(sent.host_str().unwrap_or_default())?.join("/");
        let mut segments = steps(sent.path())?;
        let scheme = sent.scheme();
        let seen = if scheme == FILE {
            // Many servers just cut off `file://`, which makes the host a folder.
            segments.splice(..0, host.split('/').filter(|step| !step.is_empty()).map(str::to_owned));
            format!("file:///{}", segments.join("/"))
        } else if sent.cannot_be_a_base() {
            format!("{scheme}:{}", segments.join("/"))
        } else {
            let port = sent.port().map(|port| format!(":{port}")).unwrap_or_default();
            let path: String = segments.iter().map(|step| format!("/{step}")).collect();
            format!("{scheme}://{}{port}{path}", host.trim_end_matches('.').to_lowercase())
        };
        Ok(Self { sent, seen, segments })
    }

    /// The `uri` of a call's arguments.
    pub fn of(arguments: &Value) -> Result<Self> {
        Self::parse(arguments["uri"].as_str().unwrap_or_default())
    }

    /// A template with these values. A variable that has none stands for its own name.
    pub fn expand(template: &str, values: &Object) -> Result<Self> {
        let template =
            UriTemplateStr::new(template).map_err(|_| Error::invalid("the URI template is not valid"))?;
        let mut context = SimpleContext::new();
        for name in template.variables().map(|name| name.as_str()) {
            context.insert(name, values.get(name).and_then(Value::as_str).unwrap_or(name));
        }
        Self::parse(&template.expand::<IriSpec, _>(&context).map_err(Error::invalid)?.to_string())
    }

    pub fn sent(&self) -> &str {
        self.sent.as_str()
    }

    pub fn seen(&self) -> &str {
        &self.seen
    }

    pub fn scheme(&self) -> &str {
        self.sent.scheme()
    }

    /// As `context.input`.
    pub fn input(&self) -> Object {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let parts = [
            ("uri", Some(self.seen.clone())),
            ("query", self.sent.query().map(decoded)),
            ("fragment", self.sent.fragment().map(decoded)),
        ];
        parts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?.into()))).collect()
    }

    /// For a file, its path from the root.
    pub fn path(&self) -> Option<PathFacts> {
        (self.scheme() == FILE).then(|| self.segments.clone().into())
    }

    pub fn with_file(&self, file: &Path) -> Result<Self> {
        let mut url = Url::from_file_path(file).map_err(|()| Error::invalid("the path has no URI"))?;
        url.set_query(self.sent.query());
        url.set_fragment(self.sent.fragment());
        Self::parse(url.as_str())
    }

    pub fn is_below(&self, other: &Self) -> bool {
        self.seen.strip_prefix(other.seen.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
    }
}

/// Whatever servers would read in different ways, even after this decoding, is refused.
fn steps(encoded: &str) -> Result<Vec<String>> {
    let is_plain = |text: &str| {
        percent_decode_str(text).decode_utf8_lossy() == text
            && !text.contains(|letter: char| letter == '\\' || letter.is_control())
            && !text.split('/').any(|step| step == "." || step == "..")
    };
    let text = percent_decode_str(encoded).decode_utf8().ok().filter(|text| is_plain(text));
    let text = text.ok_or_else(|| {
        Error::invalid(
            "the URI hides `..`, `\\`, a control character, a second escape or text that is not UTF-8",
        )
    })?;
    Ok(text.split('/').filter(|step| !step.is_empty()).map(|step| step.nfc().collect()).collect())
}
