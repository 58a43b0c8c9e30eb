//! Which addresses are not on the public internet.

use std::net::SocketAddr;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

/// Whether it is this machine's own address, or any that is not on the public internet.
pub fn is_local(address: IpAddr) -> bool {
    let is_public_v4 = |address: Ipv4Addr| {
        let is_reserved = matches!(
            address.octets(),
            [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
        );
        !(is_reserved || address.is_loopback() || address.is_private() || address.is_link_local())
    };
    let address = address.to_canonical();
    let is_public = match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // These two stand for an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public_v4((u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    };
    // Connecting a UDP socket sends nothing, and shows the address that this machine would send from.
    let own_address = || {
        let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(SocketAddr::new(address, 9)).and_then(|()| socket.local_addr())
    };
    !is_public || own_address().is_ok_and(|own| own.ip() == address)
}
