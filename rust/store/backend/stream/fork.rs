// SPDX-License-Identifier: GPL-2.0

//! A resource fork in its AppleDouble file. The length in the header is written last.

use super::Host;
use crate::{backend::dos::report_damage, error::Result};
use kapi::{
    buffer::Buffer,
    vfs::{File, Mode, Path, Stat, WriteOptions},
};
use kernel::error::code::{EACCES, EINVAL};
use proto::{
    apple::double::{Sidecar, HEADER_LEN},
    wire::{to_u64, SliceSink},
    Status,
};

/// An open AppleDouble file. Use it under the user's credentials.
pub(super) struct Fork {
    pub(super) file: File,
    pub(super) layout: Sidecar,
}

impl Fork {
    /// Opens `path`, or returns `None` if it is no AppleDouble file.
    pub(super) fn open(path: &Path, mode: Mode) -> Result<Option<Self>> {
        let (file, mut header) = (File::open(path, mode)?, Buffer::new());
        let layout = match file.read_into(&mut header, 0, HEADER_LEN)? {
            0 => Some(Sidecar::EMPTY),
            _ => Sidecar::parse(&header),
        };
        Ok(layout.map(|layout| Self { file, layout }))
    }

    fn position(&self, offset: u64) -> u64 {
        offset.saturating_add(self.layout.fork_offset.into())
    }

    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Buffer> {
        let left = u64::from(self.layout.fork_len).saturating_sub(offset);
        let (len, mut data) = (len.min(usize::try_from(left).unwrap_or(len)), Buffer::new());
        if len != 0 {
            self.file.read_into(&mut data, self.position(offset), len)?;
        }
        Ok(data)
    }

    /// Drops what the file has after the fork, so that a gap reads as zeros.
    fn trim(&self) -> Result {
        let end = self.position(self.layout.fork_len.into());
        Ok(if self.file.size() == end {
            Ok(())
        } else {
            self.file.truncate(end)
        }?)
    }

    pub(super) fn set_len(&mut self, len: u32) -> Result {
        self.layout.fork_len = len;
        let mut header = [0; HEADER_LEN];
        self.layout.put(&mut SliceSink::new(&mut header))?;
        self.file.write(0, &header, WriteOptions::default())?;
        self.trim()
    }
}

fn checked_len(len: u64) -> Result<u32> {
    Ok(u32::try_from(len).map_err(|_| Status::FILE_SYSTEM_LIMITATION)?)
}

impl Host<'_> {
    /// Runs `read` if there is a fork.
    fn reading_fork<T: Default>(self, read: impl FnOnce(&Fork) -> Result<T>) -> Result<T> {
        let Some(path) = self.find_sidecar()?.filter(|_| !self.path.is_directory()) else {
            return Ok(T::default());
        };
        self.tree.cred.apply(|| {
            Fork::open(&path, Mode::Read)?
                .as_ref()
                .map_or_else(|| Ok(T::default()), read)
        })
    }

    fn changing_fork(self, change: impl FnOnce(&mut Fork) -> Result) -> Result {
        let path = self
            .find_sidecar()?
            .map_or_else(|| self.provide_sidecar(), Ok)?;
        self.tree.cred.apply(|| {
            let Some(mut fork) = Fork::open(&path, Mode::ReadWrite)? else {
                report_damage(&path, "AppleDouble header");
                return Err(Status::FILE_CORRUPT_ERROR.into());
            };
            // A local program may have changed the file's mode or owners.
            if !have_same_mode_and_owners(&self.path.stat()?, &path.stat()?) {
                self.copy_permissions(&path)?;
            }
            let old_len = fork.layout.fork_len;
            fork.set_len(old_len)?;
            let outcome = change(&mut fork).and_then(|()| Ok(fork.file.flush()?));
            if outcome.is_err() && fork.file.size() >= fork.position(old_len.into()) {
                // The request fails for the first reason, whether or not this works.
                let _ = fork.set_len(old_len);
            }
            outcome
        })
    }

    pub(super) fn fork_size(self) -> Result<u64> {
        self.reading_fork(|fork| Ok(fork.layout.fork_len.into()))
    }

    pub(super) fn read_fork(self, offset: u64, len: usize) -> Result<Buffer> {
        self.reading_fork(|fork| fork.read(offset, len))
    }

    /// It also flushes the directory, since the sidecar may be new or gone.
    pub(crate) fn sync_fork(self) -> Result {
        self.reading_fork(|fork| Ok(fork.file.sync()?))?;
        let sync = || File::open_created(&self.path.parent()?, Mode::Read)?.sync();
        match self.tree.privileged(sync) {
            // It cannot flush directories, or does not let the user open this one.
            Err(EINVAL | EACCES) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub(super) fn write_fork(self, offset: u64, bytes: &[u8]) -> Result {
        let end = checked_len(offset.saturating_add(to_u64(bytes.len())))?;
        self.changing_fork(|fork| {
            fork.file
                .write(fork.position(offset), bytes, WriteOptions::default())?;
            fork.set_len(end.max(fork.layout.fork_len))
        })
    }

    pub(crate) fn resize_fork(self, size: u64) -> Result {
        let len = checked_len(size)?;
        if len == 0 && !self.reading_fork(|fork| Ok(fork.layout.is_foreign))? {
            return self.remove_sidecar();
        }
        self.changing_fork(|fork| fork.set_len(len))
    }
}

pub(crate) fn have_same_mode_and_owners(first: &Stat, second: &Stat) -> bool {
    (first.uid, first.gid, first.mode & 0o777) == (second.uid, second.gid, second.mode & 0o777)
}
