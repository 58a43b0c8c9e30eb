//! The files by which an agent could have a program run outside its sandbox: git's hooks and
//! settings, and those of every client.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::base::error::{Error, Result};
use crate::base::files::{PLACEHOLDER_MODE, is_placeholder};
use crate::model::config::Project;
use crate::system::process::confine::{Access, FileRules, real_path};
use crate::system::process::protect::{self, Protection, git};

/// A planted `.animus` would be the project of the next run here.
#[rustfmt::skip]
const OF_CLIENTS: [&str; 11] = [
    Project::FOLDER, ".claude", ".mcp.json", ".codex", ".gemini", ".cursor", ".vscode", ".zed",
    ".opencode", "opencode.json", "opencode.jsonc",
];
/// In a git folder, each with what stands for it if it is absent. `commondir` says where the rest are.
const OF_GIT: [(&str, Absent); 4] = [
    ("hooks", Absent::Folder),
    ("config", Absent::File("")),
    ("config.worktree", Absent::File("")),
    ("commondir", Absent::File(".")),
];

#[derive(Clone, Copy)]
enum Absent {
    /// An empty one, which git does not list.
    Folder,
    File(&'static str),
}

/// Only what exists can be mounted read-only. Each run that needs it holds a shared lock, and the
/// last one removes it.
pub struct Placeholder(PathBuf, File);

/// Protects those in the working folder, and those of git in the other folders that may be written.
pub fn protect(
    folder: &Path,
    others: &[PathBuf],
    protection: &mut Protection,
    files: &mut FileRules,
) -> Result<Vec<Placeholder>> {
    let mut wanted = Vec::from_iter(OF_CLIENTS.map(|name| (folder.join(name), Absent::Folder)));
    let (mut found, mut sockets) = (Vec::new(), Vec::new());
    let mut repositories =
        Vec::from_iter(others.iter().flat_map(|it| [real_path(it), real_path(it).join(".git")]));
    for entry in protect::walk(folder, files) {
        let (name, kind) = (entry.file_name(), entry.file_type());
        if name == ".git" && kind.is_dir() {
            repositories.push(entry.into_path());
        } else if name == ".git" || OF_CLIENTS.iter().any(|own| name == *own) {
            found.push(entry.into_path());
        } else if !(kind.is_dir() || kind.is_file())
            && entry.path().symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
        {
            sockets.push(entry.into_path());
        }
    }
    if !is_git_folder(&folder.join(".git")) || folder.join(".git").is_symlink() {
        wanted.push((folder.join(".git"), Absent::Folder));
    }
    for git_folder in repositories.iter().filter(|it| is_git_folder(it)).flat_map(|it| with_submodules(it)) {
        wanted.extend(OF_GIT.map(|(name, absent)| (git_folder.join(name), absent)));
        let entries = git_folder.read_dir().into_iter().flatten().flatten();
        sockets
            .extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_socket())).map(|it| it.path()));
    }
    wanted.extend(named_by_git_settings(folder));

    let mut placeholders = Vec::new();
    for (path, absent) in wanted {
        if path.is_symlink() && path.parent().is_some_and(|it| files.access(&real_path(it)) == Access::Write)
        {
            return Err(Error::invalid(format!(
                "{} is a symbolic link, which the agent could point elsewhere; put what it names in its place",
                path.display()
            )));
        }
        if files.access(&real_path(&path)) == Access::Write {
            placeholders.extend(Placeholder::if_absent(&path, absent).map_err(Error::io("create", &path))?);
            protection.keep_read_only(&path, files);
        }
    }
    found.iter().for_each(|path| protection.keep_read_only(path, files));
    sockets.iter().try_for_each(|socket| protection.hide(socket, files))?;
    Ok(placeholders)
}

fn is_git_folder(path: &Path) -> bool {
    path.join("HEAD").is_file() && (path.join("objects").is_dir() || path.join("commondir").is_file())
}

/// And with its linked worktrees.
fn with_submodules(git_folder: &Path) -> Vec<PathBuf> {
    let inner = ["modules", "worktrees"].into_iter().flat_map(|name| {
        let walk = WalkDir::new(git_folder.join(name)).into_iter();
        walk.filter_entry(|it| it.file_type().is_dir() && !it.path().parent().is_some_and(is_git_folder))
            .flatten()
    });
    let inner = inner.filter(|it| is_git_folder(it.path())).flat_map(|it| with_submodules(it.path()));
    inner.chain([git_folder.to_owned()]).collect()
}

/// The folder of hooks that they name, and the files that they include.
fn named_by_git_settings(folder: &Path) -> Vec<(PathBuf, Absent)> {
    let hooks = git::ask(folder, &["config", "-z", "--path", "core.hooksPath"]);
    // Husky's hooks in `.husky/_` run the scripts beside that folder.
    let hooks = hooks.into_iter().map(|path| folder.join(path)).map(|path| match path.parent() {
        Some(parent) if path.ends_with(".husky/_") => (parent.to_owned(), Absent::Folder),
        _ => (path, Absent::Folder),
    });
    let includes = ["config", "-z", "--path", "--show-origin", "--get-regexp", r"^include(if\..*)?\.path$"];
    let includes = git::ask(folder, &includes);
    let includes = includes.chunks_exact(2).filter_map(|pair| {
        let (origin, (_, path)) =
            (pair[0].to_str()?.strip_prefix("file:")?, pair[1].to_str()?.split_once('\n')?);
        Some((folder.join(origin).parent()?.join(path), Absent::File("")))
    });
    hooks.chain(includes).collect()
}

impl Placeholder {
    fn if_absent(path: &Path, absent: Absent) -> io::Result<Option<Self>> {
        let made = match absent {
            Absent::Folder => {
                std::fs::create_dir_all(path.parent().unwrap_or(path)).and(std::fs::create_dir(path))
            }
            Absent::File(text) => File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())),
        };
        match made {
            Ok(()) => std::fs::set_permissions(path, Permissions::from_mode(PLACEHOLDER_MODE))?,
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if !is_placeholder(path) => return Ok(None),
            Err(_) => {}
        }
        let lock = File::open(path)?;
        lock.lock_shared().map(|()| Some(Self(path.to_owned(), lock)))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        let Self(path, lock) = self;
        // The person may have written to it meanwhile.
        let is_unused = is_placeholder(path) && path.metadata().is_ok_and(|it| it.is_dir() || it.len() <= 1);
        if lock.try_lock().is_ok() && is_unused {
            let _ = std::fs::remove_dir(&path).or_else(|_| std::fs::remove_file(&path));
        }
    }
}
