// SPDX-License-Identifier: GPL-2.0

//! The reads and writes that an open has under way, and waiting for them.
//!
//! A READ may lend pages of the cache to its connection, and is then under way until the client has
//! them. Whatever kept others from changing those pages (the open, a lock or a lease) must last as
//! long. If the client does not take them, its connection is reset, which discards them.

use super::{
    breaks::BreakQueue,
    io::{TransferEntry, TransferStage},
    node::Node,
    open::Open,
    store::Store,
};
use crate::{
    bytes::{release_room, try_collect},
    error::Result,
};
use kapi::task::sleep;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta, Instant, Monotonic},
};
use proto::{file::opens::ClientKey, smb2::Guid, Status};

/// TCP does not tell when data is acknowledged, so a wait looks again after these many ms.
const FIRST_DELAY_MS: i64 = 1;
const LONGEST_DELAY_MS: i64 = 50;
/// As many as a session can have channels.
const MAX_UNCHECKED_LINKS: usize = 32;

/// One READ or WRITE, which counts as under way until this is dropped.
pub struct Transfer {
    open: Arc<Open>,
    serial: u64,
}

impl Transfer {
    /// Counts one that came over `link`, unless `open` is being closed.
    #[inline]
    pub fn begin(open: &Arc<Open>, link: u64) -> Result<Self> {
        let mut transfers = open.io.transfers.lock();
        if transfers.is_closing {
            return Err(Status::FILE_CLOSED.into());
        }
        let serial = transfers.next_serial;
        let entry = TransferEntry {
            serial,
            link,
            stage: TransferStage::Running,
        };
        transfers.entries.push(entry, GFP_KERNEL)?;
        transfers.next_serial = serial.saturating_add(1);
        Ok(Self {
            open: open.clone(),
            serial,
        })
    }

    /// Asks to reply with references to the cache. If that is granted, call [`Self::sent`] once the
    /// transport has the reply.
    #[inline]
    pub fn try_lend(&self) -> bool {
        let mut transfers = self.open.io.transfers.lock();
        let may_lend = transfers.drains == 0 && !transfers.is_closing;
        let mut entries = transfers.entries.iter_mut();
        let own = entries.find(|entry| may_lend && entry.serial == self.serial);
        own.map(|entry| entry.stage = TransferStage::Lending)
            .is_some()
    }

    /// Notes that the client has the pages once `link` has delivered up to `position`.
    pub fn sent(self, link: u64, position: u64) {
        let mut transfers = self.open.io.transfers.lock();
        let mut entries = transfers.entries.iter_mut();
        if let Some(earlier) = entries.find(|it| it.is_sent() && it.link == link) {
            // A later reply may have been noted first.
            if let TransferStage::Sent(known) = &mut earlier.stage {
                *known = position.max(*known);
            }
            earlier.serial = earlier.serial.min(self.serial);
            return;
        }
        // A durable open would otherwise keep a note of every connection that it ever had. Asking
        // about one takes a lock of the whole server, so it waits until there are many.
        if transfers.entries.iter().filter(|it| it.is_sent()).count() >= MAX_UNCHECKED_LINKS {
            transfers
                .entries
                .retain(|entry| !entry.is_sent() || entry.borrower(&self.open).is_some());
        }
        let mut entries = transfers.entries.iter_mut();
        if let Some(own) = entries.find(|entry| entry.serial == self.serial) {
            own.stage = TransferStage::Sent(position);
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let entries = &mut self.open.io.transfers.lock().entries;
        entries.retain(|entry| entry.serial != self.serial || entry.is_sent());
    }
}

impl TransferEntry {
    fn is_sent(&self) -> bool {
        matches!(self.stage, TransferStage::Sent(_))
    }

    /// The link and how far it has delivered, if it may still send the lent pages.
    fn borrower(&self, open: &Open) -> Option<(u64, u64)> {
        let position = match self.stage {
            TransferStage::Running => return None,
            TransferStage::Lending => u64::MAX,
            TransferStage::Sent(position) => position,
        };
        let delivered = open.store.clients.delivered(self.link)?;
        (delivered < position).then_some((self.link, delivered))
    }
}

/// Why an open's transfers are waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The client closes it or unlocks a range. The transfers that have begun come first.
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
    end_serial: u64,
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
            end_serial: transfers.next_serial,
            progress: None,
            since: Instant::now(),
            delay_ms: FIRST_DELAY_MS,
        }
    }

    /// A link that has lent pages with its position, and whether a transfer is still running.
    fn backlog(&self) -> (Option<(u64, u64)>, bool) {
        let transfers = self.open.io.transfers.lock();
        let entries = transfers.entries.iter();
        let mut earlier = entries.filter(|entry| entry.serial < self.end_serial);
        let is_running = earlier
            .clone()
            .any(|entry| entry.stage == TransferStage::Running);
        let borrower = earlier.find_map(|entry| entry.borrower(self.open));
        (borrower, is_running)
    }

    /// How long to wait before asking again, or `None` at the end.
    fn next_delay(&mut self) -> Option<Delta> {
        let (borrower, is_running) = self.backlog();

        if self.release != Release::Forced && borrower != self.progress {
            (self.progress, self.since) = (borrower, Instant::now());
        }
        let is_late = self.since.elapsed() >= self.release.time_limit();
        match borrower {
            Some((link, _)) if is_late => self.open.store.clients.reset(link),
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
    pub async fn drain(&self, release: Release) {
        let mut drain = Drain::begin(self, release);
        while let Some(delay) = drain.next_delay() {
            sleep(delay).await;
        }
    }

    /// Refuses further reads and writes, since it is about to be closed.
    pub fn stop_transfers(&self) {
        self.io.transfers.lock().is_closing = true;
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.io.transfers.lock().is_closing || self.closed.is_set()
    }

    /// Like [`Self::drain`], for a close by the server. It blocks the thread.
    pub(crate) fn abort_transfers(&self) {
        self.stop_transfers();
        let mut drain = Drain::begin(self, Release::Forced);
        while let Some(delay) = drain.next_delay() {
            fsleep(delay);
        }
    }
}

impl Node {
    /// Drains the opens of the lease or oplock `lease`.
    pub(crate) async fn drain(&self, lease: u64, release: Release) -> Result {
        let opens = {
            let state = self.state.lock();
            let own = state
                .opens
                .lease(lease)
                .map(|it| state.opens_in(it.opens()));
            try_collect(own.into_iter().flatten().cloned().map(Ok))?
        };
        for open in opens.iter() {
            open.drain(release).await;
        }
        Ok(())
    }
}

impl Store {
    /// Drains the opens of a lease whose break the client answers.
    pub async fn drain_lease(&self, client: Guid, key: Guid) -> Result {
        let key = ClientKey { key, client };
        let Some(node) = self.leased_node(&key) else {
            return Ok(());
        };
        // The reply must not overtake the client's other breaks that began with this one.
        drop(BreakQueue(node.clone()).turn().await);
        let Some(lease) = node
            .state
            .lock()
            .opens
            .lease_by_key(key)
            .map(|lease| lease.id)
        else {
            return Ok(());
        };
        node.drain(lease, Release::Acknowledged).await
    }
}
