// SPDX-License-Identifier: GPL-2.0

//! What the parts of the server hand to a netlink dump.

use crate::{bytes::Bytes, error::Result};
use core::net::SocketAddr;
use proto::{
    netlink::PutAttribute,
    uapi::{endpoint, transport_value},
};

/// The first object whose key is at least the given one: its key and its attributes.
pub(crate) type Described<K = u64> = Result<Option<(K, Bytes)>>;

/// Appends an address, its port and its transport as the nested attribute `kind`.
pub(crate) fn put_endpoint(
    sink: &mut Bytes,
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
