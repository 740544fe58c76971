// SPDX-License-Identifier: GPL-2.0

//! Named streams. A small one is an xattr of its file, and a large one has a backing file.
//!
//! Whoever changes one keeps others from changing the file's xattrs meanwhile.

mod adopt;
mod backing_dir;
mod entries;
mod finder;
mod fork;
pub(crate) mod large;
pub(crate) mod name;
mod rename;
mod sidecar;
mod sweep;
mod xattr;

pub use name::Name;
pub(crate) use sweep::serve_sweeps;

use super::context::Backend;
use crate::{
    error::Result,
    retry::Attempt,
    share::{FruitOptions, ShareOptions},
    tree::Tree,
};
use kapi::{buffer::Buffer, vfs::Path};
use name::Storage;
use proto::{
    apple::{
        finder::{FinderInfo, STREAM_LEN},
        FORK_STREAM, INFO_STREAM,
    },
    names,
    wire::to_u64,
    Status,
};

/// A file or directory that may have streams, as one user reaches it.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub(crate) backend: &'a Backend,
    pub(crate) tree: &'a Tree,
    pub(crate) path: &'a Path,
}

pub(crate) fn are_supported(tree: &Tree, path: &Path) -> bool {
    tree.share.options.contains(ShareOptions::STREAMS_XATTR) && path.supports_user_xattrs()
}

/// The allocation size of a stream, like that of one that NTFS keeps in the file's record.
pub(crate) fn allocation(size: u64) -> u64 {
    size.checked_next_multiple_of(8).unwrap_or(size)
}

/// Up to `len` bytes of `data` at `offset`.
fn slice(data: &[u8], offset: u64, len: usize) -> Result<Buffer> {
    let rest = usize::try_from(offset)
        .ok()
        .and_then(|start| data.get(start..));
    let (rest, mut buffer) = (rest.unwrap_or_default(), Buffer::new());
    buffer.append(rest.get(..len).unwrap_or(rest))?;
    Ok(buffer)
}

impl Host<'_> {
    /// The stream that `name` refers to in any case, and whether it exists.
    pub(crate) fn find(self, name: &Name) -> Result<(Name, bool)> {
        if !are_supported(self.tree, self.path) {
            return Err(Status::OBJECT_NAME_INVALID.into());
        }
        if name.is_fork && self.path.is_directory() {
            return Err(Status::OBJECT_NAME_NOT_FOUND.into());
        }
        self.adopt_sidecar()?;
        let mut name = name.try_clone()?;
        if name.storage == Storage::Xattr && self.stored_len(&name)?.is_none() {
            let xattrs = self.xattr_names()?;
            for stored in xattrs
                .iter()
                .filter_map(|xattr| Name::stored_as(self.tree, xattr).transpose())
            {
                let stored = stored?;
                if names::equal(stored.text().as_bytes(), name.text().as_bytes()) {
                    name = stored;
                    break;
                }
            }
        }
        let exists = self.visible_size(&name)?.is_some();
        Ok((name, exists))
    }

    /// The size of a stream, if it exists. To a Mac, an empty stream does not.
    fn visible_size(self, name: &Name) -> Result<Option<u64>> {
        let size = match name.storage {
            Storage::Xattr => self.xattr_size(name)?,
            Storage::FinderInfo => (!self.finder_info()?.is_blank()).then_some(to_u64(STREAM_LEN)),
            Storage::Sidecar => Some(self.fork_size()?),
        };
        Ok(size.filter(|&size| size != 0 || !(name.is_fork || self.tree.is_apple())))
    }

    /// The size of a stream, which is zero once it is gone, as when its file was overwritten.
    pub(crate) fn size(self, name: &Name) -> Result<u64> {
        match name.storage {
            Storage::FinderInfo => Ok(to_u64(STREAM_LEN)),
            _ => Ok(self.visible_size(name)?.unwrap_or(0)),
        }
    }

    /// Offers each stream with its size until `accept` returns false.
    pub(crate) fn each(self, mut accept: impl FnMut(&Name, u64) -> Result<bool>) -> Result {
        if !are_supported(self.tree, self.path) {
            return Ok(());
        }
        self.adopt_sidecar()?;
        let xattrs = self.xattr_names()?;
        let plain = xattrs.iter().map(|xattr| Name::stored_as(self.tree, xattr));
        let apple = [INFO_STREAM, FORK_STREAM].into_iter().map(|text| {
            Ok(Some(Name::new(self.tree, text.as_bytes())?)
                .filter(|name| name.storage != Storage::Xattr))
        });
        for name in Iterator::chain(plain, apple).filter_map(Result::transpose) {
            let name = name?;
            if let Some(size) = self.visible_size(&name)? {
                if !accept(&name, size)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The Finder info and the size of the resource fork. A user who may not read them sees none.
    pub(crate) fn for_finder(self) -> Result<(FinderInfo, u64)> {
        let query = || -> Result<_> {
            self.adopt_sidecar()?;
            let fork = Name::new(self.tree, FORK_STREAM.as_bytes())?;
            Ok((self.finder_info()?, self.size(&fork)?))
        };
        query().or_else(|error| match error.status() {
            Status::ACCESS_DENIED | Status::FILE_DELETED | Status::SHARING_VIOLATION => {
                Ok(Default::default())
            }
            _ => Err(error),
        })
    }

    pub(crate) fn read(self, name: &Name, offset: u64, len: usize) -> Result<Buffer> {
        match name.storage {
            Storage::Xattr => self.read_xattr(name, offset, len),
            Storage::Sidecar => self.read_fork(offset, len),
            // macOS reads it from its start at any offset up to its end.
            Storage::FinderInfo if offset <= to_u64(STREAM_LEN) => {
                slice(&self.finder_info()?.to_stream(), 0, len)
            }
            Storage::FinderInfo => Ok(Buffer::new()),
        }
    }

    pub(crate) fn write(self, name: &Name, offset: u64, bytes: &[u8]) -> Result {
        match name.storage {
            Storage::Xattr => self.write_xattr(name, offset, bytes),
            Storage::Sidecar => self.write_fork(offset, bytes),
            Storage::FinderInfo => {
                let validate = self.tree.share.has_fruit(FruitOptions::VALIDATE_AFPINFO);
                self.set_finder_info(FinderInfo::from_write(offset, bytes, validate)?)
            }
        }
    }

    /// Makes a stream empty, whether or not it exists.
    pub(crate) fn clear(self, name: &Name) -> Result {
        match name.storage {
            Storage::Xattr => self.store(name, &[]),
            Storage::Sidecar => self.resize_fork(0),
            Storage::FinderInfo => self.set_finder_info(FinderInfo::default()),
        }
    }

    /// Empties a directory that has only what the server keeps there, and clients cannot see.
    pub(crate) fn remove_hidden_entries(self) -> Attempt {
        self.remove_orphaned_sidecars()?;
        Ok(backing_dir::remove(self.tree, self.path)?)
    }
}
