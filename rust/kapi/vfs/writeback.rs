// SPDX-License-Identifier: GPL-2.0

//! Write-back errors, which say that cached data did not reach its storage.

use super::{bindings, File, Path};
use kernel::{error::to_result, prelude::*};

/// A moment in the history of an inode's write-back errors.
#[derive(Clone, Copy)]
pub struct ErrorMark(u32);

impl Path {
    /// The numbers of the device and the inode, for which storage is not asked. Does not sleep.
    pub fn cached_numbers(&self) -> (u32, u64) {
        // SAFETY: The inode is referenced and holds its superblock. Neither number changes.
        unsafe {
            let inode = self.inode();
            ((*(*inode).i_sb).s_dev, bindings::inode_number(inode))
        }
    }

    /// The present moment. An error that nobody was told of yet counts as later. Does not sleep.
    pub fn error_mark(&self) -> ErrorMark {
        // SAFETY: The dentry is referenced and positive, and holds the inodes beneath it.
        ErrorMark(unsafe { bindings::d_sample_wb_err(self.dentry()) })
    }

    /// Fails if write-back has failed since `mark`. Unlike `fsync`, it fails each time that it is
    /// asked. Does not sleep.
    pub fn check_writeback(&self, mark: ErrorMark) -> Result {
        // SAFETY: The dentry is referenced and positive, and holds the inodes beneath it.
        to_result(unsafe { bindings::d_check_wb_err(self.dentry(), mark.0) })
    }
}

impl File {
    /// Does what `close` does before it lets go of a file: NFS and FUSE store what they have
    /// cached. For a writable file it also reports a write-back that has failed before.
    pub fn flush(&self) -> Result {
        // SAFETY: The file is referenced.
        let flushed = to_result(unsafe { bindings::file_flush(self.as_ptr()) });
        if !self.is_writable() {
            return flushed;
        }
        // SAFETY: The file is referenced.
        let recorded = to_result(unsafe { bindings::file_check_and_advance_wb_err(self.as_ptr()) });
        flushed.and(recorded)
    }
}
