//! Remembers what has validated, so that a process does not do that again: the index of the latest set
//! of files, and each policy by itself. Policies themselves always come from the files.

use std::path::Path;

use blake3::Hash;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::Result;
use crate::base::{files, json};
use crate::model::config::Project;

pub const INDEX: &str = "policy-index";
pub const VALIDATED: &str = "policy-hashes";
/// Raise it when an entry comes to mean something else, so that older files count as stale.
const FORMAT: &[u8] = b"3";

/// What was made from exactly these sources. A file that is stale or damaged is none.
pub fn load<T: DeserializeOwned>(project: &Project, file: &str, sources: &Hash) -> Option<T> {
    let bytes = std::fs::read(project.path(Path::new(Project::STATE).join(file))).ok()?;
    let (seal, body) = bytes.split_at_checked(blake3::OUT_LEN)?;
    (seal_of(sources, body) == *seal).then(|| serde_json::from_slice(body).ok())?
}

pub fn save(project: &Project, file: &str, sources: &Hash, made: &impl Serialize) -> Result<()> {
    let body = json::text(made)?;
    let seal = seal_of(sources, body.as_bytes());
    files::replace(&project.state_folder("")?.join(file), &[seal.as_bytes(), body.as_bytes()].concat())
}

fn seal_of(sources: &Hash, body: &[u8]) -> Hash {
    blake3::Hasher::new_keyed(sources.as_bytes()).update(FORMAT).update(body).finalize()
}
