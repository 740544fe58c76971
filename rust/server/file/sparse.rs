// SPDX-License-Identifier: GPL-2.0

//! Sparse files and their holes. Any Unix file may have holes, but only a sparse one shows them.

use super::{
    metadata::{self, Change, CLUSTER_SIZE},
    size::{self, require_data_stream},
    Open,
};
use crate::error::Result;
use core::ops::Range;
use kapi::vfs::File;
use proto::{fscc::Attributes, notify::Filter, Status};

pub(super) fn is_sparse(open: &Open) -> Result<bool> {
    let attributes = metadata::attributes(&open.tree, &open.path, &open.path.stat()?)?;
    Ok(attributes.contains(Attributes::SPARSE_FILE))
}

/// MS-FSA 2.1.5.10.38.
pub(crate) fn set(open: &Open, sparse: bool) -> Result {
    require_data_stream(open)?;
    if open.stream().is_some() || !metadata::can_store(open) {
        return Err(Status::INVALID_DEVICE_REQUEST.into());
    }
    if is_sparse(open)? == sparse {
        return Ok(());
    }
    if let Some(file) = open
        .file()
        .ok()
        .filter(|file| !sparse && file.is_writable())
    {
        size::allocate(open, file, 0..file.size())?;
    }
    metadata::set_attribute(open, Attributes::SPARSE_FILE, sparse)?;
    open.modified(Filter::ATTRIBUTES);
    Ok(())
}

/// Offers the allocated parts of `range` until `accept` returns false (MS-FSA 2.1.5.10.22).
pub(crate) fn allocated_ranges(
    open: &Open,
    range: Range<u64>,
    mut accept: impl FnMut(Range<u64>) -> Result<bool>,
) -> Result {
    require_data_stream(open)?;
    let (mut offset, end) = (range.start, range.end.min(size::of(open)?));
    let has_holes = open.stream().is_none() && is_sparse(open)?;
    while offset < end {
        let data = match has_holes {
            true => open.file()?.next_data(offset)?,
            false => Some(offset..end),
        };
        let Some(data) = data.filter(|data| data.start < end) else {
            break;
        };
        if !accept(data.start..data.end.min(end))? {
            break;
        }
        offset = data.end;
    }
    Ok(())
}

/// Applies `clear` to a range of the file, as a write to it.
fn erase(
    open: &Open,
    range: Range<u64>,
    clear: fn(&File, Range<u64>) -> kernel::error::Result,
) -> Result {
    require_data_stream(open)?;
    let file = open.file()?;
    let range = range.start..range.end.min(file.size());
    if range.is_empty() {
        return Ok(());
    }
    open.check_range(range.start, range.end.saturating_sub(range.start), true)?;
    let _writing = open.before_write()?;
    let change = Change::begin(open).ready()?;
    open.tree.cred.apply(|| clear(file, range))?;
    change.finish()?;
    open.sync_if_write_through()
}

/// MS-FSA 2.1.5.10.39.
pub(crate) fn zero(open: &Open, range: Range<u64>) -> Result {
    match is_sparse(open)? {
        true => erase(open, range, File::punch_hole),
        false => erase(open, range, File::zero),
    }
}

/// Frees the whole clusters in `range` (MS-FSA 2.1.5.10.6).
pub(crate) fn trim(open: &Open, range: Range<u64>) -> Result {
    // A request may hold more ranges than stopping the server should wait for.
    if open.closed.is_set() {
        return Err(Status::FILE_CLOSED.into());
    }
    let end = range.end.saturating_sub(range.end % CLUSTER_SIZE);
    erase(
        open,
        metadata::round_to_clusters(range.start)..end,
        File::punch_hole,
    )
}
