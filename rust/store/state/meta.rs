// SPDX-License-Identifier: GPL-2.0

//! The part of a file's description that lives only in memory.

use super::cursor::Cursor;
use crate::{backend::units::file_time, error::Result};
use kapi::vfs::{Stat, Time};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Mutex,
    },
};
use proto::{
    filetime::FileTime,
    fscc::{change::Mode, sectors::Device},
    Status,
};

/// The position, the mode and the frozen times of one open.
#[pin_data]
pub struct OpenState {
    /// Operations on this open leave that time alone (MS-FSA 2.1.1.6).
    pub(crate) write_time_frozen: Atomic<bool>,
    pub(crate) change_time_frozen: Atomic<bool>,
    mode: Atomic<u32>,
    position: Atomic<u64>,
    /// How many extended attributes were returned so far.
    pub(crate) next_ea: Atomic<usize>,
    /// Where the next query of all quotas goes on.
    pub(crate) next_quota: Atomic<u32>,
    /// The status of the latest listing request.
    pub(crate) listing_status: Atomic<u32>,
    #[pin]
    pub(crate) cursor: Mutex<Option<KBox<Cursor>>>,
}

impl OpenState {
    pub(crate) fn new(create_options: u32) -> impl PinInit<Self> {
        pin_init!(Self {
            write_time_frozen: Atomic::new(false),
            change_time_frozen: Atomic::new(false),
            mode: Atomic::new(Mode::from_create_options(create_options).0),
            position: Atomic::new(0),
            next_ea: Atomic::new(0),
            next_quota: Atomic::new(0),
            listing_status: Atomic::new(Status::SUCCESS.0),
            cursor <- new_mutex!(None),
        })
    }

    /// Its FileModeInformation.
    pub fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }

    /// Changes what a client may change of the mode.
    pub fn set_mode(&self, mode: Mode) -> Result {
        self.mode.store(self.mode().change(mode)?.0, Relaxed);
        Ok(())
    }

    pub(crate) fn restore_mode(&self, mode: Mode) {
        self.mode.store(mode.0, Relaxed);
    }

    pub(crate) fn write_through(&self) -> bool {
        self.mode().contains(Mode::WRITE_THROUGH)
    }

    /// Where the last read or write ended, or where the client has put it.
    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    pub(crate) fn set_position(&self, position: u64) {
        self.position.store(position, Relaxed);
    }

    /// Sets the position (MS-FSA 2.1.5.15.10).
    pub fn seek(&self, position: u64, device: &Device) -> Result {
        let unbuffered = self.mode().contains(Mode::NO_INTERMEDIATE_BUFFERING);
        if unbuffered && !device.is_aligned(position) {
            return Err(Status::INVALID_PARAMETER.into());
        }
        self.set_position(position);
        Ok(())
    }
}

/// A write time that is put back after each of the operations that are under way.
#[derive(Clone, Copy)]
pub(crate) struct HeldTime {
    pub(crate) time: Time,
    pub(crate) holders: usize,
}

/// A change time that a client has set. Linux cannot store it, so it is shown until the real one
/// moves on.
#[derive(Clone, Copy)]
pub(crate) struct ChangeTime {
    pub(crate) shown: FileTime,
    pub(crate) real: Time,
}

/// The times that are shown in place of the inode's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Overrides {
    pub(crate) write: Option<HeldTime>,
    pub(crate) change: Option<ChangeTime>,
}

/// What the opens of one inode know of its metadata beyond the inode itself.
#[pin_data]
pub(crate) struct NodeMetadata {
    /// Saves every write but the first from looking at the stored attributes.
    pub(crate) is_archived: Atomic<bool>,
    /// The allocation size that a client asked for.
    pub(crate) reserved: Atomic<u64>,
    /// Held from reading an xattr until it is written back.
    #[pin]
    pub(crate) xattrs: Mutex<()>,
    #[pin]
    pub(crate) overrides: Mutex<Overrides>,
}

impl NodeMetadata {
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
pub(crate) struct ShownMetadata {
    pub(crate) write: FileTime,
    pub(crate) change: FileTime,
    pub(crate) reserved: u64,
}

impl ShownMetadata {
    pub(crate) fn of(stat: &Stat, node: Option<&NodeMetadata>) -> Self {
        let overrides = node.map_or_else(Overrides::default, |node| *node.overrides.lock());
        let change = overrides.change.filter(|time| time.real == stat.changed);
        Self {
            write: file_time(overrides.write.map_or(stat.modified, |held| held.time)),
            change: change.map_or_else(|| file_time(stat.changed), |time| time.shown),
            reserved: node.map_or(0, |node| node.reserved.load(Relaxed)),
        }
    }
}
