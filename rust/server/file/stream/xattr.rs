// SPDX-License-Identifier: GPL-2.0

//! Ordinary streams. Each is one xattr, which a write replaces whole.

use super::{Host, Name};
use crate::{error::Result, file::metadata::report_damage, share::ShareOptions};
use kapi::vfs::xattr::SIZE_MAX;
use kernel::prelude::*;
use proto::{
    wire::to_u64,
    xattr::{stream_name, StreamFormat},
    Status,
};

pub(super) fn checked_size(size: u64) -> Result<usize> {
    let size = usize::try_from(size).ok().filter(|&size| size <= SIZE_MAX);
    Ok(size.ok_or(Status::FILE_SYSTEM_LIMITATION)?)
}

impl Host<'_> {
    pub(super) fn format(self) -> StreamFormat {
        match self
            .tree
            .share
            .options
            .contains(ShareOptions::KSMBD_STREAMS)
        {
            true => StreamFormat::Ksmbd,
            false => StreamFormat::Samba,
        }
    }

    pub(super) fn xattr_size(self, name: &Name) -> Result<Option<u64>> {
        let stored = self.path.xattr_size(name.xattr())?;
        Ok(stored.map(|stored| to_u64(self.format().size(stored))))
    }

    pub(super) fn load(self, name: &Name) -> Result<KVVec<u8>> {
        let mut value = self.path.xattr(name.xattr())?.ok_or(Status::FILE_DELETED)?;
        let Some(size) = self.format().data(&value).map(<[u8]>::len) else {
            report_damage(
                self.path,
                "named stream, or one in another server's format,",
            );
            return Err(Status::FILE_CORRUPT_ERROR.into());
        };
        value.truncate(size);
        Ok(value)
    }

    pub(super) fn store(self, name: &Name, data: &[u8]) -> Result {
        let mut value = KVVec::with_capacity(data.len().saturating_add(1), GFP_KERNEL)?;
        value.extend_from_slice(data, GFP_KERNEL)?;
        value.extend_from_slice(self.format().trailer(), GFP_KERNEL)?;
        match self
            .tree
            .cred
            .apply(|| self.path.set_xattr(name.xattr(), &value))
        {
            Err(E2BIG | ERANGE) => Err(Status::FILE_SYSTEM_LIMITATION.into()),
            result => Ok(result?),
        }
    }

    pub(super) fn write_xattr(self, name: &Name, offset: u64, bytes: &[u8]) -> Result {
        let end = checked_size(offset.saturating_add(to_u64(bytes.len())))?;
        let mut data = self.load(name)?;
        data.resize(end.max(data.len()), 0, GFP_KERNEL)?;
        let range = end.saturating_sub(bytes.len())..end;
        data.get_mut(range)
            .ok_or(Status::INTERNAL_ERROR)?
            .copy_from_slice(bytes);
        self.store(name, &data)
    }

    pub(super) fn resize_xattr(self, name: &Name, size: u64) -> Result {
        let (size, mut data) = (checked_size(size)?, self.load(name)?);
        data.resize(size, 0, GFP_KERNEL)?;
        self.store(name, &data)
    }

    pub(super) fn remove_xattr(self, name: &Name) -> Result {
        Ok(self
            .tree
            .cred
            .apply(|| self.path.remove_xattr(name.xattr()))?)
    }

    pub(super) fn remove_xattrs(self) -> Result {
        let xattrs = self.path.xattr_names()?;
        let mut streams = xattrs
            .iter()
            .filter(|xattr| stream_name(xattr.to_bytes()).is_some());
        Ok(self
            .tree
            .cred
            .apply(|| streams.try_for_each(|xattr| self.path.remove_xattr(xattr)))?)
    }
}
