// SPDX-License-Identifier: GPL-2.0

//! AppleDouble files (RFC 1740), which hold a file's resource fork beside it as `._NAME`.

use super::finder::{self, FinderInfo};
use crate::{
    wire::{self, narrow, to_usize, Sink},
    Result,
};
use zerocopy::byteorder::big_endian::{U16, U32};

pub const PREFIX: &[u8] = b"._";
/// The length of what [`Sidecar::put`] appends.
pub const HEADER_LEN: usize = 50;
pub(super) const FINDER_INFO: u32 = 9;
const FORK: u32 = 2;
const MAGIC: [u8; 8] = [0, 5, 0x16, 7, 0, 2, 0, 0];
const OWN_FILLER: [u8; 16] = *b"Netatalk        ";
const MAC_FILLER: [u8; 16] = *b"Mac OS X        ";

wire_struct! {
    /// The start of an AppleDouble file, which `count` entries follow.
    struct Header {
        magic: [u8; 8],
        filler: [u8; 16],
        count: U16,
    }

    /// The place of one part of the file.
    pub(super) struct Entry {
        id: U32,
        pub(super) offset: U32,
        length: U32,
    }

    /// The header of the xattrs that macOS puts after the Finder info.
    struct AttributesHeader {
        padding: [u8; 2],
        magic: [u8; 4],
        unused: [u8; 30],
        count: U16,
    }

    /// The place of one xattr's value, which its name follows.
    struct AttributeEntry {
        offset: U32,
        length: U32,
        flags: U16,
        name_length: u8,
    }
}

pub(super) fn find(bytes: &[u8], id: u32) -> Option<&Entry> {
    let (header, rest) = wire::split::<Header>(bytes)
        .ok()
        .filter(|(header, _)| header.magic == MAGIC)?;
    let (entries, _) = wire::array::<Entry>(rest, header.count.get().into()).ok()?;
    entries.iter().find(|entry| entry.id == id)
}

/// Each entry is an id, an offset and a length.
pub(super) fn put_header(is_foreign: bool, entries: &[[u32; 3]], sink: &mut impl Sink) -> Result {
    sink.put_value(&Header {
        magic: MAGIC,
        filler: if is_foreign { MAC_FILLER } else { OWN_FILLER },
        count: U16::new(narrow(entries.len())?),
    })?;
    entries
        .iter()
        .try_for_each(|entry| sink.put_value(&entry.map(U32::new)))
}

/// The layout of a file with Finder info and then a fork, as Samba and macOS write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sidecar {
    pub fork_offset: u32,
    pub fork_len: u32,
    /// Written by a Mac that had no streams, so it has the Finder info and xattrs too.
    pub is_foreign: bool,
}

impl Sidecar {
    pub const EMPTY: Self = Self {
        fork_offset: (HEADER_LEN + finder::LEN) as u32,
        fork_len: 0,
        is_foreign: false,
    };

    pub fn parse(header: &[u8]) -> Option<Self> {
        let header = header.get(..HEADER_LEN)?;
        let (info, fork) = (find(header, FINDER_INFO)?, find(header, FORK)?);
        let is_usual =
            to_usize(info.offset) == HEADER_LEN && fork.offset >= Self::EMPTY.fork_offset;
        is_usual.then_some(Self {
            fork_offset: fork.offset.get(),
            fork_len: fork.length.get(),
            is_foreign: wire::view::<Header>(header).ok()?.filler == MAC_FILLER,
        })
    }

    pub fn put(&self, sink: &mut impl Sink) -> Result {
        let start = narrow(HEADER_LEN)?;
        let end = if self.is_foreign {
            self.fork_offset
        } else {
            Self::EMPTY.fork_offset
        };
        let info = [FINDER_INFO, start, end.saturating_sub(start)];
        put_header(
            self.is_foreign,
            &[info, [FORK, self.fork_offset, self.fork_len]],
            sink,
        )
    }

    /// Whether the fork, which starts with `start`, is the one that macOS writes for none.
    pub fn is_placeholder(&self, start: &[u8]) -> bool {
        let text = start.get(16..).unwrap_or_default();
        self.fork_len == 286 && text.starts_with(b"This resource fork intentionally left blank")
    }
}

/// The Finder info of a sidecar that starts with `bytes`.
pub fn finder_info(bytes: &[u8]) -> FinderInfo {
    FinderInfo::from_prefix(bytes.get(HEADER_LEN..).unwrap_or_default())
}

/// Visits the name and value of each xattr in `bytes`, all that a sidecar has before its fork.
pub fn attributes<E: From<crate::Status>>(
    bytes: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]) -> core::result::Result<(), E>,
) -> core::result::Result<(), E> {
    let rest = bytes.get(HEADER_LEN + finder::LEN..).unwrap_or_default();
    let Some((header, mut rest)) = wire::split::<AttributesHeader>(rest)
        .ok()
        .filter(|(it, _)| it.magic == *b"ATTR")
    else {
        return Ok(());
    };
    for _ in 0..header.count.get() {
        let (entry, tail) = wire::split::<AttributeEntry>(rest)?;
        let name = wire::field(tail, 0u32, entry.name_length)?;
        visit(
            name.strip_suffix(&[0]).unwrap_or(name),
            wire::field(bytes, entry.offset, entry.length)?,
        )?;
        let len = size_of::<AttributeEntry>().saturating_add(name.len());
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_its_header_and_refuses_a_fork_inside_it() {
        for (fork_offset, is_valid) in [(82, true), (3810, true), (81, false)] {
            let (sidecar, mut bytes) = (
                Sidecar {
                    fork_offset,
                    fork_len: 7,
                    is_foreign: false,
                },
                Vec::new(),
            );
            sidecar.put(&mut bytes).unwrap();
            assert_eq!(Sidecar::parse(&bytes), is_valid.then_some(sidecar));
        }
    }

    #[test]
    fn lists_the_attributes_and_refuses_one_outside() {
        let entry = |offset: u8, name: &[u8]| {
            [&[0, 0, 0, offset, 0, 0, 0, 2, 0, 0, name.len() as u8], name].concat()
        };
        let list = |second| {
            let header = [&[0; 84][..], b"ATTR", &[0; 31], &[2]].concat();
            let bytes = [
                header,
                entry(84, b"ab\0"),
                vec![0; 2],
                entry(second, b"c\0"),
            ]
            .concat();
            let mut found = Vec::new();
            attributes::<crate::Status>(&bytes, |name, value| {
                found.push([name, value].concat());
                Ok(())
            })
            .map(|()| found)
        };
        assert_eq!(list(86), Ok(vec![b"abAT".to_vec(), b"cTR".to_vec()]));
        assert!(list(255).is_err());
    }
}
