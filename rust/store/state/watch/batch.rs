// SPDX-License-Identifier: GPL-2.0

//! Changes that wait for a client.

use core::iter;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::notify::Action;

/// As on Windows.
const MAX_BYTES: usize = 64 * 1024;

/// The bytes that all batches together may still take.
pub(crate) struct Budget(Atomic<isize>);

impl Budget {
    pub(super) fn new() -> Self {
        let bytes = (kapi::system::total_memory() / 128).min(64 << 20);
        Self(Atomic::new(bytes as isize))
    }

    fn take(&self, bytes: usize) -> bool {
        let is_granted = self.0.fetch_sub(bytes as isize, Relaxed) >= bytes as isize;
        if !is_granted {
            self.give(bytes);
        }
        is_granted
    }

    fn give(&self, bytes: usize) {
        self.0.add(bytes as isize, Relaxed);
    }
}

/// One change to a directory. Names are as on disk, and so hold no NUL.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Change<'a> {
    pub(crate) action: Action,
    /// The names that lead from the watched directory to the one that has `name`.
    pub(crate) directory: &'a [u8],
    pub(crate) name: &'a [u8],
    /// Empty unless the change is to a named stream.
    pub(crate) stream: &'a [u8],
}

impl<'a> Change<'a> {
    pub(crate) fn new(action: Action, name: &'a [u8]) -> Self {
        Self {
            action,
            directory: &[],
            name,
            stream: &[],
        }
    }
}

/// Changes that are reported together, oldest first.
pub struct Batch {
    /// For each change the action's byte, then its three names, each with a terminator.
    bytes: KVec<u8>,
    /// Where the last change begins.
    last: usize,
    /// Changes were lost, so the rest are of no use.
    has_overflowed: bool,
    budget: Arc<Budget>,
}

impl Batch {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self {
            bytes: KVec::new(),
            last: 0,
            has_overflowed: false,
            budget,
        }
    }

    /// Leaves it empty.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(self.budget.clone());
        core::mem::replace(self, empty)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && !self.has_overflowed
    }

    pub(super) fn overflow(&mut self) {
        drop(self.take());
        self.has_overflowed = true;
    }

    /// Adds a change, or overflows if it would hold more than a reply of `capacity` bytes can.
    pub(super) fn push(&mut self, change: Change<'_>, capacity: usize) {
        // Each write to a file is an event.
        let is_repeat = self.changes_from(self.last).next() == Some(change);
        if !self.has_overflowed && !is_repeat && self.append(change, capacity).is_none() {
            self.overflow();
        }
    }

    fn append(&mut self, change: Change<'_>, capacity: usize) -> Option<()> {
        let action = [change.action.0];
        let parts = [
            &action,
            change.directory,
            b"\0",
            change.name,
            b"\0",
            change.stream,
            b"\0",
        ];
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        let start = self.bytes.len();
        if start.saturating_add(len) > capacity.min(MAX_BYTES) {
            return None;
        }
        self.bytes.reserve(len, GFP_NOWAIT).ok()?;
        self.budget.take(len).then_some(())?;
        self.last = start;
        let mut parts = parts.into_iter();
        parts.try_for_each(|part| self.bytes.extend_from_slice(part, GFP_NOWAIT).ok())
    }

    /// All changes, unless some were lost.
    pub(crate) fn changes(&self) -> Option<impl Iterator<Item = Change<'_>>> {
        (!self.has_overflowed).then(|| self.changes_from(0))
    }

    fn changes_from(&self, start: usize) -> impl Iterator<Item = Change<'_>> {
        let mut fields = self
            .bytes
            .get(start..)
            .unwrap_or(&[])
            .split(|&byte| byte == 0);
        iter::from_fn(move || {
            let (&action, directory) = fields.next()?.split_first()?;
            Some(Change {
                action: Action(action),
                directory,
                name: fields.next()?,
                stream: fields.next()?,
            })
        })
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.budget.give(self.bytes.len());
    }
}
