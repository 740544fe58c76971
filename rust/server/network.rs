// SPDX-License-Identifier: GPL-2.0

//! The machine's addresses and RDMA devices, and the listeners on them.
//!
//! Notifiers only record that something has changed. The reconciler then looks at everything
//! afresh, makes the listeners match, and publishes a table, which is all that requests see.
//!
//! Lock order: `reconciler`, then `table`, then `failures`.

#[cfg_attr(not(CONFIG_RSMBD_SMBDIRECT), path = "network/no_fabric.rs")]
mod fabric;
mod failures;
mod reconciler;
mod table;

use crate::{dump::Described, Server};
use core::net::{IpAddr, SocketAddr};
use failures::Failures;
use kapi::{
    errno::ESHUTDOWN,
    netdev::Changes,
    task::{race, sleep, timeout, Either},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Delta,
};
use proto::{smbd::put_interfaces, wire::Sink};
use reconciler::Reconciler;
use table::Table;

/// Changes come in bursts.
const SETTLE_TIME: Delta = Delta::from_millis(50);
/// For what ends without an event: duplicate address detection, another program's hold on a port,
/// or the connection manager's on a removed device.
const RETRY_TIME: Delta = Delta::from_secs(2);

#[pin_data]
pub(crate) struct Network {
    /// `None` unless the server runs.
    #[pin]
    reconciler: Mutex<Option<Reconciler>>,
    #[pin]
    table: Mutex<Table>,
    #[pin]
    failures: Mutex<Failures>,
}

impl Network {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            reconciler <- new_mutex!(None),
            table <- new_mutex!(Table::default()),
            failures <- new_mutex!(Failures::default()),
        })
    }

    /// Listens for RDMA by the time it returns. [`Self::stop`] follows, also if it fails.
    pub(crate) fn start(server: &Arc<Server>) -> Result {
        server.network.failures.lock().reserve()?;
        let changes = Changes::new()?;
        *server.network.reconciler.lock() = Some(Reconciler::new(server, &changes)?);
        Self::reconcile(server)?;
        changes.notify();
        server.transports.spawn(follow(server.clone(), changes))
    }

    /// Follows a change of `server.config()`.
    pub(crate) fn reconfigure(server: &Arc<Server>) {
        if let Some(reconciler) = &mut *server.network.reconciler.lock() {
            reconciler.fabric.drop_moved_listeners();
            if reconciler.run(server) != Ok(true) {
                reconciler.changes.notify();
            }
        }
    }

    /// Runs after all connections were told to close, and before the executors are drained.
    pub(crate) fn stop(server: &Server) {
        *server.network.reconciler.lock() = None;
    }

    /// Returns whether all is settled until the next event.
    fn reconcile(server: &Arc<Server>) -> Result<bool> {
        let reconciler = &mut *server.network.reconciler.lock();
        reconciler.as_mut().ok_or(ESHUTDOWN)?.run(server)
    }

    /// Whether TCP clients may connect to this local address.
    pub(crate) fn serves(&self, local: IpAddr) -> bool {
        self.table
            .lock()
            .admits(local, |entry| entry.address.served)
    }

    pub(crate) fn rdma_listeners(&self) -> crate::error::Result<KVec<SocketAddr>> {
        crate::bytes::to_vec(&self.table.lock().listeners)
    }

    /// Appends the interface list (MS-SMB2 2.2.32.5), and returns whether it offers RDMA.
    pub(crate) fn list_interfaces(
        &self,
        sink: &mut impl Sink,
        max_len: usize,
        over_rdma: bool,
    ) -> proto::Result<bool> {
        let table = self.table.lock();
        let listed = |rdma| {
            let listed = table
                .entries
                .iter()
                .filter_map(move |it| it.listing(over_rdma));
            listed.filter(move |interface| interface.rdma == rdma)
        };
        // If the list must be cut, the addresses with RDMA stay.
        put_interfaces(sink, Iterator::chain(listed(true), listed(false)), max_len)?;
        let offers_rdma = listed(true).next().is_some();
        Ok(offers_rdma)
    }

    pub(crate) fn describe_port(server: &Server, first_key: u64) -> Described {
        let table = server.network.table.lock();
        let port = table
            .ports
            .get(usize::try_from(first_key).unwrap_or(usize::MAX));
        let failures = server.network.failures.lock();
        port.map(|port| Ok((first_key, port.encode(failures.count_on(&port.name))?)))
            .transpose()
    }

    pub(crate) fn describe_failure(server: &Server, first_number: u64) -> Described {
        server.network.failures.lock().describe(first_number)
    }

    pub(crate) fn describe_address(server: &Server, first_key: u64) -> Described {
        let table = server.network.table.lock();
        let entry = table
            .entries
            .get(usize::try_from(first_key).unwrap_or(usize::MAX));
        entry
            .map(|entry| Ok((first_key, entry.encode()?)))
            .transpose()
    }
}

async fn follow(server: Arc<Server>, changes: Arc<Changes>) {
    let mut settled = true;
    loop {
        let trigger = async {
            if settled {
                changes.wait().await;
            } else {
                timeout(RETRY_TIME, changes.wait()).await;
            }
            sleep(SETTLE_TIME).await;
        };
        if let Either::First(()) = race(server.stopping.wait(), trigger).await {
            return;
        }
        settled = Network::reconcile(&server).unwrap_or(false);
    }
}
