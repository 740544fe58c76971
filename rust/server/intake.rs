// SPDX-License-Identifier: GPL-2.0

//! Takes in new connections, and runs the task of each. That task reads messages as fast as the
//! budgets allow, starts an exchange for each, and tears the connection down at the end.

mod round;

use crate::{
    command::Services,
    config::Config,
    connection::{Budgets, Charge, Connection},
    connections::Connections,
    counters::Counter,
    exchange::{self, Context, Incoming},
};
use core::{convert::Infallible, future::poll_fn, pin::pin};
use kapi::{
    system::Cpu,
    task::{race, yield_now, Either, Placement, Series, Spawner},
};
use kernel::{prelude::*, sync::Arc};
use round::Round;
use transport::{Event, Inbox, Link, MemoryBackoff};

/// Where tasks run.
#[derive(Clone)]
pub(crate) struct Spawners {
    /// For tasks that only move messages, and so must never queue behind the VFS.
    pub(crate) transports: Spawner,
    /// For requests. They run on the CPU that they are given to; if one blocks, the workqueue gives
    /// the others a new worker.
    pub(crate) requests: Spawner,
    /// For requests that copy or encrypt much, so that one connection uses many CPUs.
    pub(crate) bulk: Spawner,
}

/// What it takes to serve a connection from one store.
#[derive(Clone)]
pub(crate) struct Intake {
    pub(crate) services: Arc<Services>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) budgets: Arc<Budgets>,
    pub(crate) spawners: Spawners,
}

impl Intake {
    /// Takes a client that has just connected. Returns `false` if it is refused.
    pub(crate) fn serve(&self, link: Link, config: Arc<Config>) -> bool {
        let id = self.connections.new_id();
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

    pub(crate) fn record(&self, event: Event, times: u64) {
        let counter = match event {
            Event::LimitRefusal => Counter::LimitRefusals,
            Event::RdmaFailure => Counter::RdmaFailures,
        };
        self.connections.counters.add(counter, times);
    }

    async fn run(self, context: Arc<Context>) {
        let connection = context.connection();
        // The link is polled first, so that what it completes is there for the messages.
        let ended = race(connection.closed.wait(), connection.link.watch());
        if let Either::Second(Err(EMSGSIZE)) = race(ended, self.start_all(&context)).await {
            connection.excess("a message that is too long");
        }
        // What arrived together with the end, such as a CLOSE, still gets its turn.
        yield_now().await;
        connection.close();
        let closing = self.services.sessions.lose_connection(&context.table);
        closing.wait().await;
        self.connections.remove(connection);
    }

    /// Starts an exchange for each message, until that fails.
    async fn start_all(&self, context: &Arc<Context>) -> Result<Infallible> {
        let (connection, mut inbox) = (context.connection(), Inbox::default());
        let (mut round, mut tasks) = (Round::default(), Series::default());
        loop {
            let (message, _room) = {
                let mut next = pin!(connection.receive(&mut inbox));
                poll_fn(|task| round.poll_next(connection, next.as_mut(), task)).await?
            };
            self.connections.yield_to_fresh_breaks().await;
            let incoming = Incoming::new(&context.table, message).ok_or(EINVAL)?;
            let charge = match Charge::try_new(connection, incoming.cost) {
                Some(charge) => charge,
                None => Charge::new(connection, incoming.cost).await,
            };
            let (spawner, placement) = match round.place(&incoming, &context.table) {
                Some(placement) => (&self.spawners.requests, placement),
                None => (&self.spawners.bulk, Placement::On(Cpu::current())),
            };
            let mut backoff = MemoryBackoff::default();
            loop {
                if let Ok(vacancy) = tasks.vacancy(placement) {
                    let (services, context) = (self.services.clone(), context.clone());
                    vacancy.spawn(spawner, || {
                        exchange::run(services, context, incoming, charge)
                    })?;
                    break;
                }
                if !backoff.wait().await {
                    return Err(ENOMEM);
                }
            }
        }
    }
}
