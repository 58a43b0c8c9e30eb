//! A confinement as bubblewrap's mounts and namespaces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{Access, Confinement, FileRules, Network};

/// Not `PATH`, where a confined program could put a `bwrap` of its own.
const PLACES: [&str; 3] = ["/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];
/// From its own user namespace, a program can read no outside process's memory or environment.
const ALWAYS: [&str; 3] = ["--unshare-user", "--cap-drop", "ALL"];

/// No device can be opened through a read-only mount.
const NULL: &str = "/dev/null";

enum Mount {
    Bind(Access),
    /// A folder that holds only what is mounted in it.
    Empty,
    /// A file that cannot be opened, mounted from this path.
    Unreadable(PathBuf),
    Link(PathBuf),
    /// A new `/proc`, `/dev` or writable folder, by bubblewrap's flag for it.
    Private(&'static str),
}

fn installed() -> Option<&'static Path> {
    PLACES.into_iter().map(Path::new).find(|path| path.is_file())
}

/// What is wrong where it is not [`usable`], and the command that fixes that.
pub fn how_to_get_it() -> &'static str {
    match installed() {
        None => "no bubblewrap. Install that: `sudo apt install bubblewrap`",
        Some(_) => {
            "a bubblewrap that is older than 0.5 or may not make namespaces. Allow those: on Ubuntu with \
             `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, elsewhere with `sudo sysctl \
             user.max_user_namespaces=15000`"
        }
    }
}

/// Containers and AppArmor often refuse what it needs, so it is tried once.
pub fn usable() -> Option<&'static Path> {
    static USABLE: LazyLock<Option<&Path>> = LazyLock::new(|| {
        let bwrap = installed()?;
        let mut trial = Command::new(bwrap);
        trial.args(ALWAYS).args(["--unshare-pid", "--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc"]);
        trial.args(["--perms", "0555", "--tmpfs", "/dev"]).arg(bwrap).arg("--version");
        trial.env_clear().stdin(Stdio::null()).output().ok()?.status.success().then_some(bwrap)
    });
    *USABLE
}

/// The command to which the program and its arguments can be added.
pub fn command(bwrap: &Path, confinement: &Confinement, folder: &Path) -> Command {
    let mut command = Command::new(bwrap);
    command.args(ALWAYS);
    let mut mounts = mounts(&confinement.files);
    if confinement.network != Network::Unrestricted {
        command.args(["--unshare-pid", "--unshare-ipc"]);
        mounts.retain(|path, _| !path.starts_with("/proc"));
        mounts.insert("/proc".into(), Mount::Private("--proc"));
        mounts.entry("/dev".into()).or_insert(Mount::Private("--dev"));
    }
    if matches!(confinement.network, Network::Internet | Network::Off) {
        // It would be the terminal of whoever started the gateway.
        mounts.insert("/dev/tty".into(), Mount::Unreadable(NULL.into()));
    }
    command.args(match confinement.network {
        Network::Unrestricted | Network::Internet => &[][..],
        Network::Off => &["--unshare-net"],
        Network::Private => &["--unshare-net", "--new-session", "--die-with-parent"],
    });
    let places = Vec::from_iter(mounts.keys().map(|path| confinement.files.seen_as(path)));
    for ((path, mount), place) in mounts.iter().zip(&places) {
        match mount {
            Mount::Bind(Access::Write) => command.arg("--dev-bind-try").arg(path),
            Mount::Bind(_) => command.arg("--ro-bind").arg(path),
            // If its files read as absent and not as refused, `git add .` would stage their removal.
            Mount::Empty if !places.iter().any(|other| other != path && other.starts_with(path)) => {
                command.args(["--perms", "0444", "--tmpfs"])
            }
            Mount::Empty => command.arg("--tmpfs"),
            Mount::Unreadable(cover) => command.arg("--ro-bind").arg(cover),
            Mount::Link(target) => command.arg("--symlink").arg(target),
            Mount::Private(flag) => command.arg(flag),
        }
        .arg(place);
    }
    command.arg("--dir").arg(folder).arg("--chdir").arg(folder);
    let empty = mounts.iter().filter(|(_, mount)| matches!(mount, Mount::Empty)).map(|(path, _)| &**path);
    for path in empty.chain(Some(Path::new("/")).filter(|root| !mounts.contains_key(*root))) {
        command.arg("--remount-ro").arg(path);
    }
    command.arg("--");
    command
}

/// In the order in which they are mounted: each folder before what is in it.
fn mounts(files: &FileRules) -> BTreeMap<PathBuf, Mount> {
    let (mut mounts, mut frozen) = (BTreeMap::new(), Vec::new());
    let is_writable_folder = |path: &&Path| files.access(path) == Access::Write && path.is_dir();
    for (path, &access) in files.rules.iter().filter(|(path, access)| **access != files.access_around(path)) {
        // A mount point cannot be renamed, so the path cannot be moved away and made anew.
        for above in path.ancestors().skip(1).filter(is_writable_folder) {
            mounts.entry(above.to_owned()).or_insert(Mount::Bind(Access::Write));
        }
        let mount = match access {
            Access::Read | Access::Write => Mount::Bind(access),
            // Nothing can be mounted on these, so their folder keeps the names that it has.
            Access::Hidden if path.is_symlink() || !path.exists() => {
                frozen
                    .extend(path.ancestors().skip(1).find(|above| above.is_dir()).filter(is_writable_folder));
                continue;
            }
            Access::Hidden if path.is_dir() => Mount::Empty,
            Access::Hidden => {
                Mount::Unreadable(files.covers.get(path).cloned().unwrap_or_else(|| NULL.into()))
            }
        };
        mounts.insert(path.clone(), mount);
    }
    for folder in frozen {
        mounts.insert(folder.to_owned(), Mount::Bind(Access::Read));
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for entry in entries.filter(|entry| !entry.is_symlink()) {
            mounts.entry(entry).or_insert(Mount::Bind(Access::Write));
        }
    }
    // The folders on the way from a scratch folder to a mount are mounts too, so none can be moved away.
    let is_scratch = |path: &&Path| {
        files.access(path) == Access::Hidden && files.scratch.iter().any(|scratch| path.starts_with(scratch))
    };
    let on_the_way = mounts.keys().flat_map(|path| path.ancestors().skip(1)).filter(is_scratch);
    let is_in_a_mount = |path: &Path| {
        let mut below_scratch = path.ancestors().take_while(|step| !files.scratch.contains(*step));
        below_scratch.any(|step| mounts.contains_key(step))
    };
    let pinned = Vec::from_iter(on_the_way.filter(|path| !is_in_a_mount(path)).map(Path::to_owned));
    let scratch = files.scratch.iter().filter(|path| files.access(path) == Access::Hidden).cloned();
    mounts.extend(pinned.into_iter().chain(scratch).map(|path| (path, Mount::Private("--tmpfs"))));
    let unseen = files.links.iter().filter(|link| files.access_around(link) == Access::Hidden);
    mounts.extend(unseen.filter_map(|link| Some((link.clone(), Mount::Link(link.read_link().ok()?)))));
    mounts
}
