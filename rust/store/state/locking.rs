// SPDX-License-Identifier: GPL-2.0

//! Byte-range locks (MS-SMB2 3.3.5.14).
//!
//! The table here decides between SMB opens. For everyone else, the locks of a file's default stream
//! are flattened into those of one POSIX owner.

use super::{
    locks::{Held, Locks},
    node::{Locked, State},
    open::{Open, OwnFile, DEFAULT_STREAM},
};
use crate::{
    backend::units::round_to_clusters,
    bytes::try_collect,
    error::{Error, Result},
    retry::Ticket,
    share::ShareOptions,
};
use kapi::{
    filelock,
    vfs::{File, Mode, Path},
};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Release},
};
use proto::{
    file::lock::{runs, Element, Level, Lock, Operation, Range},
    Status,
};

/// For all streams and opens of one file. Each request takes time in proportion to it.
const MAX_LOCKS: usize = 8192;

impl State {
    /// Whether cached reads of the stream of `open` could miss a lock (MS-FSA 2.1.5.18).
    pub(crate) fn locks_cover_data(&self, open: &Open) -> bool {
        let first = self
            .locks
            .of_stream(open.stream_id())
            .map(|lock| lock.range.offset())
            .min();
        first.is_some_and(|first| {
            open.size()
                .map_or(true, |size| first < round_to_clusters(size))
        })
    }

    /// Makes the POSIX locks on `bytes` those of the table.
    fn reflect(&self, bytes: Option<(u64, u64)>) -> kernel::error::Result {
        let (Some(mirror), Some(bytes)) = (&self.lock_mirror, bytes) else {
            return Ok(());
        };
        let mirrored = self
            .locks
            .held
            .iter()
            .filter(|held| held.is_mirrored)
            .map(|held| held.lock);
        runs(mirrored, bytes).try_for_each(|(first, last, level)| {
            let level = match level {
                Level::Unlocked => filelock::Level::Unlocked,
                Level::Shared => filelock::Level::Read,
                Level::Exclusive => filelock::Level::Write,
            };
            match mirror.file().lock_range(first, last, level) {
                // The user may not write the file on NFS. A read lock still keeps writers out.
                Err(EBADF) if level == filelock::Level::Write => {
                    mirror.file().lock_range(first, last, filelock::Level::Read)
                }
                result => result,
            }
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

fn too_many(open: &Open) -> Error {
    open.store
        .backend
        .over_limit(Status::INSUFFICIENT_RESOURCES)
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
    Client(Ticket),
    Local,
}

impl Locked<'_> {
    /// Removes the locks that are `unwanted`.
    fn release_locks(&mut self, mut unwanted: impl FnMut(usize, &Held) -> bool) {
        let (mut index, mut hull) = (0usize, None::<(u64, u64)>);
        self.locks.held.retain(|held| {
            let goes = unwanted(index, held);
            index = index.saturating_add(1);
            if let Some((first, last)) =
                held.lock.range.bytes().filter(|_| goes && held.is_mirrored)
            {
                hull = Some(hull.map_or((first, last), |(low, high)| {
                    (first.min(low), last.max(high))
                }));
            }
            !goes
        });
        self.store
            .quotas
            .locks
            .give_back(index.saturating_sub(self.locks.held.len()));
        if self.locks.held.is_empty() {
            (self.locks, self.lock_mirror) = (Locks::default(), None);
            self.node.has_locks.store(false, Release);
        }
        // Without memory to split a POSIX lock, it stays until the file's last lock goes.
        let _ = self.store.backend.privileged.apply(|| self.reflect(hull));
    }

    pub(crate) fn release_locks_of(&mut self, open: &Open) {
        if !self.locks.held.is_empty() {
            self.release_locks(|_, held| held.lock.owner == open.id);
        }
    }

    /// The lock stays in the table if a local one is in its way, for the caller to take back.
    fn add_lock(&mut self, open: &Open, lock: Lock) -> Result<Option<Obstacle>> {
        check_running(open)?;
        let stream = open.stream_id();
        if self.locks.of_stream(stream).any(|held| {
            held.blocks_lock(&lock) && !(open.tree.is_posix && held.owner == lock.owner)
        }) {
            return Ok(Some(Obstacle::Client(self.ticket())));
        }
        if self.locks.held.len() >= MAX_LOCKS {
            return Err(too_many(open));
        }
        let is_mirrored =
            stream == DEFAULT_STREAM && !open.tree.share.options.contains(ShareOptions::SMB_ONLY);
        if is_mirrored && self.lock_mirror.is_none() {
            let file = open.privileged(|| open_mirror(&open.path))?;
            self.lock_mirror = Some(OwnFile::new(file, self));
        }
        self.locks.held.reserve(1, GFP_KERNEL)?;
        self.store.quotas.locks.take()?;
        self.locks.held.push(
            Held {
                lock,
                stream,
                is_mirrored,
                is_advisory: open.tree.is_posix,
            },
            GFP_KERNEL,
        )?;
        self.node.has_locks.store(true, Release);
        match open.privileged(|| self.reflect(lock.range.bytes().filter(|_| is_mirrored))) {
            Err(EAGAIN | EACCES) => Ok(Some(Obstacle::Local)),
            result => Ok(result.map(|()| None)?),
        }
    }

    /// Takes all of the locks or none.
    fn try_lock(&mut self, open: &Open, elements: &[Element]) -> Result<Option<Obstacle>> {
        self.handle(open).map_err(|_| Status::RANGE_NOT_LOCKED)?;
        let before = self.locks.held.len();
        let mut outcomes = elements
            .iter()
            .map(|element| self.add_lock(open, element.lock(open.id)?));
        let outcome = outcomes.find_map(Result::transpose).transpose();
        let outcome = outcome.and_then(|obstacle| match obstacle {
            None => self.break_reads(open).map(|()| None),
            obstacle => Ok(obstacle),
        });
        if !matches!(outcome, Ok(None)) {
            self.release_locks(|index, _| index >= before);
        } else if open.tree.is_posix {
            for (later, element) in (1..=elements.len()).rev().zip(elements) {
                self.carve(open, element.lock(open.id)?.range, later)?;
            }
        }
        outcome
    }

    /// Takes `hole` out of the POSIX locks of `open`, but for the `newest` entries of the table.
    fn carve(&mut self, open: &Open, hole: Range, newest: usize) -> Result {
        check_running(open)?;
        let older = self.locks.held.len().saturating_sub(newest);
        let is_hit = |held: &Held| held.lock.owner == open.id && held.lock.range.overlaps(hole);
        let hit = self
            .locks
            .held
            .iter()
            .take(older)
            .filter(|held| is_hit(held));
        let rests = hit.flat_map(|held| {
            let parts = held.lock.range.around(hole).into_iter().flatten();
            parts.map(|range| {
                Ok(Held {
                    lock: Lock { range, ..held.lock },
                    ..*held
                })
            })
        });
        let rests = try_collect(rests)?;
        if rests.len() > 1 && older >= MAX_LOCKS {
            return Err(too_many(open));
        }
        for rest in rests {
            self.locks.held.reserve(1, GFP_KERNEL)?;
            self.store.quotas.locks.take()?;
            self.locks
                .held
                .insert_within_capacity(older, rest)
                .map_err(|_| Status::INTERNAL_ERROR)?;
        }
        self.release_locks(|index, held| index < older && is_hit(held));
        self.announce_progress();
        Ok(())
    }

    /// Of stacked locks the oldest goes first, which is the exclusive one if there is one.
    fn unlock(&mut self, open: &Open, range: Range) -> Result {
        if open.tree.is_posix {
            return self.carve(open, range, 0);
        }
        check_running(open)?;
        let is_meant = |held: &Held| held.lock.owner == open.id && held.lock.range == range;
        let position = self
            .locks
            .held
            .iter()
            .position(is_meant)
            .ok_or(Status::RANGE_NOT_LOCKED)?;
        self.release_locks(|index, _| index == position);
        self.announce_progress();
        Ok(())
    }

    /// Whether the request has succeeded before.
    pub(crate) fn is_lock_replay(
        &mut self,
        open: &Open,
        sequence: u32,
        multichannel: bool,
    ) -> Result<bool> {
        let handle = self.handle(open)?;
        if handle.lock_sequences.is_none()
            && sequence != 0
            && (multichannel || handle.durability.is_some())
        {
            handle.lock_sequences = Some(KBox::new(Default::default(), GFP_KERNEL)?);
        }
        Ok(handle
            .lock_sequences
            .as_mut()
            .is_some_and(|sequences| sequences.is_replay(sequence)))
    }

    fn record_lock_sequence(&mut self, open: &Open, sequence: u32) {
        if let Some(sequences) = self
            .handle(open)
            .ok()
            .and_then(|handle| handle.lock_sequences.as_mut())
        {
            sequences.record(sequence);
        }
    }
}

impl Open {
    /// Fails if a byte-range lock forbids this read or write.
    pub(crate) fn check_range(&self, offset: u64, len: u64, write: bool) -> Result {
        if !self.node.has_locks.load(Acquire) {
            return Ok(());
        }
        let range = Range::new(offset, len.min(u64::MAX.saturating_sub(offset)))?;
        let state = self.node.state.lock();
        let binds = |held: &&Held| held.stream == self.stream_id() && !held.is_advisory;
        let mut binding = state.locks.held.iter().filter(binds);
        let is_blocked = binding.any(|held| held.lock.blocks_io(range, self.id, write));
        if is_blocked {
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
        let obstacle = match *operation {
            Operation::Lock { elements, .. } => node.try_lock(self, elements)?,
            Operation::Unlock(elements) => {
                elements
                    .iter()
                    .try_for_each(|element| node.unlock(self, element.unlock()?))?;
                None
            }
        };
        if obstacle.is_none() {
            node.record_lock_sequence(self, sequence);
        }
        Ok(obstacle)
    }
}
