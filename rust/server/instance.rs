// SPDX-License-Identifier: GPL-2.0

//! The server from one start to its stop, from which all state hangs.

use crate::{
    clients::Clients,
    config::Config,
    connection::{self, Budgets, Connections},
    counters::Counters,
    network::Network,
    pipe,
    session::Sessions,
    share::ActiveShares,
    transport::tcp,
    upcall::Upcalls,
};
use kapi::{
    buffer::Pool,
    net::Namespace,
    system,
    task::{Affinity, Executor, Latch, Spawner},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Instant,
};
use proto::{netlink::PutAttribute, uapi};
use store::{ops::close, Recall, Services, Store};

/// How many requests may be blocked in the VFS at once, per CPU.
const MAX_WORKERS: u16 = 128;

#[pin_data]
pub(crate) struct Server {
    pub(crate) namespace: Namespace,
    #[pin]
    config: Mutex<Arc<Config>>,
    /// For tasks that only move messages, and so must never queue behind the VFS.
    pub(crate) transports: Spawner,
    /// For requests. They run on the CPU that received them; if one blocks, the workqueue gives
    /// the others a new worker.
    pub(crate) requests: Spawner,
    /// For requests that copy or encrypt much, so that one connection uses many CPUs.
    pub(crate) bulk: Spawner,
    pub(crate) pool: Arc<Pool>,
    #[pin]
    pub(crate) budgets: Budgets,
    /// What is not counted by a live connection.
    pub(crate) counters: Arc<Counters>,
    /// Every wait that no connection ends must end with this.
    pub(crate) stopping: Arc<Latch>,
    pub(crate) upcalls: Arc<Upcalls>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) sessions: Arc<Sessions>,
    #[pin]
    pub(crate) shares: ActiveShares,
    #[pin]
    pub(crate) network: Network,
    pub(crate) store: Arc<Store>,
}

impl Server {
    pub(crate) fn pipes(&self) -> pipe::Services<'_> {
        pipe::Services {
            upcalls: &self.upcalls,
            budget: &self.budgets.pipes,
        }
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }
}

/// Owns a server's threads and listeners. Dropping it stops the server and waits for that.
pub(crate) struct Instance {
    pub(crate) server: Arc<Server>,
    pub(crate) tcp: Option<tcp::Listeners>,
    /// In the order in which they run dry: each starts tasks only on itself and later ones.
    executors: Option<[Executor; 3]>,
}

impl Instance {
    pub(crate) fn start(namespace: Namespace, config: Config) -> Result<Self> {
        let transports = Executor::new(c"rsmbd-net", Affinity::Waker, MAX_WORKERS)?;
        let bulk = Executor::new(c"rsmbd-bulk", Affinity::Any, MAX_WORKERS)?;
        let requests = Executor::new(c"rsmbd", Affinity::Waker, MAX_WORKERS)?;
        let config = Arc::new(config, GFP_KERNEL)?;
        let spawners = (transports.spawner(), bulk.spawner(), requests.spawner());
        let first_config = config.clone();
        let stopping = Arc::pin_init(Latch::new(), GFP_KERNEL)?;
        let upcalls = Arc::pin_init(Upcalls::new(), GFP_KERNEL)?;
        let clients = Clients {
            connections: Arc::pin_init(Connections::new(), GFP_KERNEL)?,
            sessions: Arc::pin_init(Sessions::new(), GFP_KERNEL)?,
            counters: Arc::new(Counters::new(), GFP_KERNEL)?,
            spawner: requests.spawner(),
        };
        let store = Store::new(Services {
            clients: Arc::<Clients>::new(clients.clone(), GFP_KERNEL)?,
            id_map: upcalls.clone(),
            meter: clients.counters.clone(),
            spawner: requests.spawner(),
            stopping: stopping.clone(),
        })?;
        let server = try_pin_init!(Server {
            namespace,
            config <- new_mutex!(first_config),
            transports: spawners.0,
            bulk: spawners.1,
            requests: spawners.2,
            pool: Pool::new((system::total_memory() / 32).min(512 << 20))?,
            budgets <- Budgets::new(),
            counters: clients.counters,
            stopping,
            upcalls,
            connections: clients.connections,
            sessions: clients.sessions,
            shares <- ActiveShares::new(),
            network <- Network::new(),
            store,
        });
        let mut this = Self {
            server: Arc::pin_init(server, GFP_KERNEL)?,
            tcp: None,
            executors: Some([transports, bulk, requests]),
        };
        let server = &this.server;
        server.requests.spawn(connection::reap(server.clone()))?;
        server
            .requests
            .spawn(server.store.clone().serve_recalls())?;
        server.bulk.spawn(server.store.clone().serve_sweeps())?;
        Network::start(server)?;
        this.tcp = Some(tcp::Listeners::open(server, config.tcp_port)?);
        Ok(this)
    }

    /// Applies all of `config` or, if the new port cannot be had, none.
    pub(crate) fn reconfigure(&mut self, config: Config) -> Result {
        let config = Arc::new(config, GFP_KERNEL)?;
        if config.tcp_port != self.server.config().tcp_port {
            self.tcp = Some(tcp::Listeners::open(&self.server, config.tcp_port)?);
        }
        *self.server.config.lock() = config;
        Network::reconfigure(&self.server);
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let server = &self.server;
        Recall::All(&server.store).start();
        Recall::All(&server.store).wait(Instant::now());
        server.stopping.set();
        let helper = server.upcalls.detach(None);
        self.tcp = None;
        server.connections.close_all();
        Network::stop(server);
        self.executors = None;
        close::shut_down(&server.store);
        let mut event = crate::bytes::Bytes::new();
        if let (Some(helper), Ok(())) = (helper, event.uint(uapi::upcall::ID, 0)) {
            // A helper that misses this learns it from its next request.
            let _ = helper.send(uapi::command::STOPPED, &event);
        }
    }
}
