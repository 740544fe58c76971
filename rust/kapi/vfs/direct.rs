// SPDX-License-Identifier: GPL-2.0

//! Asynchronous reads and writes that bypass the page cache.

use super::{bindings, to_count, to_offset, File};
use crate::{buffer::Buffer, cred::Cred, module::CallbackUse, task::Latch};
use core::{cell::Cell, mem::offset_of, ops::Range};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc, Completion,
    },
    types::Opaque,
};

/// Offsets, lengths and addresses are multiples of this, which suits every block device.
pub const DIRECT_ALIGNMENT: usize = PAGE_SIZE;

/// The `kiocb` of a [`Transfer`] and its result. Dropping it does not sleep, so the completion may
/// do so in any context.
#[pin_data]
struct Iocb {
    #[pin]
    kiocb: Opaque<bindings::kiocb>,
    is_write: bool,
    result: Atomic<isize>,
    #[pin]
    done: Latch,
    #[pin]
    released: Completion,
    /// Taken by the completion.
    module: Cell<Option<CallbackUse>>,
}

// SAFETY: Only the submitter and then the file system touch `kiocb` and `module`. The rest is
// thread-safe.
unsafe impl Send for Iocb {}
// SAFETY: As above.
unsafe impl Sync for Iocb {}

impl Iocb {
    fn finish(&self, result: isize) {
        self.result.store(result, Release);
        self.released.complete_all();
        self.done.set();
    }

    /// # Safety
    ///
    /// `kiocb` was queued by [`File::submit`], and this is its one completion.
    unsafe extern "C" fn complete(kiocb: *mut bindings::kiocb, result: c_long) {
        // SAFETY: A queued `kiocb` is the field of a `Iocb`, to which it owns a reference.
        let this = unsafe { Arc::<Self>::from_raw(kiocb.byte_sub(offset_of!(Self, kiocb)).cast()) };
        if this.is_write {
            // SAFETY: A queued write holds freeze protection, and the `Transfer` still its file.
            unsafe { bindings::kiocb_end_write(kiocb) };
        }
        let module = this.module.take();
        this.finish(result);
        drop(this);
        drop(module);
    }
}

/// A direct read or write that is under way. Dropping it waits for the device.
///
/// # Invariants
///
/// The file system uses `file` and `buffer` until `iocb` is finished, and nothing else touches
/// the buffer. A read fills at most `len` bytes at the buffer's end, for which there is room.
pub struct Transfer {
    iocb: Arc<Iocb>,
    file: File,
    buffer: Buffer,
    len: usize,
    was_queued: bool,
}

impl Transfer {
    /// The buffer, and how many bytes were moved or why none were. A read has appended them.
    ///
    /// Watchers learn of a write as one of `writer`.
    pub async fn finish(mut self, writer: &Cred) -> (Buffer, Result<usize>) {
        self.iocb.done.wait().await;
        let count = to_count(self.iocb.result.load(Acquire)).map(|count| count.min(self.len));
        match count {
            // The VFS has reported a write that ended at once.
            Ok(1..) if self.iocb.is_write && self.was_queued => {
                // SAFETY: The file is referenced.
                writer.apply(|| unsafe { bindings::fsnotify_modify(self.file.as_ptr()) })
            }
            // SAFETY: The read is over, and has filled `count` bytes for which there was room.
            Ok(count) if !self.iocb.is_write => unsafe { self.buffer.advance(count) },
            _ => {}
        }
        (core::mem::take(&mut self.buffer), count)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.iocb.released.wait_for_completion();
    }
}

impl File {
    /// Whether its file system has direct I/O. A transfer may still fail with `EINVAL`.
    pub fn has_direct_io(&self) -> bool {
        // SAFETY: The file is referenced, and this bit never changes.
        unsafe { bindings::file_can_direct(self.as_ptr()) }
    }

    /// Starts to append `len` bytes at `offset` to `buffer`, which is page-aligned and has room.
    pub fn start_direct_read(&self, buffer: Buffer, offset: u64, len: usize) -> Result<Transfer> {
        if len > buffer.room() {
            return Err(EINVAL);
        }
        let range = buffer.len()..buffer.len() + len;
        // SAFETY: `range` is unfilled room at the buffer's end.
        unsafe { self.submit(buffer, range, offset, 0) }
    }

    /// Starts to write `range` of the page-aligned `buffer` at `offset`. If `through`, the data is
    /// on the disk when the transfer is finished.
    pub fn start_direct_write(
        &self,
        buffer: Buffer,
        range: Range<usize>,
        offset: u64,
        through: bool,
    ) -> Result<Transfer> {
        buffer.get(range.clone()).ok_or(EINVAL)?;
        let flags = bindings::IOCB_WRITE | if through { bindings::IOCB_DSYNC } else { 0 };
        // SAFETY: `range` was filled.
        unsafe { self.submit(buffer, range, offset, flags) }
    }

    /// # Safety
    ///
    /// For a write, `range` of `buffer` is filled. For a read, it is the start of the buffer's room.
    unsafe fn submit(
        &self,
        buffer: Buffer,
        range: Range<usize>,
        offset: u64,
        flags: c_int,
    ) -> Result<Transfer> {
        let (position, is_write) = (to_offset(offset)?, flags & bindings::IOCB_WRITE != 0);
        let pieces = buffer
            .bvecs()
            .filter(|_| self.has_direct_io())
            .ok_or(EINVAL)?;
        let module = Cell::new(Some(CallbackUse::new()?));
        let iocb = pin_init!(Iocb {
            // SAFETY: `slot` is valid for writes, and the file is referenced.
            kiocb <- Opaque::ffi_init(|slot| unsafe { bindings::init_sync_kiocb(slot, self.as_ptr()) }),
            is_write,
            result: Atomic::new(0),
            done <- Latch::new(),
            released <- Completion::new(),
            module,
        });
        let iocb = Arc::pin_init(iocb, GFP_KERNEL)?;
        let (kiocb, queued) = (iocb.kiocb.get(), Arc::into_raw(iocb.clone()));
        let mut iter = bindings::iov_iter::default();
        let (direction, start): (_, unsafe extern "C" fn(_, _, _) -> _) = if is_write {
            (bindings::ITER_SOURCE, bindings::vfs_iocb_iter_write)
        } else {
            (bindings::ITER_DEST, bindings::vfs_iocb_iter_read)
        };
        // SAFETY: Nothing else has seen `kiocb`. The pieces cover `range` and do not move with the
        // buffer; they and the file are held by the `Transfer`, which nothing keeps from being made.
        let result = unsafe {
            (*kiocb).ki_pos = position;
            (*kiocb).ki_flags |= flags | bindings::IOCB_DIRECT;
            (*kiocb).ki_complete = Some(Iocb::complete);
            bindings::iov_iter_bvec(
                &mut iter,
                direction,
                pieces.as_ptr(),
                pieces.len(),
                range.end,
            );
            bindings::iov_iter_advance(&mut iter, range.start);
            start(self.as_ptr(), kiocb, &raw mut iter)
        };
        let was_queued = result == -(bindings::EIOCBQUEUED as isize);
        if !was_queued {
            // SAFETY: No completion will come to take this reference.
            unsafe { Arc::from_raw(queued) }.finish(result);
        }
        Ok(Transfer {
            iocb,
            file: self.share(),
            buffer,
            len: range.len(),
            was_queued,
        })
    }
}
