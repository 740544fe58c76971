// SPDX-License-Identifier: GPL-2.0

//! Reads and writes that bypass the page cache. No worker waits for the device.

use crate::{
    error::{Error, Result},
    ops::{data_change::DataChange, times::Modification},
    share::ShareOptions,
    state::{gate::Route, io::WRITING, open::Open},
};
use core::ops::Range;
use kapi::{
    buffer::{Buffer, Pool},
    vfs::{File, WriteOptions, DIRECT_ALIGNMENT},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    fscc::change::Mode,
    wire::{to_u64, to_usize},
    Status,
};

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
    #[inline]
    fn direct_file(&self, is_asked: bool) -> Option<&File> {
        let is_wanted = is_asked
            || self.meta.mode().contains(Mode::NO_INTERMEDIATE_BUFFERING)
            || self.tree.share.options.contains(ShareOptions::DIRECT_IO);
        is_wanted
            .then(|| self.file().ok())?
            .filter(|file| file.has_direct_io())
    }

    /// Whether a read is to bypass the cache. What is cached anyway is read from there: it is the
    /// same, and needs no device.
    #[inline]
    pub fn reads_directly(&self, offset: u64, len: usize, is_asked: bool) -> bool {
        self.direct_file(is_asked)
            .is_some_and(|file| !file.is_cached(offset, len))
    }

    /// Whether a write is to bypass the cache.
    #[inline]
    pub fn writes_directly(&self, offset: u64, len: usize, is_asked: bool) -> bool {
        self.direct_file(is_asked).is_some() && !whole_blocks(offset, len).is_empty()
    }

    /// Up to `len` bytes, or `None` if the file system wants them read through the cache.
    pub async fn read_directly(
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
    pub fn align_for_writing(pool: &Arc<Pool>, offset: u64, data: &[u8]) -> Result<Buffer> {
        let lead = misalignment(offset);
        let mut aligned = Buffer::page_aligned(pool, lead.saturating_add(data.len()))?;
        aligned.append_zeros(lead)?;
        aligned.append(data)?;
        Ok(aligned)
    }

    /// Whether `data` needs no [`Self::align_for_writing`].
    #[inline]
    pub fn is_aligned_for_writing(offset: u64, data: &Buffer) -> bool {
        misalignment(offset) == 0 && data.is_page_aligned()
    }

    /// Writes aligned data, and returns how much of it went directly. A head and a tail that fill
    /// no block go through the cache.
    pub async fn write_directly(
        &self,
        offset: u64,
        aligned: Buffer,
        through: bool,
    ) -> Result<usize> {
        self.require_data(WRITING)?;
        let lead = misalignment(offset);
        let (start, end) = (offset.saturating_sub(to_u64(lead)), aligned.len());
        let at = |index: usize| start.saturating_add(to_u64(index));
        let range = offset..self.check_write(offset, end.saturating_sub(lead))?;
        let blocks = whole_blocks(offset, end.saturating_sub(lead));
        let blocks = blocks.start.saturating_add(lead)..blocks.end.saturating_add(lead);
        let file = self.file()?;
        let through = through || self.meta.write_through();

        let mut writing = DataChange::begin(self, Some(range), Route::Direct).await?;
        let change = Modification::begin(self).ready()?;
        let begin = || file.start_direct_write(aligned, blocks.clone(), at(blocks.start), through);
        let cred = &self.tree.cred;
        let partial = |error: Error| self.audit_partial(None, error);
        let (aligned, count) = cred
            .apply(begin)
            .map_err(|error| partial(error.into()))?
            .finish(cred)
            .await;
        let count = if count == Err(EINVAL) {
            0
        } else {
            count.map_err(|error| partial(error.into()))?
        };
        for rest in [lead..blocks.start, blocks.start.saturating_add(count)..end] {
            if !rest.is_empty() {
                writing.switch_to_cache().await;
                let (offset, how) = (
                    at(rest.start),
                    WriteOptions {
                        through,
                        transient: true,
                    },
                );
                let data = aligned.get(rest).ok_or(Status::INTERNAL_ERROR)?;
                cred.apply(|| file.write(offset, data, how))
                    .map_err(|error| partial(error.into()))?;
            }
        }
        change.finish().map_err(partial)?;
        drop(writing);
        self.confirm_write(through).map_err(partial)?;
        self.meta.set_position(at(end));
        Ok(count)
    }
}
