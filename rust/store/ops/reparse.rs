// SPDX-License-Identifier: GPL-2.0

//! Reparse points. The server keeps them for its clients, and never follows one.

use super::{attributes, times::Modification};
use crate::{
    backend::reparse_point::{self, describe_link, is_reparse_point, parse_stored},
    error::Result,
    state::open::Open,
};
use kapi::vfs::Kind;
use kernel::prelude::*;
use proto::{
    fscc::{
        reparse::{ReparsePoint, TAG_MOUNT_POINT, TAG_SYMLINK},
        Attributes,
    },
    notify::Filter,
    xattr::REPARSE_POINT,
    Status,
};

/// Passes the reparse point and its bytes to `visit` (MS-FSA 2.1.5.10.14).
pub fn get(open: &Open, visit: impl FnOnce(&ReparsePoint<'_>, &[u8]) -> Result) -> Result {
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
    reparse_point::load(&open.tree, &open.path)
}

/// Stores a reparse point (MS-FSA 2.1.5.10.37).
pub fn set(open: &Open, bytes: &[u8]) -> Result {
    if !attributes::can_store(open) {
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

/// Removes the reparse point (MS-FSA 2.1.5.10.3).
pub fn delete(open: &Open, bytes: &[u8]) -> Result {
    let point = ReparsePoint::parse(bytes)?;
    if !point.data.is_empty() {
        return Err(Status::IO_REPARSE_DATA_INVALID.into());
    }
    if !is_reparse_point(&open.tree, &open.path)? {
        return Err(Status::NOT_A_REPARSE_POINT.into());
    }
    if !attributes::can_store(open) {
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
    let change = Modification::begin_xattrs(open).ready()?;
    store(open, value)?;
    if let Err(error) = attributes::set_attribute(open, Attributes::REPARSE_POINT, value.is_some())
    {
        // The request fails for the first reason, whether or not this works.
        let _ = store(open, old.as_deref());
        return Err(error);
    }
    open.modified(Filter::ATTRIBUTES);
    open.entry_changed();
    change.finish()
}
