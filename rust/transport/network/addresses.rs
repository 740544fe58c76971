// SPDX-License-Identifier: GPL-2.0

//! What clients and the administrator can ask about the server's addresses and RDMA devices.

use super::{failures::Failures, table::Table};
use core::net::{IpAddr, SocketAddr};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{smbd::put_interfaces, wire::Sink};

/// The key of the object that was described, or `None` after the last.
type Described = proto::Result<Option<u64>>;

/// What the reconciler last found, and the latest failures of RDMA connections.
#[pin_data]
pub struct Addresses {
    #[pin]
    pub(super) table: Mutex<Table>,
    #[pin]
    pub(super) failures: Mutex<Failures>,
}

impl Addresses {
    /// An empty table, which a `Network` fills.
    pub fn new() -> Result<Arc<Self>> {
        let no_failures = Failures::new()?;
        let addresses = pin_init!(Self {
            table <- new_mutex!(Table::default()),
            failures <- new_mutex!(no_failures),
        });
        Arc::pin_init(addresses, GFP_KERNEL)
    }

    /// Where the server listens for RDMA.
    pub fn rdma_listeners(&self) -> Result<KVec<SocketAddr>> {
        let mut copy = KVec::new();
        copy.extend_from_slice(&self.table.lock().listeners, GFP_KERNEL)?;
        Ok(copy)
    }

    /// Appends the interface list (MS-SMB2 2.2.32.5), and returns whether it offers RDMA. It has only
    /// addresses that `lead_here`: to the same server as the one that the client has asked.
    pub fn list_interfaces(
        &self,
        sink: &mut impl Sink,
        max_len: usize,
        over_rdma: bool,
        lead_here: &dyn Fn(IpAddr) -> bool,
    ) -> proto::Result<bool> {
        let table = self.table.lock();
        let listed = |rdma| {
            let listed = table
                .entries
                .iter()
                .filter(move |it| lead_here(it.address.ip))
                .filter_map(move |it| it.listing(over_rdma));
            listed.filter(move |interface| interface.rdma == rdma)
        };
        // If the list must be cut, the addresses with RDMA stay.
        put_interfaces(sink, Iterator::chain(listed(true), listed(false)), max_len)?;
        let offers_rdma = listed(true).next().is_some();
        Ok(offers_rdma)
    }

    /// Appends the netlink attributes of the RDMA port with this index.
    pub fn describe_port(&self, index: u64, sink: &mut impl Sink) -> Described {
        let table = self.table.lock();
        let Some(port) = nth(&table.ports, index) else {
            return Ok(None);
        };
        port.encode(self.failures.lock().count_on(&port.name), sink)?;
        Ok(Some(index))
    }

    /// Appends the netlink attributes of the address with this index.
    pub fn describe_address(&self, index: u64, sink: &mut impl Sink) -> Described {
        let table = self.table.lock();
        let encoded = nth(&table.entries, index).map(|entry| entry.encode(sink));
        Ok(encoded.transpose()?.map(|()| index))
    }

    /// Appends the netlink attributes of the first failure with at least this number.
    pub fn describe_failure(&self, first_number: u64, sink: &mut impl Sink) -> Described {
        self.failures.lock().describe(first_number, sink)
    }
}

fn nth<T>(items: &[T], index: u64) -> Option<&T> {
    items.get(usize::try_from(index).ok()?)
}
