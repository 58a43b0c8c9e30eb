//! What `prove` checks. An invariant is written as a policy: a `forbid` describes requests that
//! must never be allowed, and a `permit` those that must always be.

use std::borrow::Cow;

use super::candidate::Folder;
use crate::base::error::Result;
use crate::model::catalog::Catalog;
use crate::policy::index::PolicyIndex;
use crate::policy::source;
use crate::policy::source::PolicyFile;
use crate::policy::validate;

macro_rules! builtin {
    ($($path:literal),+) => {
        &[$(PolicyFile {
            name: Cow::Borrowed(concat!("built-in/invariants/", $path)),
            text: Cow::Borrowed(include_str!(concat!("../../policies/invariants/", $path))),
            builtin: true,
        }),+]
    };
}

pub const BUILTIN: &[PolicyFile] =
    builtin!("isolation.cedar", "closed.cedar", "approvals.cedar", "clients.cedar");

pub const WITHOUT_BUILTIN_TOOLS: &[PolicyFile] = builtin!("no-builtin-tools.cedar");

const WITH_RECORDS: &[PolicyFile] = builtin!("results.cedar");

/// The built-in invariants and those of a site's folder.
pub fn read(folder: &Folder, catalog: &Catalog) -> Result<PolicyIndex> {
    let switched_on = WITHOUT_BUILTIN_TOOLS.iter().filter(|_| !catalog.has_builtin_tools());
    let files = BUILTIN
        .iter()
        .chain(switched_on)
        .chain(WITH_RECORDS.iter().filter(|_| !catalog.undeclared_results().is_empty()))
        .cloned()
        .chain(source::for_some_tenants(catalog, "invariants"))
        .chain(PolicyFile::read_folder(&folder.path, &folder.shown)?);
    validate::check(files.collect(), catalog)?.valid()
}
