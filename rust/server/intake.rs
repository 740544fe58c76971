// SPDX-License-Identifier: GPL-2.0

//! Takes in new connections, and runs the task of each. That task reads messages as fast as the
//! budgets allow, starts an exchange for each, and tears the connection down at the end.

use crate::{
    command::Services,
    connection::{Budgets, Charge, Connection},
    connections::Connections,
    counters::Counter,
    exchange::{self, Context, Incoming},
};
use kapi::task::{yield_now, Spawner};
use kernel::{prelude::*, sync::Arc};
use transport::{Event, Host, Inbox, Link, MemoryBackoff};

/// Where tasks run.
#[derive(Clone)]
pub(crate) struct Spawners {
    /// For tasks that only move messages, and so must never queue behind the VFS.
    pub(crate) transports: Spawner,
    /// For requests. They run on the CPU that received them; if one blocks, the workqueue gives
    /// the others a new worker.
    pub(crate) requests: Spawner,
    /// For requests that copy or encrypt much, so that one connection uses many CPUs.
    pub(crate) bulk: Spawner,
}

/// What it takes to serve a connection. The transports hand it their new links.
#[derive(Clone)]
pub(crate) struct Intake {
    pub(crate) services: Arc<Services>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) spawners: Spawners,
}

impl Host for Intake {
    fn serve(&self, link: Link) -> bool {
        let (id, config) = (self.connections.new_id(), self.services.config());
        let context = Connection::new(id, link, config, &self.budgets).and_then(|connection| {
            let sessions = self.services.sessions.clone();
            Context::new(connection, sessions, self.spawners.requests.clone())
        });
        let Ok(context) = context else {
            return false;
        };
        let connection = context.connection();
        if self.connections.admit(&context.table).is_err() {
            self.record(Event::LimitRefusal, 1);
            connection.close();
            return false;
        }
        connection.counters.count(Counter::Connections);
        let task = self.clone().run(context.clone());
        let is_served = self.spawners.transports.spawn(task).is_ok();
        if !is_served {
            connection.close();
            self.connections.remove(connection);
        }
        is_served
    }

    fn record(&self, event: Event, times: u64) {
        let counter = match event {
            Event::LimitRefusal => Counter::LimitRefusals,
            Event::RdmaFailure => Counter::RdmaFailures,
        };
        self.connections.counters.add(counter, times);
    }
}

impl Intake {
    async fn run(self, context: Arc<Context>) {
        let (connection, mut inbox) = (context.connection(), Inbox::default());
        while !connection.closed.is_set() {
            match self.start_next(&context, &mut inbox).await {
                // The request runs on this worker now, so requests start in their order of arrival.
                Ok(()) => yield_now().await,
                Err(EMSGSIZE) => connection.excess("a message that is too long"),
                Err(_) => connection.close(),
            }
        }
        let closing = self.services.sessions.lose_connection(&context.table);
        closing.wait().await;
        self.connections.remove(connection);
    }

    async fn start_next(&self, context: &Arc<Context>, inbox: &mut Inbox) -> Result {
        let connection = context.connection();
        let (message, _room) = connection.receive(inbox).await?;
        self.connections.yield_to_fresh_breaks().await;
        let incoming = Incoming::new(&context.table, message).ok_or(EINVAL)?;
        let charge = Charge::new(connection, incoming.cost());
        let charge = connection.unless_closed(charge).await?;
        let spawner = if incoming.is_bulk() {
            &self.spawners.bulk
        } else {
            &self.spawners.requests
        };
        let mut backoff = MemoryBackoff::default();
        loop {
            if let Ok(memory) = Spawner::allocate() {
                let task = exchange::run(self.services.clone(), context.clone(), incoming, charge);
                return spawner.spawn_in(memory, task);
            }
            if !backoff.wait().await {
                return Err(ENOMEM);
            }
        }
    }
}
