// SPDX-License-Identifier: GPL-2.0

//! The valid data length of a stream (MS-FSA 2.1.5.10.24 and 2.1.5.15.15).
//!
//! What was never written reads as zeros on Linux, so all of a stream is valid at all times.

use super::{
    data_change::DataChange,
    size::{self, require_data_stream},
    sparse,
};
use crate::{
    error::Result,
    state::{gate::Route, open::Open},
};
use proto::Status;

/// How much of the stream of `open` is valid.
pub fn length(open: &Open) -> Result<u64> {
    require_data_stream(open)?;
    open.size()
}

/// Gives the first `valid` bytes their space on the disk, which on Windows they would have.
///
/// Windows demands a privilege, because there this reveals what the disk held before. Here the
/// space reads as zeros, so the right to write is enough.
pub async fn set_length(open: &Open, valid: u64) -> Result {
    if valid > length(open)? {
        return Err(Status::INVALID_PARAMETER.into());
    }
    if open.stream().is_some() {
        return Ok(());
    }
    if sparse::is_sparse(open)? {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let _writing = DataChange::begin(open, None, Route::Cached).await?;
    size::allocate(open, open.file()?, 0..valid)?;
    open.sync_if_write_through()
}
