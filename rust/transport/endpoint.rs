// SPDX-License-Identifier: GPL-2.0

//! The ends of a connection, as the log and netlink show them.

use core::net::SocketAddr;
use kernel::fmt;
use proto::{
    netlink::PutAttribute,
    uapi::{endpoint, transport_value},
    wire::Sink,
};

/// An address that can be printed in a log line.
pub struct Peer(pub SocketAddr);

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&self.0, formatter)
    }
}

/// Appends an address, its port and its transport as the nested attribute `kind`.
pub fn put_endpoint(
    sink: &mut impl Sink,
    kind: u16,
    address: SocketAddr,
    rdma: bool,
) -> proto::Result {
    let transport = if rdma {
        transport_value::RDMA
    } else {
        transport_value::TCP
    };
    sink.nest(kind, |nest| {
        nest.address(endpoint::ADDRESS, address.ip())?;
        nest.u16(endpoint::PORT, address.port())?;
        nest.u32(endpoint::TRANSPORT, transport)
    })
}
