// SPDX-License-Identifier: GPL-2.0

//! Reparse points (MS-FSCC 2.1.2).

use super::command::put_error_header;
use crate::{
    posix::FileType,
    smb2::Dialect,
    wire::{field, narrow, split, Sink, U16, U32},
    Result, Status,
};

pub const TAG_MOUNT_POINT: u32 = 0xa000_0003;
pub const TAG_SYMLINK: u32 = 0xa000_000c;

pub const TAG_DFS: u32 = 0x8000_000a;
const TAG_NFS: u32 = 0x8000_0014;
const MAX_SIZE: usize = 16384;
const MICROSOFT: u32 = 1 << 31;
const GUID_SIZE: usize = 16;
const SYMLINK_FLAG_RELATIVE: u32 = 1;
const SYMLINK_ERROR_TAG: u32 = 0x4c4d_5953;

wire_struct! {
    /// The start of every reparse point.
    struct Header {
        tag: U32,
        data_length: U16,
        /// Reserved, except in an error reply.
        unparsed_length: U16,
    }

    /// What comes before the names in the data of a symbolic link (MS-FSCC 2.1.2.4).
    struct Symlink {
        substitute_offset: U16,
        substitute_length: U16,
        print_offset: U16,
        print_length: U16,
        flags: U32,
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

    /// The smallest output buffer that gets a part of this point, and not an error.
    pub fn header_length(&self) -> usize {
        size_of::<Header>().saturating_add(self.guid.len())
    }

    /// Whether it is a symbolic link whose names a client can read.
    pub fn is_symlink(&self) -> bool {
        let has_names = |(link, names): (&Symlink, &[u8])| {
            link.substitute_length != 0
                && field(names, link.substitute_offset, link.substitute_length).is_ok()
                && field(names, link.print_offset, link.print_length).is_ok()
        };
        self.tag == TAG_SYMLINK && split(self.data).is_ok_and(has_names)
    }

    /// The body of `STATUS_STOPPED_ON_SYMLINK` for this link (MS-SMB2 2.2.2.2.1). `unparsed` bytes
    /// of the requested path follow the link's name.
    pub fn put_symlink_error(
        &self,
        sink: &mut impl Sink,
        unparsed: usize,
        dialect: Dialect,
    ) -> Result {
        let header = Header {
            tag: self.tag.into(),
            data_length: U16::new(narrow(self.data.len())?),
            unparsed_length: U16::new(narrow(unparsed)?),
        };
        let len = size_of::<(U32, Header)>().saturating_add(self.data.len());
        put_error_header(sink, len.saturating_add(size_of::<U32>()), dialect)?;
        sink.put_value(&[narrow(len)?, SYMLINK_ERROR_TAG].map(U32::new))?;
        sink.put_value(&header)?;
        sink.put(self.data)
    }

    /// Fails unless `other` has the same tag and GUID, as it must to replace or delete this point.
    pub fn check_same_kind(&self, other: &ReparsePoint<'_>) -> Result {
        if self.tag != other.tag {
            return Err(Status::IO_REPARSE_TAG_MISMATCH);
        }
        if self.guid != other.guid {
            return Err(Status::REPARSE_ATTRIBUTE_CONFLICT);
        }
        Ok(())
    }
}

/// The type of special file that a reparse point stands for, if any (MS-FSCC 2.1.2.6).
pub fn file_type(tag: u32, data: &[u8]) -> Option<FileType> {
    Some(match (tag, data.get(..4)) {
        (TAG_SYMLINK, _) | (TAG_NFS, Some(b"LNK\x01")) => FileType::Symlink,
        (TAG_NFS, Some(b"CHR\0")) => FileType::CharacterDevice,
        (TAG_NFS, Some(b"BLK\0")) => FileType::BlockDevice,
        (TAG_NFS, Some(b"FIFO")) => FileType::Fifo,
        (TAG_NFS, Some(b"SOCK")) => FileType::Socket,
        _ => return None,
    })
}

/// A symbolic link as a reparse point (MS-FSCC 2.1.2.4). Both of its names are `target`, in UTF-16.
pub fn put_symlink(target: &[u8], is_relative: bool, sink: &mut impl Sink) -> Result {
    let len = U16::new(narrow(target.len())?);
    sink.put_value(&Header {
        tag: TAG_SYMLINK.into(),
        data_length: U16::new(narrow(size_of::<Symlink>().saturating_add(target.len()))?),
        unparsed_length: U16::ZERO,
    })?;
    sink.put_value(&Symlink {
        substitute_length: len,
        print_length: len,
        flags: U32::new(if is_relative {
            SYMLINK_FLAG_RELATIVE
        } else {
            0
        }),
        ..Symlink::default()
    })?;
    sink.put(target)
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
    fn a_symlink_error_is_in_a_context_only_in_the_latest_dialect() {
        let mut bytes = Vec::new();
        put_symlink(b"a\0", true, &mut bytes).unwrap();
        let link = ReparsePoint::parse(&bytes).unwrap();
        let body = |dialect| {
            let mut body = Vec::new();
            link.put_symlink_error(&mut body, 6, dialect).unwrap();
            body
        };
        let data = b"\x1a\0\0\0SYML\x0c\0\0\xa0\x0e\0\x06\0\0\0\x02\0\0\0\x02\0\x01\0\0\0a\0";
        let bare = [&b"\x09\0\0\0\x1e\0\0\0"[..], data];
        let in_context = [&b"\x09\0\x01\0\x26\0\0\0\x1e\0\0\0\0\0\0\0"[..], data];
        assert_eq!(body(Dialect::SMB302), bare.concat());
        assert_eq!(body(Dialect::SMB311), in_context.concat());
    }

    #[test]
    fn a_symlinks_names_must_lie_inside_it() {
        let is_symlink = |data: &[u8]| {
            ReparsePoint::parse(&buffer(TAG_SYMLINK, &[], data)).is_ok_and(|it| it.is_symlink())
        };
        assert!(is_symlink(b"\0\0\x02\0\0\0\x02\0\x01\0\0\0a\0"));
        assert!(!is_symlink(b"\0\0\x04\0\0\0\x02\0\x01\0\0\0a\0"));
        assert!(!is_symlink(b"data"));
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
