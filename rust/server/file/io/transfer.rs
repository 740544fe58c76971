// SPDX-License-Identifier: GPL-2.0

//! The reads and writes that an open has under way, and waiting for them.
//!
//! A READ may lend pages of the cache to its connection, and is then under way until the client has
//! them. Whatever kept others from changing those pages (the open, a lock or a lease) must last as
//! long. If the client does not take them, its connection is reset, which discards them.

use crate::{
    bytes::{release_room, try_collect},
    connection::Connection,
    error::Result,
    file::{sharded::ClientKey, Files, Node, Open},
};
use kapi::task::sleep;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use proto::{smb2::Guid, Status};

/// TCP does not tell when data is acknowledged, so a wait looks again after these many ms.
const FIRST_DELAY_MS: i64 = 1;
const LONGEST_DELAY_MS: i64 = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    /// Its reply refers to the cache, and the transport does not have it yet.
    Lending,
    /// The client has the pages once the transport has delivered up to this position.
    Sent(u64),
}

#[derive(Clone, Copy)]
struct Entry {
    ticket: u64,
    connection: u64,
    stage: Stage,
}

/// The transfers of one open. Its lock comes after a node's, and before the list of connections.
#[derive(Default)]
pub(super) struct Transfers {
    /// Oldest first. Of those that were sent, one for each connection stands for all.
    entries: KVVec<Entry>,
    next_ticket: u64,
    /// How many [`Drain`]s there are. Meanwhile nothing is lent, so that they come to an end.
    drains: usize,
    is_closing: bool,
}

/// One READ or WRITE, which counts as under way until this is dropped.
pub(crate) struct Transfer {
    open: Arc<Open>,
    ticket: u64,
}

impl Transfer {
    pub(crate) fn begin(open: &Arc<Open>, connection: &Connection) -> Result<Self> {
        let mut transfers = open.io.transfers.lock();
        if transfers.is_closing {
            return Err(Status::FILE_CLOSED.into());
        }
        let ticket = transfers.next_ticket;
        let entry = Entry {
            ticket,
            connection: connection.id,
            stage: Stage::Running,
        };
        transfers.entries.push(entry, GFP_KERNEL)?;
        transfers.next_ticket = ticket.saturating_add(1);
        Ok(Self {
            open: open.clone(),
            ticket,
        })
    }

    /// Asks to reply with references to the cache. If that is granted, call [`Self::sent`] once the
    /// transport has the reply.
    pub(crate) fn try_lend(&self) -> bool {
        let mut transfers = self.open.io.transfers.lock();
        let may_lend = transfers.drains == 0 && !transfers.is_closing;
        let mut entries = transfers.entries.iter_mut();
        let own = entries.find(|entry| may_lend && entry.ticket == self.ticket);
        own.map(|entry| entry.stage = Stage::Lending).is_some()
    }

    /// Leaves a note of how far `connection` has to deliver.
    pub(crate) fn sent(self, connection: &Connection) {
        let mut transfers = self.open.io.transfers.lock();
        let stage = Stage::Sent(connection.transport.sent());
        let mut entries = transfers.entries.iter_mut();
        if let Some(earlier) = entries.find(|it| it.is_sent() && it.connection == connection.id) {
            earlier.stage = stage;
            earlier.ticket = earlier.ticket.min(self.ticket);
            return;
        }
        // A durable open would otherwise keep a note of every connection that it ever had.
        transfers
            .entries
            .retain(|entry| !entry.is_sent() || entry.borrower(&self.open).is_some());
        let mut entries = transfers.entries.iter_mut();
        if let Some(own) = entries.find(|entry| entry.ticket == self.ticket) {
            own.stage = stage;
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let entries = &mut self.open.io.transfers.lock().entries;
        entries.retain(|entry| entry.ticket != self.ticket || entry.is_sent());
    }
}

impl Entry {
    fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    /// The connection, if it may still send the lent pages.
    fn borrower(&self, open: &Open) -> Option<Arc<Connection>> {
        let position = match self.stage {
            Stage::Running => return None,
            Stage::Lending => u64::MAX,
            Stage::Sent(position) => position,
        };
        let connection = open.server.connections.first_from(self.connection)?;
        let has_pages = connection.id == self.connection
            && !connection.closed.is_set()
            && connection.transport.delivered() < position;
        has_pages.then_some(connection)
    }
}

/// Why an open's transfers are waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// The client closes it or unlocks a range. What it has asked for before comes first.
    Requested,
    /// The client answers a break. Others wait for that, so it does not wait for storage.
    Acknowledged,
    /// The server takes the open or its lease away.
    Forced,
}

impl Release {
    /// Unless it is forced, this counts from the last time that the client took any data.
    fn time_limit(self) -> Delta {
        Delta::from_secs(if self == Self::Forced { 2 } else { 20 })
    }
}

/// A wait for the transfers that were under way when it began.
struct Drain<'a> {
    open: &'a Open,
    release: Release,
    end_ticket: u64,
    /// The connection that it waits for, and how far that had delivered at `since`.
    progress: Option<(u64, u64)>,
    since: Instant<Monotonic>,
    delay_ms: i64,
}

impl<'a> Drain<'a> {
    fn begin(open: &'a Open, release: Release) -> Self {
        let mut transfers = open.io.transfers.lock();
        transfers.drains = transfers.drains.saturating_add(1);
        Self {
            open,
            release,
            end_ticket: transfers.next_ticket,
            progress: None,
            since: Instant::now(),
            delay_ms: FIRST_DELAY_MS,
        }
    }

    /// A connection that has lent pages, and whether a transfer is still running.
    fn backlog(&self) -> (Option<Arc<Connection>>, bool) {
        let transfers = self.open.io.transfers.lock();
        let entries = transfers.entries.iter();
        let mut earlier = entries.filter(|entry| entry.ticket < self.end_ticket);
        let is_running = earlier.clone().any(|entry| entry.stage == Stage::Running);
        let borrower = earlier.find_map(|entry| entry.borrower(self.open));
        (borrower, is_running)
    }

    /// How long to wait before asking again, or `None` at the end.
    fn next_delay(&mut self) -> Option<Delta> {
        let (borrower, is_running) = self.backlog();
        let progress = borrower
            .as_ref()
            .map(|connection| (connection.id, connection.transport.delivered()));
        if self.release != Release::Forced && progress != self.progress {
            (self.progress, self.since) = (progress, Instant::now());
        }
        let is_late = self.since.elapsed() >= self.release.time_limit();
        match borrower {
            Some(connection) if is_late => connection.excess("no acknowledgment of a file's data"),
            Some(_) => {}
            // A transfer that outlasts its open finds that out itself.
            None if is_late || !is_running || self.release != Release::Requested => return None,
            None => {}
        }
        let delay = Delta::from_millis(self.delay_ms);
        self.delay_ms = self.delay_ms.saturating_mul(2).min(LONGEST_DELAY_MS);
        Some(delay)
    }
}

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        let mut transfers = self.open.io.transfers.lock();
        transfers.drains = transfers.drains.saturating_sub(1);
        release_room(&mut transfers.entries);
    }
}

impl Open {
    /// Resolves when the transfers that are under way now need no protection any more.
    pub(crate) async fn drain(&self, release: Release) {
        let mut drain = Drain::begin(self, release);
        while let Some(delay) = drain.next_delay() {
            sleep(delay).await;
        }
    }

    /// Refuses further reads and writes, since it is about to be closed.
    pub(crate) fn stop_transfers(&self) {
        self.io.transfers.lock().is_closing = true;
    }

    pub(super) fn is_closing(&self) -> bool {
        self.io.transfers.lock().is_closing || self.closed.is_set()
    }

    /// Like [`Self::drain`], for a close by the server. It blocks the thread.
    pub(in crate::file) fn abort_transfers(&self) {
        self.stop_transfers();
        let mut drain = Drain::begin(self, Release::Forced);
        while let Some(delay) = drain.next_delay() {
            fsleep(delay);
        }
    }
}

impl Node {
    /// Drains the opens of the lease or oplock `holder`.
    pub(in crate::file) async fn drain_holder(&self, holder: u64, release: Release) -> Result {
        let opens = {
            let state = self.state.lock();
            let own = state.opens().filter(|open| open.holder == holder);
            try_collect(own.cloned().map(Ok))?
        };
        for open in opens.iter() {
            open.drain(release).await;
        }
        Ok(())
    }
}

impl Files {
    /// Drains the opens of a lease whose break the client answers.
    pub(crate) async fn drain_lease(&self, client: Guid, key: Guid) -> Result {
        let key = ClientKey { key, client };
        let Some(node) = self.leased_node(&key) else {
            return Ok(());
        };
        let Some(holder) = node.state.lock().lease(&key).map(|holder| holder.id) else {
            return Ok(());
        };
        node.drain_holder(holder, Release::Acknowledged).await
    }
}
