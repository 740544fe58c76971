// SPDX-License-Identifier: GPL-2.0

//! The server from one start to its stop: it makes the parts, connects them, and ends them.

use crate::{
    audit::{AuditLog, Queue},
    bytes::Bytes,
    command::Services,
    config::Config,
    connection::{Budgets, Connection},
    connections::Connections,
    groups::Groups,
    intake::Intake,
    session::Sessions,
    upcall::Upcalls,
    workers::{Surroundings, Workers},
};
use kapi::{
    buffer::Pool,
    net::Namespace,
    system::total_memory,
    task::{Latch, Semaphore},
};
use kernel::{new_mutex, prelude::*, sync::Arc, time::Instant};
use proto::{netlink::PutAttribute, uapi};
use store::{
    ops::{close, persistent},
    Recall,
};
use transport::{Addresses, Network};

/// What the netlink commands look at and change. It stays valid after the stop.
#[derive(Clone)]
pub(crate) struct Server {
    /// With the store for the node's own addresses.
    pub(crate) services: Arc<Services>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) groups: Arc<Groups>,
}

/// Owns a server's threads and listeners. Dropping it stops the server and waits for that.
pub(crate) struct Instance {
    pub(crate) server: Server,
    /// `None` while it starts and stops.
    pub(crate) network: Option<Network>,
    /// That of its workers.
    stopping: Arc<Latch>,
    workers: Option<Workers>,
}

impl Server {
    fn new(config: Config, queue: Arc<Queue>, workers: &Workers) -> Result<Self> {
        let config = Arc::new(config, GFP_KERNEL)?;
        let upcalls = Arc::pin_init(Upcalls::new(), GFP_KERNEL)?;
        let sessions = Arc::pin_init(Sessions::new(workers.stopping.clone()), GFP_KERNEL)?;
        let connections = Connections::new(workers.stopping.clone())?;
        let around = Surroundings {
            connections: &connections,
            sessions: &sessions,
            upcalls: &upcalls,
        };
        let store = workers.start_store(around, &[], None)?;
        let audit = AuditLog {
            queue,
            upcalls: upcalls.clone(),
            counters: connections.counters.clone(),
        };
        let services = Services {
            config: Arc::pin_init(new_mutex!(config), GFP_KERNEL)?,
            store,
            connections: connections.clone(),
            sessions,
            upcalls,
            audit,
            addresses: Addresses::new()?,
            pipe_budget: Arc::pin_init(Semaphore::new(total_memory() / 1024), GFP_KERNEL)?,
        };
        let services = Arc::new(services, GFP_KERNEL)?;
        let groups = Groups::new(Intake {
            services: services.clone(),
            connections: connections.clone(),
            budgets: Arc::pin_init(Budgets::new(), GFP_KERNEL)?,
            spawners: workers.spawners.clone(),
        })?;
        Ok(Self {
            services,
            connections,
            groups,
        })
    }
}

impl Instance {
    pub(crate) fn start(namespace: Namespace, config: Config, audit: Arc<Queue>) -> Result<Self> {
        let workers = Workers::new()?;
        let spawners = workers.spawners.clone();
        let mut this = Self {
            server: Server::new(config, audit, &workers)?,
            network: None,
            stopping: workers.stopping.clone(),
            workers: Some(workers),
        };
        let server = &this.server;
        spawners.requests.spawn(server.connections.clone().reap())?;
        let for_network = transport::Services {
            host: server.groups.clone(),
            namespace,
            pool: Pool::new((total_memory() / 32).min(512 << 20))?,
            spawner: spawners.transports,
            stopping: this.stopping.clone(),
        };
        let settings = server.services.config().network.clone();
        let addresses = server.services.addresses.clone();
        this.network = Some(Network::start(for_network, addresses, settings)?);
        Ok(this)
    }

    /// Applies all of `config` or, if the new port cannot be had, none.
    pub(crate) fn reconfigure(&mut self, config: Config) -> Result {
        let config = Arc::new(config, GFP_KERNEL)?;
        if let Some(network) = &mut self.network {
            network.reconfigure(config.network.clone())?;
        }
        *self.server.services.config.lock() = config.clone();
        let is_on_new_group =
            |it: &Connection| it.group.is_none() && config.group_at(it.local.ip()).is_some();
        self.server.connections.close_if(is_on_new_group);
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let Services { store, upcalls, .. } = &*self.server.services;
        Groups::stop_all(&self.server.groups);
        Recall::All(store).start();
        Recall::All(store).wait(Instant::now());
        if upcalls.helper().is_some() {
            persistent::save_all(store);
        }
        self.server.groups.wait_for_recalls();
        // A client that will come back must not be told of a request that the stop has cut short.
        self.server.connections.close_all();
        self.stopping.set();
        let helper = upcalls.detach(None);
        self.server.connections.close_all();
        self.network = None;
        self.workers = None;
        close::shut_down(store);
        let mut event = Bytes::new();
        if let (Some(helper), Ok(())) = (helper, event.uint(uapi::upcall::ID, 0)) {
            // A helper that misses this learns it from its next request.
            let _ = helper.send(uapi::command::STOPPED, &event);
        }
    }
}
