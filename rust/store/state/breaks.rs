// SPDX-License-Identifier: GPL-2.0

//! Breaks of leases and oplocks that are under way.

pub use super::objects::{Break, Clients};

use super::{
    node::{Locked, Node},
    objects::Unsent,
    open::Open,
    quota::QuotaUnit,
};
use crate::{error::Result, retry::ProgressMark};
use kapi::task::{self, yield_now};
use kernel::{
    sync::{
        atomic::{Acquire, Relaxed},
        Arc,
    },
    time::Delta,
};
use proto::{
    file::{caching::Notice, opens::Lease},
    smb2::{FileId, Guid},
};

/// Where the client of a lease is.
pub struct Recipient {
    /// The owner of the table that has one of its opens.
    pub owner: u64,
    /// The id of that open in that table.
    pub file_id: FileId,
    /// Whether the share of that open demands encryption.
    pub is_encrypted: bool,
}

/// Whether a break can be sent now.
pub enum Reachability {
    /// All of the lease's opens are closed or disconnected.
    Unreachable,
    /// A persistent open waits for the client, and so does the break.
    Absent,
    /// The client has not been told of the open yet.
    Unannounced,
    /// It can be sent.
    Reachable(Recipient),
}

impl Unsent {
    fn new(node: &Arc<Node>) -> Self {
        node.unsent_breaks.fetch_add(1, Relaxed);
        Self(node.clone())
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.unsent_breaks.fetch_sub(1, Relaxed);
    }
}

/// One copy of a break. Keep it until a transport has taken that copy.
pub struct Sending {
    _quota: QuotaUnit,
    _unsent: Unsent,
}

/// The queue in which the breaks of one file take their steps, between the server's other tasks.
/// However many there are, they hold one worker and one place in its queue.
pub struct BreakQueue(pub(super) Arc<Node>);

impl BreakQueue {
    /// Resolves when a break may take its next step. It must not await during that.
    pub async fn turn(&self) -> task::Permit<'_> {
        let turn = self.0.break_turn.acquire(1).await;
        // A step runs without a pause, so the others would otherwise never find the turn taken.
        yield_now().await;
        turn
    }
}

impl Break {
    /// Starts a break of `lease`, which `open` has, with `time` to acknowledge it.
    pub(super) fn sender(time: Delta) -> impl Fn(&Arc<Open>, &Lease, Notice) -> proto::Result {
        move |open, lease, notice| {
            Ok(open.store.clients.send_break(Self {
                notice,
                time,
                node: open.node.clone(),
                lease: *lease,
                lease_progress: open.lease_progress.clone(),
                store: open.store.clone(),
                _quota: QuotaUnit::overdraw(&open.store.quotas.breaks),
                unsent: Some(Unsent::new(&open.node)),
            })?)
        }
    }

    /// The queue of its file.
    pub fn queue(&self) -> BreakQueue {
        BreakQueue(self.node.clone())
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.store.lock(&self.node)
    }

    /// The GUID of the client and its lease key. An oplock has neither.
    pub fn client_and_key(&self) -> Option<(Guid, Guid)> {
        self.lease.key.map(|it| (it.client, it.key))
    }

    /// Whether it can be sent, and a mark to wait for that to change.
    pub fn reachability(&self) -> (Reachability, ProgressMark) {
        let node = self.lock();
        // An announcement takes no lock, so the mark must be the older.
        let mark = ProgressMark::new(&self.lease_progress);
        let reachability = match node.opens.first_attached(self.lease.id) {
            None if node.opens.awaits_client(self.lease.id)
                && node.opens.is_unanswered(&self.lease)
                && !self.store.backend.stopping.is_set() =>
            {
                Reachability::Absent
            }
            None => Reachability::Unreachable,
            Some((open, _)) if !open.is_announced.load(Acquire) => Reachability::Unannounced,
            Some((open, attachment)) => Reachability::Reachable(Recipient {
                owner: attachment.table.owner,
                file_id: attachment.file_id,
                is_encrypted: open.tree.encrypted,
            }),
        };
        (reachability, mark)
    }

    /// Whether it still matters. One that needs no answer does only while it `may_be_lost`.
    pub fn is_pending(&self, may_be_lost: bool) -> bool {
        let node = self.lock();
        if self.notice.needs_acknowledgment() {
            node.opens.is_unanswered(&self.lease)
        } else {
            may_be_lost && node.opens.current(&self.lease).is_some()
        }
    }

    /// Whether a local program or an NFS client waits for it.
    pub fn is_awaited_locally(&self) -> bool {
        self.lock().kernel_lease.is_awaited()
    }

    /// Whether any break of its file still waits for a transport.
    pub fn is_queued(&self) -> bool {
        self.node.unsent_breaks.load(Relaxed) != 0
    }

    /// Whether the quota of breaks has room for another copy.
    pub fn may_repeat(&self) -> bool {
        !self.store.quotas.breaks.is_spent()
    }

    /// Counts a copy that `start` is to send. Once that has worked, only copies count as queued.
    pub fn send(&mut self, start: impl FnOnce(Sending) -> Result) -> Result {
        start(Sending {
            _quota: QuotaUnit::overdraw(&self.store.quotas.breaks),
            _unsent: Unsent::new(&self.node),
        })?;
        self.unsent = None;
        Ok(())
    }
}
