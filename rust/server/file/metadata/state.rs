// SPDX-License-Identifier: GPL-2.0

//! The part of a file's description that lives only in memory.
//!
//! Lock order: an open's `cursor`, then a node's `xattrs`, then its `overrides`.

use super::file_time;
use crate::{
    error::Result,
    file::{listing::Cursor, Node},
};
use kapi::vfs::{Stat, Time};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Mutex,
    },
};
use proto::{filetime::FileTime, fscc::change::Mode, fscc::volume::SECTOR_SIZE, Status};

#[pin_data]
pub(crate) struct OpenState {
    /// Operations on this open leave that time alone (MS-FSA 2.1.1.6).
    pub(super) write_time_frozen: Atomic<bool>,
    pub(super) change_time_frozen: Atomic<bool>,
    mode: Atomic<u32>,
    position: Atomic<u64>,
    /// How many extended attributes were returned so far.
    pub(in crate::file) next_ea: Atomic<usize>,
    /// The status of the latest listing request.
    pub(in crate::file) listing_status: Atomic<u32>,
    #[pin]
    pub(in crate::file) cursor: Mutex<Option<KBox<Cursor>>>,
}

impl OpenState {
    pub(crate) fn new(create_options: u32) -> impl PinInit<Self> {
        pin_init!(Self {
            write_time_frozen: Atomic::new(false),
            change_time_frozen: Atomic::new(false),
            mode: Atomic::new(Mode::from_create_options(create_options).0),
            position: Atomic::new(0),
            next_ea: Atomic::new(0),
            listing_status: Atomic::new(Status::SUCCESS.0),
            cursor <- new_mutex!(None),
        })
    }

    pub(crate) fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }

    pub(crate) fn set_mode(&self, mode: Mode) -> Result {
        self.mode.store(self.mode().change(mode)?.0, Relaxed);
        Ok(())
    }

    pub(crate) fn write_through(&self) -> bool {
        self.mode().contains(Mode::WRITE_THROUGH)
    }

    pub(crate) fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    pub(crate) fn set_position(&self, position: u64) {
        self.position.store(position, Relaxed);
    }

    /// MS-FSA 2.1.5.15.10.
    pub(crate) fn seek(&self, position: u64) -> Result {
        let unbuffered = self.mode().contains(Mode::NO_INTERMEDIATE_BUFFERING);
        if unbuffered && position.checked_rem(SECTOR_SIZE.into()) != Some(0) {
            return Err(Status::INVALID_PARAMETER.into());
        }
        self.set_position(position);
        Ok(())
    }
}

/// A write time that is put back after each of the operations that are under way.
#[derive(Clone, Copy)]
pub(super) struct HeldTime {
    pub(super) time: Time,
    pub(super) holders: usize,
}

/// Linux lets nobody set a change time, so a client's is shown until the real one moves on.
#[derive(Clone, Copy)]
pub(super) struct ChangeTime {
    pub(super) shown: FileTime,
    pub(super) real: Time,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Overrides {
    pub(super) write: Option<HeldTime>,
    pub(super) change: Option<ChangeTime>,
}

#[pin_data]
pub(crate) struct NodeState {
    /// Saves every write but the first from looking at the stored attributes.
    pub(super) is_archived: Atomic<bool>,
    /// The allocation size that a client asked for.
    pub(in crate::file) reserved: Atomic<u64>,
    /// Held from reading an xattr until it is written back.
    #[pin]
    pub(in crate::file) xattrs: Mutex<()>,
    #[pin]
    pub(super) overrides: Mutex<Overrides>,
}

impl NodeState {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            is_archived: Atomic::new(false),
            reserved: Atomic::new(0),
            xattrs <- new_mutex!(()),
            overrides <- new_mutex!(Overrides::default()),
        })
    }
}

/// What clients are told, where a node knows better than the inode.
pub(super) struct Shown {
    pub(super) write: FileTime,
    pub(super) change: FileTime,
    pub(super) reserved: u64,
}

impl Shown {
    pub(super) fn of(stat: &Stat, node: Option<&Node>) -> Self {
        let overrides = node.map_or_else(Overrides::default, |node| *node.meta.overrides.lock());
        let change = overrides.change.filter(|time| time.real == stat.changed);
        Self {
            write: file_time(overrides.write.map_or(stat.modified, |held| held.time)),
            change: change.map_or_else(|| file_time(stat.changed), |time| time.shown),
            reserved: node.map_or(0, |node| node.meta.reserved.load(Relaxed)),
        }
    }
}
