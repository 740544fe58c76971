// SPDX-License-Identifier: GPL-2.0

//! Reading, writing and flushing an open (MS-FSA 2.1.5.3, 2.1.5.4 and 2.1.5.7).

mod direct;
mod pace;

pub(crate) use direct::Gate;
pub(super) use pace::Pace;

use super::{
    metadata::{self, Change},
    stream, Open,
};
use crate::error::Result;
use kapi::{
    buffer::{Buffer, Payload, Pool},
    vfs::{File, Mode, Writing},
};
use kernel::sync::Arc;
use proto::{access::Access, fscc::Attributes, wire::to_u64, Status};

/// MAXFILESIZE of MS-FSA 2.1.5.4.
const MAX_FILE_SIZE: u64 = 0xfff_ffff_0000;
const LARGE_GAP: u64 = 1 << 30;
/// Either allows any write, as on Windows (MS-SMB2 3.3.5.13).
pub(super) const WRITING: Access = Access::WRITE_DATA.with(Access::APPEND_DATA);

impl Open {
    fn require_data(&self, any: Access) -> Result {
        match self.is_directory() {
            true => Err(Status::INVALID_DEVICE_REQUEST.into()),
            false => self.require_any(any),
        }
    }

    fn check_read(&self, offset: u64, len: usize) -> Result {
        self.require_data(Access::READ_DATA | Access::EXECUTE)?;
        self.check_range(offset, to_u64(len), false)
    }

    /// Runs `read`, which returns the number of bytes, if the open may read that range.
    fn reading(
        &self,
        offset: u64,
        len: usize,
        read: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        self.check_read(offset, len)?;
        let count = self.tree.cred.apply(read)?;
        self.pace_read(offset, count);
        self.meta.set_position(offset.saturating_add(to_u64(count)));
        Ok(count)
    }

    /// Up to `len` bytes, which may still change while they are sent.
    pub(crate) fn read_shared(&self, pool: &Arc<Pool>, offset: u64, len: usize) -> Result<Payload> {
        let mut data = Payload::Owned(Buffer::new());
        self.reading(offset, len, || {
            data = match self.stream() {
                Some(name) => Payload::Owned(stream::read(self, &name, offset, len)?),
                None => self.file()?.read_shared(pool, offset, len)?,
            };
            Ok(data.len())
        })?;
        Ok(data)
    }

    /// Appends up to `len` bytes to `buffer`, and returns their number.
    pub(crate) fn read_into(&self, offset: u64, len: usize, buffer: &mut Buffer) -> Result<usize> {
        self.reading(offset, len, || match self.stream() {
            Some(name) => {
                let data = stream::read(self, &name, offset, len)?;
                Ok(buffer.append(&data).map(|()| data.len())?)
            }
            None => Ok(self.file()?.read_into(buffer, offset, len)?),
        })
    }

    /// Returns where the write ends.
    fn check_write(&self, offset: u64, len: usize) -> Result<u64> {
        let end = offset.saturating_add(to_u64(len));
        if end > MAX_FILE_SIZE {
            return Err(Status::INVALID_PARAMETER.into());
        }
        self.check_range(offset, to_u64(len), true)?;
        if let Ok(file) = self.file() {
            self.check_gap(offset.saturating_sub(file.size()))?;
        }
        Ok(end)
    }

    /// Writes all of `data`.
    pub(crate) fn write(&self, offset: u64, data: &[u8], through: bool) -> Result {
        self.require_data(WRITING)?;
        if data.is_empty() {
            return Ok(());
        }
        let end = self.check_write(offset, data.len())?;
        let _writing = self.before_write()?;
        let through = through || self.meta.write_through();
        match self.stream() {
            Some(name) => {
                stream::write(self, &name, offset, data)?;
                through.then(|| self.sync()).transpose()?;
            }
            None => {
                let (file, _change) = (self.file()?, Change::begin(self));
                let how = Writing {
                    through,
                    transient: self.drops_behind(),
                };
                self.tree.cred.apply(|| file.write(offset, data, how))?;
                self.pace_write(file, offset..end);
            }
        }
        self.meta.set_position(end);
        Ok(())
    }

    /// Windows allocates what a write skips, unless the file is sparse. Here it stays a hole, but
    /// one that could never be filled is refused.
    fn check_gap(&self, gap: u64) -> Result {
        if gap < LARGE_GAP {
            return Ok(());
        }
        let (volume, stat) = (self.path.stat_fs()?, self.path.stat()?);
        let is_sparse =
            metadata::attributes(&self.tree, &self.path, &stat)?.contains(Attributes::SPARSE_FILE);
        match is_sparse
            || volume.blocks == 0
            || gap <= volume.available_blocks.saturating_mul(volume.block_size)
        {
            true => Ok(()),
            false => Err(Status::DISK_FULL.into()),
        }
    }

    pub(crate) fn flush(&self) -> Result {
        self.require_any(WRITING)?;
        self.sync()
    }

    pub(crate) fn sync_if_write_through(&self) -> Result {
        self.meta
            .write_through()
            .then(|| self.sync())
            .unwrap_or(Ok(()))
    }

    fn sync(&self) -> Result {
        if let Some(name) = self.stream() {
            stream::sync(self, &name)?;
        }
        Ok(match self.file() {
            Ok(file) => self.tree.cred.apply(|| file.sync()),
            Err(_) => self.privileged(|| File::open(&self.path, Mode::Read)?.sync()),
        }?)
    }
}
