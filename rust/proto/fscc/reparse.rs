// SPDX-License-Identifier: GPL-2.0

//! Reparse points (MS-FSCC 2.1.2).

use crate::{
    wire::{split, U16, U32},
    Result, Status,
};

pub const TAG_MOUNT_POINT: u32 = 0xa000_0003;
pub const TAG_SYMLINK: u32 = 0xa000_000c;

pub const TAG_DFS: u32 = 0x8000_000a;
const MAX_SIZE: usize = 16384;
const MICROSOFT: u32 = 1 << 31;
const GUID_SIZE: usize = 16;

wire_struct! {
    struct Header {
        tag: U32,
        data_length: U16,
        reserved: U16,
    }
}

/// A well-formed REPARSE_DATA_BUFFER or REPARSE_GUID_DATA_BUFFER.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReparsePoint<'a> {
    pub tag: u32,
    /// Empty for Microsoft's tags.
    guid: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> ReparsePoint<'a> {
    /// MS-FSA 2.1.5.10.37.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        const INVALID: Status = Status::IO_REPARSE_DATA_INVALID;
        let (header, rest) = split::<Header>(bytes).or(Err(INVALID))?;
        let tag = header.tag.get();
        let is_microsoft = tag & MICROSOFT != 0;
        let guid_size = rest.len().checked_sub(header.data_length.into());
        let (guid, data) = guid_size
            .filter(|&size| size == GUID_SIZE || (size == 0 && is_microsoft))
            .filter(|_| bytes.len() <= MAX_SIZE)
            .and_then(|size| rest.split_at_checked(size))
            .ok_or(INVALID)?;
        if tag <= 1 {
            return Err(Status::IO_REPARSE_TAG_INVALID);
        }
        let guid = if is_microsoft { &[] } else { guid };
        Ok(Self { tag, guid, data })
    }

    /// The least that a buffer must hold to receive a part of this point.
    pub fn header_length(&self) -> usize {
        size_of::<Header>().saturating_add(self.guid.len())
    }

    /// A point can be replaced or deleted only by naming its tag and GUID.
    pub fn check_same_kind(&self, other: &ReparsePoint<'_>) -> Result {
        if self.tag != other.tag {
            return Err(Status::IO_REPARSE_TAG_MISMATCH);
        }
        match self.guid == other.guid {
            true => Ok(()),
            false => Err(Status::REPARSE_ATTRIBUTE_CONFLICT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer(tag: u32, guid: &[u8], data: &[u8]) -> Vec<u8> {
        let length = (data.len() as u32).to_le_bytes();
        [&tag.to_le_bytes(), &length, guid, data].concat()
    }

    #[test]
    fn lengths_must_add_up() {
        let good = buffer(TAG_SYMLINK, &[], b"data");
        assert_eq!(ReparsePoint::parse(&good).unwrap().data, b"data");
        for bad in [
            &good[..7],
            &good[..11],
            &buffer(TAG_SYMLINK, &[0], b"data"),
            &buffer(0x55, &[], b"data"),
            &buffer(TAG_SYMLINK, &[], &[0; MAX_SIZE - 7]),
        ] {
            assert_eq!(
                ReparsePoint::parse(bad),
                Err(Status::IO_REPARSE_DATA_INVALID)
            );
        }
    }

    #[test]
    fn other_vendors_points_differ_by_their_guid() {
        let buffers =
            [(0x55, 1), (0x55, 2), (0x56, 1)].map(|(tag, id)| buffer(tag, &[id; 16], &[]));
        let [first, second, third] = [0, 1, 2].map(|at| ReparsePoint::parse(&buffers[at]).unwrap());
        assert_eq!(first.check_same_kind(&first), Ok(()));
        assert_eq!(
            first.check_same_kind(&second),
            Err(Status::REPARSE_ATTRIBUTE_CONFLICT)
        );
        assert_eq!(
            first.check_same_kind(&third),
            Err(Status::IO_REPARSE_TAG_MISMATCH)
        );
    }
}
