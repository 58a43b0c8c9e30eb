//! A confinement as Landlock's rules, applied to this process.
//!
//! Landlock only grants. So "all but this folder" grants each entry of the folders above it, and
//! nothing new can be made directly in those.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::seccomp::UnixSockets;
use super::{Access, Confinement, Enforcer, HiddenNames, Network, bubblewrap};
use crate::base::error::{Error, Result};

/// Linux 6.2. Before it, any file could be truncated.
const OLDEST: ABI = ABI::V3;
const LIMITS_ABSTRACT_SOCKETS: ABI = ABI::V6;
const LIMITS_NAMED_SOCKETS: ABI = ABI::V9;
const NEWEST: ABI = ABI::V10;

/// Says whether the program can be left to make Unix sockets, on this kernel.
pub fn restrict(confinement: &Confinement, enforcer: Enforcer) -> Result<UnixSockets> {
    let mut written = confinement.files.rules.iter().filter(|(_, access)| **access == Access::Write);
    let listed_socket = written.find(|(path, _)| path.metadata().is_ok_and(|it| it.file_type().is_socket()));
    let version =
        apply(confinement, enforcer).map_err(|error| Error::unavailable(error).within("Landlock"))?;
    if enforcer == Enforcer::Landlock && version < OLDEST {
        return Err(Error::unavailable(format!(
            "this machine cannot confine a program: it has no Landlock of Linux 6.2 or later, and it has {}. To \
             run the program unconfined, set `sandbox: off`",
            bubblewrap::how_to_get_it()
        )));
    }
    // Landlock lets a process with root's capabilities read any process's environment.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(|error| Error::unavailable(error).within("cannot give up capabilities"))?;

    let is_kept_from_other_sockets = enforcer == Enforcer::Bubblewrap
        && (confinement.network == Network::Off || version >= LIMITS_ABSTRACT_SOCKETS);
    match listed_socket {
        _ if confinement.network == Network::Unrestricted || version >= LIMITS_NAMED_SOCKETS => {
            Ok(UnixSockets::Allowed)
        }
        None => Ok(UnixSockets::Refused),
        Some(_) if is_kept_from_other_sockets => Ok(UnixSockets::Allowed),
        Some((socket, _)) => Err(Error::unavailable(format!(
            "this machine cannot allow the socket {} and refuse the others: that needs Linux 7.1, or \
             bubblewrap (`sudo apt install bubblewrap`) with `network: false` or Linux 6.12",
            socket.display()
        ))),
    }
}

/// Applies all that the kernel knows of, and gives its version of Landlock.
fn apply(confinement: &Confinement, enforcer: Enforcer) -> Result<ABI, RulesetError> {
    let handled = match (enforcer, confinement.network) {
        // Its mounts limit the files. Any set of rules refuses `Refer` unless it grants that.
        (Enforcer::Bubblewrap, _) => AccessFs::ResolveUnix | AccessFs::Refer,
        (Enforcer::Landlock, Network::Unrestricted) => AccessFs::from_all(OLDEST),
        (Enforcer::Landlock, _) => AccessFs::from_all(NEWEST),
    };
    let mut ruleset = Ruleset::default().handle_access(handled)?;
    if confinement.network != Network::Unrestricted {
        ruleset = ruleset.scope(Scope::from_all(NEWEST))?;
    }
    let mut grants = Grants { confinement, enforcer, handled, ruleset: ruleset.create()? };
    for (path, access) in confinement.files.rules.iter().filter(|(_, access)| **access != Access::Hidden) {
        grants.add(path, *access)?;
    }
    Ok(grants.ruleset.restrict_self()?.landlock.into())
}

struct Grants<'a> {
    confinement: &'a Confinement,
    enforcer: Enforcer,
    handled: BitFlags<AccessFs>,
    ruleset: RulesetCreated,
}

impl Grants<'_> {
    /// Grants the access to all that is at the path and has no rule of its own.
    fn add(&mut self, path: &Path, access: Access) -> Result<(), RulesetError> {
        let Confinement { files, hidden_names, .. } = self.confinement;
        let throughout = match self.enforcer {
            Enforcer::Bubblewrap => access,
            Enforcer::Landlock => files.inside(path).map(|(_, inner)| *inner).fold(access, Access::min),
        };
        let rights = match (throughout, hidden_names) {
            // A device file of its own would be a way to the disk.
            (Access::Write, _) => !(AccessFs::MakeChar | AccessFs::MakeBlock),
            (Access::Read, _) => AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir,
            (Access::Hidden, HiddenNames::MayBeListed) => AccessFs::ReadDir.into(),
            (Access::Hidden, HiddenNames::Secret) => BitFlags::EMPTY,
        };
        let rights = rights & self.handled & if path.is_dir() { rights } else { AccessFs::from_file(NEWEST) };
        // A rule on a link itself grants nothing, whereas its target may be hidden.
        let opened = rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        if let Some(file) = opened.ok().filter(|_| !rights.is_empty()) {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, rights))?;
        }
        if throughout == access {
            return Ok(());
        }
        // The way down is known even in a folder that cannot be listed.
        let way_down = files.inside(path).filter_map(|(inner, _)| {
            inner.ancestors().find(|step| step.parent() == Some(path)).map(Path::to_owned)
        });
        let listed = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let entries: BTreeSet<_> = listed.chain(way_down).collect();
        let mut without_rule = entries.iter().filter(|entry| !files.rules.contains_key(*entry));
        without_rule.try_for_each(|entry| self.add(entry, access))
    }
}
