// SPDX-License-Identifier: GPL-2.0

//! Reparse points. The server keeps them for its clients, and never follows one.

use super::{
    metadata::{self, report_damage, Change},
    resolve, Open,
};
use crate::{
    bytes::Bytes,
    error::{if_permitted, Result},
    tree::Tree,
};
use kapi::vfs::{Kind, Path};
use kernel::prelude::*;
use proto::{
    fscc::{
        reparse::{self, ReparsePoint, TAG_MOUNT_POINT, TAG_SYMLINK},
        Attributes,
    },
    notify::Filter,
    posix::{self, FileType},
    xattr::REPARSE_POINT,
    Status,
};

fn load(tree: &Tree, path: &Path) -> Result<Option<KVVec<u8>>> {
    Ok(tree.privileged(|| path.xattr(REPARSE_POINT))?)
}

fn parse_stored<'a>(path: &Path, value: &'a [u8]) -> proto::Result<ReparsePoint<'a>> {
    ReparsePoint::parse(value).inspect_err(|_| report_damage(path, "user.SmbReparse"))
}

/// A local symbolic link as a reparse point.
fn describe_link(tree: &Tree, link: &Path) -> Result<Bytes> {
    let (mut target, mut point) = (Bytes::new(), Bytes::new());
    let is_relative = if tree.is_posix {
        let text = link.read_link()?;
        posix::put_link_text(&text, &mut target)?;
        !text.starts_with(b"/")
    } else {
        resolve::put_target(&tree.share, link, &mut target)?;
        true
    };
    reparse::put_symlink(&target, is_relative, &mut point)?;
    Ok(point)
}

/// The tag of a file with the attribute, or zero if its data is lost, and what it stands for.
pub(super) fn identify(tree: &Tree, path: &Path) -> Result<(u32, Option<FileType>)> {
    if path.kind() == Kind::Symlink {
        return Ok((TAG_SYMLINK, Some(FileType::Symlink)));
    }
    let value = load(tree, path)?;
    let point = value
        .as_ref()
        .and_then(|value| parse_stored(path, value).ok());
    Ok(point.map_or((0, None), |point| {
        (point.tag, FileType::of_reparse_point(point.tag, point.data))
    }))
}

fn is_reparse_point(tree: &Tree, path: &Path) -> Result<bool> {
    let attributes = metadata::attributes(tree, path, &path.stat()?)?;
    Ok(attributes.contains(Attributes::REPARSE_POINT))
}

/// The reparse point of `path`, if it is a symbolic link that a client made.
pub(super) fn stored_symlink(tree: &Tree, path: &Path) -> Result<Option<KVVec<u8>>> {
    if !matches!(path.kind(), Kind::File | Kind::Directory) || *path == tree.share.root {
        return Ok(None);
    }
    let value = if_permitted(load(tree, path))?.flatten();
    let is_symlink = |value: &KVVec<u8>| ReparsePoint::parse(value).is_ok_and(|it| it.is_symlink());
    match value.filter(is_symlink) {
        Some(value) if is_reparse_point(tree, path)? => Ok(Some(value)),
        _ => Ok(None),
    }
}

/// MS-FSA 2.1.5.10.14.
pub(crate) fn get(open: &Open, visit: impl FnOnce(&ReparsePoint<'_>, &[u8]) -> Result) -> Result {
    let (tree, path) = (&open.tree, &open.path);
    if path.kind() == Kind::Symlink {
        let bytes = tree.cred.apply(|| describe_link(tree, path))?;
        return visit(&ReparsePoint::parse(&bytes)?, &bytes);
    }
    let value = current(open)?.ok_or(Status::NOT_A_REPARSE_POINT)?;
    visit(&parse_stored(path, &value)?, &value)
}

/// What is stored for `open`, which counts only with the attribute.
fn current(open: &Open) -> Result<Option<KVVec<u8>>> {
    if !is_reparse_point(&open.tree, &open.path)? {
        return Ok(None);
    }
    load(&open.tree, &open.path)
}

/// MS-FSA 2.1.5.10.37.
pub(crate) fn set(open: &Open, bytes: &[u8]) -> Result {
    if !metadata::can_store(open) {
        return Err(Status::INVALID_DEVICE_REQUEST.into());
    }
    let point = ReparsePoint::parse(bytes)?;
    if open.path.is_directory() {
        super::delete::require_empty(open)?;
    } else if point.tag == TAG_MOUNT_POINT {
        return Err(Status::NOT_A_DIRECTORY.into());
    } else if point.tag == TAG_SYMLINK && open.path.stat()?.size != 0 {
        return Err(Status::IO_REPARSE_DATA_INVALID.into());
    }
    replace(open, &point, Some(bytes))
}

/// MS-FSA 2.1.5.10.3.
pub(crate) fn delete(open: &Open, bytes: &[u8]) -> Result {
    let point = ReparsePoint::parse(bytes)?;
    if !point.data.is_empty() {
        return Err(Status::IO_REPARSE_DATA_INVALID.into());
    }
    if !is_reparse_point(&open.tree, &open.path)? {
        return Err(Status::NOT_A_REPARSE_POINT.into());
    }
    if !metadata::can_store(open) {
        return Err(Status::INVALID_DEVICE_REQUEST.into());
    }
    replace(open, &point, None)
}

fn store(open: &Open, value: Option<&[u8]>) -> Result {
    Ok(open.privileged(|| match value {
        Some(value) => open.path.set_xattr(REPARSE_POINT, value),
        None => open.path.remove_xattr(REPARSE_POINT),
    })?)
}

/// Puts `value` in place of a point of the kind `named`, or of one whose data is lost.
fn replace(open: &Open, named: &ReparsePoint<'_>, value: Option<&[u8]>) -> Result {
    let old = current(open)?;
    if let Some(Ok(stored)) = old.as_ref().map(|old| parse_stored(&open.path, old)) {
        stored.check_same_kind(named)?;
    }
    let change = Change::begin_xattrs(open).ready()?;
    store(open, value)?;
    if let Err(error) = metadata::set_attribute(open, Attributes::REPARSE_POINT, value.is_some()) {
        // The request fails for the first reason, whether or not this works.
        let _ = store(open, old.as_deref());
        return Err(error);
    }
    open.modified(Filter::ATTRIBUTES);
    open.entry_changed();
    change.finish()
}
