// SPDX-License-Identifier: GPL-2.0

//! Which persistent opens of one shared directory have changes that their records lack.
//!
//! A change only marks its open, which takes no memory and so cannot fail. One task saves all that
//! is marked in a round, and what is marked meanwhile goes into the next. An open is marked, and is
//! read for its record, only under its node's lock. So the records of one file always agree.

use crate::{bytes::Bytes, error::Result};
use core::future::Future;
use kapi::{task::WaitQueue, vfs::InodeKey};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use proto::{file::persistent::FileIdentity, smb2::Guid, Status};

/// So many CREATEs that were cut off with their sessions can be replayed.
const MAX_CUT_OFF: usize = 1024;

/// An open's inode and its id.
pub(crate) type Key = (InodeKey, u64);

/// What is kept of a persistent open beside the open itself.
#[derive(Clone)]
pub(crate) struct Entry<O> {
    pub(crate) open: O,
    pub(crate) file: FileIdentity,
    /// Whose it is, until it is first saved.
    pub(crate) owner: Option<Arc<Bytes>>,
    /// The first and the last offset at which a lock has come or gone since it was saved.
    pub(crate) locks: Option<(u64, u64)>,
    /// Its old and its new name, until a rename is on the disk.
    pub(crate) rename: Option<Arc<[KVec<u8>; 2]>>,
}

struct State<O> {
    saved: RBTree<Key, Entry<O>>,
    marked: RBTree<Key, Entry<O>>,
    /// The create GUIDs of the requests that are about to make a file.
    creating: KVVec<Guid>,
    /// Those of such requests that an earlier server did not finish.
    interrupted: RBTree<Guid, ()>,
    /// Those of the latest that this server did not finish.
    cut_off: KVVec<Guid>,
    /// The numbers of the last round that is wanted, that has begun and that is on the disk.
    wanted: u64,
    begun: u64,
    finished: u64,
    /// Why the records cannot be written just now.
    failure: Option<Status>,
    /// Not all opens are back, so the share is refused.
    is_restoring: bool,
}

/// The persistent opens whose records are kept in one directory. `O` is an open.
#[pin_data]
pub(crate) struct Journal<O> {
    /// The shared directory, as the helper names it.
    pub(crate) directory: KVec<u8>,
    #[pin]
    state: Mutex<State<O>>,
    #[pin]
    work: WaitQueue,
    #[pin]
    progress: WaitQueue,
}

impl<O: Clone + Send + Sync + Unpin> Journal<O> {
    pub(crate) fn new(directory: KVec<u8>) -> impl PinInit<Self> {
        pin_init!(Self {
            directory,
            state <- new_mutex!(State {
                saved: RBTree::new(),
                marked: RBTree::new(),
                creating: KVVec::new(),
                interrupted: RBTree::new(),
                cut_off: KVVec::new(),
                wanted: 0,
                begun: 0,
                finished: 0,
                failure: None,
                is_restoring: false,
            }),
            work <- WaitQueue::new(),
            progress <- WaitQueue::new(),
        })
    }

    /// Adds an open, which is not marked.
    pub(crate) fn add(&self, key: Key, entry: Entry<O>) -> Result {
        let saved = &mut self.state.lock().saved;
        saved.try_create_and_insert(key, entry, GFP_KERNEL)?;
        Ok(())
    }

    fn want_round(&self, state: &mut State<O>) -> u64 {
        state.wanted = state.begun.saturating_add(1);
        self.work.wake_all();
        state.wanted
    }

    /// Marks an open, and returns the round that will save it.
    pub(crate) fn mark(&self, key: Key, change: impl FnOnce(&mut Entry<O>)) -> u64 {
        let state = &mut *self.state.lock();
        if let Some(node) = state.saved.remove_node(&key) {
            state.marked.insert(node);
        }
        if let Some(entry) = state.marked.get_mut(&key) {
            change(entry);
        }
        self.want_round(state)
    }

    /// Notes that a CREATE is about to make a file, and returns the round that will save that.
    pub(crate) fn note_creation(&self, create_guid: Guid) -> Result<u64> {
        let state = &mut *self.state.lock();
        state.creating.push(create_guid, GFP_KERNEL)?;
        Ok(self.want_round(state))
    }

    pub(crate) fn add_interrupted(&self, create_guid: Guid) -> Result {
        let interrupted = &mut self.state.lock().interrupted;
        interrupted.try_create_and_insert(create_guid, (), GFP_KERNEL)?;
        Ok(())
    }

    /// Notes that a CREATE has failed, and may have made its file before.
    pub(crate) fn add_cut_off(&self, create_guid: Guid) {
        let cut_off = &mut self.state.lock().cut_off;
        if cut_off.len() >= MAX_CUT_OFF {
            let _ = cut_off.remove(0);
        }
        // Without it, a replay only fails.
        let _ = cut_off.push(create_guid, GFP_KERNEL);
    }

    /// Whether this CREATE may have made its file before its session or the server ended.
    pub(crate) fn was_interrupted(&self, create_guid: &Guid) -> bool {
        let state = self.state.lock();
        state.interrupted.get(create_guid).is_some() || state.cut_off.contains(create_guid)
    }

    pub(crate) fn set_restoring(&self, is_restoring: bool) {
        self.state.lock().is_restoring = is_restoring;
        self.progress.wake_all();
    }

    /// Resolves when clients can come back for their opens.
    pub(crate) fn served(&self) -> impl Future<Output = ()> + Send + '_ {
        self.progress
            .until(|| (!self.state.lock().is_restoring).then_some(()))
    }

    /// Fails while the records cannot be written.
    pub(crate) fn check(&self) -> Result {
        let failure = self.state.lock().failure;
        failure.map_or(Ok(()), |status| Err(status.into()))
    }

    pub(crate) fn is_finished(&self, round: u64) -> bool {
        self.state.lock().finished >= round
    }

    /// Whether it has work, and can be expected to finish that.
    pub(crate) fn is_busy(&self) -> bool {
        let state = self.state.lock();
        state.finished < state.wanted && state.failure.is_none()
    }

    /// Resolves when `round` is on the disk or, if it `may_fail`, when it cannot be written.
    pub(crate) fn outcome(
        &self,
        round: u64,
        may_fail: bool,
    ) -> impl Future<Output = Result> + Send + '_ {
        self.progress.until(move || {
            let state = self.state.lock();
            if state.finished >= round {
                return Some(Ok(()));
            }
            Some(Err(state.failure.filter(|_| may_fail)?.into()))
        })
    }

    /// Resolves when a round is wanted.
    pub(crate) fn work(&self) -> impl Future<Output = ()> + Send + '_ {
        self.work.until(|| {
            let state = self.state.lock();
            (state.finished < state.wanted).then_some(())
        })
    }

    /// Begins a round, once `save` has taken the CREATEs that were noted. Returns its number.
    pub(crate) fn begin_round(&self, save: impl FnOnce(&[Guid]) -> Result) -> Result<u64> {
        let state = &mut *self.state.lock();
        save(&state.creating)?;
        state.creating = KVVec::new();
        state.begun = state.begun.saturating_add(1);
        Ok(state.begun)
    }

    /// The first marked open from `key` on, or the first of all.
    pub(crate) fn marked_from(&self, key: Option<Key>) -> Option<(Key, Entry<O>)> {
        let marked = &self.state.lock().marked;
        let cursor = key.map_or_else(
            || marked.cursor_front(),
            |it| marked.cursor_lower_bound(&it),
        )?;
        let (key, entry) = cursor.current();
        Some((*key, entry.clone()))
    }

    /// Says that a round has all of an open. The caller keeps a reference to that.
    pub(crate) fn unmark(&self, key: Key, is_closed: bool) {
        let state = &mut *self.state.lock();
        if let Some(entry) = state.marked.get_mut(&key) {
            (entry.owner, entry.locks) = (None, None);
        }
        if let Some(node) = state.marked.remove_node(&key).filter(|_| !is_closed) {
            state.saved.insert(node);
        }
    }

    /// Tells those who wait which round is on the disk, or why none is.
    pub(crate) fn report(&self, outcome: Result<u64>) {
        let mut state = self.state.lock();
        state.failure = outcome.err().map(Status::from);
        state.finished = outcome.unwrap_or(state.finished);
        drop(state);
        self.progress.wake_all();
    }

    /// Lets go of all opens, after the stop.
    pub(crate) fn clear(&self) {
        let mut state = self.state.lock();
        let opens = (
            core::mem::take(&mut state.saved),
            core::mem::take(&mut state.marked),
        );
        drop(state);
        drop(opens);
    }
}
