//! Copying the store: to a backup while it is in use, or into PostgreSQL.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::secret::Secret;
use crate::gate::{Authorized, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::store::DatabaseUrl;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Backup>()?;
    registry.add::<Migrate>()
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
    type Context = WritingCall;
    type Input = BackupInput;
    type Output = Copied;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Copied> {
        let input = call.into_input();
        let file = std::path::absolute(&input.file).map_err(|error| Error::invalid(error).within("file"))?;
        cx.commit_then_act(|gate| {
            if gate.store().is_postgres() {
                return Err(Error::conflict(
                    "the store is in PostgreSQL, so back it up with `pg_dump --format=custom`, or with the \
                     server's own continuous archiving",
                ));
            }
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

struct Migrate;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MigrateInput {
    /// The postgres:// URL of an empty database.
    #[serde(skip_serializing)]
    to: Secret,
}

#[derive(Serialize, JsonSchema)]
struct Migrated {
    /// How many rows each table has.
    tables: BTreeMap<String, u64>,
    rows: u64,
}

impl Operation for Migrate {
    const DECLARATION: Declaration = Declaration::new(
        "animus.store.migrate",
        "Copy the SQLite store into PostgreSQL, check the copy, and use only that from then on.",
    )
    .operator_only()
    .open_world();
    type Context = WritingCall;
    type Input = MigrateInput;
    type Output = Migrated;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Migrated> {
        let url = DatabaseUrl::parse(call.into_input().to.expose()).map_err(|error| error.within("to"))?;
        let tables = BTreeMap::from_iter(cx.commit_then_act(|gate| gate.store().move_to_postgres(url))?);
        Ok(Migrated { rows: tables.values().sum(), tables })
    }

    fn text(Migrated { tables, rows }: &Migrated) -> Option<String> {
        Some(format!(
            "Copied and checked {rows} rows in {} tables. From now on, set {} or give --database-url-file.",
            tables.len(),
            DatabaseUrl::VARIABLE
        ))
    }
}
