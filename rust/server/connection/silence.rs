// SPDX-License-Identifier: GPL-2.0

//! Giving up a connection whose path no longer carries breaks (MS-SMB2 3.3.4.6). TCP by itself
//! would take two minutes, during which a client that has vanished keeps others from its files.

use super::Connection;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::{Delta, Instant, Monotonic},
};
use transport::Peer;

/// The value of `Connection::silent_at` while no break has been held up.
pub(super) const NEVER_SILENT: u64 = u64::MAX;
/// A connection is given up once another channel answers, if it has had a break for this long, and
/// has made no progress for `SUSPECT_TIME`. Earlier data may still be acknowledged at first.
const SUSPECT_AGE: Delta = Delta::from_secs(1);
const SUSPECT_TIME: Delta = Delta::from_millis(400);
/// After this long without progress, it is given up in any case.
const DEAD_TIME: Delta = Delta::from_secs(20);

/// A connection that a break was sent on, and when it last made progress.
pub(crate) struct Delivery {
    pub(crate) connection: Arc<Connection>,
    started: Instant<Monotonic>,
    position: u64,
    since: Instant<Monotonic>,
    /// It had data under way at that time. An idle connection is not silent.
    is_waiting: bool,
}

impl Delivery {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self {
            started: Instant::now(),
            position: connection.link.delivered(),
            since: Instant::now(),
            is_waiting: true,
            connection,
        }
    }

    /// Notes the connection's progress, and ends it if it has made none for too long.
    pub(crate) fn check(&mut self) {
        let connection = &self.connection;
        if !self.is_waiting || !connection.is_silent_at(self.position) {
            (self.position, self.since) = (connection.link.delivered(), Instant::now());
            self.is_waiting = self.position < connection.link.sent();
        } else if self.since.elapsed() >= DEAD_TIME {
            connection.give_up();
        } else if self.since.elapsed() >= SUSPECT_TIME && self.started.elapsed() >= SUSPECT_AGE {
            connection.silent_at.store(self.position, Relaxed);
        }
    }
}

impl Connection {
    /// Whether it has data under way, and has delivered none beyond `position`. An RDMA transport
    /// does not say when a short message has arrived, and has keepalives of its own.
    fn is_silent_at(&self, position: u64) -> bool {
        !self.link.is_rdma() && self.link.delivered() == position && position < self.link.sent()
    }

    /// Ends it if a break is still held up on it. Its client has just answered one elsewhere.
    pub(crate) fn give_up_if_silent(&self) {
        if self.is_silent_at(self.silent_at.load(Relaxed)) {
            self.give_up();
        }
    }

    fn give_up(&self) {
        if self.closed.is_set() {
            return;
        }
        if kapi::system::may_log() {
            pr_info!("dropping {}: a break does not reach it\n", Peer(self.peer));
        }
        self.close();
        self.link.discard_unsent();
    }
}
