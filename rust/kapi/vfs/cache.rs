// SPDX-License-Identifier: GPL-2.0

//! Hints on what the page cache should hold of a file. They consume no write-back error.

use super::{bindings, File};
use core::ops::Range;
use kernel::page::PAGE_SIZE;

/// The first and the last byte.
fn bounds(range: Range<u64>) -> Option<(i64, i64)> {
    let last = i64::try_from(range.end.checked_sub(1)?).unwrap_or(i64::MAX);
    Some((
        i64::try_from(range.start)
            .ok()
            .filter(|&first| first <= last)?,
        last,
    ))
}

impl File {
    /// Starts to write the dirty pages of `range` to the disk.
    pub fn start_writeback(&self, range: Range<u64>) {
        if let Some((first, last)) = bounds(range) {
            // SAFETY: The file holds its mapping.
            unsafe { bindings::filemap_flush_range((*self.as_ptr()).f_mapping, first, last) };
        }
    }

    /// Waits for the pages of `range` that are being written.
    pub fn await_writeback(&self, range: Range<u64>) {
        if let Some((first, last)) = bounds(range) {
            // SAFETY: The file holds its mapping.
            unsafe {
                bindings::filemap_fdatawait_range_keep_errors(
                    (*self.as_ptr()).f_mapping,
                    first,
                    last,
                )
            };
        }
    }

    /// Frees the pages of `range` that are clean and unused.
    pub fn drop_cached(&self, range: Range<u64>) {
        if let Some((first, last)) = bounds(range) {
            let len = (last - first).saturating_add(1);
            // SAFETY: The file is referenced.
            unsafe {
                bindings::vfs_fadvise(self.as_ptr(), first, len, bindings::POSIX_FADV_DONTNEED)
            };
        }
    }

    /// Lets sequential reads be up to `len` bytes ahead, unless read-ahead is off. Does not sleep.
    pub fn widen_read_ahead(&self, len: usize) {
        let pages = u32::try_from(len / PAGE_SIZE).unwrap_or(u32::MAX);
        // SAFETY: The file is referenced. As `fadvise` does, this races with readers harmlessly.
        unsafe {
            if (1..pages).contains(&bindings::file_read_ahead_pages(self.as_ptr())) {
                bindings::file_set_read_ahead_pages(self.as_ptr(), pages);
            }
        }
    }
}
