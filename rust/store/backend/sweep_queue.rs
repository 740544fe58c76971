// SPDX-License-Identifier: GPL-2.0

//! The queue of directories of large streams that are due for a sweep.

use super::directory::owner_of;
use crate::tree::Tree;
use kapi::{
    system::wall_clock,
    task::{Latch, WaitQueue},
    vfs::Path,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::xattr::large::SWEPT_XATTR;

pub(super) const DAY: i64 = 24 * 60 * 60;

const MAX_REQUESTS: usize = 1024;

/// A store that is to be swept.
pub(super) struct Request {
    pub(super) store: Path,
    /// The root of the outermost share that has asked. A local program may move files anywhere in
    /// it.
    pub(super) root: Path,
    /// Set when the tree connect that asked has ended.
    pub(super) ended: Arc<Latch>,
}

/// The server's queue of sweeps. No other lock is taken under its own.
#[pin_data]
pub(crate) struct Sweeps {
    #[pin]
    pub(super) requests: Mutex<KVec<Request>>,
    #[pin]
    pub(super) arrivals: WaitQueue,
}

impl Sweeps {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            requests <- new_mutex!(KVec::new()),
            arrivals <- WaitQueue::new(),
        })
    }

    /// Queues a sweep of `store`. A request that is dropped leaves its work to the next one for
    /// that store.
    pub(crate) fn request(&self, tree: &Tree, store: Path) {
        let (mut requests, ended) = (self.requests.lock(), tree.ended.clone());
        let root = tree.share.root.clone();
        if let Some(known) = requests.iter_mut().find(|it| it.store == store) {
            known.ended = ended;
            if known.root.is_beneath(&root) {
                known.root = root;
            }
        } else if requests.len() < MAX_REQUESTS {
            let _ = requests.push(Request { store, root, ended }, GFP_KERNEL);
        }
        drop(requests);
        self.arrivals.wake_all();
    }

    pub(super) fn take(&self) -> Option<Request> {
        self.requests.lock().remove(0).ok()
    }
}

/// Whether the last search of `store` for orphans was more than a day ago.
pub(crate) fn is_search_due(store: &Path) -> bool {
    let stored = store
        .stat()
        .and_then(|stat| owner_of(&stat)?.apply(|| store.xattr(SWEPT_XATTR)));
    let last = stored.ok().flatten();
    let last = last.and_then(|bytes| bytes.first_chunk().copied().map(i64::from_le_bytes));
    last.is_none_or(|last| !(0..DAY).contains(&wall_clock().0.saturating_sub(last)))
}
