// SPDX-License-Identifier: GPL-2.0

//! Byte-range locks (MS-SMB2 3.3.5.14). `proto::file::lock` decides between SMB opens.
//!
//! For everyone else, the locks of a file's default stream are mirrored as those of one POSIX owner.
//! The kernel keeps those in a list, which it walks for each change.

use super::{
    caching::break_reads,
    node::{KernelHeap, Locked, Opens, State},
    open::{Open, OwnFile},
};
use crate::{
    backend::units::round_to_clusters,
    error::{Error, Result},
    retry::ProgressMark,
    share::ShareOptions,
};
use core::ops::RangeInclusive;
use kapi::{
    filelock,
    vfs::{File, Mode, Path},
};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Release},
};
use proto::{
    file::{
        lock::{Conflict, Effects, Element, Level, LockTable, Operation, Owner, Range},
        opens::DEFAULT_STREAM,
    },
    Status,
};

/// For all streams and opens of one file. It bounds the kernel's walk of its list.
const MAX_LOCKS: usize = 8192;

impl State {
    /// Whether cached reads of the stream of `open` could miss a lock (MS-FSA 2.1.5.18).
    pub(crate) fn locks_cover_data(&self, open: &Open) -> bool {
        self.locks
            .first_offset(open.stream_id())
            .is_some_and(|first| {
                open.size()
                    .map_or(true, |size| first < round_to_clusters(size))
            })
    }
}

/// Opens the file that owns the POSIX locks. Only NFS wants it open for writing to take a write
/// lock; elsewhere that would keep programs from running and clients from caching.
fn open_mirror(path: &Path) -> kernel::error::Result<File> {
    if !path.is_on_nfs() {
        return File::open(path, Mode::Read);
    }
    match File::open(path, Mode::ReadWrite) {
        Err(EACCES | EPERM | EROFS | ETXTBSY) => File::open(path, Mode::Read),
        result => result,
    }
}

fn set_level(mirror: &File, bytes: RangeInclusive<u64>, level: Level) -> kernel::error::Result {
    let set = |level| mirror.lock_range(*bytes.start(), *bytes.end(), level);
    match level {
        Level::Unlocked => set(filelock::Level::Unlocked),
        Level::Shared => set(filelock::Level::Read),
        Level::Exclusive => match set(filelock::Level::Write) {
            // The user may not write the file on NFS. A read lock still keeps writers out.
            Err(EBADF) => set(filelock::Level::Read),
            result => result,
        },
    }
}

/// A request may hold more ranges than stopping the server should wait for.
fn check_running(open: &Open) -> Result {
    if open.store.backend.stopping.is_set() {
        Err(Status::CANCELLED.into())
    } else {
        Ok(())
    }
}

/// Who keeps a lock from being granted.
pub(crate) enum Obstacle {
    Client(ProgressMark),
    Local,
}

/// What a change to the locks of `open` does beyond their table.
struct LockChange<'a> {
    open: &'a Open,
    opens: &'a mut Opens,
    mirror: &'a mut Option<OwnFile>,
}

impl Effects for LockChange<'_> {
    type Error = Error;

    fn charge(&mut self, held: usize) -> Result {
        let store = &self.open.store;
        check_running(self.open)?;
        if held >= MAX_LOCKS {
            return Err(store.backend.over_limit(Status::INSUFFICIENT_RESOURCES));
        }
        store.quotas.locks.take()?;
        self.open.node.has_locks.store(true, Release);
        Ok(())
    }

    fn refund(&mut self) {
        self.open.store.quotas.locks.give_back(1);
    }

    fn raise(&mut self, bytes: RangeInclusive<u64>, level: Level) -> Result<bool> {
        let open = self.open;
        let mirror = match &mut *self.mirror {
            Some(mirror) => mirror,
            none => {
                let file = open.privileged(|| open_mirror(&open.path))?;
                none.insert(OwnFile::new(file, &open.node))
            }
        };
        match open.privileged(|| set_level(mirror.file(), bytes, level)) {
            Err(EAGAIN | EACCES) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    fn lower(&mut self, bytes: RangeInclusive<u64>, level: Level) {
        if let Some(mirror) = &*self.mirror {
            // Without memory to split a POSIX lock, it stays until the file's last lock goes.
            let privileged = &self.open.store.backend.privileged;
            let _ = privileged.apply(|| set_level(mirror.file(), bytes, level));
        }
    }

    fn confirm(&mut self) -> Result {
        break_reads(self.opens, self.open)
    }
}

impl Locked<'_> {
    fn change_locks<T>(
        &mut self,
        open: &Open,
        change: impl FnOnce(&mut LockTable<KernelHeap>, Owner, &mut LockChange<'_>) -> T,
    ) -> T {
        let State {
            opens,
            locks,
            lock_mirror: mirror,
            ..
        } = &mut **self;
        let outcome = change(
            locks,
            open.lock_owner(),
            &mut LockChange {
                open,
                opens,
                mirror,
            },
        );
        if locks.is_empty() {
            *mirror = None;
            self.node.has_locks.store(false, Release);
        }
        outcome
    }

    pub(crate) fn release_locks_of(&mut self, open: &Open) {
        if !self.locks.is_empty() {
            self.change_locks(open, |locks, owner, change| {
                if locks.count(owner.id) == locks.len() {
                    // Closing its file releases the mirror in one step.
                    *change.mirror = None;
                }
                locks.unlock_all(owner, change);
            });
        }
    }

    /// Takes all of the locks or none.
    pub(crate) fn try_lock(
        &mut self,
        open: &Open,
        elements: &[Element],
    ) -> Result<Option<Obstacle>> {
        self.handle(open).map_err(|_| Status::RANGE_NOT_LOCKED)?;
        check_running(open)?;
        let wanted = elements.iter().map(Element::lock);
        let outcome = self.change_locks(open, |locks, owner, it| locks.lock(owner, wanted, it));
        // A POSIX lock may have replaced a stronger one.
        if open.tree.is_posix && !matches!(outcome, Ok(Some(_))) {
            self.announce_progress();
        }
        Ok(outcome?.map(|conflict| match conflict {
            Conflict::Client => Obstacle::Client(self.progress_mark()),
            Conflict::Local => Obstacle::Local,
        }))
    }

    fn unlock(&mut self, open: &Open, elements: &[Element]) -> Result {
        let outcome = self.change_locks(open, |locks, owner, change| {
            elements.iter().try_for_each(|element| {
                let range = element.unlock()?;
                check_running(open)?;
                locks.unlock(owner, range, change)
            })
        });
        self.announce_progress();
        outcome
    }
}

impl Open {
    /// It holds while the node is locked.
    fn lock_owner(&self) -> Owner {
        let is_smb_only = self.tree.share.options.contains(ShareOptions::SMB_ONLY);
        Owner {
            id: self.id,
            stream: self.stream_id(),
            is_posix: self.tree.is_posix,
            is_mirrored: self.stream_id() == DEFAULT_STREAM && !is_smb_only,
        }
    }

    /// Fails if a byte-range lock forbids this read or write.
    #[inline]
    pub(crate) fn check_range(&self, offset: u64, len: u64, write: bool) -> Result {
        if !self.node.has_locks.load(Acquire) {
            return Ok(());
        }
        let range = Range::new(offset, len.min(u64::MAX.saturating_sub(offset)))?;
        let state = self.node.state.lock();
        if state.locks.blocks_io(self.lock_owner(), range, write) {
            Err(Status::FILE_LOCK_CONFLICT.into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn attempt_locking(
        &self,
        operation: &Operation<'_>,
        sequence: u32,
    ) -> Result<Option<Obstacle>> {
        let mut node = self.lock_node();
        let (elements, outcome) = match *operation {
            Operation::Lock { elements, .. } => (elements, node.try_lock(self, elements)),
            Operation::Unlock(elements) => (elements, node.unlock(self, elements).map(|()| None)),
        };
        // A request that fails half-way may have changed some.
        if !matches!(outcome, Ok(Some(_))) && node.handle(self).is_ok() {
            self.mark_locks(elements.iter().map(Element::offset));
        }
        let obstacle = outcome?;
        if obstacle.is_none() {
            node.opens.record_lock_sequence(self.key(), sequence);
        }
        Ok(obstacle)
    }
}
