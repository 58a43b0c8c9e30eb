//! Policy files: the built-in ones, and a site's folder read as one consistent whole.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::catalog::Catalog;
use crate::model::catalog::quote;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicyFile {
    /// What messages call the file.
    pub name: Cow<'static, str>,
    pub text: Cow<'static, str>,
    pub builtin: bool,
}

macro_rules! builtin {
    ($($path:literal),+) => {
        &[$(PolicyFile {
            name: Cow::Borrowed(concat!("built-in/", $path)),
            text: Cow::Borrowed(include_str!(concat!("../../policies/", $path))),
            builtin: true,
        }),+]
    };
}

pub const BUILTIN: &[PolicyFile] = builtin!(
    "guardrails/isolation.cedar",
    "guardrails/approvals.cedar",
    "guardrails/surfaces.cedar",
    "guardrails/gaps.cedar",
    "guardrails/clients.cedar",
    "permits.cedar"
);

const WITHOUT_BUILTIN_TOOLS: &[PolicyFile] = builtin!("guardrails/no-builtin-tools.cedar");
const WITH_RECORDS: &[PolicyFile] = builtin!("guardrails/results.cedar");

/// The guardrails that the settings switch on.
pub fn switched_on(catalog: &Catalog) -> impl Iterator<Item = PolicyFile> {
    let files = WITHOUT_BUILTIN_TOOLS.iter().filter(|_| !catalog.has_builtin_tools());
    let files = files.chain(WITH_RECORDS.iter().filter(|_| catalog.has_records()));
    files.cloned().chain(for_some_tenants(catalog, "guardrails"))
}

/// A forbid for each upstream that has `tenants`, as a file in this built-in folder.
pub fn for_some_tenants(catalog: &Catalog, folder: &str) -> Option<PolicyFile> {
    let mut text = String::new();
    for (upstream, tenants) in catalog.limited_upstreams() {
        let tests = tenants.iter().map(|it| format!("Tenant::{}", quote(it)));
        let is_among = match Vec::from_iter(tests).join(", ") {
            none if none.is_empty() => "false".to_owned(),
            listed => format!("[{listed}].contains(principal.tenant)"),
        };
        text += &format!(
            "@id(\"tenants-of-{upstream}\")\n@reason(\"Only the tenants in its settings have this upstream.\")\n\
             forbid (principal is Account, action in Action::\"{upstream}\", resource)\nunless {{ {is_among} }};\n"
        );
    }
    let name = format!("built-in/{folder}/tenants.cedar").into();
    (!text.is_empty()).then(|| PolicyFile { name, text: text.into(), builtin: true })
}

/// The folder named `invariants` on the way to a file, if there is one.
pub fn invariants_folder(file: &Path) -> Option<&Path> {
    let is_named =
        |folder: &&Path| folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case("invariants"));
    file.ancestors().skip(1).find(is_named)
}

impl PolicyFile {
    /// Every `.cedar` file below a folder. If the folder is swapped or changed meanwhile it is
    /// read again, so that the result is never part old and part new.
    pub fn read_folder(folder: &Path, shown: &Path) -> Result<Vec<Self>> {
        let version =
            || folder.metadata().ok().map(|folder| (folder.ino(), folder.ctime(), folder.ctime_nsec()));
        for _ in 0..50 {
            let before = version();
            let read = Self::read_once(folder, shown);
            if version() == before {
                return read;
            }
        }
        Err(Error::io("read", shown)("it keeps changing"))
    }

    fn read_once(folder: &Path, shown: &Path) -> Result<Vec<Self>> {
        let read = |relative| {
            let name = shown.join(&relative);
            let text = files::read(&folder.join(relative), &name)?
                .ok_or_else(|| Error::io("read", &name)("it was removed"))?;
            Ok(Self { name: name.display().to_string().into(), text: text.into(), builtin: false })
        };
        files::find(folder, shown, &["cedar"])?.into_iter().map(read).collect()
    }

    pub fn line_at(&self, offset: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.text.as_bytes()[..offset.min(self.text.len())]).count() + 1
    }
}
