// SPDX-License-Identifier: GPL-2.0

//! The workqueues that serve one store, and the making of that store.

use crate::{
    clients::Clients,
    connections::Connections,
    intake::Spawners,
    session::Sessions,
    upcall::{GroupRecords, Upcalls},
};
use kapi::task::{Affinity, Executor, Latch};
use kernel::{prelude::*, sync::Arc};
use store::Store;

/// How many tasks of the transports may block at once, per CPU.
const MAX_TRANSPORT_WORKERS: u16 = 128;
/// The kernel's most for a workqueue. It is more than all file systems together are allowed, so
/// requests that need no storage always find a worker.
const MAX_REQUEST_WORKERS: u16 = 2048;

/// Dropping it waits for all of its tasks, so close their connections first.
pub(crate) struct Workers {
    pub(crate) spawners: Spawners,
    /// Every wait that no connection ends must end with this.
    pub(crate) stopping: Arc<Latch>,
    /// In the order in which they run dry: each starts tasks only on itself and later ones.
    _executors: [Executor; 3],
}

/// What the stores of a server have in common, outside the crate `store`.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) connections: &'a Arc<Connections>,
    pub(crate) sessions: &'a Arc<Sessions>,
    pub(crate) upcalls: &'a Arc<Upcalls>,
}

impl Workers {
    pub(crate) fn new() -> Result<Self> {
        let transports = Executor::new(c"rsmbd-net", Affinity::Waker, MAX_TRANSPORT_WORKERS)?;
        let bulk = Executor::new(c"rsmbd-bulk", Affinity::Any, MAX_REQUEST_WORKERS)?;
        let requests = Executor::new(c"rsmbd", Affinity::Waker, MAX_REQUEST_WORKERS)?;
        Ok(Self {
            spawners: Spawners {
                transports: transports.spawner(),
                requests: requests.spawner(),
                bulk: bulk.spawner(),
            },
            stopping: Arc::pin_init(Latch::new(), GFP_KERNEL)?,
            _executors: [transports, bulk, requests],
        })
    }

    /// Makes the store of `group`, within the limits of `sibling`, and starts its tasks.
    pub(crate) fn start_store(
        &self,
        around: Surroundings<'_>,
        group: &[u8],
        sibling: Option<&Store>,
    ) -> Result<Arc<Store>> {
        let (counters, spawners) = (&around.connections.counters, &self.spawners);
        let clients = Clients {
            connections: around.connections.clone(),
            sessions: around.sessions.clone(),
            counters: counters.clone(),
            spawner: spawners.requests.clone(),
        };
        let records = GroupRecords::new(around.upcalls.clone(), group)?;
        let services = store::Services {
            clients: Arc::<Clients>::new(clients, GFP_KERNEL)?,
            id_map: around.upcalls.clone(),
            record_keeper: Arc::<GroupRecords>::new(records, GFP_KERNEL)?,
            meter: counters.clone(),
            spawner: spawners.requests.clone(),
            stopping: self.stopping.clone(),
        };
        let store = Store::new(services, sibling)?;
        spawners.requests.spawn(store.clone().serve_recalls())?;
        spawners.bulk.spawn(store.clone().serve_sweeps())?;
        Ok(store)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stopping.set();
    }
}
