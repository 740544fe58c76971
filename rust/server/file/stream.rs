// SPDX-License-Identifier: GPL-2.0

//! Named streams. A small one is an xattr of its file, and a large one has a backing file.
//!
//! A change holds the node's `xattrs` lock.

mod adopt;
mod entries;
mod finder;
mod fork;
mod large;
mod name;
mod overwrite;
mod rename;
mod sidecar;
mod store;
mod sweep;
mod xattr;

pub(crate) use name::Name;
pub(super) use overwrite::overwriting;
pub(super) use rename::rename;
pub(crate) use sweep::{serve_sweeps, Sweeps};

use super::{
    metadata::{self, Change},
    setback::Attempt,
    undo::Undo,
    Open,
};
use crate::{
    error::Result,
    share::{FruitOptions, ShareOptions},
    tree::Tree,
    Server,
};
use kapi::{buffer::Buffer, vfs::Path};
use name::Store;
use proto::{
    apple::{
        finder::{FinderInfo, STREAM_LEN},
        FORK_STREAM, INFO_STREAM,
    },
    names,
    notify::Filter,
    wire::to_u64,
    Status,
};

/// A file or directory that may have streams, as one user reaches it.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub(super) server: &'a Server,
    pub(super) tree: &'a Tree,
    pub(super) path: &'a Path,
}

pub(super) fn are_supported(tree: &Tree, path: &Path) -> bool {
    tree.share.options.contains(ShareOptions::STREAMS_XATTR) && path.supports_user_xattrs()
}

/// The allocation size of a stream, like that of one that NTFS keeps in the file's record.
pub(super) fn allocation(size: u64) -> u64 {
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
    pub(super) fn find(self, name: &Name) -> Result<(Name, bool)> {
        if !are_supported(self.tree, self.path) {
            return Err(Status::OBJECT_NAME_INVALID.into());
        }
        if name.is_fork && self.path.is_directory() {
            return Err(Status::OBJECT_NAME_NOT_FOUND.into());
        }
        self.adopt_sidecar()?;
        let mut name = name.try_clone()?;
        if name.store == Store::Xattr && self.stored_len(&name)?.is_none() {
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

    /// `None` if it does not exist. On a Mac, an empty stream is none.
    fn visible_size(self, name: &Name) -> Result<Option<u64>> {
        let size = match name.store {
            Store::Xattr => self.xattr_size(name)?,
            Store::FinderInfo => (!self.finder_info()?.is_blank()).then_some(to_u64(STREAM_LEN)),
            Store::Sidecar => Some(self.fork_size()?),
        };
        Ok(size.filter(|&size| size != 0 || !(name.is_fork || self.tree.is_apple())))
    }

    /// Zero once a stream is gone, as when its file was overwritten.
    pub(super) fn size(self, name: &Name) -> Result<u64> {
        match name.store {
            Store::FinderInfo => Ok(to_u64(STREAM_LEN)),
            _ => Ok(self.visible_size(name)?.unwrap_or(0)),
        }
    }

    /// Offers each stream with its size until `accept` returns false.
    fn each(self, mut accept: impl FnMut(&Name, u64) -> Result<bool>) -> Result {
        if !are_supported(self.tree, self.path) {
            return Ok(());
        }
        self.adopt_sidecar()?;
        let xattrs = self.xattr_names()?;
        let plain = xattrs.iter().map(|xattr| Name::stored_as(self.tree, xattr));
        let apple = [INFO_STREAM, FORK_STREAM].into_iter().map(|text| {
            Ok(Some(Name::new(self.tree, text.as_bytes())?)
                .filter(|name| name.store != Store::Xattr))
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
    pub(super) fn for_finder(self) -> Result<(FinderInfo, u64)> {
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

    fn read(self, name: &Name, offset: u64, len: usize) -> Result<Buffer> {
        match name.store {
            Store::Xattr => self.read_xattr(name, offset, len),
            Store::Sidecar => self.read_fork(offset, len),
            // macOS reads it from its start at any offset up to its end.
            Store::FinderInfo if offset <= to_u64(STREAM_LEN) => {
                slice(&self.finder_info()?.to_stream(), 0, len)
            }
            Store::FinderInfo => Ok(Buffer::new()),
        }
    }

    fn write(self, name: &Name, offset: u64, bytes: &[u8]) -> Result {
        match name.store {
            Store::Xattr => self.write_xattr(name, offset, bytes),
            Store::Sidecar => self.write_fork(offset, bytes),
            Store::FinderInfo => {
                let validate = self.tree.share.has_fruit(FruitOptions::VALIDATE_AFPINFO);
                self.set_finder_info(FinderInfo::from_write(offset, bytes, validate)?)
            }
        }
    }

    /// Makes a stream empty, whether or not it exists.
    fn clear(self, name: &Name) -> Result {
        match name.store {
            Store::Xattr => self.store(name, &[]),
            Store::Sidecar => self.resize_fork(0),
            Store::FinderInfo => self.set_finder_info(FinderInfo::default()),
        }
    }

    /// Empties a directory that has only what the server keeps there, and clients cannot see.
    pub(super) fn remove_hidden_entries(self) -> Attempt {
        self.remove_orphaned_sidecars()?;
        Ok(store::remove(self.tree, self.path)?)
    }
}

/// Offers the name, size and allocation size of each stream until `accept` returns false.
pub(crate) fn list(open: &Open, mut accept: impl FnMut(&str, u64, u64) -> Result<bool>) -> Result {
    let file = metadata::query_file(open)?;
    if !open.path.is_directory() && !accept("", file.size, file.allocation)? {
        return Ok(());
    }
    open.host()
        .each(|name, size| accept(name.text(), size, allocation(size)))
}

/// Creates a stream, and empties one that exists if the open `truncates`.
pub(super) fn create(open: &Open, name: &Name, truncates: bool) -> Result {
    let (host, _locked) = (open.host(), open.node.meta.xattrs.lock());
    if truncates || (name.store == Store::Xattr && host.stored_len(name)?.is_none()) {
        host.clear(name)?;
    }
    Ok(())
}

/// As on macOS, a resource fork goes only by being emptied.
pub(super) fn remove(open: &Open, name: &Name) -> Result {
    let _locked = open.node.meta.xattrs.lock();
    match name.store {
        _ if name.is_fork => Ok(()),
        Store::Xattr => open.host().remove_stream(name),
        _ => open.host().clear(name),
    }
}

/// Up to `len` bytes at `offset`.
pub(super) fn read(open: &Open, name: &Name, offset: u64, len: usize) -> Result<Buffer> {
    open.host().read(name, offset, len)
}

/// Lets `open` change the draft of another open, so that two writers do not copy it in turns.
fn share_draft(open: &Open, name: &Name) -> Result {
    if let Some(key) = open.host().key(name)?.filter(|&key| !name.has_draft(key)) {
        let state = open.node.state.lock();
        let mut others = state.opens().filter_map(|other| other.stream());
        if others.any(|other| *other == *name && other.has_draft(key)) {
            name.set_draft(key);
        }
    }
    Ok(())
}

fn modify(open: &Open, name: &Name, edit: impl FnOnce(Host<'_>) -> Result) -> Result {
    share_draft(open, name)?;
    let (host, change) = (open.host(), Change::begin(open).ready()?);
    // The time goes first, as in a file system's own write: the data cannot be taken back.
    change.touch()?;
    let locked = open.node.meta.xattrs.lock();
    let old_size = host.size(name)?;
    edit(host)?;
    let resized = host.size(name) != Ok(old_size);
    drop(locked);
    open.modified(Filter::STREAM_WRITE | Filter::STREAM_SIZE.when(resized));
    change.finish()
}

pub(super) fn write(open: &Open, name: &Name, offset: u64, bytes: &[u8]) -> Result {
    modify(open, name, |host| host.write(name, offset, bytes))
}

pub(super) fn resize(open: &Open, name: &Name, size: u64) -> Result {
    modify(open, name, |host| match name.store {
        Store::Xattr => host.resize_xattr(name, size),
        Store::Sidecar => host.resize_fork(size),
        Store::FinderInfo if size <= to_u64(STREAM_LEN) => Ok(()),
        Store::FinderInfo => Err(Status::ALLOTTED_SPACE_EXCEEDED.into()),
    })
}

/// Flushes what is not part of the file's own inode.
pub(super) fn sync(open: &Open, name: &Name) -> Result {
    match name.store {
        Store::Sidecar => open.host().sync_fork(),
        Store::Xattr | Store::FinderInfo => open.host().sync_xattr(name),
    }
}

/// Keeps the resource fork as closed as its file, whose permissions have changed.
pub(super) fn follow_permissions(open: &Open) -> Result {
    let (host, _locked) = (open.host(), open.node.meta.xattrs.lock());
    if open.path.is_unlinked() {
        return Ok(());
    }
    let sidecar = host.find_sidecar()?;
    sidecar.map_or(Ok(()), |sidecar| host.copy_permissions(&sidecar))
}

/// Gives the file of `target` the streams of that of `source`. If it fails, it adds none.
pub(super) fn copy_all(source: &Open, target: &Open) -> Result {
    const STEP: usize = 1 << 20;
    let (from, to, mut undo) = (source.host(), target.host(), Undo::new(target));
    from.each(|name, size| {
        let (copy, exists) = to.find(&Name::new(to.tree, name.text().as_bytes())?)?;
        let _locked = target.node.meta.xattrs.lock();
        if copy.store == Store::Xattr && !exists {
            undo.save(copy.xattr())?;
        }
        if (name.store, copy.store) == (Store::Xattr, Store::Xattr) {
            return to.store_copy(&copy, from, name).map(|()| true);
        }
        to.clear(&copy)?;
        let copied = (0..size).step_by(STEP).try_for_each(|offset| {
            if target.closed.is_set() {
                return Err(Status::FILE_CLOSED.into());
            }
            to.write(&copy, offset, &from.read(name, offset, STEP)?)
        });
        // It fails for the first reason, whether or not the part that was copied can be dropped.
        copied.inspect_err(|_| _ = to.clear(&copy)).map(|()| true)
    })?;
    undo.commit();
    Ok(())
}
