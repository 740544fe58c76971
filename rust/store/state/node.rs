// SPDX-License-Identifier: GPL-2.0

//! What the opens of one inode have in common.

use super::{
    gate::CacheGate,
    kernel_lease::Local,
    meta::NodeState,
    open::{Open, OwnFile},
    quota::Permit,
    store::Store,
    table::OpenTable,
};
use crate::{
    backend::stream,
    bytes::release_room,
    error::Result,
    retry::{Attempt, Progress, Ticket},
    sharded::OpenId,
};
use core::ops::{Deref, DerefMut};
use kapi::{
    filelock::OwnOpens,
    task::Semaphore,
    vfs::{InodeKey, Path},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{Entry, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard,
    },
};
use proto::{
    file::{
        lock::LockTable,
        opens::{self, LeaseUse, Selection},
    },
    smb2::FileId,
    summary_tree::Heap,
    Status,
};

/// Gives `proto`'s tables their memory.
pub(crate) struct KernelHeap;

impl Heap for KernelHeap {
    type Box<T> = KBox<T>;

    fn allocate<T>(value: T) -> proto::Result<KBox<T>> {
        KBox::new(value, GFP_KERNEL).map_err(|_| Status::INSUFFICIENT_RESOURCES)
    }
}

/// Where an open can be used, and under which id.
#[derive(Clone)]
pub(crate) struct Attachment {
    pub(crate) table: Arc<OpenTable>,
    pub(crate) file_id: FileId,
}

/// The part of an open that changes under its node's lock. An open is closed by removing it.
pub(crate) type Handle = opens::Handle<Arc<Open>, Attachment>;
pub(crate) type Opens = opens::Opens<Arc<Open>, Attachment, KernelHeap>;

/// The opens, leases and locks of one inode, under its node's lock.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) opens: Opens,
    pub(crate) locks: LockTable<KernelHeap>,
    /// The owner of the POSIX locks that mirror them.
    pub(crate) lock_mirror: Option<OwnFile>,
    /// The opens that made a link or a stream delete-pending, even if they are closed since.
    pub(crate) doomed: KVec<Arc<Open>>,
    /// Why a postponed deletion failed, and the id of the open whose CLOSE waits for it.
    pub(crate) failed_removal: Option<(u64, crate::error::Error)>,
    pub(crate) local: Local,
}

impl State {
    pub(crate) fn handle(&self, open: &Open) -> Result<&Handle> {
        Ok(self.opens.get(open.key())?)
    }

    /// The id of a named stream, if it is open.
    pub(crate) fn stream_id(&self, name: &stream::Name) -> Option<u64> {
        let mut streams = self.opens.named_streams();
        let first = streams.find(|it| it.open.stream().as_deref() == Some(name));
        first.map(|it| it.open.stream_id())
    }

    pub(crate) fn opens_in(&self, selection: Selection) -> impl Iterator<Item = &Arc<Open>> {
        self.opens.select(selection).map(|handle| &handle.open)
    }
}

/// One inode that is open.
#[pin_data]
pub(crate) struct Node {
    pub(crate) key: InodeKey,
    pub(crate) own_opens: OwnOpens,
    /// These two let reads and writes skip `state`, under whose lock they change.
    pub(crate) has_locks: Atomic<bool>,
    /// Whether there is a lease that a write might have to break.
    pub(crate) has_readers: Atomic<bool>,
    /// Lets a recall see that its clients are still sending what they cached.
    pub(crate) was_written: Atomic<bool>,
    /// The administrator's last look at it gave up waiting for `state`.
    pub(crate) seems_stuck: Atomic<bool>,
    /// The breaks that no transport has taken yet.
    pub(crate) unsent_breaks: Atomic<usize>,
    /// For requests that wait for a lock, a break or a deletion.
    progress: Arc<Progress>,
    /// See `BreakQueue`.
    #[pin]
    pub(super) break_turn: Semaphore,
    #[pin]
    pub(crate) state: Mutex<State>,
    #[pin]
    pub(crate) meta: NodeState,
    #[pin]
    pub(crate) cache_gate: CacheGate,
}

impl Node {
    fn new(key: InodeKey, progress: Arc<Progress>) -> impl PinInit<Self> {
        pin_init!(Self {
            key,
            own_opens: OwnOpens::default(),
            has_locks: Atomic::new(false),
            has_readers: Atomic::new(false),
            was_written: Atomic::new(false),
            seems_stuck: Atomic::new(false),
            unsent_breaks: Atomic::new(0),
            progress,
            break_turn <- Semaphore::new(1),
            state <- new_mutex!(State::default()),
            meta <- NodeState::new(),
            cache_gate <- CacheGate::new(),
        })
    }
}

/// A node that is being changed. Unlocking it gives back what is no longer needed.
pub(crate) struct Locked<'a> {
    pub(crate) store: &'a Store,
    pub(crate) node: &'a Arc<Node>,
    state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket::new(&self.node.progress)
    }

    /// Lets the requests that wait for this node try again.
    pub(crate) fn announce_progress(&self) {
        self.node.progress.announce();
    }

    /// The same, and it wakes the break of the lease of `open` too.
    pub(crate) fn announce_lease_progress(&self, open: &Open) {
        open.lease_progress.announce();
        self.announce_progress();
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let uses = self.opens.lease_uses();
        self.local.relax(uses);
        release_room(&mut self.doomed);
        let has_readers = uses.contains(LeaseUse::SHARED);
        self.node.has_readers.store(has_readers, Relaxed);
    }
}

/// Keeps a node in the table. An open has one for as long as it has its file, which may be longer
/// than it is open, so that the next lease on the inode knows whose file that is.
pub(crate) struct Membership {
    store: Arc<Store>,
    _permit: Permit,
    pub(crate) node: Arc<Node>,
}

impl Membership {
    /// It must not outlive every `Path` to the inode.
    pub(crate) fn new(store: &Arc<Store>, path: &Path) -> Result<Self> {
        Ok(Self {
            _permit: Permit::take(&store.quotas.opens)?,
            store: store.clone(),
            node: store.join_node(path.inode_key())?,
        })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let (store, key) = (&self.store, &self.node.key);
        let mut nodes = store.nodes.lock(key);
        if let Some(mut entry) = nodes.find_mut(key) {
            match entry.get().1.checked_sub(1) {
                Some(others @ 1..) => entry.get_mut().1 = others,
                _ => drop(entry.remove()),
            }
        }
    }
}

impl Store {
    /// For an open or a named stream.
    pub(crate) fn new_id(&self) -> u64 {
        OpenId::nth(self.opens_made.fetch_add(1, Relaxed)).0
    }

    pub(crate) fn lock<'a>(&'a self, node: &'a Arc<Node>) -> Locked<'a> {
        Locked {
            store: self,
            node,
            state: node.state.lock(),
        }
    }

    /// The node of an inode, if it is open.
    pub(crate) fn node(&self, path: &Path) -> Option<Arc<Node>> {
        self.node_by_key(path.inode_key())
    }

    pub(crate) fn node_by_key(&self, key: InodeKey) -> Option<Arc<Node>> {
        self.nodes
            .lock(&key)
            .get(&key)
            .map(|(node, _)| node.clone())
    }

    fn join_node(&self, key: InodeKey) -> Result<Arc<Node>> {
        let mut nodes = self.nodes.lock(&key);
        let (node, members) = match nodes.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let progress = Arc::pin_init(Progress::new(), GFP_KERNEL)?;
                let node = Arc::pin_init(Node::new(key, progress), GFP_KERNEL)?;
                vacant.insert((node, 0), RBTreeNodeReservation::new(GFP_KERNEL)?)
            }
        };
        *members = members.saturating_add(1);
        Ok(node.clone())
    }

    /// Visits the nodes that stay open throughout, and perhaps others, with no lock held.
    pub(crate) fn for_each_node(&self, mut visit: impl FnMut(&Arc<Node>) -> Attempt) -> Attempt {
        let mut batch = KVVec::new();
        for shard in self.nodes.shards() {
            shard
                .lock()
                .values()
                .try_for_each(|(node, _)| batch.push(node.clone(), GFP_KERNEL))?;
            batch.drain_all().try_for_each(|node| visit(&node))?;
        }
        Ok(())
    }
}
