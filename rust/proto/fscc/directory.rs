// SPDX-License-Identifier: GPL-2.0

//! The information classes of directory listings (MS-FSCC 2.4).

use super::{
    posix::TAIL_LEN, short_name::ShortName, AppleFields, Attributes, Chain, Metadata, Times,
};
use crate::{
    posix,
    wire::{narrow, Sink, Utf16, U32, U64},
    Result, Status,
};

/// A field that a class has between the name's length and the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    /// The size of the extended attributes, or for a reparse point its tag.
    EaSizeOrTag,
    EaSize,
    ReparseTag,
    ShortName,
    Id64,
    Id128,
    Reserved(usize),
    /// Two reserved bytes, in which Macs get the mode.
    Mode,
}

impl Field {
    fn len(self) -> usize {
        match self {
            Self::EaSizeOrTag | Self::EaSize | Self::ReparseTag => 4,
            Self::Id64 => 8,
            Self::Id128 => 16,
            Self::ShortName => 26,
            Self::Reserved(len) => len,
            Self::Mode => 2,
        }
    }
}

wire_struct! {
    /// The times, sizes and attributes that all classes but FileNamesInformation have.
    struct Details {
        times: Times,
        end_of_file: U64,
        allocation_size: U64,
        attributes: U32,
    }
}

/// The layout of the entries of one information class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    has_details: bool,
    is_posix: bool,
    fields: &'static [Field],
}

impl Class {
    /// MS-SMB2 3.3.5.18.
    pub fn parse(class: u8) -> Result<Self> {
        use Field::{EaSize, EaSizeOrTag, Id128, Id64, Mode, ReparseTag, Reserved, ShortName};
        const NAMES: u8 = 12;
        let fields: &[Field] = match class {
            1 | NAMES | posix::CLASS => &[],
            2 => &[EaSizeOrTag],
            3 => &[EaSizeOrTag, ShortName],
            37 => &[EaSizeOrTag, ShortName, Mode, Id64],
            38 => &[EaSizeOrTag, Reserved(4), Id64],
            60 => &[EaSize, ReparseTag, Id128],
            78 => &[EaSize, ReparseTag, Id64],
            79 => &[EaSize, ReparseTag, Id64, ShortName],
            80 => &[EaSize, ReparseTag, Id64, Id128],
            81 => &[EaSize, ReparseTag, Id64, Id128, ShortName],
            _ => return Err(Status::INVALID_INFO_CLASS),
        };
        Ok(Self {
            has_details: class != NAMES,
            is_posix: class == posix::CLASS,
            fields,
        })
    }

    /// Whether entries hold more than a name.
    #[inline]
    pub fn has_details(self) -> bool {
        self.has_details
    }

    #[inline]
    pub fn has_ea_size(self) -> bool {
        !self.fields.is_empty()
    }

    #[inline]
    pub fn has_short_name(self) -> bool {
        self.fields.contains(&Field::ShortName)
    }

    #[inline]
    pub fn is_posix(self) -> bool {
        self.is_posix
    }

    /// Whether it is the class in which Macs get [`AppleFields`].
    #[inline]
    pub fn has_apple_fields(self) -> bool {
        self.fields.contains(&Field::Mode)
    }

    /// The length of an entry without its name.
    fn fixed_length(self) -> usize {
        const NAMES_LENGTH: usize = 12;
        let base = if self.has_details {
            NAMES_LENGTH.saturating_add(size_of::<Details>())
        } else {
            NAMES_LENGTH
        };
        let lengths = self.fields.iter().map(|field| field.len());
        let tail = if self.is_posix { TAIL_LEN } else { 0 };
        lengths.fold(base.saturating_add(tail), usize::saturating_add)
    }
}

/// One file of a listing, with all that any class can say about it.
pub struct Entry<'a> {
    pub name: Utf16<'a>,
    /// The 8.3 name, unless the name is itself short.
    pub short_name: Option<ShortName>,
    pub metadata: Metadata,
    pub ea_size: u32,
    pub apple: Option<AppleFields>,
}

impl Entry<'_> {
    fn put_field(&self, sink: &mut impl Sink, field: Field) -> Result {
        let metadata = &self.metadata;
        let is_reparse_point = metadata.attributes.contains(Attributes::REPARSE_POINT);
        match (field, &self.apple) {
            (Field::EaSizeOrTag, Some(apple)) if !is_reparse_point => {
                return sink.put_value(&U32::new(apple.access.0))
            }
            (Field::ShortName, Some(apple)) => return apple.put_as_short_name(metadata, sink),
            (Field::Mode, Some(_)) => return sink.put(&metadata.inode.mode.to_le_bytes()),
            _ => {}
        }
        match field {
            Field::Mode => sink.put_zeros(2),
            Field::EaSizeOrTag if is_reparse_point => self.put_field(sink, Field::ReparseTag),
            Field::EaSizeOrTag | Field::EaSize => sink.put_value(&U32::new(self.ea_size)),
            Field::ReparseTag => sink.put_value(&U32::new(metadata.reparse_tag)),
            Field::ShortName => sink.put_value(&self.short_name.unwrap_or_default()),
            Field::Id64 => sink.put_value(&U64::new(metadata.id.short())),
            Field::Id128 => sink.put_value(&metadata.id.long()),
            Field::Reserved(len) => sink.put_zeros(len),
        }
    }

    fn put(&self, sink: &mut impl Sink, class: Class) -> Result {
        // NextEntryOffset and FileIndex.
        sink.put(&[0; 8])?;
        if class.has_details {
            sink.put_value(&Details {
                times: self.metadata.times,
                end_of_file: self.metadata.size.into(),
                allocation_size: self.metadata.allocation.into(),
                attributes: self.metadata.wire_attributes(),
            })?;
        }
        if class.is_posix {
            self.metadata.put_posix_tail(sink)?;
        }
        sink.put_value(&U32::new(narrow(size_of_val(self.name.0))?))?;
        for &field in class.fields {
            self.put_field(sink, field)?;
        }
        sink.put_value(self.name.0)
    }
}

/// The output of one QUERY_DIRECTORY.
pub struct Listing {
    class: Class,
    fixed_length: usize,
    chain: Chain,
}

impl Listing {
    pub fn new(sink: &mut impl Sink, class: Class, limit: usize) -> Result<Self> {
        let fixed_length = class.fixed_length();
        if limit < fixed_length {
            return Err(Status::INFO_LENGTH_MISMATCH);
        }
        Ok(Self {
            class,
            fixed_length,
            chain: Chain::new(sink, limit, 8),
        })
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.class
    }

    /// Whether no entry has fitted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.chain.is_empty()
    }

    /// Returns whether the entry fits. A first entry is appended even if it does not, because the
    /// client gets as much of it as there is room for (MS-FSA 2.1.5.6.3).
    pub fn push(&mut self, sink: &mut impl Sink, entry: &Entry<'_>) -> Result<bool> {
        let len = self.fixed_length.saturating_add(size_of_val(entry.name.0));
        let fits = self.chain.link(sink, len)?;
        if fits || self.is_empty() {
            entry.put(sink, self.class)?;
        }
        Ok(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fscc::FileNumber;

    fn list(class: u8, limit: usize, count: usize, attributes: Attributes) -> Result<Vec<u8>> {
        let entry = Entry {
            name: Utf16::new(b"a\0b\0")?,
            short_name: None,
            metadata: Metadata {
                id: FileNumber {
                    inode: 7,
                    volume: 0,
                },
                attributes,
                reparse_tag: 9,
                ..Metadata::default()
            },
            ea_size: 5,
            apple: None,
        };
        let mut sink = Vec::new();
        let mut listing = Listing::new(&mut sink, Class::parse(class)?, limit)?;
        for _ in 0..count {
            listing.push(&mut sink, &entry)?;
        }
        Ok(sink)
    }

    #[test]
    fn the_name_and_id_are_where_each_class_has_them() {
        for (class, name, id) in [
            (1, 64, None),
            (2, 68, None),
            (3, 94, None),
            (12, 12, None),
            (37, 104, Some(96)),
            (38, 80, Some(72)),
            (60, 88, Some(72)),
            (78, 80, Some(72)),
            (79, 106, Some(72)),
            (80, 96, Some(80)),
            (81, 122, Some(80)),
            (100, 124, Some(60)),
        ] {
            let bytes = list(class, name + 4, 2, Attributes::NONE).unwrap();
            assert_eq!(&bytes[name..], b"a\0b\0", "class {class}");
            assert!(id.is_none_or(|id: usize| bytes[id] == 7), "class {class}");
        }
    }

    #[test]
    fn a_reparse_tag_replaces_the_ea_size_only_in_the_older_classes() {
        let at_64 = |class, attributes| list(class, 999, 1, attributes).unwrap()[64];
        assert_eq!(at_64(2, Attributes::NONE), 5);
        assert_eq!(at_64(2, Attributes::REPARSE_POINT), 9);
        assert_eq!(at_64(60, Attributes::REPARSE_POINT), 5);
    }

    #[test]
    fn a_buffer_must_hold_the_fixed_part() {
        assert_eq!(
            list(1, 63, 1, Attributes::NONE),
            Err(Status::INFO_LENGTH_MISMATCH)
        );
        assert_eq!(list(1, 64, 1, Attributes::NONE).unwrap().len(), 68);
    }
}
