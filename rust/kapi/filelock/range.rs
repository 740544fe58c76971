// SPDX-License-Identifier: GPL-2.0

//! Open file description locks, which merge as POSIX says and go when their file is closed.

use super::{bindings, Level};
use crate::vfs::File;
use core::ptr;
use kernel::{error::to_result, prelude::*};

impl File {
    /// Gives the bytes `first..=last` this level, or fails with `EAGAIN` if another owner is in
    /// the way. Bytes beyond the largest file offset have no locks.
    pub fn lock_range(&self, first: u64, last: u64, level: Level) -> Result {
        let Ok(first) = i64::try_from(first) else {
            return Ok(());
        };
        let last = i64::try_from(last).unwrap_or(i64::MAX).max(first);
        // SAFETY: This context may sleep.
        let lock = unsafe { bindings::locks_alloc_lock() };
        if lock.is_null() {
            return Err(ENOMEM);
        }
        let file = self.as_ptr();
        // SAFETY: The request is ours and initialised. The VFS copies it, and without `FL_SLEEP`
        // keeps no pointer to it. Locks that the file owns go when it is closed.
        to_result(unsafe {
            let core = bindings::file_lock_core(lock);
            (*core).flc_flags = bindings::FL_POSIX | bindings::FL_OFDLCK;
            (*core).flc_type = level.code();
            (*core).flc_owner = file.cast();
            (*core).flc_file = file;
            bindings::file_lock_set_range(lock, first, last);
            let result = bindings::vfs_lock_file(file, bindings::F_SETLK, lock, ptr::null_mut());
            bindings::locks_free_lock(lock);
            result
        })
    }
}
