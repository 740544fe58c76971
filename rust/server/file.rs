// SPDX-License-Identifier: GPL-2.0

//! The file layer: what MS-FSA calls the object store, on top of the VFS.
//!
//! An [`Open`] belongs to its inode's [`Node`] and to a session, never to a connection.
//!
//! Lock order: one node's state; then a session's open table, a shard of a server-wide table, or a
//! directory's index; then the VFS's own locks.

mod close;
pub(crate) mod copy;
pub(crate) mod create;
pub(crate) mod delete;
pub(crate) mod durable;
pub(crate) mod ea;
mod index;
mod io;
mod lease;
pub(crate) mod listing;
pub(crate) mod lock;
pub(crate) mod metadata;
mod node;
pub(crate) mod notify;
mod open;
mod quota;
mod recycle;
pub(crate) mod rename;
pub(crate) mod reparse;
mod replay;
mod resolve;
pub(crate) mod security;
mod setback;
mod sharded;
mod short_name;
pub(crate) mod size;
pub(crate) mod snapshot;
pub(crate) mod sparse;
mod status;
pub(crate) mod stream;
mod table;
mod time_machine;
mod undo;
pub(crate) mod volume;
mod xattr_name;

pub(crate) use close::{abandon, close, close_by_id, close_session, close_tree, shut_down};
pub(crate) use io::{Release, Transfer};
pub(crate) use lease::{serve_recalls, Recall};
pub(crate) use node::Node;
pub(crate) use open::{Announcement, Open};
pub(crate) use status::describe_open;
pub(crate) use table::OpenTable;

use kapi::{
    cred::Cred,
    filelock::Recalls,
    fsnotify::{Group, OpenHook},
    vfs::InodeKey,
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{atomic::Atomic, Arc},
};
use sharded::{new_sharded, ClientKey, OpenId, Sharded};

#[pin_data]
pub(crate) struct Files {
    /// Root's, for what the server does on behalf of no one user.
    privileged: Cred,
    /// It starts at random, so that an id from before a restart names nothing.
    opens_made: Atomic<u64>,
    quotas: quota::Quotas,
    /// With the number of their memberships.
    #[pin]
    nodes: Sharded<RBTree<InodeKey, (Arc<Node>, usize)>>,
    #[pin]
    opens: Sharded<RBTree<OpenId, Arc<Open>>>,
    #[pin]
    leases: Sharded<RBTree<ClientKey, Arc<Node>>>,
    /// By create GUID, with `None` while the CREATE is under way.
    #[pin]
    creates: Sharded<RBTree<ClientKey, Option<Arc<Open>>>>,
    #[pin]
    indexes: index::Indexes,
    #[pin]
    tunnel: short_name::Tunnel,
    #[pin]
    security: security::State,
    #[pin]
    notify: notify::Watches,
    #[pin]
    sweeps: stream::Sweeps,
    recalls: Arc<Recalls>,
    leased_inodes: Group<lease::ChangeListener>,
    #[pin]
    open_hook: OpenHook,
    /// The server is about to stop, and grants no more caching.
    is_draining: Atomic<bool>,
}

impl Files {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            privileged: Cred::privileged(0, 0, &[])?,
            opens_made: Atomic::new(u64::from_ne_bytes(kapi::system::random()) >> 24),
            quotas: quota::Quotas::new(),
            nodes <- new_sharded!(RBTree::new()),
            opens <- new_sharded!(RBTree::new()),
            leases <- new_sharded!(RBTree::new()),
            creates <- new_sharded!(RBTree::new()),
            indexes <- index::Indexes::new(),
            tunnel <- short_name::Tunnel::new(),
            security <- security::State::new(),
            notify <- notify::Watches::new(),
            sweeps <- stream::Sweeps::new(),
            recalls: Arc::pin_init(Recalls::new(), GFP_KERNEL)?,
            leased_inodes: Group::new()?,
            open_hook <- OpenHook::new(),
            is_draining: Atomic::new(false),
        })
    }
}
