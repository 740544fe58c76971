// SPDX-License-Identifier: GPL-2.0

//! The table of the byte-range locks of one file.

use crate::bytes::release_room;
use kernel::prelude::*;
use proto::file::lock::Lock;

/// One byte-range lock.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) lock: Lock,
    pub(super) stream: u64,
    pub(super) is_mirrored: bool,
    /// A POSIX lock keeps out only other locks.
    pub(super) is_advisory: bool,
}

/// The locks on all streams of one file, oldest first.
#[derive(Default)]
pub(crate) struct Locks {
    pub(super) held: KVVec<Held>,
}

impl Locks {
    pub(super) fn of_stream(&self, stream: u64) -> impl Iterator<Item = Lock> + '_ {
        self.held
            .iter()
            .filter(move |held| held.stream == stream)
            .map(|held| held.lock)
    }

    pub(crate) fn count(&self, owner: u64) -> usize {
        self.held
            .iter()
            .filter(|held| held.lock.owner == owner)
            .count()
    }

    pub(crate) fn release_room(&mut self) {
        release_room(&mut self.held);
    }

    pub(crate) fn move_stream(&mut self, from: u64, to: u64) {
        self.held
            .iter_mut()
            .filter(|held| held.stream == from)
            .for_each(|held| held.stream = to);
    }
}
