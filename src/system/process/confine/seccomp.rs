//! Refuses the sockets that a confinement leaves out, in the same way on every kernel.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::Network;
use crate::base::error::{Error, Result};

/// On x86-64 each system call has a second number, with this bit set.
const X32: i64 = 0x4000_0000;
/// The bits of a socket's type that are not flags.
const SOCKET_TYPE: u64 = 0xf;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnixSockets {
    /// Something else limits where they connect.
    Allowed,
    /// Only connected pairs, which programs use as pipes.
    Refused,
}

pub fn restrict(network: Network, unix_sockets: UnixSockets) -> Result<()> {
    if network == Network::Unrestricted {
        return Ok(());
    }
    let applied = filter(network, unix_sockets).and_then(|filter| seccompiler::apply_filter(&filter));
    applied.map_err(|error| Error::unavailable(error).within("a `sandbox` needs seccomp"))
}

fn filter(network: Network, unix_sockets: UnixSockets) -> seccompiler::Result<BpfProgram> {
    let condition = |argument, comparison, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value.unsigned_abs().into())
    };
    let when = |argument, comparison, value| SeccompRule::new(vec![condition(argument, comparison, value)?]);
    let (mut socket, mut pair) = (Vec::new(), Vec::new());
    if network == Network::Off {
        socket.push(when(0, Ne, libc::AF_UNIX)?);
        pair.push(when(0, Ne, libc::AF_UNIX)?);
    }
    if network == Network::Private {
        // Other families, such as a virtual machine's sockets to its host, ignore network namespaces.
        let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        let other = families.into_iter().map(|family| condition(0, Ne, family));
        socket.push(SeccompRule::new(other.collect::<Result<_, _>>()?)?);
    }
    if unix_sockets == UnixSockets::Refused {
        socket.push(when(0, Eq, libc::AF_UNIX)?);
        // Either end of such a pair can send to any address.
        pair.push(when(1, MaskedEq(SOCKET_TYPE), libc::SOCK_DGRAM)?);
        pair.push(when(1, MaskedEq(SOCKET_TYPE), libc::SOCK_RAW)?);
    }
    // A call with no rules is always refused.
    let mut refused = BTreeMap::from([(libc::SYS_socket, socket), (libc::SYS_socketpair, pair)]);
    refused.retain(|_, rules| !rules.is_empty());
    // io_uring makes sockets without those calls.
    refused.insert(libc::SYS_io_uring_setup, Vec::new());
    refused.extend(refused.clone().into_iter().map(|(call, rules)| (call | X32, rules)));

    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?.try_into()?)
}
