// SPDX-License-Identifier: GPL-2.0

//! Operations on the named stream of an open. A change holds the `xattrs` lock of its node.

mod overwrite;

pub(crate) use overwrite::overwriting;

use super::{metadata, times::Modification, undo::Undo};
use crate::{
    backend::stream::{allocation, name::Storage, Host, Name},
    error::Result,
    state::open::Open,
};
use core::ops::Range;
use kapi::buffer::Buffer;
use kernel::prelude::{KVVec, GFP_KERNEL};
use proto::{
    apple::finder::STREAM_LEN,
    file::opens::Selection,
    notify::Filter,
    wire::{narrow, to_u64},
    Status,
};

/// How much of a long stream is written at once.
const STEP: usize = 1 << 20;

/// Offers the name, size and allocation size of each stream until `accept` returns false.
pub fn list(open: &Open, mut accept: impl FnMut(&str, u64, u64) -> Result<bool>) -> Result {
    let file = metadata::query_file(open)?;
    if !open.path.is_directory() && !accept("", file.size, file.allocation)? {
        return Ok(());
    }
    open.host()
        .each(|name, size| accept(name.text(), size, allocation(size)))
}

/// Creates a stream, and empties one that exists if the open `truncates`.
pub(crate) fn create(open: &Open, name: &Name, truncates: bool) -> Result {
    let (host, _locked) = (open.host(), open.node.meta.xattrs.lock());
    if truncates || (name.storage == Storage::Xattr && host.stored_len(name)?.is_none()) {
        host.clear(name)?;
    }
    Ok(())
}

/// Removes a stream. As on macOS, a resource fork goes only by being emptied.
pub(crate) fn remove(open: &Open, name: &Name) -> Result {
    let _locked = open.node.meta.xattrs.lock();
    match name.storage {
        _ if name.is_fork => Ok(()),
        Storage::Xattr => open.host().remove_stream(name),
        _ => open.host().clear(name),
    }
}

/// Up to `len` bytes at `offset`.
pub(crate) fn read(open: &Open, name: &Name, offset: u64, len: usize) -> Result<Buffer> {
    open.host().read(name, offset, len)
}

/// Lets `open` change the draft of another open, so that two writers do not copy it in turns.
fn share_draft(open: &Open, name: &Name) -> Result {
    if let Some(key) = open.host().key(name)?.filter(|&key| !name.has_draft(key)) {
        let state = open.node.state.lock();
        let mut others = state
            .opens_in(Selection::stream(open.stream_id()))
            .filter_map(|other| other.stream());
        if others.any(|other| *other == *name && other.has_draft(key)) {
            name.set_draft(key);
        }
    }
    Ok(())
}

fn modify(open: &Open, name: &Name, edit: impl FnOnce(Host<'_>) -> Result) -> Result {
    share_draft(open, name)?;
    let (host, change) = (open.host(), Modification::begin(open).ready()?);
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

pub(crate) fn write(open: &Open, name: &Name, offset: u64, bytes: &[u8]) -> Result {
    modify(open, name, |host| host.write(name, offset, bytes))
}

/// Overwrites the part of `range` that the stream has with zeros.
pub(crate) fn zero(open: &Open, name: &Name, range: Range<u64>) -> Result {
    modify(open, name, |host| {
        let end = range.end.min(host.size(name)?);
        if range.start >= end || host.punch_large(name, range.start..end)? {
            return Ok(());
        }
        let step_at = |offset| narrow::<usize, _>(end.saturating_sub(offset).min(to_u64(STEP)));
        let mut zeros = KVVec::new();
        zeros.extend_with(step_at(range.start)?, 0, GFP_KERNEL)?;
        (range.start..end).step_by(STEP).try_for_each(|offset| {
            if open.closed.is_set() {
                return Err(Status::FILE_CLOSED.into());
            }
            host.write(
                name,
                offset,
                zeros.get(..step_at(offset)?).unwrap_or(&zeros),
            )
        })
    })
}

pub(crate) fn resize(open: &Open, name: &Name, size: u64) -> Result {
    modify(open, name, |host| match name.storage {
        Storage::Xattr => host.resize_xattr(name, size),
        Storage::Sidecar => host.resize_fork(size),
        Storage::FinderInfo if size <= to_u64(STREAM_LEN) => Ok(()),
        Storage::FinderInfo => Err(Status::ALLOTTED_SPACE_EXCEEDED.into()),
    })
}

/// Flushes what is not part of the file's own inode.
pub(crate) fn sync(open: &Open, name: &Name) -> Result {
    match name.storage {
        Storage::Sidecar => open.host().sync_fork(),
        Storage::Xattr | Storage::FinderInfo => open.host().sync_xattr(name),
    }
}

/// Gives the resource fork the new permissions of its file.
pub(crate) fn follow_permissions(open: &Open) -> Result {
    let (host, _locked) = (open.host(), open.node.meta.xattrs.lock());
    if open.path.is_unlinked() {
        return Ok(());
    }
    let sidecar = host.find_sidecar()?;
    sidecar.map_or(Ok(()), |sidecar| host.copy_permissions(&sidecar))
}

/// Gives the file of `target` the streams of that of `source`. If it fails, it adds none.
pub(crate) fn copy_all(source: &Open, target: &Open) -> Result {
    let (from, to, mut undo) = (source.host(), target.host(), Undo::new(target));
    from.each(|name, size| {
        let (copy, exists) = to.find(&Name::new(to.tree, name.text().as_bytes())?)?;
        let _locked = target.node.meta.xattrs.lock();
        if copy.storage == Storage::Xattr && !exists {
            undo.save(copy.xattr())?;
        }
        if (name.storage, copy.storage) == (Storage::Xattr, Storage::Xattr) {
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

/// Renames a stream, where `None` is the default one. The source goes last, so that a crash loses
/// nothing.
pub(crate) fn rename(open: &Open, from: Option<&Name>, to: Option<&Name>, replace: bool) -> Result {
    let mut names = [from, to].into_iter().flatten();
    if names.any(|name| name.storage != Storage::Xattr) {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let (host, change, mut undo) = (
        open.host(),
        Modification::begin(open).ready()?,
        Undo::new(open),
    );
    let locked = open.node.meta.xattrs.lock();
    match host.find_target(to)? {
        Some((_, target)) if target.as_ref() == from => return Ok(()),
        Some(_) if !replace => return Err(Status::OBJECT_NAME_COLLISION.into()),
        Some((1.., _)) => return Err(Status::INVALID_PARAMETER.into()),
        Some((0, Some(target))) => {
            undo.save(target.xattr())?;
            host.remove_xattr(target.xattr())?;
        }
        Some((0, None)) | None => {}
    }
    if let Some(to) = to {
        undo.save(to.xattr())?;
    }
    open.tree.cred.apply(|| match (from, to) {
        (Some(from), Some(to)) => host.move_between_names(from, to),
        (Some(from), None) => host.move_to_default(from),
        (None, Some(to)) => host.move_from_default(to),
        (None, None) => Ok(()),
    })?;
    drop(locked);
    undo.commit();
    // The caller must go on to move the opens, since the stream has its new name now.
    if let Err(error) = change.touch().and(change.finish()) {
        open.log_failure("set the times of", error);
    }
    Ok(())
}
