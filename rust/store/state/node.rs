// SPDX-License-Identifier: GPL-2.0

//! Finding, locking and releasing the node that the opens of one inode share.

pub(crate) use super::objects::{Attachment, Handle, KernelHeap, Node, NodeRef, Opens, State};

use super::{
    gate::CacheGate,
    meta::NodeMetadata,
    objects::{Open, Store},
    quota::QuotaUnit,
};
use crate::{
    backend::stream,
    bytes::release_room,
    error::Result,
    retry::{Attempt, Progress, ProgressMark},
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
        Arc, MutexGuard, SetOnce,
    },
};
use proto::file::opens::{LeaseUse, Selection};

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

impl Node {
    fn new(key: InodeKey, device: u32, progress: Arc<Progress>) -> impl PinInit<Self> {
        pin_init!(Self {
            key,
            device,
            has_foreign_link: Atomic::new(false),
            own_opens: OwnOpens::default(),
            has_locks: Atomic::new(false),
            has_readers: Atomic::new(false),
            was_written: Atomic::new(false),
            seems_stuck: Atomic::new(false),
            unsent_breaks: Atomic::new(0),
            progress,
            break_turn <- Semaphore::new(1),
            rename_turn <- Semaphore::new(1),
            state <- new_mutex!(State::default()),
            closing_file <- new_mutex!(()),
            meta <- NodeMetadata::new(),
            cache_gate <- CacheGate::new(),
            journal: SetOnce::new(),
            unsaved_round: Atomic::new(0),
        })
    }

    /// Notes that it is being opened through the symbolic link `link`.
    pub(crate) fn note_link(&self, link: &Path) {
        if link.device() != self.device {
            self.has_foreign_link.store(true, Relaxed);
        }
    }

    /// Whether any of its opens can have its name on the file system `device`. It takes no lock.
    pub(crate) fn may_be_named_on(&self, device: u32) -> bool {
        self.device == device || self.has_foreign_link.load(Relaxed)
    }
}

/// A node that is being changed. Unlocking it gives back what is no longer needed.
pub(crate) struct Locked<'a> {
    pub(crate) store: &'a Store,
    pub(crate) node: &'a Arc<Node>,
    state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    pub(crate) fn progress_mark(&self) -> ProgressMark {
        ProgressMark::new(&self.node.progress)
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
        self.kernel_lease.relax(uses);
        release_room(&mut self.deleters);
        let has_readers = uses.contains(LeaseUse::SHARED);
        self.node.has_readers.store(has_readers, Relaxed);
        self.node.seems_stuck.store(false, Relaxed);
    }
}

impl NodeRef {
    /// It must not outlive every `Path` to the inode.
    pub(crate) fn new(store: &Arc<Store>, path: &Path) -> Result<Self> {
        Ok(Self {
            _quota: QuotaUnit::take(&store.quotas.opens)?,
            store: store.clone(),
            node: store.join_node(path)?,
        })
    }
}

impl Drop for NodeRef {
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

    /// Keeps new opens from getting `id`, which an earlier server gave out, or one of those after it
    /// that are yet to come back.
    pub(crate) fn reserve_id(&self, id: u64) {
        const ROOM: u64 = 1 << 20;
        let (next, mut made) = (OpenId(id).serial().saturating_add(1), 0);
        while made < next {
            made = match self
                .opens_made
                .cmpxchg(made, next.saturating_add(ROOM), Relaxed)
            {
                Ok(_) => return,
                Err(current) => current,
            };
        }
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

    fn join_node(&self, path: &Path) -> Result<Arc<Node>> {
        let key = path.inode_key();
        let mut nodes = self.nodes.lock(&key);
        let (node, members) = match nodes.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let progress = Arc::pin_init(Progress::new(), GFP_KERNEL)?;
                let node = Arc::pin_init(Node::new(key, path.device(), progress), GFP_KERNEL)?;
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
