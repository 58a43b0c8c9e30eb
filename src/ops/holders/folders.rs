//! The folders of an account or a tenant: its workflows', and its own for each upstream.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::config::Project;
use crate::model::identity::Account;
use crate::model::records::holder::Holder;
use crate::ops::runner::folders;
use crate::store::AuditFilter;

/// Each with a name for an archive. An upstream that has left the settings still has its folders.
pub fn find(gate: &Gate, holder: &Holder, audited: AuditFilter<'_>) -> Result<Vec<(PathBuf, PathBuf)>> {
    let (project, store) = (gate.project(), gate.store().read()?);
    let state = project.path(Project::STATE);
    let mut found = Vec::new();
    for workflow in store.workflows_of(holder)? {
        let folder = folders::existing(project, &workflow.id);
        found.extend(folder.map(|folder| (Path::new("work").join(&*workflow.id), folder)));
    }
    let mut names = BTreeSet::<OsString>::new();
    match holder {
        Holder::Account(account) => names.extend([account.folder_name().into()]),
        Holder::Tenant(tenant) => {
            names.insert(Account::folder_name_of_tenant(tenant).into());
            names.extend(entries(&state.join(Holder::members_folder(tenant)))?);
            // A folder that has not been used since store format 1 is not listed there.
            store.each_audit(audited, |record, _| {
                names.extend(record.entry.identity.account().map(|account| account.folder_name().into()));
                Ok(())
            })?;
        }
    }
    for upstream in entries(&state.join("upstreams"))? {
        let own = names.iter().map(|name| Path::new("upstreams").join(&upstream).join(name));
        found.extend(
            own.map(|name| (name.clone(), state.join(name)))
                .filter(|(_, path)| folders::is_inside(project, path)),
        );
    }
    Ok(found)
}

/// Gives how many there were.
pub fn remove(gate: &Gate, holder: &Holder, audited: AuditFilter<'_>) -> Result<usize> {
    let found = find(gate, holder, audited)?;
    let members =
        if let Holder::Tenant(tenant) = holder { Some(Holder::members_folder(tenant)) } else { None };
    let members = members.map(|name| (name.clone(), gate.project().path(Project::STATE).join(name)));
    for (name, path) in found.iter().chain(&members) {
        match std::fs::remove_dir_all(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::io("remove", name)(error));
            }
            _ => {}
        }
    }
    Ok(found.len())
}

fn entries(folder: &Path) -> Result<Vec<OsString>> {
    match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .map_err(Error::io("read", folder)),
    }
}
