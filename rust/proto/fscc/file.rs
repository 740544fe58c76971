// SPDX-License-Identifier: GPL-2.0

//! The file information classes that can be queried (MS-FSCC 2.4).

use super::{Attributes, Chain, Metadata, Times};
use crate::{
    access::Access,
    wire::{narrow, Sink, U32, U64},
    Result, Status,
};

/// A file information class that can be queried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Basic,
    Standard,
    Internal,
    Ea,
    Access,
    Position,
    FullEa,
    Mode,
    Alignment,
    All,
    AlternateName,
    Stream,
    Compression,
    NetworkOpen,
    AttributeTag,
    NormalizedName,
    Id,
    Posix,
}

/// Whether MS-FSCC 2.4 has a class of this number.
fn is_documented(class: u8) -> bool {
    matches!(class, 1..=29 | 31..=40 | 44..=46 | 48 | 50 | 54 | 59 | 60 | 64 | 65 | 78..=81)
}

impl Class {
    /// MS-SMB2 3.3.5.20.1.
    pub fn parse(class: u8) -> Result<Self> {
        Ok(match class {
            4 => Self::Basic,
            5 => Self::Standard,
            6 => Self::Internal,
            7 => Self::Ea,
            8 => Self::Access,
            14 => Self::Position,
            15 => Self::FullEa,
            16 => Self::Mode,
            17 => Self::Alignment,
            18 => Self::All,
            21 => Self::AlternateName,
            22 => Self::Stream,
            28 => Self::Compression,
            34 => Self::NetworkOpen,
            35 => Self::AttributeTag,
            48 => Self::NormalizedName,
            59 => Self::Id,
            crate::posix::CLASS => Self::Posix,
            // Like Windows, refuse those for listings and for changes as if they were unknown.
            1..=3 | 10..=13 | 19 | 20 | 27 | 31 | 36..=40 | 50 => {
                return Err(Status::INVALID_INFO_CLASS)
            }
            // Quotas have a request of their own (MS-FSA 2.1.5.12.24).
            32 => return Err(Status::INVALID_PARAMETER),
            _ if is_documented(class) => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_INFO_CLASS),
        })
    }

    pub fn required_access(self) -> Access {
        match self {
            Self::Basic | Self::All | Self::NetworkOpen | Self::AttributeTag | Self::Posix => {
                Access::READ_ATTRIBUTES
            }
            Self::FullEa => Access::READ_EA,
            _ => Access::NONE,
        }
    }

    /// The smallest output buffer. One below it gets `INFO_LENGTH_MISMATCH`, and not a part of the
    /// answer (MS-FSA 2.1.5.12).
    pub fn minimum_length(self) -> usize {
        match self {
            Self::FullEa => 1,
            Self::Ea | Self::Access | Self::Mode | Self::Alignment => 4,
            Self::Internal | Self::Position | Self::AttributeTag => 8,
            Self::AlternateName | Self::NormalizedName => 8,
            Self::Compression => 16,
            Self::Standard | Self::Id => 24,
            Self::Stream => 32,
            Self::Basic => 40,
            Self::NetworkOpen => 56,
            Self::All => 104,
            Self::Posix => 112,
        }
    }
}

wire_struct! {
    /// FileBasicInformation.
    pub struct Basic {
        pub times: Times,
        pub attributes: U32,
        pub reserved: U32,
    }

    /// FileStandardInformation.
    pub struct Standard {
        pub allocation_size: U64,
        pub end_of_file: U64,
        pub number_of_links: U32,
        pub delete_pending: u8,
        pub directory: u8,
        pub reserved: [u8; 2],
    }

    /// FileAllInformation, up to the name.
    pub struct All {
        pub basic: Basic,
        pub standard: Standard,
        pub index_number: U64,
        pub ea_size: U32,
        pub access_flags: U32,
        pub current_byte_offset: U64,
        pub mode: U32,
        pub alignment_requirement: U32,
    }

    /// FileIdInformation.
    pub struct Id {
        pub volume_serial_number: U64,
        pub file_id: [U64; 2],
    }

    /// An entry of FileStreamInformation, up to the name.
    struct StreamEntry {
        next_entry_offset: U32,
        name_length: U32,
        size: U64,
        allocation_size: U64,
    }
}

impl Metadata {
    pub fn basic(&self) -> Basic {
        Basic {
            times: self.times,
            attributes: self.wire_attributes(),
            reserved: 0.into(),
        }
    }

    /// FileStandardInformation. A link that is about to be deleted is not counted (MS-FSA
    /// 2.1.5.12.27).
    pub fn standard(&self, is_directory: bool, delete_pending: bool) -> Standard {
        Standard {
            allocation_size: self.allocation.into(),
            end_of_file: self.size.into(),
            number_of_links: self.links.saturating_sub(delete_pending.into()).into(),
            delete_pending: (delete_pending || self.links == 0).into(),
            // A link to a directory has only the attribute.
            directory: (is_directory || self.attributes.contains(Attributes::DIRECTORY)).into(),
            reserved: [0; 2],
        }
    }

    pub fn attribute_tag(&self) -> [U32; 2] {
        [self.wire_attributes(), self.reparse_tag.into()]
    }

    pub fn put_network_open(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&self.summary())?;
        sink.put_zeros(4)
    }

    /// FileCompressionInformation. btrfs does not tell what it has saved, so the size is the
    /// file's allocation.
    pub fn compression(&self) -> Compression {
        /// btrfs compresses 128 KiB at a time, to whole blocks of 4 KiB.
        const SHIFTS: [u8; 3] = [17, 12, 12];
        let is_compressed = self.attributes.contains(super::Attributes::COMPRESSED);
        Compression {
            size: self.allocation.into(),
            format: super::control::compression_format(is_compressed),
            shifts: if is_compressed { SHIFTS } else { [0; 3] },
            reserved: [0; 3],
        }
    }
}

wire_struct! {
    /// FileCompressionInformation (MS-FSCC 2.4.9).
    pub struct Compression {
        pub size: U64,
        pub format: crate::wire::U16,
        /// The binary logarithms of the sizes of a compression unit, a chunk and a cluster.
        pub shifts: [u8; 3],
        pub reserved: [u8; 3],
    }
}

/// FileStreamInformation (MS-FSCC 2.4.49).
pub struct StreamList(Chain);

impl StreamList {
    pub fn new(sink: &mut impl Sink, limit: usize) -> Self {
        Self(Chain::new(sink, limit, 8))
    }

    /// Appends a stream unless it does not fit. The default stream has an empty name.
    pub fn push(
        &mut self,
        sink: &mut impl Sink,
        name: &str,
        size: u64,
        allocation: u64,
    ) -> Result<bool> {
        let units = name.encode_utf16().count().saturating_add("::$DATA".len());
        let name_length = units.saturating_mul(2);
        let len = name_length.saturating_add(size_of::<StreamEntry>());
        if !self.0.link(sink, len)? {
            return Ok(false);
        }
        sink.put_value(&StreamEntry {
            next_entry_offset: 0.into(),
            name_length: U32::new(narrow(name_length)?),
            size: size.into(),
            allocation_size: allocation.into(),
        })?;
        sink.put_utf16(":")?;
        sink.put_utf16(name)?;
        sink.put_utf16(":$DATA")?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    #[test]
    fn fixed_classes_fill_their_minimum_length() {
        let metadata = Metadata::default();
        let mut network_open = Vec::new();
        metadata.put_network_open(&mut network_open).unwrap();
        for (class, len) in [
            (Class::Basic, size_of::<Basic>()),
            (Class::Standard, size_of::<Standard>()),
            (Class::Id, size_of::<Id>()),
            (Class::NetworkOpen, network_open.len()),
            (Class::Compression, metadata.compression().as_bytes().len()),
            (Class::All, size_of::<All>() + 8),
        ] {
            assert_eq!(class.minimum_length(), len, "{class:?}");
        }
    }

    #[test]
    fn other_classes_are_refused_by_whether_they_exist() {
        assert_eq!(Class::parse(9), Err(Status::NOT_SUPPORTED));
        assert_eq!(Class::parse(30), Err(Status::INVALID_INFO_CLASS));
        assert_eq!(Class::parse(101), Err(Status::INVALID_INFO_CLASS));
    }

    #[test]
    fn a_stream_is_listed_whole_or_not_at_all() {
        let mut sink = Vec::new();
        let mut list = StreamList::new(&mut sink, 79);
        assert_eq!(list.push(&mut sink, "", 4, 8), Ok(true));
        assert_eq!(list.push(&mut sink, "s", 1, 1), Ok(false));
        assert_eq!(sink[..9], [0, 0, 0, 0, 14, 0, 0, 0, 4]);
        assert_eq!(&sink[24..], b":\0:\0$\0D\0A\0T\0A\0");
    }
}
