// SPDX-License-Identifier: GPL-2.0

//! Sparse files and their holes. Any Unix file may have holes, but only a sparse one shows them.

use super::{
    attributes, compression,
    data_change::{DataChange, Locks},
    size::{self, require_data_stream},
    streams,
    times::Modification,
};
use crate::{
    backend::{
        dos, stream,
        units::{self, CLUSTER_SIZE},
    },
    error::Result,
    state::{gate::Route, open::Open},
};
use core::ops::Range;
use kapi::{
    task::boxed,
    vfs::{File, WriteOptions},
};
use kernel::prelude::{KVVec, GFP_KERNEL};
use proto::{fscc::Attributes, notify::Filter, wire::narrow, Status};

pub(crate) fn is_sparse(open: &Open) -> Result<bool> {
    let attributes = dos::attributes(&open.tree, &open.path, &open.path.stat()?)?;
    Ok(attributes.contains(Attributes::SPARSE_FILE))
}

/// Makes a file sparse, or fills its holes (MS-FSA 2.1.5.10.38).
pub fn set(open: &Open, sparse: bool) -> Result {
    require_data_stream(open)?;
    if open.stream().is_some() || !attributes::can_store(open) {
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
    attributes::set_attribute(open, Attributes::SPARSE_FILE, sparse)?;
    open.modified(Filter::ATTRIBUTES);
    Ok(())
}

/// Offers the allocated parts of `range` until `accept` returns false (MS-FSA 2.1.5.10.22).
pub fn allocated_ranges(
    open: &Open,
    range: Range<u64>,
    mut accept: impl FnMut(Range<u64>) -> Result<bool>,
) -> Result {
    require_data_stream(open)?;
    let (mut offset, end) = (range.start, range.end.min(open.size()?));
    let has_holes = open.stream().is_none() && is_sparse(open)?;
    while offset < end {
        let data = if has_holes {
            open.file()?.next_data(offset)?
        } else {
            Some(offset..end)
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
async fn erase(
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
    let _writing = DataChange::begin(open, Some(range.clone()), Route::Cached).await?;
    let change = Modification::begin(open).ready()?;
    let cleared: Result = open.tree.cred.apply(|| Ok(clear(file, range)?));
    cleared
        .and_then(|()| change.finish())
        .and_then(|()| open.sync_if_write_through())
        .map_err(|error| open.audit_partial(None, error))
}

/// Zeroes a range of a named stream, which shows no holes.
async fn zero_stream(open: &Open, name: &stream::Name, range: Range<u64>) -> Result {
    let range = range.start..range.end.min(open.size()?);
    if range.is_empty() {
        return Ok(());
    }
    let _writing = DataChange::begin(open, Some(range.clone()), Route::Cached).await?;
    streams::zero(open, name, range)
        .and_then(|()| open.sync_if_write_through())
        .map_err(|error| open.audit_partial(None, error))
}

/// Makes `range` read as zeros (MS-FSA 2.1.5.10.39).
pub async fn zero(open: &Open, range: Range<u64>) -> Result {
    if let Some(name) = open.stream() {
        return boxed(|| zero_stream(open, &name, range))?.await;
    }
    let clear = if is_sparse(open)? || compression::is_enabled(open)? {
        File::punch_hole
    } else {
        File::zero
    };
    erase(open, range, clear).await
}

/// Writes the zeros that follow the end of a copy's source in its last cluster, as far as the file
/// of `open` reaches.
pub(super) async fn pad(open: &Open, range: Range<u64>, locks: Locks<'_>) -> Result {
    let file = open.file()?;
    let range = range.start..range.end.min(file.size());
    if range.is_empty() {
        return Ok(());
    }
    let mut zeros = KVVec::new();
    zeros.extend_with(
        narrow(range.end.saturating_sub(range.start))?,
        0,
        GFP_KERNEL,
    )?;
    let _writing = DataChange::begin(open, locks.on_target(range.clone()), Route::Cached).await?;
    let change = Modification::begin(open).ready()?;
    let write = || file.write(range.start, &zeros, WriteOptions::default());
    open.tree.cred.apply(write)?;
    change.finish()
}

/// Frees the whole clusters in `range` (MS-FSA 2.1.5.10.6).
pub async fn trim(open: &Open, range: Range<u64>) -> Result {
    // A request may hold more ranges than stopping the server should wait for.
    if open.closed.is_set() {
        return Err(Status::FILE_CLOSED.into());
    }
    let end = range.end.saturating_sub(range.end % CLUSTER_SIZE);
    erase(
        open,
        units::round_to_clusters(range.start)..end,
        File::punch_hole,
    )
    .await
}
