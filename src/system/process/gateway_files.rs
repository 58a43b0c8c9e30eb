//! The gateway's own files, from which every confined program is kept.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use walkdir::WalkDir;

use super::confine::{Access, FileRules, HiddenNames, real_path};
use super::locate;
use crate::base::error::{Error, Result};
use crate::base::files::has_extension;
use crate::base::secret::Secret;
use crate::model::config::facts::FactsSource;
use crate::model::config::issuer::KeySource;
use crate::model::config::workflows::WorkflowConfig;
use crate::model::config::{GateConfig, Project};

const WORK_FOLDERS: &str = ".animus/state/work";
/// Where the gateway follows links, and how deep. Not in a program's own folder, whose links are its own.
const SEARCHED: [(&str, usize); 7] = [
    (Project::FOLDER, 1),
    (Project::STATE, 1),
    (".animus/state/upstreams", 1),
    (Project::POLICIES, usize::MAX),
    (Project::INVARIANTS, usize::MAX),
    (".animus/workflows", usize::MAX),
    (".animus/partitions", usize::MAX),
];

pub struct GatewayFiles {
    hidden: Vec<PathBuf>,
    /// Those that the settings name. They can be read, but not changed.
    pub programs: Vec<PathBuf>,
    /// Secret where some of them are the names of one owner's files.
    pub names: HiddenNames,
}

impl GatewayFiles {
    pub fn find(project: &Project) -> Result<Self> {
        project.state_folder("")?;
        let text = project.read(Project::GATE_CONFIG)?.unwrap_or_default();
        let config = GateConfig::parse(&text)?;
        let mut hidden = [&[project.path(Project::FOLDER)], project.host_files()].concat();
        for issuer in config.http.iter().flat_map(|http| &http.issuers) {
            if let Some(KeySource::File(keys)) = &issuer.jwks {
                hidden.push(project.path(keys));
            }
        }
        if let Some(FactsSource::File(facts)) = config.facts.as_ref().map(|it| &it.source) {
            hidden.push(project.path(facts));
        }
        let variables = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let secrets =
            variables.chain(["ANIMUS_SECRET_KEY", "ANIMUS_DATABASE_URL"]).filter_map(Secret::file_of);
        hidden.extend(secrets.filter_map(|file| std::path::absolute(file).ok()));
        hidden.iter().try_for_each(|path| check_has_one_name(path))?;
        for (folder, depth) in SEARCHED {
            for entry in WalkDir::new(project.path(folder)).follow_links(true).max_depth(depth) {
                // A link that leads nowhere is an error here, and its target could be made later.
                let path = entry.as_ref().map_or_else(walkdir::Error::path, |entry| Some(entry.path()));
                path.map_or(Ok(()), check_has_one_name)?;
                hidden.extend(path.filter(|path| path.is_symlink()).map(Path::to_owned));
            }
        }
        let has_owners =
            config.upstreams.values().any(|it| it.has_folder()) || project.path(WORK_FOLDERS).exists();
        let names = if has_owners { HiddenNames::Secret } else { HiddenNames::MayBeListed };
        Ok(Self { hidden, programs: named_programs(project, &config), names })
    }

    pub fn contains(&self, real: &Path) -> bool {
        self.hidden.iter().any(|hidden| real.starts_with(real_path(hidden)))
    }

    /// Takes them out of what the rules allow so far.
    pub fn protect(&self, files: &mut FileRules) {
        self.programs.iter().for_each(|program| files.protect_program(program));
        self.hidden.iter().for_each(|path| files.hide(path));
        // Root needs no capability to read a disk, or to have the kernel run a program.
        let devices = Path::new("/dev").read_dir().into_iter().flatten().flatten();
        let disks = devices.filter(|it| it.file_type().is_ok_and(|kind| kind.is_block_device()));
        for disk in disks.map(|disk| disk.path()) {
            if rustix::fs::access(&disk, rustix::fs::Access::READ_OK).is_ok() {
                files.hide(&disk);
            }
        }
        if rustix::process::geteuid().is_root() {
            ["/proc/sys", "/sys"].iter().for_each(|path| files.limit(path.as_ref(), Access::Read));
        }
    }
}

/// A command's program, and the scripts among its arguments.
pub fn program_files(project: &Project, command: &str, arguments: &[String]) -> Vec<PathBuf> {
    let is_script = |path: &PathBuf| has_extension(path, &["js", "mjs", "cjs", "ts", "py", "sh"]);
    let scripts = arguments.iter().map(|argument| project.path(argument)).filter(is_script);
    locate(project, command.as_ref()).into_iter().chain(scripts).filter(|path| path.is_file()).collect()
}

/// The keys and certificates that a `postgres://` URL names.
pub fn tls_files(url: &Secret) -> impl Iterator<Item = String> {
    let settings = url.expose().split(['?', '&']).skip(1).filter_map(|setting| setting.split_once('='));
    let files =
        settings.filter(|it| matches!(it, ("sslkey" | "sslcert" | "sslrootcert", file) if *file != "system"));
    files.map(|(_, file)| percent_decode_str(file).decode_utf8_lossy().into_owned())
}

fn named_programs(project: &Project, config: &GateConfig) -> Vec<PathBuf> {
    // Workflows whose files cannot be read run nothing, and must not stop the upstreams.
    let workflows = Vec::from_iter(WorkflowConfig::all(project).map(|config| config.merged));
    let providers = workflows.iter().flat_map(|it| it.providers.values());
    let phases = workflows.iter().flat_map(|it| it.phases.values());
    let backends = Vec::from_iter(config.subject_backends.values().map(|it| it.program()));
    let commands =
        (config.upstreams.values().filter_map(|it| it.program()).map(|it| (&it.command, &it.args)))
            .chain(backends.iter().chain(providers).map(|it| (&it.command, &it.args)))
            .chain(workflows.iter().flat_map(|it| it.mcp_servers.values()).map(|it| (&it.command, &it.args)))
            .chain(phases.flat_map(|it| &it.command).map(|it| (&it.program, &it.args)));
    let commands = BTreeSet::from_iter(commands);
    commands.into_iter().flat_map(|(command, arguments)| program_files(project, command, arguments)).collect()
}

/// The other names of a file cannot be found, so they cannot be hidden.
fn check_has_one_name(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(file) if file.is_file() && file.nlink() > 1 => Err(Error::unavailable(format!(
            "{0} has a second name (a hard link), by which a program could reach it; remove that name, \
             which `find / -xdev -samefile {0}` shows",
            path.display()
        ))),
        _ => Ok(()),
    }
}
