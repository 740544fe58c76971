// SPDX-License-Identifier: GPL-2.0

//! Taking what is cached of a file by whole folios, where a splice would go page by page.

use super::{bindings, File};
use crate::buffer::PageList;
use core::ops::Range;
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};

/// Folios that followed each other in a file's cache.
///
/// # Invariants
///
/// It owns a reference to each of its folios from `next` on.
struct Batch {
    raw: bindings::folio_batch,
    next: usize,
}

impl Batch {
    /// Replaces its folios by the first of those that hold `range`, which is not empty.
    fn refill(&mut self, file: &File, range: &Range<u64>) {
        self.release();
        (self.raw.nr, self.next) = (0, 0);
        let [mut first, last] =
            [range.start, range.end - 1].map(|it| (it >> PAGE_SHIFT) as c_ulong);
        // SAFETY: The file holds its mapping, and the batch is empty.
        unsafe {
            let mapping = (*file.as_ptr()).f_mapping;
            bindings::filemap_get_folios_contig(mapping, &mut first, last, &mut self.raw);
        }
    }

    fn folios(&self) -> &[*mut bindings::folio] {
        &self.raw.folios[self.next..self.raw.nr.into()]
    }

    fn release(&mut self) {
        for &folio in self.folios() {
            // SAFETY: It gives up its own reference.
            unsafe { bindings::folio_put(folio) };
        }
        self.next = self.raw.nr.into();
    }

    /// Moves the start of `rest` to `pages`, as far as its next folios lie wholly in that.
    fn take_whole(&mut self, pages: &mut PageList, rest: &mut Range<u64>) -> Result {
        let (folios, mut end) = (self.folios(), rest.start as i64);
        let room = pages.room_for(folios.len())?;
        // SAFETY: There is room for a piece of each folio. The pieces lie in folios of the page cache
        // and reach from `rest.start` to `end`. The list takes over the references to them.
        unsafe {
            let (first, limit) = (folios.as_ptr(), rest.end as i64);
            let count = bindings::describe_whole_folios(first, folios.len(), &mut end, limit, room);
            pages.adopt(count, (end as u64 - rest.start) as usize);
            self.next += count;
        }
        rest.start = end as u64;
        Ok(())
    }

    /// Moves what its next folio has of the start of `rest` to `pages`. Returns whether it has any.
    fn take_part(&mut self, pages: &mut PageList, rest: &mut Range<u64>) -> Result<bool> {
        // SAFETY: The batch holds the folio.
        let is_ready = |&folio: &_| unsafe { bindings::folio_is_ready(folio) };
        let Some(folio) = self.folios().first().copied().filter(is_ready) else {
            return Ok(false);
        };
        // SAFETY: The batch holds the folio, which is therefore not split.
        let span =
            unsafe { bindings::folio_pos(folio) as u64..bindings::folio_next_pos(folio) as u64 };
        let end = rest.end.min(span.end);
        if !(span.start..end).contains(&rest.start) {
            return Ok(false);
        }
        let (skipped, len) = (
            (rest.start - span.start) as usize,
            (end - rest.start).try_into()?,
        );
        // SAFETY: The bytes lie in the folio, which is not slab memory. The batch gives up its own
        // reference.
        unsafe {
            let page = bindings::folio_page(folio, skipped / PAGE_SIZE);
            pages.push(page, (skipped % PAGE_SIZE) as u32, len)?;
            // The splice has counted the folio that it began, and twice would make that an active one.
            if skipped == 0 {
                bindings::folio_mark_accessed(folio);
            }
            bindings::folio_put(folio);
        }
        (self.next, rest.start) = (self.next + 1, end);
        Ok(true)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.release();
    }
}

impl File {
    /// Continues `pages`, which a splice has begun at `range.start`, as far as `range` is cached. It
    /// stops at a folio that a read would have to fill, refuse or read ahead of.
    ///
    /// By that splice the file system has checked its cache, and has shown that it reads from there.
    pub(super) fn continue_from_cache(&self, pages: &mut PageList, range: Range<u64>) -> Result {
        // SAFETY: The file is referenced, and the list holds the page.
        let is_cached = |first: &bindings::bio_vec| unsafe {
            bindings::file_reads_from_cache(self.as_ptr(), first.bv_page)
        };
        if !pages.bvecs().first().is_some_and(is_cached) {
            return Ok(());
        }
        let mut rest = range.start + pages.len() as u64..range.end;
        let mut batch = Batch {
            raw: Default::default(),
            next: 0,
        };
        let mut before = None;
        while !rest.is_empty() && before != Some(rest.start) {
            before = Some(rest.start);
            batch.refill(self, &rest);
            batch.take_whole(pages, &mut rest)?;
            while batch.take_part(pages, &mut rest)? {
                batch.take_whole(pages, &mut rest)?;
            }
        }
        // Only a size that is read after the folios were up to date covers none of their padding.
        if self.size() < rest.start {
            return Err(EAGAIN);
        }
        // SAFETY: The file is referenced. Like any read, this races with others harmlessly.
        unsafe { bindings::file_set_last_read(self.as_ptr(), rest.start as i64) };
        Ok(())
    }
}
