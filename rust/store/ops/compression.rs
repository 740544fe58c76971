// SPDX-License-Identifier: GPL-2.0

//! Compressed files (MS-FSA 2.1.5.10.30), on a file system that compresses them itself.

use super::times::Modification;
use crate::{error::Result, state::open::Open};
use kapi::vfs::Kind;
use proto::{notify::Filter, Status};

/// Whether the file system compresses what is written to the stream of `open`. For a directory,
/// whether its new entries are compressed.
pub fn is_enabled(open: &Open) -> Result<bool> {
    Ok(is_possible(open) && open.path.stat()?.compressed)
}

/// Named streams are mostly in xattrs, which no file system compresses.
fn is_possible(open: &Open) -> bool {
    open.path.can_compress()
        && open.stream().is_none()
        && matches!(open.path.kind(), Kind::File | Kind::Directory)
}

/// Turns compression on or off. The data that the file has already stays as it is stored.
pub fn set(open: &Open, compressed: bool) -> Result {
    if is_enabled(open)? == compressed {
        return Ok(());
    }
    if !is_possible(open) {
        return Err(Status::NOT_SUPPORTED.into());
    }
    let change = Modification::begin_xattrs(open).ready()?;
    store(open, compressed)?;
    open.modified(Filter::ATTRIBUTES);
    open.entry_changed();
    change.finish()
}

/// Takes from a new file the compression that it has inherited (MS-FSA 2.1.5.1.1).
pub(crate) fn disinherit(open: &Open) -> Result {
    if open.path.can_compress() && open.path.stat()?.compressed {
        store(open, false)?;
    }
    Ok(())
}

fn store(open: &Open, compressed: bool) -> Result {
    let _locked = open.node.meta.xattrs.lock();
    // Linux leaves this to the owner, and Windows to all who may write.
    Ok(open.privileged(|| open.path.set_compressed(compressed))?)
}
