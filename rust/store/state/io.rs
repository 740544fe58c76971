// SPDX-License-Identifier: GPL-2.0

//! What an open keeps about its reads and writes.

use super::tokens::Tokens;
use kapi::vfs::{ErrorMark, Path};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Mutex},
};
use proto::access::Access;

/// Either allows any write, as on Windows (MS-SMB2 3.3.5.13).
pub(crate) const WRITING: Access = Access::WRITE_DATA.with(Access::APPEND_DATA);

/// What an open keeps about its reads and writes.
#[pin_data]
pub(crate) struct IoState {
    pub(crate) pace: Pace,
    /// A write-back that fails after this may have lost data that was written through the open.
    pub(crate) opened_at: ErrorMark,
    /// It has created its file, and has not flushed the directory since.
    pub(crate) has_new_name: Atomic<bool>,
    #[pin]
    pub(super) transfers: Mutex<Transfers>,
    #[pin]
    pub(crate) tokens: Mutex<Tokens>,
}

impl IoState {
    pub(crate) fn new(path: &Path, is_new_file: bool) -> impl PinInit<Self> {
        let opened_at = path.error_mark();
        pin_init!(Self {
            pace: Default::default(),
            opened_at,
            has_new_name: Atomic::new(is_new_file),
            transfers <- new_mutex!(Transfers::default()),
            tokens <- new_mutex!(Tokens::default()),
        })
    }
}

/// What an open has moved through the cache.
pub(crate) struct Pace {
    pub(crate) written: Atomic<u64>,
    pub(crate) has_read: Atomic<bool>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            written: Atomic::new(0),
            has_read: Atomic::new(false),
        }
    }
}

/// How far a read or write has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransferStage {
    Running,
    /// Its reply refers to the cache, and the transport does not have it yet.
    Lending,
    /// The client has the pages once the transport has delivered up to this position.
    Sent(u64),
}

/// One read or write in an open's list.
#[derive(Clone, Copy)]
pub(super) struct TransferEntry {
    pub(super) serial: u64,
    pub(super) link: u64,
    pub(super) stage: TransferStage,
}

/// The transfers of one open.
#[derive(Default)]
pub(crate) struct Transfers {
    /// Oldest first. Of those that were sent, one for each connection stands for all.
    pub(super) entries: KVVec<TransferEntry>,
    pub(super) next_serial: u64,
    /// How many drains there are. Meanwhile nothing is lent, so that they come to an end.
    pub(super) drains: usize,
    pub(super) is_closing: bool,
}
