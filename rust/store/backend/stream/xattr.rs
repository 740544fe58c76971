// SPDX-License-Identifier: GPL-2.0

//! Ordinary streams. Each is one xattr, which has the data or, if that does not fit, a pointer.

use super::{
    name::{Name, Storage},
    slice, Host,
};
use crate::{
    backend::dos::report_damage,
    error::{Error, Result},
    share::ShareOptions,
};
use core::ops::Range;
use kapi::{
    buffer::Buffer,
    vfs::{
        xattr::{Names, SIZE_MAX},
        Mode, WriteOptions,
    },
};
use kernel::prelude::*;
use proto::{
    wire::to_u64,
    xattr::{
        large::{Key, POINTER_LEN, PROBE_XATTR},
        stream_name, StreamFormat,
    },
    Status,
};

/// ext4 has one block for all xattrs of a file. What is larger is stored elsewhere, or not at all.
const SHARED_BLOCK: usize = 4096;
/// How much of that block streams leave to ACLs and attributes.
const RESERVE: usize = 1792;
/// How much more their data leaves to the names and pointers of further streams.
const NAME_RESERVE: usize = 1024;
/// A file's first few streams may use the reserve if they are tiny, like `Zone.Identifier`.
const FEW: usize = 4;
const TINY: usize = 256;
/// Linux cannot list the xattrs of a file whose names take more than 64 KiB.
const MAX_NAMES_LEN: usize = 48 << 10;

/// What the xattr of a stream has.
pub(super) enum Value {
    Small(KVVec<u8>),
    Large(Key),
}

/// `size`, if an xattr can be that large.
pub(super) fn small_size(size: u64) -> Option<usize> {
    usize::try_from(size).ok().filter(|&size| size <= SIZE_MAX)
}

fn fits(outcome: kernel::error::Result) -> Result<bool> {
    match outcome {
        Err(E2BIG | ERANGE | ENOSPC) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

impl Host<'_> {
    pub(super) fn format(self) -> StreamFormat {
        let options = self.tree.share.options;
        if options.contains(ShareOptions::KSMBD_STREAMS) {
            StreamFormat::Ksmbd
        } else {
            StreamFormat::Samba
        }
    }

    pub(super) fn xattr(self, xattr: &CStr) -> Result<Option<KVVec<u8>>> {
        Ok(self.tree.privileged(|| self.path.xattr(xattr))?)
    }

    pub(crate) fn xattr_names(self) -> Result<Names> {
        Ok(self.tree.privileged(|| self.path.xattr_names())?)
    }

    /// Sets an xattr with privileges. The caller has checked the user's access, as for
    /// [`Self::remove_xattr`].
    pub(super) fn set_xattr(self, xattr: &CStr, value: &[u8]) -> kernel::error::Result {
        self.tree.privileged(|| self.path.set_xattr(xattr, value))
    }

    pub(crate) fn remove_xattr(self, xattr: &CStr) -> Result {
        Ok(self.tree.privileged(|| self.path.remove_xattr(xattr))?)
    }

    /// The size of the xattr itself, if the stream exists.
    pub(crate) fn stored_len(self, name: &Name) -> Result<Option<usize>> {
        let len = self.tree.privileged(|| self.path.xattr_size(name.xattr()));
        Ok(len?)
    }

    pub(super) fn damaged(self, what: &str) -> Error {
        report_damage(self.path, what);
        Status::FILE_CORRUPT_ERROR.into()
    }

    /// The size of a stream, if it exists. One that has lost its backing file is not empty, so that
    /// whoever copies it meets the error.
    pub(super) fn xattr_size(self, name: &Name) -> Result<Option<u64>> {
        let stored = self.stored_len(name)?;
        if stored == Some(POINTER_LEN) {
            let backing = self.key(name)?.map(|key| self.find_backing(key));
            if let Some(backing) = backing.transpose()?.flatten() {
                return Ok(Some(backing.size));
            }
        }
        Ok(stored.map(|stored| to_u64(self.format().size(stored))))
    }

    pub(super) fn load(self, name: &Name) -> Result<Value> {
        let mut value = self.xattr(name.xattr())?.ok_or(Status::FILE_DELETED)?;
        if let Some(key) = Key::from_pointer(&value) {
            return Ok(Value::Large(key));
        }
        let Some(size) = self.format().data(&value).map(<[u8]>::len) else {
            return Err(self.damaged("named stream, or one in another server's format,"));
        };
        value.truncate(size);
        Ok(Value::Small(value))
    }

    /// Whether the xattr of `name` can have `len` bytes and leave the reserve. File systems do not
    /// tell how much room a file has, so this tries.
    pub(super) fn has_room(self, name: &Name, len: usize) -> Result<bool> {
        let (old, name_len) = (self.stored_len(name)?, name.xattr().count_bytes());
        if old.is_some_and(|old| len <= old || len > SHARED_BLOCK) {
            return Ok(true);
        }
        let names = self.xattr_names()?;
        let names = || names.iter().map(CStr::to_bytes_with_nul);
        if old.is_none() && names().map(<[u8]>::len).sum::<usize>() > MAX_NAMES_LEN {
            return Err(Status::FILE_SYSTEM_LIMITATION.into());
        }
        let streams = names().filter_map(|xattr| stream_name(xattr.strip_suffix(&[0])?));
        let count = streams.count().saturating_add(old.is_none().into());
        let whole = len.saturating_add(name_len);
        if len > SHARED_BLOCK || (whole <= TINY && count <= FEW) {
            return Ok(true);
        }
        let growth = old.map_or(whole, |old| len.saturating_sub(old));
        let reserve = RESERVE.saturating_add(if len > POINTER_LEN { NAME_RESERVE } else { 0 });
        let probe = KVVec::from_elem(0, growth.saturating_add(reserve), GFP_KERNEL)?;
        let has_room = fits(self.set_xattr(PROBE_XATTR, &probe))?;
        self.remove_xattr(PROBE_XATTR).map(|()| has_room)
    }

    /// Makes `data` all of a stream, whether or not it exists.
    pub(super) fn store(self, name: &Name, data: &[u8]) -> Result {
        let mut value = KVVec::with_capacity(data.len().saturating_add(1), GFP_KERNEL)?;
        value.extend_from_slice(data, GFP_KERNEL)?;
        value.extend_from_slice(self.format().trailer(), GFP_KERNEL)?;
        // In ksmbd's format, data can look like a pointer.
        if Key::from_pointer(&value).is_none() {
            let old = self.key(name)?;
            if self.has_room(name, value.len())? && fits(self.set_xattr(name.xattr(), &value))? {
                self.release(old.as_slice());
                return Ok(());
            }
            if self.stored_len(name)?.is_none() && !self.has_room(name, POINTER_LEN)? {
                return Err(Status::DISK_FULL.into());
            }
        }
        self.store_large(name, |file| {
            Ok(file.write(0, data, WriteOptions::default())?)
        })
    }

    /// Makes a stream a copy of `from` of `source`.
    pub(crate) fn store_copy(self, name: &Name, source: Self, from: &Name) -> Result {
        match source.load(from)? {
            Value::Small(data) => self.store(name, &data),
            Value::Large(key) => {
                let backing = source.backing(key)?;
                let file = backing.open(Mode::Read)?;
                self.store_large(name, |new| self.copy_data(&file, new, backing.size))
            }
        }
    }

    pub(super) fn read_xattr(self, name: &Name, offset: u64, len: usize) -> Result<Buffer> {
        let backing = match self.load(name)? {
            Value::Small(data) => return slice(&data, offset, len),
            Value::Large(key) => self.backing(key)?,
        };
        let left = usize::try_from(backing.size.saturating_sub(offset)).unwrap_or(len);
        let (file, mut data) = (backing.open(Mode::Read)?, Buffer::new());
        file.read_into(&mut data, offset, len.min(left))?;
        Ok(data)
    }

    pub(super) fn write_xattr(self, name: &Name, offset: u64, bytes: &[u8]) -> Result {
        let how = WriteOptions::default();
        let mut data = match self.load(name)? {
            Value::Small(data) => data,
            Value::Large(key) => {
                return self.edit_large(name, key, u64::MAX, |file| file.write(offset, bytes, how));
            }
        };
        let Some(end) = small_size(offset.saturating_add(to_u64(bytes.len()))) else {
            return self.store_large(name, |file| {
                file.write(0, &data, how)?;
                Ok(file.write(offset, bytes, how)?)
            });
        };
        data.resize(end.max(data.len()), 0, GFP_KERNEL)?;
        let range = end.saturating_sub(bytes.len())..end;
        data.get_mut(range)
            .ok_or(Status::INTERNAL_ERROR)?
            .copy_from_slice(bytes);
        self.store(name, &data)
    }

    /// Zeroes `range` of a large stream without writing to it, since it may be a huge hole. Returns
    /// false for another stream, or if the file system cannot do that.
    pub(crate) fn punch_large(self, name: &Name, range: Range<u64>) -> Result<bool> {
        let is_xattr = name.storage == Storage::Xattr;
        let Some(key) = is_xattr.then(|| self.key(name)).transpose()?.flatten() else {
            return Ok(false);
        };
        match self.edit_large(name, key, u64::MAX, |file| file.punch_hole(range)) {
            Err(error) if error.status() == Status::NOT_SUPPORTED => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub(crate) fn resize_xattr(self, name: &Name, size: u64) -> Result {
        match (self.load(name)?, small_size(size)) {
            (_, Some(0)) => self.store(name, &[]),
            (Value::Large(key), _) => self.edit_large(name, key, size, |file| file.truncate(size)),
            (Value::Small(mut data), Some(size)) => {
                data.resize(size, 0, GFP_KERNEL)?;
                self.store(name, &data)
            }
            (Value::Small(data), None) => self.store_large(name, |file| {
                file.write(0, &data, WriteOptions::default())?;
                Ok(file.truncate(size)?)
            }),
        }
    }

    /// Flushes the backing file, if there is one.
    pub(crate) fn sync_xattr(self, name: &Name) -> Result {
        let Some(key) = self.key(name)? else {
            return Ok(());
        };
        let file = self.backing(key)?.open(Mode::Read)?;
        Ok(self.tree.cred.apply(|| file.sync())?)
    }

    pub(crate) fn remove_stream(self, name: &Name) -> Result {
        let key = self.key(name)?;
        self.remove_xattr(name.xattr())?;
        self.release(key.as_slice());
        Ok(())
    }
}
