// SPDX-License-Identifier: GPL-2.0

//! Breaks of leases and oplocks that are under way, and the way to their clients.

use super::{
    lease::Lease,
    node::{Locked, Node},
    quota::Permit,
    store::Store,
};
use crate::{error::Result, retry::Ticket};
use kernel::{
    sync::{
        atomic::{Acquire, Relaxed},
        Arc,
    },
    time::Delta,
};
use proto::{
    file::caching::Notice,
    smb2::{FileId, Guid},
    Status,
};

/// The store's way to the clients. A link is a path to one of them, with an id of the server's.
pub trait Clients: Send + Sync {
    /// Starts to deliver a break. Unless that fails, [`Break::conclude`] must follow.
    fn send_break(&self, notice: Break) -> Result;

    /// The position up to which the client has what was sent on `link`. `None` once that is closed.
    fn delivered(&self, link: u64) -> Option<u64>;

    /// Closes `link` and discards what it has queued, since its client takes no data.
    fn reset(&self, link: u64);
}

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
pub enum Stage {
    /// All of the lease's opens are closed or disconnected.
    Unreachable,
    /// The client has not been told of the open yet.
    Unannounced,
    /// It can be sent.
    Reachable(Recipient),
}

/// Counts a break in its node's `unsent_breaks` until a transport has taken it.
struct Unsent(Arc<Node>);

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
    _permit: Permit,
    _unsent: Unsent,
}

/// One break, from the decision until the client has answered or its time is up.
pub struct Break {
    /// What the client is told.
    pub notice: Notice,
    /// How long the client has to acknowledge.
    pub time: Delta,
    pub(crate) node: Arc<Node>,
    /// As it was when the break began.
    pub(crate) lease: Lease,
    store: Arc<Store>,
    _permit: Permit,
    unsent: Option<Unsent>,
}

impl Break {
    pub(super) fn new(
        node: &Locked<'_>,
        lease: &Lease,
        notice: Notice,
        time: Delta,
    ) -> Result<Self> {
        let open = node.opens().find(|open| open.lease_id == lease.id);
        let store = &open.ok_or(Status::INTERNAL_ERROR)?.store;
        Ok(Self {
            notice,
            time,
            node: node.node.clone(),
            lease: *lease,
            store: store.clone(),
            _permit: Permit::overdraw(&store.quotas.breaks),
            unsent: Some(Unsent::new(node.node)),
        })
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.store.lock(&self.node)
    }

    /// The lease, unless another break or a promotion has outdated this one.
    fn current<'a>(&self, node: &'a Locked<'_>) -> Option<&'a Lease> {
        node.lease(self.lease.id).filter(|lease| {
            lease.serial == self.lease.serial && lease.grant.state() == self.lease.grant.state()
        })
    }

    pub(crate) fn is_unanswered(&self, node: &Locked<'_>) -> bool {
        self.current(node)
            .is_some_and(|lease| lease.grant.is_breaking())
    }

    /// The GUID of the client and its lease key. An oplock has neither.
    pub fn client_and_key(&self) -> Option<(Guid, Guid)> {
        self.lease.key.map(|it| (it.client, it.key))
    }

    /// Whether it can be sent, and a ticket to wait for that to change.
    pub fn stage(&self) -> (Stage, Ticket) {
        let node = self.lock();
        // An announcement takes no lock, so the ticket must be the older.
        let ticket = node.ticket();
        let mut own = node
            .handles
            .iter()
            .filter(|handle| handle.open.lease_id == self.lease.id);
        let stage = match own.find_map(|handle| Some((handle.attachment.as_ref()?, &handle.open))) {
            None => Stage::Unreachable,
            Some((_, open)) if !open.is_announced.load(Acquire) => Stage::Unannounced,
            Some((attachment, open)) => Stage::Reachable(Recipient {
                owner: attachment.table.owner,
                file_id: attachment.file_id,
                is_encrypted: open.tree.encrypted,
            }),
        };
        (stage, ticket)
    }

    /// Whether it still matters. One that needs no answer does only while it `may_be_lost`.
    pub fn is_pending(&self, may_be_lost: bool) -> bool {
        let node = self.lock();
        if self.notice.needs_acknowledgment() {
            self.is_unanswered(&node)
        } else {
            may_be_lost && self.current(&node).is_some()
        }
    }

    /// Whether a local program or an NFS client waits for it.
    pub fn is_awaited_locally(&self) -> bool {
        self.lock().local.is_awaited()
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
            _permit: Permit::overdraw(&self.store.quotas.breaks),
            _unsent: Unsent::new(&self.node),
        })?;
        self.unsent = None;
        Ok(())
    }
}
