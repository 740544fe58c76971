// SPDX-License-Identifier: GPL-2.0

//! FLUSH, READ and WRITE (MS-SMB2 2.2.17 to 2.2.22).

use super::{
    placement::{self, Channel, Region, Transform},
    Dialect, FileId,
};
use crate::{
    wire::{self, U16, U32, U64},
    Result, Status,
};

wire_struct! {
    /// A FLUSH request.
    pub struct FlushRequest {
        pub structure_size: U16,
        pub reserved: [u8; 6],
        pub file_id: FileId,
    }

    /// The fixed part of a READ request.
    pub struct ReadRequest {
        pub structure_size: U16,
        pub padding: u8,
        pub flags: u8,
        pub length: U32,
        pub offset: U64,
        pub file_id: FileId,
        pub minimum_count: U32,
        pub channel: U32,
        pub remaining_bytes: U32,
        pub channel_info_offset: U16,
        pub channel_info_length: U16,
    }

    /// The fixed part of a READ response.
    pub struct ReadResponse {
        pub structure_size: U16,
        pub data_offset: u8,
        pub reserved: u8,
        pub data_length: U32,
        pub data_remaining: U32,
        pub flags: U32,
    }

    /// The fixed part of a WRITE request.
    pub struct WriteRequest {
        pub structure_size: U16,
        pub data_offset: U16,
        pub length: U32,
        pub offset: U64,
        pub file_id: FileId,
        pub channel: U32,
        pub remaining_bytes: U32,
        pub channel_info_offset: U16,
        pub channel_info_length: U16,
        pub flags: U32,
    }

    /// A WRITE response.
    pub struct WriteResponse {
        pub structure_size: U16,
        pub reserved: U16,
        pub count: U32,
        pub remaining: U32,
        pub channel_info: U32,
    }
}

/// Refuses a range that ends beyond the largest file offset.
#[inline]
pub fn check_range(offset: u64, len: usize) -> Result {
    let end = offset.saturating_add(wire::to_u64(len));
    wire::narrow::<i64, _>(end).map(drop)
}

impl FlushRequest {
    pub const SIZE: u16 = 24;
}

impl ReadRequest {
    pub const SIZE: u16 = 49;

    #[inline]
    pub fn is_unbuffered(&self, dialect: Dialect) -> bool {
        dialect >= Dialect::SMB302 && self.flags & 0x1 != 0
    }

    #[inline]
    pub fn wants_compression(&self) -> bool {
        self.flags & 0x2 != 0
    }

    /// Where to place the data, or `None` if it goes in the reply.
    #[inline]
    pub fn region<'a>(&self, message: &'a [u8], dialect: Dialect) -> Result<Option<Region<'a>>> {
        match Channel::decode(self.channel.get(), dialect)? {
            Channel::None => Ok(None),
            Channel::Transform => Err(Status::INVALID_PARAMETER),
            Channel::Rdma { invalidate } => {
                let (offset, len) = (self.channel_info_offset, self.channel_info_length);
                let info = wire::field(message, offset.get(), len.get())?;
                Region::parse(info, invalidate, wire::to_usize(self.length)).map(Some)
            }
        }
    }
}

impl ReadResponse {
    /// The distance from the header's start to the data.
    pub const DATA_OFFSET: u8 = 80;

    #[inline]
    fn new(data_length: usize, data_remaining: usize, flags: u32) -> Result<Self> {
        Ok(Self {
            structure_size: 17.into(),
            data_offset: Self::DATA_OFFSET,
            reserved: 0,
            data_length: U32::new(wire::narrow(data_length)?),
            data_remaining: U32::new(wire::narrow(data_remaining)?),
            flags: flags.into(),
        })
    }

    /// A response that `len` bytes of data follow.
    #[inline]
    pub fn inline(len: usize) -> Result<Self> {
        Self::new(len, 0, 0)
    }

    /// `len` bytes were placed by RDMA, and `transform_len` bytes that protect them follow.
    #[inline]
    pub fn placed(len: usize, transform_len: usize) -> Result<Self> {
        Self::new(transform_len, len, (transform_len != 0).into())
    }
}

/// Where a WRITE has its data.
pub enum Source<'a> {
    Inline(&'a [u8]),
    Remote {
        region: Region<'a>,
        len: usize,
        transform: Option<Transform<'a>>,
    },
}

impl Source<'_> {
    pub fn data_len(&self) -> usize {
        match self {
            Self::Inline(data) => data.len(),
            Self::Remote { len, .. } => *len,
        }
    }
}

impl WriteRequest {
    pub const SIZE: u16 = 49;
    const MAX_DATA_OFFSET: u16 = 0x100;

    pub fn is_write_through(&self) -> bool {
        self.flags.get() & 0x1 != 0
    }

    #[inline]
    pub fn is_unbuffered(&self, dialect: Dialect) -> bool {
        dialect >= Dialect::SMB302 && self.flags.get() & 0x2 != 0
    }

    #[inline]
    pub fn source<'a>(&self, message: &'a [u8], dialect: Dialect) -> Result<Source<'a>> {
        let len = wire::to_usize(self.remaining_bytes);
        let (offset, info_len) = (self.channel_info_offset, self.channel_info_length);
        let info = wire::field(message, offset.get(), info_len.get());
        // MS-SMB2 also wants DataOffset zero with RDMA, but Linux's client leaves it set.
        let (region, transform) = match Channel::decode(self.channel.get(), dialect)? {
            Channel::None if self.data_offset.get() <= Self::MAX_DATA_OFFSET => {
                return wire::field(message, self.data_offset.get(), self.length)
                    .map(Source::Inline);
            }
            Channel::Rdma { invalidate } if self.length.get() == 0 => {
                (Region::parse(info?, invalidate, len)?, None)
            }
            Channel::Transform if self.length.get() == 0 => {
                let (region, transform) = placement::parse_transformed(info?, len)?;
                (region, Some(transform))
            }
            _ => return Err(Status::INVALID_PARAMETER),
        };
        Ok(Source::Remote {
            region,
            len,
            transform,
        })
    }
}

impl WriteResponse {
    #[inline]
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self {
            structure_size: 17.into(),
            count: U32::new(wire::narrow(count)?),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_end_at_the_largest_offset() {
        let largest = i64::MAX as u64;
        assert!(check_range(largest, 0).is_ok() && check_range(largest - 1, 1).is_ok());
        assert!(check_range(largest, 1).is_err() && check_range(u64::MAX, 2).is_err());
    }

    #[test]
    fn inline_data_must_be_in_the_message() {
        let write = |offset: u16, len: u32| {
            let request = WriteRequest {
                data_offset: offset.into(),
                length: len.into(),
                ..Default::default()
            };
            let source = request.source(&[0; 300], Dialect::SMB311);
            source.map(|source| source.data_len()).ok()
        };
        assert_eq!(write(112, 188), Some(188));
        assert_eq!((write(112, 189), write(257, 1)), (None, None));
    }
}
