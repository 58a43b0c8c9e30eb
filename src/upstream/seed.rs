//! A partition's folder, which starts empty or as a copy of the upstream's `seed`.

use std::fs;
use std::path::Path;

use super::instance::UpstreamInstance;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::records::holder::Holder;

pub async fn prepare_folder(instance: &UpstreamInstance) -> Result<()> {
    if let Some((tenant, name)) = instance.folder_tenant.as_ref().zip(instance.key.file_name()) {
        let members = Holder::members_folder(tenant);
        fs::write(instance.project().state_folder(&members)?.join(name), "")
            .map_err(Error::io("write", &members))?;
    }
    if !instance.upstream.has_folder() || instance.folder().exists() {
        return Ok(());
    }
    let Some(seed) = instance.upstream.program().and_then(|program| program.seed.clone()) else {
        return instance.project().state_folder(&instance.key).map(drop);
    };
    let instance = instance.clone();
    tokio::task::spawn_blocking(move || plant(&instance, &seed)).await.map_err(Error::internal)?
}

/// The folder appears whole or not at all.
fn plant(instance: &UpstreamInstance, shown: &Path) -> Result<()> {
    let project = instance.project();
    let beside = project.state_folder(instance.key.parent().unwrap_or(&instance.key))?;
    let real = |path: &Path| project.path(path).canonicalize().map_err(Error::io("read", path));
    let (seed, state) = (real(shown)?, real(Project::STATE.as_ref())?);
    if !seed.is_dir() || state.starts_with(&seed) || seed.starts_with(&state) {
        return Err(Error::unavailable(format!("`seed` must be a folder apart from {}", Project::STATE)));
    }
    let draft = tempfile::tempdir_in(beside).map_err(Error::io("copy", shown))?;
    copy(&seed, draft.path()).map_err(Error::io("copy", shown))?;
    match fs::rename(draft.path(), instance.folder()) {
        // Another process was first.
        Err(_) if instance.folder().exists() => Ok(()),
        renamed => renamed.map_err(Error::io("copy", shown)),
    }
}

/// A link stays a link.
fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, from, to) = (entry.file_type()?, entry.path(), to.join(entry.file_name()));
        if kind.is_dir() {
            fs::create_dir(&to).and_then(|()| copy(&from, &to))?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(from.read_link()?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
