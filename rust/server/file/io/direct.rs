// SPDX-License-Identifier: GPL-2.0

//! Reads and writes that bypass the page cache. No worker waits for the device.

use super::WRITING;
use crate::{
    error::Result,
    file::{metadata::Change, Open},
    share::ShareOptions,
};
use core::ops::Range;
use kapi::{
    buffer::{Buffer, Pool},
    task::{Permit, Semaphore},
    vfs::{File, Writing, DIRECT_ALIGNMENT},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::{
    fscc::change::Mode,
    wire::{to_u64, to_usize},
    Status,
};

/// The direct writes to one file that may be under way.
const MAX_WRITES: usize = 1024;

/// Keeps a file's cached writes apart from its direct ones. If a folio turned dirty while a direct
/// write to another part of it was under way, the kernel would keep stale data and report an error.
#[pin_data]
pub(crate) struct Gate {
    is_used: Atomic<bool>,
    /// Keeps a stream of direct writes from overtaking a cached one for ever.
    #[pin]
    turn: Semaphore,
    #[pin]
    writes: Semaphore,
}

impl Gate {
    pub(in crate::file) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            is_used: Atomic::new(false),
            turn <- Semaphore::new(1),
            writes <- Semaphore::new(MAX_WRITES),
        })
    }

    /// Whether cached writes have to pass it.
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    async fn enter(&self, units: usize) -> Permit<'_> {
        let _turn = self.turn.acquire(1).await;
        self.writes.acquire(units).await
    }

    pub(crate) async fn enter_cached(&self) -> Permit<'_> {
        self.enter(MAX_WRITES).await
    }
}

/// How far `offset` is into its block.
fn misalignment(offset: u64) -> usize {
    const MASK: u64 = DIRECT_ALIGNMENT as u64 - 1;
    to_usize(u32::try_from(offset & MASK).unwrap_or(0))
}

/// The part of `len` bytes at `offset` that is whole blocks.
fn whole_blocks(offset: u64, len: usize) -> Range<usize> {
    let start = misalignment(offset.wrapping_neg()).min(len);
    let tail = misalignment(offset.saturating_add(to_u64(len)));
    start..len.saturating_sub(tail).max(start)
}

impl Open {
    fn direct_file(&self, is_asked: bool) -> Option<&File> {
        let is_wanted = is_asked
            || self.meta.mode().contains(Mode::NO_INTERMEDIATE_BUFFERING)
            || self.tree.share.options.contains(ShareOptions::DIRECT_IO);
        is_wanted
            .then(|| self.file().ok())?
            .filter(|file| file.has_direct_io())
    }

    /// What is cached anyway is read from there: it is the same, and needs no device.
    pub(crate) fn reads_directly(&self, offset: u64, len: usize, is_asked: bool) -> bool {
        self.direct_file(is_asked)
            .is_some_and(|file| !file.is_cached(offset, len))
    }

    pub(crate) fn writes_directly(&self, offset: u64, len: usize, is_asked: bool) -> bool {
        self.direct_file(is_asked).is_some() && !whole_blocks(offset, len).is_empty()
    }

    /// Up to `len` bytes, or `None` if the file system wants them read through the cache.
    pub(crate) async fn read_directly(
        &self,
        pool: &Arc<Pool>,
        offset: u64,
        len: usize,
    ) -> Result<Option<Buffer>> {
        self.check_read(offset, len)?;
        let (file, lead) = (self.file()?, misalignment(offset));
        let (start, end) = (
            offset.saturating_sub(to_u64(lead)),
            lead.saturating_add(len),
        );
        let span = end.next_multiple_of(DIRECT_ALIGNMENT);
        let buffer = Buffer::page_aligned(pool, span)?;
        let transfer = self
            .tree
            .cred
            .apply(|| file.start_direct_read(buffer, start, span))?;
        let mut data = match transfer.finish(&self.tree.cred).await {
            (_, Err(EINVAL)) => return Ok(None),
            (data, count) => count.map(|_| data)?,
        };
        if data.len() < end && start.saturating_add(to_u64(data.len())) < file.size() {
            return Ok(None);
        }
        self.require_open()?;
        data.truncate(end);
        if let lead @ 1.. = lead.min(data.len()) {
            data.copy_within(lead.., 0);
            data.truncate(data.len().saturating_sub(lead));
        }
        self.meta
            .set_position(offset.saturating_add(to_u64(data.len())));
        Ok(Some(data))
    }

    /// A copy of `data` that lies in memory as it will on the disk. Bytes before it are padding.
    pub(crate) fn align_for_writing(pool: &Arc<Pool>, offset: u64, data: &[u8]) -> Result<Buffer> {
        let lead = misalignment(offset);
        let mut aligned = Buffer::page_aligned(pool, lead.saturating_add(data.len()))?;
        aligned.append_zeros(lead)?;
        aligned.append(data)?;
        Ok(aligned)
    }

    /// Whether `data` needs no [`Self::align_for_writing`].
    pub(crate) fn is_aligned_for_writing(offset: u64, data: &Buffer) -> bool {
        misalignment(offset) == 0 && data.is_page_aligned()
    }

    /// Writes aligned data, and returns how much of it went directly. A head and a tail that fill
    /// no block go through the cache.
    pub(crate) async fn write_directly(
        &self,
        offset: u64,
        aligned: Buffer,
        through: bool,
    ) -> Result<usize> {
        self.require_data(WRITING)?;
        let lead = misalignment(offset);
        let (start, end) = (offset.saturating_sub(to_u64(lead)), aligned.len());
        let at = |index: usize| start.saturating_add(to_u64(index));
        self.check_write(offset, end.saturating_sub(lead))?;
        let blocks = whole_blocks(offset, end.saturating_sub(lead));
        let blocks = blocks.start.saturating_add(lead)..blocks.end.saturating_add(lead);
        let (file, gate) = (self.file()?, &self.node.direct_writes);
        let through = through || self.meta.write_through();

        gate.is_used.store(true, Relaxed);
        let permit = gate.enter(1).await;
        let (_writing, change) = (self.before_write()?, Change::begin(self).ready()?);
        let begin = || file.start_direct_write(aligned, blocks.clone(), at(blocks.start), through);
        let cred = &self.tree.cred;
        let (aligned, count) = cred.apply(begin)?.finish(cred).await;
        let count = if count == Err(EINVAL) { 0 } else { count? };
        drop(permit);

        for rest in [lead..blocks.start, blocks.start.saturating_add(count)..end] {
            if !rest.is_empty() {
                let _permit = gate.enter_cached().await;
                let (offset, how) = (
                    at(rest.start),
                    Writing {
                        through,
                        transient: true,
                    },
                );
                let data = aligned.get(rest).ok_or(Status::INTERNAL_ERROR)?;
                cred.apply(|| file.write(offset, data, how))?;
            }
        }
        change.finish()?;
        self.confirm_write(through)?;
        self.meta.set_position(at(end));
        Ok(count)
    }
}
