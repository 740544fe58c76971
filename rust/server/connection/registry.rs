// SPDX-License-Identifier: GPL-2.0

//! All connections of the server: who gets in, and who has overstayed.

use super::Connection;
use crate::{
    counters::{Counter, Counters},
    error::Result,
    Server,
};
use kapi::task::timeout;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
    time::Delta,
};
use proto::Status;

const LOGON_SECONDS: i64 = 60;
const REAP_INTERVAL: Delta = Delta::from_secs(5);

/// Beyond this many, a new connection displaces the oldest that is not invited. Each can hold a
/// little more than half a MiB.
fn max_strangers() -> usize {
    (kapi::system::total_memory() / (3 << 20)).clamp(16, 512)
}

/// Counts a connection while it is in memory. A closed one stays until its last request ends.
pub(super) struct Enrolment(Arc<Server>);

impl Enrolment {
    pub(super) fn new(server: &Arc<Server>) -> Self {
        server.connections.existing.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.0.connections.existing.fetch_sub(1, Relaxed);
    }
}

#[pin_data]
pub(crate) struct Connections {
    /// By id, which is the order of their arrival.
    #[pin]
    all: Mutex<RBTree<u64, Arc<Connection>>>,
    last_id: Atomic<u64>,
    /// How many [`Enrolment`]s there are.
    existing: Atomic<usize>,
}

impl Connections {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            all <- new_mutex!(RBTree::new()),
            last_id: Atomic::new(0),
            existing: Atomic::new(0),
        })
    }

    pub(super) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed).saturating_add(1)
    }

    /// Behind a stuck disk or helper, clients that come and go would otherwise pile up.
    fn is_clogged(&self, max_connections: usize) -> bool {
        self.existing.load(Relaxed) > max_connections.saturating_add(max_strangers())
    }

    pub(super) fn admit(&self, new: &Arc<Connection>) -> Result {
        let mut all = self.all.lock();
        let live = || all.values().filter(|it| !it.closed.is_set());
        let strangers = || live().filter(|it| !it.is_invited());
        let neighbours = live().filter(|it| it.peer.ip() == new.peer.ip()).count();
        let full = live().count() >= new.config.max_connections;
        // `close_all` runs after the latch is set, and takes the lock, so it misses nobody.
        if new.server.stopping.is_set()
            || neighbours >= new.config.max_address_connections
            || self.is_clogged(new.config.max_connections)
        {
            return Err(Status::REQUEST_NOT_ACCEPTED.into());
        }
        if full || strangers().count() >= max_strangers() {
            let oldest = strangers().next().ok_or(Status::REQUEST_NOT_ACCEPTED)?;
            oldest.counters.count(Counter::LimitRefusals);
            oldest.close();
        }
        all.try_create_and_insert(new.id, new.clone(), GFP_KERNEL)?;
        Ok(())
    }

    pub(super) fn remove(&self, connection: &Connection) {
        let mut all = self.all.lock();
        if all.remove(&connection.id).is_some() {
            connection.server.counters.add_all(&connection.counters);
        }
    }

    pub(crate) fn close_all(&self) {
        self.all.lock().values().for_each(|it| it.close());
    }

    /// The oldest connection with at least this id.
    pub(crate) fn first_from(&self, id: u64) -> Option<Arc<Connection>> {
        let all = self.all.lock();
        Some(all.cursor_lower_bound(&id)?.current().1.clone())
    }

    /// The oldest connection with at least this id that `wanted` accepts.
    pub(crate) fn find(
        &self,
        id: u64,
        wanted: impl Fn(&Connection) -> bool,
    ) -> Option<Arc<Connection>> {
        let all = self.all.lock();
        let mut oldest_first = all.values();
        oldest_first.find(|it| it.id >= id && wanted(it)).cloned()
    }

    /// The counters of all connections, past and present.
    pub(crate) fn totals(&self, server: &Server) -> Counters {
        let (totals, all) = (Counters::new(), self.all.lock());
        totals.add_all(&server.counters);
        all.values().for_each(|it| totals.add_all(&it.counters));
        totals
    }
}

impl Connection {
    fn is_late_to_log_on(&self) -> bool {
        !self.is_logged_on() && self.age() >= LOGON_SECONDS
    }

    fn has_idled_out(&self) -> bool {
        let age = self.age();
        if self.active.xchg(false, Relaxed) {
            self.last_active.store(age, Relaxed);
        }
        let idle = Delta::from_secs(age.saturating_sub(self.last_active.load(Relaxed)));
        self.config.dead_time.is_some_and(|limit| idle >= limit) && !self.has_open_files()
    }
}

/// Drops connections that never log on or stall others, and idle ones after the dead time.
pub(crate) async fn reap(server: Arc<Server>) {
    while timeout(REAP_INTERVAL, server.stopping.wait())
        .await
        .is_none()
    {
        let mut next = 0;
        while let Some(connection) = server.connections.first_from(next) {
            next = connection.id.saturating_add(1);
            if connection.closed.is_set() {
                continue;
            }
            if connection.blocks_arrivals() || connection.is_late_to_log_on() {
                connection.counters.count(Counter::LimitRefusals);
                connection.close();
            } else if connection.has_idled_out() {
                connection.close();
            }
        }
    }
}
