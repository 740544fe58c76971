// SPDX-License-Identifier: GPL-2.0

//! FSCTL_QUERY_FILE_REGIONS (MS-FSCC 2.3.55, MS-FSA 2.1.5.10.24).

use super::control::range;
use crate::{
    wire::{narrow, view, I64, U32},
    Result, Status,
};

/// What NTFS and ReFS answer to. Here both mean the same.
const VALID_CACHED_DATA: u32 = 0x1;
const VALID_NONCACHED_DATA: u32 = 0x2;

wire_struct! {
    /// FILE_REGION_INPUT and FILE_REGION_INFO.
    pub struct Region {
        offset: I64,
        length: I64,
        usage: U32,
        reserved: U32,
    }

    /// FILE_REGION_OUTPUT with one region.
    pub struct Regions {
        flags: U32,
        total_count: U32,
        count: U32,
        reserved: U32,
        region: Region,
    }
}

/// The answer for a stream whose `size` bytes are all valid. A query beyond them has none.
pub fn query(input: &[u8], room: usize, size: u64) -> Result<Option<Regions>> {
    let whole = Region {
        length: I64::new(i64::MAX),
        usage: VALID_CACHED_DATA.into(),
        ..Region::default()
    };
    let wanted = match input {
        [] => &whole,
        _ => view::<Region>(input).or(Err(Status::BUFFER_TOO_SMALL))?,
    };
    let bytes = range(wanted.offset, wanted.length)?;
    let usage = wanted.usage.get() & (VALID_CACHED_DATA | VALID_NONCACHED_DATA);
    if bytes.is_empty() || usage == 0 {
        return Err(Status::INVALID_PARAMETER);
    }
    if room < size_of::<Regions>() {
        return Err(Status::BUFFER_TOO_SMALL);
    }
    if bytes.start >= size.max(1) {
        return Ok(None);
    }
    Ok(Some(Regions {
        total_count: 1.into(),
        count: 1.into(),
        region: Region {
            offset: wanted.offset,
            length: I64::new(narrow(bytes.end.min(size).saturating_sub(bytes.start))?),
            usage: U32::new(if size == 0 { 0 } else { usage }),
            reserved: U32::ZERO,
        },
        ..Regions::default()
    }))
}
