// SPDX-License-Identifier: GPL-2.0

//! All connections of the server: who gets in, and who has overstayed.

use crate::{
    connection::Connection,
    counters::{Counter, Counters},
    error::Result,
    session::SessionTable,
};
use kapi::task::{timeout, yield_now, Latch};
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
use proto::{smb2::Guid, Status};

const TURNS_OF_A_BREAK: usize = 4;
const LOGON_SECONDS: i64 = 60;
const REAP_INTERVAL: Delta = Delta::from_secs(5);

/// Beyond this many, a new connection displaces the oldest unauthenticated one. Each can hold a
/// little more than half a MiB.
fn max_unauthenticated() -> usize {
    (kapi::system::total_memory() / (3 << 20)).clamp(16, 512)
}

/// The connections that were admitted and are not torn down yet.
#[pin_data]
pub(crate) struct Connections {
    /// By id, which is the order of their arrival.
    #[pin]
    all: Mutex<RBTree<u64, Arc<SessionTable>>>,
    /// Those that have negotiated, by client GUID and id. It is locked after `all`.
    #[pin]
    by_client: Mutex<RBTree<(Guid, u64), Arc<SessionTable>>>,
    last_id: Atomic<u64>,
    /// How many [`FreshBreak`]s there are.
    fresh_breaks: Atomic<usize>,
    /// What is not counted by a listed connection.
    pub(crate) counters: Arc<Counters>,
    stopping: Arc<Latch>,
}

/// A break that has begun, and has not taken its first step towards its client.
pub(crate) struct FreshBreak(Arc<Connections>);

impl FreshBreak {
    pub(crate) fn new(connections: &Arc<Connections>) -> Self {
        connections.fresh_breaks.fetch_add(1, Relaxed);
        Self(connections.clone())
    }
}

impl Drop for FreshBreak {
    fn drop(&mut self) {
        self.0.fresh_breaks.fetch_sub(1, Relaxed);
    }
}

impl Connections {
    pub(crate) fn new(stopping: Arc<Latch>) -> kernel::error::Result<Arc<Self>> {
        let counters = Arc::new(Counters::new(), GFP_KERNEL)?;
        let connections = pin_init!(Self {
            all <- new_mutex!(RBTree::new()),
            by_client <- new_mutex!(RBTree::new()),
            last_id: Atomic::new(0),
            fresh_breaks: Atomic::new(0),
            counters,
            stopping,
        });
        Arc::pin_init(connections, GFP_KERNEL)
    }

    /// Gives fresh breaks the few turns that they need, so that a client hears of one before it has
    /// the reply to its next request. A break whose file is stuck costs no more than those turns.
    pub(crate) async fn yield_to_fresh_breaks(&self) {
        for _ in 0..TURNS_OF_A_BREAK {
            if self.fresh_breaks.load(Relaxed) == 0 {
                return;
            }
            yield_now().await;
        }
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed).saturating_add(1)
    }

    pub(crate) fn admit(&self, table: &Arc<SessionTable>) -> Result {
        let (mut all, new) = (self.all.lock(), &table.connection);
        let connections = || all.values().map(|it| &it.connection);
        let live = || connections().filter(|it| !it.closed.is_set());
        let unauthenticated = || live().filter(|it| !it.is_authenticated());
        let neighbours = live().filter(|it| it.peer.ip() == new.peer.ip()).count();
        let most = new.config.max_connections;
        // Behind a stuck disk or helper, clients that come and go would otherwise pile up.
        let is_clogged = new.budgets.connections() > most.saturating_add(max_unauthenticated());
        // `close_all` runs after the latch is set, and takes the lock, so it misses nobody.
        if self.stopping.is_set() || neighbours >= new.config.max_address_connections || is_clogged
        {
            return Err(Status::REQUEST_NOT_ACCEPTED.into());
        }
        if live().count() >= most || unauthenticated().count() >= max_unauthenticated() {
            let oldest = unauthenticated().next();
            let oldest = oldest.ok_or(Status::REQUEST_NOT_ACCEPTED)?;
            oldest.counters.count(Counter::LimitRefusals);
            oldest.close();
        }
        all.try_create_and_insert(new.id, table.clone(), GFP_KERNEL)?;
        Ok(())
    }

    /// Lets [`Self::first_of_client`] find a connection that has just negotiated, or closes it.
    pub(crate) fn list_by_client(&self, connection: &Connection) -> Result {
        let key = (connection.negotiated()?.client_guid, connection.id);
        let all = self.all.lock();
        if let Some(table) = all.get(&connection.id) {
            self.by_client
                .lock()
                .try_create_and_insert(key, table.clone(), GFP_KERNEL)
                .inspect_err(|_| connection.close())?;
        }
        Ok(())
    }

    pub(crate) fn remove(&self, connection: &Connection) {
        let mut all = self.all.lock();
        if all.remove(&connection.id).is_some() {
            self.counters.add_all(&connection.counters);
        }
        if let Ok(negotiated) = connection.negotiated() {
            let key = (negotiated.client_guid, connection.id);
            self.by_client.lock().remove(&key);
        }
    }

    pub(crate) fn close_all(&self) {
        self.close_if(|_| true);
    }

    pub(crate) fn close_if(&self, condition: impl Fn(&Connection) -> bool) {
        let all = self.all.lock();
        let chosen = all.values().filter(|it| condition(&it.connection));
        chosen.for_each(|it| it.connection.close());
    }

    fn first_table_from(&self, id: u64) -> Option<Arc<SessionTable>> {
        let all = self.all.lock();
        Some(all.cursor_lower_bound(&id)?.current().1.clone())
    }

    /// The oldest connection with at least this id.
    pub(crate) fn first_from(&self, id: u64) -> Option<Arc<Connection>> {
        Some(self.first_table_from(id)?.connection.clone())
    }

    /// The oldest connection on which `client` can be reached by the server of `group`.
    pub(crate) fn first_of_client(&self, client: Guid, group: &[u8]) -> Option<Arc<Connection>> {
        let (by_client, mut next) = (self.by_client.lock(), 0);
        loop {
            let cursor = by_client.cursor_lower_bound(&(client, next))?;
            let (_, table) = Some(cursor.current()).filter(|((its, _), _)| *its == client)?;
            // One that the client has replaced lingers, and takes data that never arrives.
            let is_usable = !table.connection.closed.is_set() && table.has_session();
            if is_usable && table.connection.group_name() == group {
                return Some(table.connection.clone());
            }
            next = table.connection.id.checked_add(1)?;
        }
    }

    /// The counters of all connections, past and present.
    pub(crate) fn totals(&self) -> Counters {
        let (totals, all) = (Counters::new(), self.all.lock());
        totals.add_all(&self.counters);
        for table in all.values() {
            totals.add_all(&table.connection.counters);
        }
        totals
    }

    /// Drops connections that never log on or stall others, and idle ones after the dead time.
    pub(crate) async fn reap(self: Arc<Self>) {
        while timeout(REAP_INTERVAL, self.stopping.wait()).await.is_none() {
            let mut next = 0;
            while let Some(table) = self.first_table_from(next) {
                let connection = &table.connection;
                next = connection.id.saturating_add(1);
                if connection.closed.is_set() {
                    continue;
                }
                let is_late = !connection.is_logged_on() && connection.age() >= LOGON_SECONDS;
                if is_late || connection.blocks_arrivals() {
                    connection.counters.count(Counter::LimitRefusals);
                    connection.close();
                } else if connection.is_past_dead_time() && !table.has_open_files() {
                    connection.close();
                }
            }
        }
    }
}
