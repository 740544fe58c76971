// SPDX-License-Identifier: GPL-2.0

//! The server from one start to its stop: it makes the parts, connects them, and ends them.

use crate::{
    audit::{AuditLog, Queue},
    bytes::Bytes,
    clients::Clients,
    command::Services,
    config::Config,
    connection::Budgets,
    connections::Connections,
    intake::{Intake, Spawners},
    session::Sessions,
    upcall::Upcalls,
};
use kapi::{
    buffer::Pool,
    net::Namespace,
    system::total_memory,
    task::{Affinity, Executor, Latch, Semaphore},
};
use kernel::{new_mutex, prelude::*, sync::Arc, time::Instant};
use proto::{netlink::PutAttribute, uapi};
use store::{
    ops::{close, persistent},
    Recall, Store,
};
use transport::{Addresses, Network};

/// How many tasks of the transports may block at once, per CPU.
const MAX_TRANSPORT_WORKERS: u16 = 128;
/// The kernel's most for a workqueue. It is more than all file systems together are allowed, so
/// requests that need no storage always find a worker.
const MAX_REQUEST_WORKERS: u16 = 2048;

/// What the netlink commands look at and change. It stays valid after the stop.
#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) services: Arc<Services>,
    pub(crate) connections: Arc<Connections>,
}

/// Owns a server's threads and listeners. Dropping it stops the server and waits for that.
pub(crate) struct Instance {
    pub(crate) server: Server,
    /// `None` while it starts and stops.
    pub(crate) network: Option<Network>,
    /// Every wait that no connection ends must end with this.
    stopping: Arc<Latch>,
    /// In the order in which they run dry: each starts tasks only on itself and later ones.
    executors: Option<[Executor; 3]>,
}

impl Server {
    fn new(
        config: Config,
        queue: Arc<Queue>,
        spawners: &Spawners,
        stopping: &Arc<Latch>,
    ) -> Result<Self> {
        let first_config = Arc::new(config, GFP_KERNEL)?;
        let upcalls = Arc::pin_init(Upcalls::new(), GFP_KERNEL)?;
        let sessions = Arc::pin_init(Sessions::new(stopping.clone()), GFP_KERNEL)?;
        let connections = Connections::new(stopping.clone())?;
        let clients = Clients {
            connections: connections.clone(),
            sessions: sessions.clone(),
            counters: connections.counters.clone(),
            spawner: spawners.requests.clone(),
        };
        let store = Store::new(store::Services {
            clients: Arc::<Clients>::new(clients, GFP_KERNEL)?,
            id_map: upcalls.clone(),
            record_keeper: upcalls.clone(),
            meter: connections.counters.clone(),
            spawner: spawners.requests.clone(),
            stopping: stopping.clone(),
        })?;
        let audit = AuditLog {
            queue,
            upcalls: upcalls.clone(),
            counters: connections.counters.clone(),
        };
        let for_commands = connections.clone();
        let services = try_pin_init!(Services {
            config <- new_mutex!(first_config),
            store,
            connections: for_commands,
            sessions,
            upcalls,
            audit,
            addresses: Addresses::new()?,
            pipe_budget: Arc::pin_init(Semaphore::new(total_memory() / 1024), GFP_KERNEL)?,
        });
        Ok(Self {
            services: Arc::pin_init(services, GFP_KERNEL)?,
            connections,
        })
    }
}

impl Instance {
    pub(crate) fn start(namespace: Namespace, config: Config, audit: Arc<Queue>) -> Result<Self> {
        let transports = Executor::new(c"rsmbd-net", Affinity::Waker, MAX_TRANSPORT_WORKERS)?;
        let bulk = Executor::new(c"rsmbd-bulk", Affinity::Any, MAX_REQUEST_WORKERS)?;
        let requests = Executor::new(c"rsmbd", Affinity::Waker, MAX_REQUEST_WORKERS)?;
        let spawners = Spawners {
            transports: transports.spawner(),
            requests: requests.spawner(),
            bulk: bulk.spawner(),
        };
        let stopping = Arc::pin_init(Latch::new(), GFP_KERNEL)?;
        let mut this = Self {
            server: Server::new(config, audit, &spawners, &stopping)?,
            network: None,
            stopping,
            executors: Some([transports, bulk, requests]),
        };
        let (store, connections) = (&this.server.services.store, &this.server.connections);
        spawners.requests.spawn(connections.clone().reap())?;
        spawners.requests.spawn(store.clone().serve_recalls())?;
        spawners.bulk.spawn(store.clone().serve_sweeps())?;
        this.network = Some(this.listen(namespace, spawners)?);
        Ok(this)
    }

    fn listen(&self, namespace: Namespace, spawners: Spawners) -> Result<Network> {
        let (services, spawner) = (&self.server.services, spawners.transports.clone());
        let intake = Intake {
            services: services.clone(),
            connections: self.server.connections.clone(),
            budgets: Arc::pin_init(Budgets::new(), GFP_KERNEL)?,
            spawners,
        };
        let for_network = transport::Services {
            host: Arc::<Intake>::new(intake, GFP_KERNEL)?,
            namespace,
            pool: Pool::new((total_memory() / 32).min(512 << 20))?,
            spawner,
            stopping: self.stopping.clone(),
        };
        let settings = services.config().network.clone();
        Network::start(for_network, services.addresses.clone(), settings)
    }

    /// Applies all of `config` or, if the new port cannot be had, none.
    pub(crate) fn reconfigure(&mut self, config: Config) -> Result {
        let config = Arc::new(config, GFP_KERNEL)?;
        if let Some(network) = &mut self.network {
            network.reconfigure(config.network.clone())?;
        }
        *self.server.services.config.lock() = config;
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let Services { store, upcalls, .. } = &*self.server.services;
        persistent::end_restoring(store);
        Recall::All(store).start();
        Recall::All(store).wait(Instant::now());
        if upcalls.helper().is_some() {
            persistent::save_all(store);
        }
        // A client that will come back must not be told of a request that the stop has cut short.
        self.server.connections.close_all();
        self.stopping.set();
        let helper = upcalls.detach(None);
        self.server.connections.close_all();
        self.network = None;
        self.executors = None;
        close::shut_down(store);
        let mut event = Bytes::new();
        if let (Some(helper), Ok(())) = (helper, event.uint(uapi::upcall::ID, 0)) {
            // A helper that misses this learns it from its next request.
            let _ = helper.send(uapi::command::STOPPED, &event);
        }
    }
}
