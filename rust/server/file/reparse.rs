// SPDX-License-Identifier: GPL-2.0

//! Reparse points. The server keeps them for its clients, and never follows one.

use super::{
    metadata::{self, report_damage, Change},
    Open,
};
use crate::{bytes::Bytes, error::Result};
use kapi::vfs::{Kind, Path};
use proto::{
    fscc::{
        reparse::{ReparsePoint, TAG_MOUNT_POINT, TAG_SYMLINK},
        Attributes,
    },
    notify::Filter,
    posix::{self, FileType},
    xattr::REPARSE_POINT,
    Status,
};

/// Calls `visit` with the stored point and its bytes. A symbolic link is its own point.
fn with_stored<T>(
    path: &Path,
    visit: impl FnOnce(&ReparsePoint<'_>, &[u8]) -> Result<T>,
) -> Result<T> {
    if path.kind() == Kind::Symlink {
        let mut bytes = Bytes::new();
        posix::put_symlink(&path.read_link()?, &mut bytes)?;
        return visit(&ReparsePoint::parse(&bytes)?, &bytes);
    }
    let value = path
        .xattr(REPARSE_POINT)?
        .ok_or(Status::NOT_A_REPARSE_POINT)?;
    let point = ReparsePoint::parse(&value).inspect_err(|_| report_damage(path, "user.SmbReparse"));
    visit(&point?, &value)
}

/// The tag of a file with the attribute, or zero if its data is lost, and what it stands for.
pub(super) fn identify(path: &Path) -> (u32, Option<FileType>) {
    with_stored(path, |point, _| {
        Ok((point.tag, FileType::of_reparse_point(point.tag, point.data)))
    })
    .unwrap_or_default()
}

fn is_reparse_point(open: &Open) -> Result<bool> {
    let attributes = metadata::attributes(&open.tree, &open.path, &open.path.stat()?)?;
    Ok(attributes.contains(Attributes::REPARSE_POINT))
}

/// MS-FSA 2.1.5.10.14.
pub(crate) fn get(open: &Open, visit: impl FnOnce(&ReparsePoint<'_>, &[u8]) -> Result) -> Result {
    match is_reparse_point(open)? {
        true => with_stored(&open.path, visit),
        false => Err(Status::NOT_A_REPARSE_POINT.into()),
    }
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
    if is_reparse_point(open)? {
        check_replaces(open, &point)?;
    }
    let _change = Change::begin_xattrs(open);
    open.tree
        .cred
        .apply(|| open.path.set_xattr(REPARSE_POINT, bytes))?;
    mark(open, true)
}

/// MS-FSA 2.1.5.10.3.
pub(crate) fn delete(open: &Open, bytes: &[u8]) -> Result {
    let point = ReparsePoint::parse(bytes)?;
    if !point.data.is_empty() {
        return Err(Status::IO_REPARSE_DATA_INVALID.into());
    }
    if !is_reparse_point(open)? {
        return Err(Status::NOT_A_REPARSE_POINT.into());
    }
    check_replaces(open, &point)?;
    let _change = Change::begin_xattrs(open);
    open.tree
        .cred
        .apply(|| open.path.remove_xattr(REPARSE_POINT))?;
    mark(open, false)
}

/// Any point may replace one whose data is lost.
fn check_replaces(open: &Open, point: &ReparsePoint<'_>) -> Result {
    let checked = with_stored(&open.path, |stored, _| Ok(stored.check_same_kind(point)));
    Ok(checked.unwrap_or(Ok(()))?)
}

fn mark(open: &Open, is_reparse_point: bool) -> Result {
    metadata::set_attribute(open, Attributes::REPARSE_POINT, is_reparse_point)?;
    open.modified(Filter::ATTRIBUTES);
    open.entry_changed();
    Ok(())
}
