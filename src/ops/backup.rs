//! Copies the store while it is in use.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::Declaration;
use crate::error::{Error, Result};
use crate::gate::{Authorized, Operation, Registry, Whole, WriteCx};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Backup>()
}

struct Backup;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BackupInput {
    /// The file to make. It must not exist.
    file: PathBuf,
}

#[derive(Serialize, JsonSchema)]
struct Copied {
    file: PathBuf,
    bytes: u64,
}

impl Operation for Backup {
    const DECLARATION: Declaration =
        Declaration::new("animus.backup", "Make a consistent copy of the store, while others go on writing.")
            .operator_only()
            .positional(&["file"]);
    type Context = WriteCx;
    type Input = BackupInput;
    type Output = Copied;
    type Target = Whole;

    fn run(cx: &mut WriteCx, call: Authorized<Self>) -> Result<Copied> {
        let input = call.into_input();
        let file = std::path::absolute(&input.file).map_err(|error| Error::invalid(error).within("file"))?;
        cx.commit_then_act(|gate| {
            let exists = || Error::conflict(format!("{} already exists", file.display()));
            let folder = file.parent().filter(|_| file.symlink_metadata().is_err()).ok_or_else(exists)?;
            // Private like the store, and under its name only once it is whole.
            let draft = tempfile::NamedTempFile::new_in(folder).map_err(Error::io("write", &file))?;
            gate.store().seal_audit()?;
            gate.store().copy_to(draft.path())?;
            let copy = draft.persist_noclobber(&file).map_err(Error::io("write", &file))?;
            let bytes =
                copy.sync_all().and_then(|()| copy.metadata()).map_err(Error::io("write", &file))?.len();
            Ok(Copied { file: file.clone(), bytes })
        })
    }

    fn text(copied: &Copied) -> Option<String> {
        Some(format!("Copied the store to {} ({} bytes).", copied.file.display(), copied.bytes))
    }
}
