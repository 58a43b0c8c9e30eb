//! Which paths a sandboxed program may reach. `process::confine` has the kernel hold it to them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::instance::UpstreamInstance;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::config::upstream::Sandbox;
use crate::store::vault;
use crate::system::process::confine::Confinement;

/// Programs, their libraries, and the public settings that they read. Not all of `/usr` or `/etc`:
/// projects and secrets are kept there too.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store",
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/share",
    "/usr/local/bin", "/usr/local/lib", "/usr/local/libexec", "/usr/local/share",
    "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/gitconfig",
    "/etc/hosts", "/etc/resolv.conf", "/etc/gai.conf", "/etc/mime.types",
    "/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
    "/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu",
];

/// `path` is the program's own `PATH`.
pub fn confinement(
    instance: &UpstreamInstance,
    sandbox: &Sandbox,
    program: &Path,
    path: Option<&OsStr>,
) -> Result<Confinement> {
    let project = instance.project();
    project.state_folder("")?;
    let real = |paths: &[PathBuf]| {
        Vec::from_iter(paths.iter().filter_map(|path| project.path(path).canonicalize().ok()))
    };
    // Each may be a link to somewhere else.
    let secret =
        real(&[Project::STATE.into(), vault::key_file(), Path::new(Project::STATE).join("animus.db")]);
    let settings = real(&[Project::FOLDER, Project::GATE_CONFIG, Project::POLICIES].map(PathBuf::from));
    let touches = |guarded: &[PathBuf], path: &Path| {
        guarded.iter().any(|it| it.starts_with(path) || path.starts_with(it))
    };

    let listed = |path: &PathBuf, is_written: bool| {
        let found = project.path(path).canonicalize().map_err(Error::io("find the sandbox's path", path))?;
        let fault = match () {
            () if touches(&secret, &found) => "holds the state folder or the key, or is among them",
            () if is_written && touches(&settings, &found) => {
                "would let it change the gateway's settings or policies"
            }
            () => return Ok(found),
        };
        Err(Error::unavailable(format!("the sandbox's path {} {fault}", path.display())))
    };
    let system = SYSTEM.iter().map(PathBuf::from).filter(|path| path.exists());
    let mut read = system
        .chain(sandbox.read.iter().cloned())
        .map(|path| listed(&path, false))
        .collect::<Result<Vec<_>>>()?;
    let mut write = sandbox.write.iter().map(|path| listed(path, true)).collect::<Result<Vec<_>>>()?;

    let folders =
        path.into_iter().flat_map(std::env::split_paths).chain(program.parent().map(Path::to_owned));
    let installed: Vec<_> =
        folders.flat_map(|folder| installation(&folder)).chain([program.to_owned()]).collect();
    read.extend(real(&installed).into_iter().filter(|path| !touches(&secret, path)));
    write.extend(
        instance.upstream.has_folder().then(|| instance.folder()).into_iter().chain(["/dev/null".into()]),
    );
    Ok(Confinement { read, write, network: sandbox.network })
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
