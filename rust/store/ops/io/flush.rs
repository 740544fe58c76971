// SPDX-License-Identifier: GPL-2.0

//! Flushing written data to its storage, and reporting when that has failed (MS-FSA 2.1.5.7).
//!
//! The kernel reports a failed write-back once, and then forgets the data. So after such a failure
//! every FLUSH of an open fails, and its CLOSE too: no second try can make the file whole.

use crate::{
    error::Result,
    ops::streams,
    state::{io::WRITING, open::Open},
};
use kapi::vfs::{File, Mode};
use kernel::{prelude::*, sync::atomic::Relaxed};

impl Open {
    /// Gets all that was written to the file to its storage.
    pub fn flush(&self) -> Result {
        self.require_any(WRITING)?;
        self.sync()
    }

    /// Ends a change to the data other than a WRITE.
    pub(crate) fn sync_if_write_through(&self) -> Result {
        if self.meta.write_through() {
            self.sync()
        } else {
            self.confirm_write(false)
        }
    }

    /// Ends a write, which has gone `through` to the disk or has not.
    pub(super) fn confirm_write(&self, through: bool) -> Result {
        if through {
            self.sync_new_name()?;
        }
        // A close that has not waited for this write may have flushed before it.
        if self.is_closing() {
            self.flush_for_close()?;
        }
        Ok(())
    }

    pub(in crate::ops) fn sync(&self) -> Result {
        if let Some(name) = self.stream() {
            streams::sync(self, &name)?;
        }
        let synced = match self.file() {
            Ok(file) => self.tree.cred.apply(|| file.sync()),
            Err(_) => self.privileged(|| File::open_created(&self.path, Mode::Read)?.sync()),
        };
        self.check_writeback()?;
        synced?;
        self.sync_new_name()
    }

    /// Flushes the directory of a new file. Not every file system stores the name along with the
    /// file.
    fn sync_new_name(&self) -> Result {
        if !self.io.has_new_name.load(Relaxed) {
            return Ok(());
        }
        let sync = || File::open_created(&self.path.parent()?, Mode::Read)?.sync();
        match self.privileged(sync) {
            // It cannot flush directories, or does not let the user open this one.
            Ok(()) | Err(EINVAL | EACCES) => self.io.has_new_name.store(false, Relaxed),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Fails if cached data of the file was lost while it was open.
    pub(super) fn check_writeback(&self) -> Result {
        Ok(self.path.check_writeback(self.io.opened_at)?)
    }

    /// What `close` does to a file descriptor. On NFS and FUSE, writes may fail only now.
    pub(crate) fn flush_for_close(&self) -> Result {
        let Ok(file) = self.file() else {
            return Ok(());
        };
        let flushed = self.tree.cred.apply(|| file.flush());
        if file.is_writable() {
            self.check_writeback()?;
        }
        Ok(flushed?)
    }
}
