//! Remembers that a set of policy files validated, and its index, so that a short process does
//! neither again. Policies themselves always come from the files.

use std::path::PathBuf;

use blake3::Hash;

use super::index::Entry;
use crate::base::error::Result;
use crate::base::{files, json};
use crate::model::config::Project;

const FILE: &str = "policy-index";
/// Raise it when an entry comes to mean something else, so that older files count as stale.
const FORMAT: &[u8] = b"3";

/// The index made from exactly these sources. One that is stale or damaged is none.
pub fn load(project: &Project, sources: &Hash) -> Option<Vec<Entry>> {
    let bytes = std::fs::read(path(project)).ok()?;
    let (seal, body) = bytes.split_at_checked(blake3::OUT_LEN)?;
    (seal_of(sources, body) == *seal).then(|| serde_json::from_slice(body).ok())?
}

pub fn save(project: &Project, sources: &Hash, entries: &[Entry]) -> Result<()> {
    let body = json::text(&entries)?;
    let seal = seal_of(sources, body.as_bytes());
    project.state_folder("")?;
    files::replace(&path(project), &[seal.as_bytes(), body.as_bytes()].concat())
}

fn seal_of(sources: &Hash, body: &[u8]) -> Hash {
    blake3::Hasher::new_keyed(sources.as_bytes()).update(FORMAT).update(body).finalize()
}

fn path(project: &Project) -> PathBuf {
    project.path(Project::STATE).join(FILE)
}
