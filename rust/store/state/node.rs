// SPDX-License-Identifier: GPL-2.0

//! What the opens of one inode have in common.

use super::{
    durability::Durability,
    gate::CacheGate,
    kernel_lease::Local,
    lease::Lease,
    locks::Locks,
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
    file::{lock::Sequences, Sharing},
    smb2::FileId,
    Status,
};

/// Where an open can be used, and under which id.
#[derive(Clone)]
pub(crate) struct Attachment {
    pub(crate) table: Arc<OpenTable>,
    pub(crate) file_id: FileId,
}

/// The part of an open that changes. An open is closed by removing it.
pub(crate) struct Handle {
    pub(crate) open: Arc<Open>,
    pub(crate) sharing: Sharing,
    /// `None` while it waits for its client to reconnect.
    pub(crate) attachment: Option<Attachment>,
    pub(crate) durability: Option<Durability>,
    pub(crate) lock_sequences: Option<KBox<Sequences>>,
}

/// The opens, leases and locks of one inode, under its node's lock.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) handles: KVVec<Handle>,
    pub(crate) leases: KVVec<Lease>,
    pub(crate) locks: Locks,
    /// The owner of the POSIX locks that mirror them.
    pub(crate) lock_mirror: Option<OwnFile>,
    /// The opens that made a link or a stream delete-pending, even if they are closed since.
    pub(crate) doomed: KVec<Arc<Open>>,
    /// Why a postponed deletion failed, and the id of the open whose CLOSE waits for it.
    pub(crate) failed_removal: Option<(u64, crate::error::Error)>,
    pub(crate) local: Local,
}

impl State {
    pub(crate) fn handle(&mut self, open: &Open) -> Result<&mut Handle> {
        let handle = self
            .handles
            .iter_mut()
            .find(|handle| handle.open.id == open.id);
        Ok(handle.ok_or(Status::FILE_CLOSED)?)
    }

    /// The id of a named stream, if it is open.
    pub(crate) fn stream_id(&self, name: &stream::Name) -> Option<u64> {
        let open = self
            .opens()
            .find(|open| open.stream().as_deref() == Some(name));
        open.map(|open| open.stream_id())
    }

    pub(crate) fn opens(&self) -> impl Iterator<Item = &Arc<Open>> + Clone {
        self.handles.iter().map(|handle| &handle.open)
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
    progress: Arc<Progress>,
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
            state <- new_mutex!(State::default()),
            meta <- NodeState::new(),
            cache_gate <- CacheGate::new(),
        })
    }

    /// Lets those who wait for this node try again.
    pub(crate) fn announce_progress(&self) {
        self.progress.announce();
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

    pub(crate) fn announce_progress(&self) {
        self.node.announce_progress();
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
        let State { local, leases, .. } = &mut *self.state;
        local.relax(leases);
        release_room(&mut self.handles);
        release_room(&mut self.leases);
        release_room(&mut self.doomed);
        self.locks.release_room();
        let has_readers = self.leases.iter().any(Lease::is_shared);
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
