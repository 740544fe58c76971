// SPDX-License-Identifier: GPL-2.0

//! What the opens of one inode have in common.

use super::{
    durable::Survival,
    io::Gate,
    lease::{Holder, Local},
    lock::Locks,
    metadata,
    quota::OpenPermit,
    setback::{Attempt, Ticket},
    sharded::OpenId,
    stream, Files, Open,
};
use crate::{bytes::release_room, error::Result, session::Session, Server};
use core::{
    future::Future,
    ops::{Deref, DerefMut},
};
use kapi::{
    filelock::OwnOpens,
    task::WaitQueue,
    vfs::{InodeKey, Path},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{Entry, RBTreeNodeReservation},
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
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
pub(super) struct Attachment {
    pub(super) session: Arc<Session>,
    pub(super) file_id: FileId,
}

/// The part of an open that changes. An open is closed by removing it.
pub(super) struct Handle {
    pub(super) open: Arc<Open>,
    pub(super) sharing: Sharing,
    /// `None` while it waits for its client to reconnect.
    pub(super) attachment: Option<Attachment>,
    pub(super) survival: Option<Survival>,
    pub(super) lock_sequences: Option<KBox<Sequences>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) handles: KVVec<Handle>,
    pub(super) holders: KVVec<Holder>,
    pub(super) locks: Locks,
    /// The opens that made a link or a stream delete-pending, even if they are closed since.
    pub(super) doomed: KVec<Arc<Open>>,
    /// Why a postponed deletion failed, and the id of the open whose CLOSE waits for it.
    pub(super) failed_removal: Option<(u64, crate::error::Error)>,
    pub(super) local: Local,
}

impl State {
    pub(super) fn handle(&mut self, open: &Open) -> Result<&mut Handle> {
        let handle = self
            .handles
            .iter_mut()
            .find(|handle| handle.open.id == open.id);
        Ok(handle.ok_or(Status::FILE_CLOSED)?)
    }

    /// The id of a named stream, if it is open.
    pub(super) fn stream_id(&self, name: &stream::Name) -> Option<u64> {
        let open = self
            .opens()
            .find(|open| open.stream().as_deref() == Some(name));
        open.map(|open| open.stream_id())
    }

    pub(super) fn opens(&self) -> impl Iterator<Item = &Arc<Open>> + Clone {
        self.handles.iter().map(|handle| &handle.open)
    }
}

#[pin_data]
pub(crate) struct Node {
    pub(super) key: InodeKey,
    pub(super) own_opens: OwnOpens,
    /// These two let reads and writes skip `state`, under whose lock they change.
    pub(super) has_locks: Atomic<bool>,
    /// Whether there is a holder that a write might have to break.
    pub(super) has_readers: Atomic<bool>,
    /// Lets a recall see that its clients are still sending what they cached.
    pub(super) was_written: Atomic<bool>,
    /// The breaks that no transport has taken yet.
    pub(super) unsent_breaks: Atomic<usize>,
    version: Atomic<u64>,
    #[pin]
    progress: WaitQueue,
    #[pin]
    pub(super) state: Mutex<State>,
    #[pin]
    pub(crate) meta: metadata::NodeState,
    #[pin]
    pub(crate) direct_writes: Gate,
}

impl Node {
    fn new(key: InodeKey) -> impl PinInit<Self> {
        pin_init!(Self {
            key,
            own_opens: OwnOpens::default(),
            has_locks: Atomic::new(false),
            has_readers: Atomic::new(false),
            was_written: Atomic::new(false),
            unsent_breaks: Atomic::new(0),
            version: Atomic::new(0),
            progress <- WaitQueue::new(),
            state <- new_mutex!(State::default()),
            meta <- metadata::NodeState::new(),
            direct_writes <- Gate::new(),
        })
    }

    /// Lets those who wait for this node try again.
    pub(super) fn announce_progress(&self) {
        self.version.fetch_add(1, Full);
        self.progress.wake_all();
    }

    pub(super) fn progress_since(&self, version: u64) -> impl Future<Output = ()> + Send + '_ {
        let changed = move || (self.version.load(Acquire) != version).then_some(());
        self.progress.until(changed)
    }
}

/// A node that is being changed. Unlocking it gives back what is no longer needed.
pub(super) struct Locked<'a> {
    pub(super) files: &'a Files,
    pub(super) node: &'a Arc<Node>,
    state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    pub(super) fn ticket(&self) -> Ticket {
        Ticket {
            node: self.node.clone(),
            version: self.node.version.load(Acquire),
        }
    }

    pub(super) fn announce_progress(&self) {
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
        self.relax_local_lease();
        release_room(&mut self.handles);
        release_room(&mut self.holders);
        release_room(&mut self.doomed);
        self.locks.release_room();
        let has_readers = self.holders.iter().any(Holder::is_shared);
        self.node.has_readers.store(has_readers, Relaxed);
    }
}

/// Keeps a node in the table. An open has one for as long as it has its file, which may be longer
/// than it is open, so that the next lease on the inode knows whose file that is.
pub(super) struct Membership {
    permit: OpenPermit,
    pub(super) node: Arc<Node>,
}

impl Membership {
    /// It must not outlive every `Path` to the inode.
    pub(super) fn new(server: &Arc<Server>, path: &Path) -> Result<Self> {
        Ok(Self {
            permit: OpenPermit::take(server)?,
            node: server.files.join_node(path.inode_key())?,
        })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let (files, key) = (&self.permit.server().files, &self.node.key);
        let mut nodes = files.nodes.lock(key);
        if let Some(mut entry) = nodes.find_mut(key) {
            match entry.get().1.checked_sub(1) {
                Some(others @ 1..) => entry.get_mut().1 = others,
                _ => drop(entry.remove()),
            }
        }
    }
}

impl Files {
    /// For an open or a named stream.
    pub(super) fn new_id(&self) -> u64 {
        OpenId::nth(self.opens_made.fetch_add(1, Relaxed)).0
    }

    pub(super) fn lock<'a>(&'a self, node: &'a Arc<Node>) -> Locked<'a> {
        Locked {
            files: self,
            node,
            state: node.state.lock(),
        }
    }

    /// The node of an inode, if it is open.
    pub(crate) fn node(&self, path: &Path) -> Option<Arc<Node>> {
        self.node_by_key(path.inode_key())
    }

    pub(super) fn node_by_key(&self, key: InodeKey) -> Option<Arc<Node>> {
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
                let node = Arc::pin_init(Node::new(key), GFP_KERNEL)?;
                vacant.insert((node, 0), RBTreeNodeReservation::new(GFP_KERNEL)?)
            }
        };
        *members = members.saturating_add(1);
        Ok(node.clone())
    }

    /// Visits the nodes that stay open throughout, and perhaps others, with no lock held.
    pub(super) fn for_each_node(&self, mut visit: impl FnMut(&Arc<Node>) -> Attempt) -> Attempt {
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
