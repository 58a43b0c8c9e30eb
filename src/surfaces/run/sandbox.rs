//! What a run's program can reach, and the command that starts it so.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::control_files::{self, Placeholder};
use super::{Run, inside};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::Gate;

use crate::model::config::protect::Protect;
use crate::model::config::run::RunConfig;
use crate::model::config::{GateConfig, Project};
use crate::surfaces::agents::{Client, Setup};
use crate::surfaces::socket::GateSocket;
use crate::system::process::confine::{Access, Confinement, FileRules, HiddenNames, Network, real_path};
use crate::system::process::gateway_files::GatewayFiles;
use crate::system::process::locate;
use crate::system::process::protect::{self, Protection, git};

const SYSTEM: [&str; 11] =
    ["/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/opt", "/etc", "/sys", "/nix/store", "/snap"];
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
#[rustfmt::skip]
const INHERITED: [&str; 14] = [
    "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LC_ALL", "LC_CTYPE",
    "TERM", "TERM_PROGRAM", "COLORTERM", "NO_COLOR", "EDITOR", "PAGER",
];
const HIDDEN_BY_DEFAULT: &str = ".env*";
/// Where a run finds its sockets and its copy of the client's state.
const OWN_FOLDERS: &str = "/run/animus";

pub struct Sandbox {
    pub command: Command,
    /// Where the process inside connects, once.
    pub control: tokio::net::UnixListener,
    pub protection: Protection,
    /// These must outlive the program.
    pub _kept: (TempDir, Vec<Placeholder>),
}

impl Sandbox {
    pub fn prepare(gate: &Gate, config: &GateConfig, run: &Run<'_>, socket: &GateSocket) -> Result<Self> {
        let (project, animus, home) = (gate.project(), real_path(gate.program()), protect::home()?);
        let program = locate(&Project::at(run.folder)?, run.program)?;
        let gateway = GatewayFiles::find(project)?;
        if real_path(&home).starts_with(run.folder) || gateway.contains(run.folder) {
            return Err(Error::invalid(format!(
                "an agent cannot be given all of {}; run it in the folder that it is to work on",
                run.folder.display()
            )));
        }
        let mut files = system(&home);
        installation(project, &program).iter().for_each(|path| files.allow(path, Access::Read));
        files.allow(run.folder, Access::Write);
        let written = allow_listed(project, &config.run, &mut files)?;
        gateway.protect(&mut files);
        files.show_elsewhere(&project.path(Project::STATE), OWN_FOLDERS.as_ref());

        let hide = config.protect.hide.clone().unwrap_or(vec![HIDDEN_BY_DEFAULT.parse()?]);
        let settings = Protect { hide: Some(hide), ..config.protect.clone() };
        let mut protection = Protection::new(project, &settings, run.folder, &mut files)?;
        let placeholders = control_files::protect(run.folder, &written, &mut protection, &mut files)?;

        let fixed = TempDir::new_in(project.state_folder("run-settings")?).map_err(unwritable)?;
        let (control, control_path) = inside::listen(fixed.path()).map_err(unwritable)?;
        files.allow(fixed.path(), Access::Read);
        socket.allow(&mut files);

        let mut variables = inherited(&config.run, &animus, run.folder)?;
        variables.extend(protection.git_variables(&mut files)?);
        let (name, value) = socket.variable(&files);
        let mut arguments = run.arguments.clone();
        if let Some(client) = Client::of_program(run.program) {
            let state = state_folder(project, run)?;
            let prepared = client.prepare(&Setup {
                home: &home,
                state: &state,
                state_inside: &files.seen_as(&state),
                folder: run.folder,
                animus: &animus,
            })?;
            files.allow(&state, Access::Write);
            prepared.read_only.iter().for_each(|path| protection.keep_read_only(path, &mut files));
            variables.extend(prepared.variables);
            arguments.splice(..0, prepared.arguments);
        }

        let plan = inside::Plan::new(files.seen_as(&control_path), &config.run.local);
        let confinement = Confinement { files, hidden_names: HiddenNames::Secret, network: Network::Private };
        let mut command = confinement.command(Ok(animus.clone()), &animus, run.folder)?;
        command.args([inside::COMMAND, &json::text(&plan)?]).arg(program).args(arguments);
        command.env_clear().envs(variables).env(name, value);
        Ok(Self { command, control, protection, _kept: (fixed, placeholders) })
    }
}

fn system(home: &Path) -> FileRules {
    let mut files = FileRules::default();
    SYSTEM.iter().for_each(|path| files.allow(path.as_ref(), Access::Read));
    // What only its owner or group may read is no part of the system. Root would be that owner.
    let mut settings = WalkDir::new("/etc").into_iter();
    while let Some(entry) = settings.next() {
        let Ok(entry) = entry else { continue };
        if entry.path().symlink_metadata().is_ok_and(|found| found.mode() & 0o004 == 0) {
            files.hide(entry.path());
            if entry.file_type().is_dir() {
                settings.skip_current_dir();
            }
        }
    }
    TEMPORARY.map(Path::new).iter().chain([&home]).for_each(|path| files.replace_with_scratch(path));
    files
}

/// The program, the npm packages that it is among, and its interpreter with that one's libraries.
fn installation(project: &Project, program: &Path) -> Vec<PathBuf> {
    let real = real_path(program);
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let mut paths = Vec::from_iter(packages.into_iter().chain([program]).map(Path::to_owned));
    let mut start = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let mut words =
        start.lines().take(1).filter_map(|line| line.strip_prefix("#!")).flat_map(str::split_whitespace);
    let named = words.find(|word| !word.ends_with("/env") && !word.starts_with('-'));
    if let Some(interpreter) = named.and_then(|name| locate(project, name.as_ref()).ok()) {
        for file in [real_path(&interpreter), interpreter] {
            let prefix = file.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
            paths.extend(
                prefix.into_iter().flat_map(|it| ["bin", "lib", "pyvenv.cfg"].map(|name| it.join(name))),
            );
            paths.push(file);
        }
    }
    paths
}

/// Gives the paths that may be written.
fn allow_listed(project: &Project, config: &RunConfig, files: &mut FileRules) -> Result<Vec<PathBuf>> {
    let resolved = |listed: &[PathBuf]| {
        listed.iter().map(|path| protect::from_home(path, project.root())).collect::<Result<Vec<_>>>()
    };
    let (read, written) = (resolved(&config.read)?, resolved(&config.write)?);
    read.iter().for_each(|path| files.allow(path, Access::Read));
    written.iter().for_each(|path| files.allow(path, Access::Write));
    Ok(written)
}

fn inherited(config: &RunConfig, animus: &Path, folder: &Path) -> Result<Vec<(OsString, OsString)>> {
    let names = INHERITED.into_iter().chain(config.pass_env.iter().map(|name| &**name));
    let mut variables = Vec::from_iter(names.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = animus.parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
    variables.push(("PATH".into(), std::env::join_paths(path).map_err(Error::invalid)?));
    // The rest of the person's git settings may hold credentials.
    for (key, part) in [("user.name", "NAME"), ("user.email", "EMAIL")] {
        for value in git::ask(folder, &["config", "-z", key]) {
            variables.extend(
                ["AUTHOR", "COMMITTER"].map(|role| (format!("GIT_{role}_{part}").into(), value.clone())),
            );
        }
    }
    Ok(variables)
}

/// One for each account, client and working folder.
fn state_folder(project: &Project, run: &Run<'_>) -> Result<PathBuf> {
    let owner = run.agent.account().map(|account| account.key());
    let name =
        blake3::hash(format!("{:?}", (owner, run.program.file_name(), run.folder)).as_bytes()).to_hex();
    project.state_folder(Path::new("runs").join(&name[..32]))
}

fn unwritable(error: std::io::Error) -> Error {
    Error::io("write", Project::STATE.as_ref())(error)
}
