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
/// It owns a reference to each of its folios.
struct Batch(bindings::folio_batch);

impl Batch {
    /// The first of those that hold `range`, which is not empty.
    fn of(file: &File, range: &Range<u64>) -> Self {
        let mut batch = Self(Default::default());
        let [mut first, last] =
            [range.start, range.end - 1].map(|it| (it >> PAGE_SHIFT) as c_ulong);
        // SAFETY: The file holds its mapping, and a zeroed batch is an empty one.
        unsafe {
            let mapping = (*file.as_ptr()).f_mapping;
            bindings::filemap_get_folios_contig(mapping, &mut first, last, &mut batch.0);
        }
        batch
    }

    fn folios(&self) -> &[*mut bindings::folio] {
        &self.0.folios[..self.0.nr.into()]
    }

    /// Those before the first that a read would have to fill, refuse or read ahead of.
    fn ready(&self) -> &[*mut bindings::folio] {
        // SAFETY: The batch holds the folio.
        let is_ready = |folio: &&_| unsafe { bindings::folio_is_ready(**folio) };
        &self.folios()[..self.folios().iter().take_while(is_ready).count()]
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        for &folio in self.folios() {
            // SAFETY: It gives up its own reference.
            unsafe { bindings::folio_put(folio) };
        }
    }
}

impl File {
    /// Continues `pages`, which a splice has begun at `range.start`, as far as `range` is cached.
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
        while !rest.is_empty() {
            let (batch, before) = (Batch::of(self, &rest), rest.start);
            let ready = batch.ready();
            // Only a size that is read after the folios were up to date covers none of their padding.
            rest.end = rest.end.min(self.size());
            for &folio in ready {
                // SAFETY: The batch holds the folio, which is of the page cache.
                unsafe { take_folio(pages, folio, &mut rest) }?;
            }
            if rest.start == before {
                break;
            }
        }
        // SAFETY: The file is referenced. Like any read, this races with others harmlessly.
        unsafe { bindings::file_set_last_read(self.as_ptr(), rest.start as i64) };
        Ok(())
    }
}

/// Moves the start of `rest` to `pages`, if `folio` has it.
///
/// # Safety
///
/// The caller holds `folio`, which is or was in the page cache.
unsafe fn take_folio(
    pages: &mut PageList,
    folio: *mut bindings::folio,
    rest: &mut Range<u64>,
) -> Result {
    // SAFETY: By the caller's guarantee. A folio that is referenced is not split.
    let span = unsafe { bindings::folio_pos(folio) as u64..bindings::folio_next_pos(folio) as u64 };
    let end = rest.end.min(span.end);
    if !(span.start..end).contains(&rest.start) {
        return Ok(());
    }
    let skipped = (rest.start - span.start) as usize;
    // SAFETY: The bytes lie in the folio, which is not slab memory.
    unsafe {
        let page = bindings::folio_page(folio, skipped / PAGE_SIZE);
        pages.push(
            page,
            (skipped % PAGE_SIZE) as u32,
            (end - rest.start).try_into()?,
        )?;
        // The splice has counted the folio that it began, and twice would make that an active one.
        if skipped == 0 {
            bindings::folio_mark_accessed(folio);
        }
    }
    rest.start = end;
    Ok(())
}
