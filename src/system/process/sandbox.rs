//! What a local server or a phase may reach. `confine` has the kernel hold it to that.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::confine::{Access, Confinement, Enforcer, FileRules, Network, real_path};
use super::gateway_files::GatewayFiles;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::config::upstream::Sandbox;

/// Programs, their libraries, and the public settings that they read. Not all of `/usr` or `/etc`:
/// projects and secrets are kept there too.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/share",
    "/usr/local/bin", "/usr/local/lib", "/usr/local/libexec", "/usr/local/share",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime",
    "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/gitconfig",
    "/etc/hosts", "/etc/resolv.conf", "/etc/gai.conf", "/etc/mime.types",
    "/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
    "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu",
];
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

/// A program that the settings name.
pub struct LocalProgram<'a> {
    pub project: &'a Project,
    /// Where it was found.
    pub file: &'a Path,
    /// The programs and scripts that it is made of.
    pub own: Vec<PathBuf>,
    /// Its own `PATH`.
    pub path: Option<&'a OsStr>,
    /// Without one, it is kept only from the gateway's files.
    pub sandbox: Option<&'a Sandbox>,
}

impl LocalProgram<'_> {
    /// Its own folder, which is among the gateway's files, is for the caller to allow.
    pub fn confinement(&self) -> Result<Confinement> {
        let &Self { project, file, ref own, path, sandbox } = self;
        let mut gateway = GatewayFiles::find(project)?;
        let mut files = FileRules::default();
        let network = match sandbox {
            None => {
                files.allow("/".as_ref(), Access::Write);
                Network::Unrestricted
            }
            Some(sandbox) => {
                let on_path = path.into_iter().flat_map(std::env::split_paths);
                let installed =
                    on_path.chain(file.parent().map(Path::to_owned)).flat_map(|it| installation(&it));
                let read = SYSTEM.iter().map(PathBuf::from).chain(installed).chain([file.to_owned()]);
                read.for_each(|path| files.allow(&path, Access::Read));
                DEVICES.iter().for_each(|device| files.allow(device.as_ref(), Access::Write));
                for (listed, access) in [(&sandbox.read, Access::Read), (&sandbox.write, Access::Write)] {
                    for path in listed {
                        files.allow(&checked(project, &gateway, path)?, access);
                    }
                }
                if sandbox.network { Network::Internet } else { Network::Off }
            }
        };

        gateway.programs.extend(own.iter().cloned());
        // npm's servers keep their data beside their script, and Landlock lets nothing be made beside
        // a file that it protects.
        let script = real_path(file);
        if Enforcer::of_this_machine() == Enforcer::Landlock
            && script.iter().any(|name| name == "node_modules")
        {
            gateway.programs.retain(|other| real_path(other) != script);
        }
        gateway.protect(&mut files);
        // It may be kept in `.animus`. A link from elsewhere could have been put there to lead to a secret.
        for kept in
            own.iter().filter(|it| it.starts_with(project.path(Project::FOLDER)) && real_path(it) == **it)
        {
            files.allow(kept, Access::Read);
        }
        Ok(Confinement { files, hidden_names: gateway.names, network })
    }
}

fn checked(project: &Project, gateway: &GatewayFiles, listed: &Path) -> Result<PathBuf> {
    let path = project.path(listed);
    if gateway.contains(&path.canonicalize().map_err(Error::io("find the sandbox's path", listed))?) {
        let listed = listed.display();
        return Err(Error::unavailable(format!(
            "the sandbox's path {listed} is among the gateway's own files"
        )));
    }
    Ok(path)
}

/// Where the programs of this folder are installed, as npm, conda and Python's environments lay it out.
fn installation(folder: &Path) -> Vec<PathBuf> {
    match folder.parent().filter(|_| folder.is_absolute()) {
        Some(parent) if folder.ends_with("node_modules/.bin") => vec![parent.to_owned()],
        Some(parent) if folder.ends_with("bin") => {
            ["bin", "lib", "pyvenv.cfg", "ssl/openssl.cnf", "ssl/cert.pem"]
                .map(|name| parent.join(name))
                .into()
        }
        _ => Vec::new(),
    }
}
