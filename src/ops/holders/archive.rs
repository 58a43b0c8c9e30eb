//! The archive of an export: a file of JSON lines for each table, and the folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::folders;
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::records::holder::Holder;
use crate::store::AuditFilter;

#[derive(Serialize, JsonSchema)]
pub struct Exported {
    file: PathBuf,
    /// By table. One without any has no file.
    rows: BTreeMap<&'static str, u64>,
    folders: usize,
}

/// The file is private, and has its name only once it is whole. A link stays a link.
pub fn write(gate: &Gate, holder: &Holder, audited: AuditFilter<'_>, file: &Path) -> Result<Exported> {
    let file = std::path::absolute(file).map_err(|error| Error::invalid(error).within("file"))?;
    let beside = file.parent().filter(|_| file.symlink_metadata().is_err());
    let beside = beside.ok_or_else(|| Error::conflict(format!("{} already exists", file.display())))?;
    // A tar header comes before its file and holds the length, so each table is written out first.
    let mut tables = BTreeMap::<&'static str, (BufWriter<File>, u64)>::new();
    let mut add = |table, row: Value| {
        let mut write = || -> std::io::Result<()> {
            let (lines, count) = match tables.entry(table) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                new => new.or_insert((BufWriter::new(tempfile::tempfile_in(beside)?), 0)),
            };
            *count += 1;
            writeln!(lines, "{row}")
        };
        write().map_err(Error::io("write", &file))
    };
    let snapshot = gate.store().read()?;
    snapshot.each_holding(holder, |table, row| add(table, row.into()))?;
    snapshot.each_audit(audited, |record, requests| {
        add("audit", json!({"record": record, "requests": requests}))
    })?;
    drop(snapshot);

    let (rows, folders) = (
        tables.iter().map(|(table, (_, count))| (*table, *count)).collect(),
        folders::find(gate, holder, audited)?,
    );
    let pack = || -> std::io::Result<()> {
        let draft = tempfile::NamedTempFile::new_in(beside)?;
        let mut archive = tar::Builder::new(BufWriter::new(draft.as_file()));
        archive.follow_symlinks(false);
        for (table, (lines, _)) in tables {
            let mut lines = lines.into_inner()?;
            lines.rewind()?;
            archive.append_file(format!("store/{table}.jsonl"), &mut lines)?;
        }
        for (name, folder) in &folders {
            for entry in walkdir::WalkDir::new(folder).follow_root_links(false) {
                let entry = entry?;
                let (kind, inner) =
                    (entry.file_type(), entry.path().strip_prefix(folder).unwrap_or(Path::new("")));
                if kind.is_file() || kind.is_dir() || kind.is_symlink() {
                    archive.append_path_with_name(entry.path(), name.join(inner))?;
                }
            }
        }
        archive.into_inner()?.into_inner()?.sync_all()?;
        Ok(draft.persist_noclobber(&file).map(drop)?)
    };
    pack().map_err(Error::io("write", &file))?;
    Ok(Exported { folders: folders.len(), file, rows })
}
