// SPDX-License-Identifier: GPL-2.0

//! Reading and writing through the page cache.

use super::{bindings, from_err_ptr, to_count, to_offset, File};
use crate::{
    buffer::{Buffer, PageList, Payload, Pool},
    errno::EOPNOTSUPP,
};
use kernel::{error::to_result, page::PAGE_SHIFT, prelude::*, sync::Arc};

/// Up to here, splicing all pages is cheaper than looking for their folios.
const MAX_SPLICED: u64 = 16 * 1024;

/// The options of a write through the page cache.
#[derive(Clone, Copy, Default)]
pub struct WriteOptions {
    /// It is on the disk when the write returns.
    pub through: bool,
    /// It leaves the cache once it is on the disk, if the file system can see to that.
    pub transient: bool,
}

impl File {
    /// Up to `len` bytes at `offset`, as references to the page cache where the file system can
    /// give them, and as a copy elsewhere. Fewer mean the end of the file.
    #[inline]
    pub fn read_shared(&self, pool: &Arc<Pool>, offset: u64, len: usize) -> Result<Payload> {
        // SAFETY: The file is referenced, and its operations never change.
        if unsafe { (*(*self.as_ptr()).f_op).splice_read.is_some() } {
            let pages = self.lend_pages(pool, offset, len).ok();
            // A short splice may hide an error, which the copy then reports.
            let complete = |pages: &PageList| {
                pages.len() == len || offset.saturating_add(pages.len() as u64) >= self.size()
            };
            if let Some(pages) = pages.filter(complete) {
                return Ok(Payload::Shared(pages));
            }
        }
        let mut buffer = Buffer::with_capacity(pool, len)?;
        self.read_into(&mut buffer, offset, len)?;
        Ok(Payload::Owned(buffer))
    }

    #[inline]
    fn lend_pages(&self, pool: &Arc<Pool>, offset: u64, len: usize) -> Result<PageList> {
        let mut pages = PageList::new(pool)?;
        let (file, direction) = (self.as_ptr(), bindings::READ as c_int);
        // SAFETY: The file is referenced.
        to_result(unsafe { bindings::rw_verify_area(direction, file, &to_offset(offset)?, len) })?;
        // The check has ruled out an overflow.
        let range = offset..self.size().min(offset + len as u64);
        if range.end > offset + MAX_SPLICED && self.is_cached(offset, 1) {
            self.splice(&mut pages, offset, 1)?;
            self.continue_from_cache(&mut pages, range)?;
        }
        if let missing @ 1.. = len - pages.len() {
            self.splice(&mut pages, offset + (len - missing) as u64, missing)?;
        }
        // SAFETY: The file is referenced.
        unsafe { bindings::fsnotify_access(file) };
        Ok(pages)
    }

    #[inline]
    fn splice(&self, pages: &mut PageList, offset: u64, len: usize) -> Result {
        let mut splice = bindings::splice_desc {
            total_len: len,
            pos: to_offset(offset)?,
            ..Default::default()
        };
        splice.u.data = core::ptr::from_mut(pages).cast();
        // SAFETY: The file is referenced, and `splice` carries the list that `take_page` expects.
        let count = unsafe {
            bindings::splice_direct_to_actor(self.as_ptr(), &mut splice, Some(drain_pipe))
        };
        to_count(count).map(drop)
    }

    /// Appends up to `len` bytes at `offset` to `buffer`. Fewer mean the end of the file.
    pub fn read_into(&self, buffer: &mut Buffer, offset: u64, len: usize) -> Result<usize> {
        buffer.reserve(None, len)?;
        let mut position = to_offset(offset)?;
        let mut left = len;
        while left != 0 {
            let piece = bindings::kvec {
                iov_base: buffer.end().cast(),
                iov_len: left,
            };
            let mut iter = bindings::iov_iter::default();
            // SAFETY: The buffer has room for `left` bytes, and the read is synchronous.
            let count = to_count(unsafe {
                bindings::iov_iter_kvec(&mut iter, bindings::ITER_DEST, &piece, 1, left);
                bindings::vfs_iter_read(self.as_ptr(), &mut iter, &mut position, 0)
            })?
            .min(left);
            if count == 0 {
                break;
            }
            // SAFETY: The read filled `count` bytes, for which there was room.
            unsafe { buffer.advance(count) };
            left -= count;
        }
        Ok(len - left)
    }

    /// Writes all of `data` at `offset`.
    pub fn write(&self, offset: u64, mut data: &[u8], how: WriteOptions) -> Result {
        let mut position = to_offset(offset)?;
        let flag = |wanted, flag| if wanted { flag } else { 0 };
        let mut flags =
            flag(how.through, bindings::RWF_DSYNC) | flag(how.transient, bindings::RWF_DONTCACHE);
        while !data.is_empty() {
            let piece = bindings::kvec {
                iov_base: data.as_ptr().cast_mut().cast(),
                iov_len: data.len(),
            };
            let mut iter = bindings::iov_iter::default();
            // SAFETY: `data` is only read, and the write is synchronous.
            let count = to_count(unsafe {
                bindings::iov_iter_kvec(&mut iter, bindings::ITER_SOURCE, &piece, 1, data.len());
                bindings::vfs_iter_write(self.as_ptr(), &mut iter, &mut position, flags)
            });
            match count {
                Err(EOPNOTSUPP) if flags & bindings::RWF_DONTCACHE != 0 => {
                    flags &= !bindings::RWF_DONTCACHE
                }
                Ok(0) => return Err(EIO),
                count => data = data.get(count?..).ok_or(EIO)?,
            }
        }
        Ok(())
    }

    /// Whether reading this range would, just now, wait for no disk. Does not sleep.
    pub fn is_cached(&self, offset: u64, len: usize) -> bool {
        let end = offset.saturating_add(len as u64).min(self.size());
        let mut position = offset;
        while position < end {
            let index = (position >> PAGE_SHIFT) as c_ulong;
            // SAFETY: The file holds its mapping, and the folio is referenced until it is put.
            unsafe {
                let folio = bindings::filemap_get_folio((*self.as_ptr()).f_mapping, index);
                let Ok(folio) = from_err_ptr(folio) else {
                    return false;
                };
                let uptodate = bindings::folio_test_uptodate(folio);
                position = bindings::folio_next_pos(folio)
                    .unsigned_abs()
                    .max(position + 1);
                bindings::folio_put(folio);
                if !uptodate {
                    return false;
                }
            }
        }
        true
    }
}

/// # Safety
///
/// As for [`take_page`].
unsafe extern "C" fn drain_pipe(
    pipe: *mut bindings::pipe_inode_info,
    splice: *mut bindings::splice_desc,
) -> c_int {
    // SAFETY: By the caller's guarantee.
    unsafe { bindings::__splice_from_pipe(pipe, splice, Some(take_page)) as c_int }
}

/// # Safety
///
/// Only a splice that was started by [`File::splice`] calls it.
unsafe extern "C" fn take_page(
    _pipe: *mut bindings::pipe_inode_info,
    buffer: *mut bindings::pipe_buffer,
    splice: *mut bindings::splice_desc,
) -> c_int {
    // SAFETY: The splice carries a list that it borrows exclusively. The pipe holds a reference to
    // the page, in whose folio the bytes lie, and `sendpage_ok` rules out slab memory.
    unsafe {
        let pages = &mut *(*splice).u.data.cast::<PageList>();
        let (page, len) = ((*buffer).page, (*splice).len);
        if !bindings::sendpage_ok(page) {
            return EINVAL.to_errno();
        }
        let pushed = pages.push(page, (*buffer).offset, len);
        pushed.map_or_else(Error::to_errno, |()| len as c_int)
    }
}
