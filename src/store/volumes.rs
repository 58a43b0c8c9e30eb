//! Whether this replica sees the same folders as the others.
//!
//! The first to need a folder writes a random id into it and into the database. A replica that finds
//! another id there, or none, has a folder of its own, where it would see none of the others' files.

use std::path::Path;

use super::values::params;
use super::{Lock, Store};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::config::Project;

const FILE: &str = ".volume";

#[derive(Debug, Clone, Copy)]
pub enum Volume {
    /// Work folders and upstreams' folders.
    State,
    /// The managed workflow config.
    Settings,
}

impl Volume {
    fn folder(self) -> &'static str {
        match self {
            Self::State => Project::STATE,
            Self::Settings => Project::FOLDER,
        }
    }
}

impl Store {
    /// For a call that keeps something in the folder.
    pub fn use_volume(&self, volume: Volume) -> Result<()> {
        if self.is_postgres() && self.volume_id(volume)?.is_none() {
            self.change(Lock::Rows, |transaction| {
                let (project, id) = (&self.pool.project, uuid::Uuid::now_v7().to_string());
                let claim = "INSERT INTO volumes (folder, id) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
                if transaction.count_changed(claim, params![volume.folder(), id])? == 0 {
                    return Ok(());
                }
                project.state_folder("")?;
                files::replace(&project.path(volume.folder()).join(FILE), format!("{id}\n").as_bytes())
            })?;
        }
        self.check_volume(volume)
    }

    /// For a call that only reads what any replica may have kept there.
    pub fn check_volume(&self, volume: Volume) -> Result<()> {
        let Some(id) = self.volume_id(volume)? else { return Ok(()) };
        let file = Path::new(volume.folder()).join(FILE);
        if self.pool.project.read(&file)?.is_some_and(|found| found.trim() == id) {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "this call needs the folder {}, and this replica does not share it with the others: mount their \
             volume there. If it was replaced on purpose, write {id} into {}",
            volume.folder(),
            file.display()
        )))
    }

    fn volume_id(&self, volume: Volume) -> Result<Option<String>> {
        if !self.is_postgres() {
            return Ok(None);
        }
        self.read()?.scalar("SELECT id FROM volumes WHERE folder = ?1", params![volume.folder()])
    }
}
