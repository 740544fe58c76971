// SPDX-License-Identifier: GPL-2.0

//! Lists of extended attributes (MS-FSCC 2.4.16).

use super::Chain;
use crate::{
    wire::{narrow, split, to_usize, Sink, U16, U32},
    Result, Status,
};

/// The most that the extended attributes of one file may hold (MS-FSA 2.1.5.15.6).
pub const MAX_TOTAL_SIZE: usize = 0xffff - 4;

/// The most entries in one request, since each costs a search of the file's attributes.
const MAX_ENTRIES: usize = 256;

const NEED_EA: u8 = 0x80;

wire_struct! {
    /// FILE_FULL_EA_INFORMATION, between NextEntryOffset and the name.
    struct FullHeader {
        flags: u8,
        name_length: u8,
        value_length: U16,
    }
}

pub fn is_valid_name(name: &[u8]) -> bool {
    let is_allowed =
        |byte: &u8| (b' '..0x80).contains(byte) && !br#"\/:*?"<>|,+=[];"#.contains(byte);
    (1..255).contains(&name.len()) && name.iter().all(is_allowed)
}

/// What one attribute adds to the size that Windows counts: its header, name, NUL and value.
#[inline]
pub fn packed_size(name: &[u8], value_length: usize) -> usize {
    const OVERHEAD: usize = size_of::<FullHeader>() + 1;
    name.len()
        .saturating_add(value_length)
        .saturating_add(OVERHEAD)
}

/// The EaSize of a file whose packed sizes add up to `total` (MS-FSA 2.1.5.12.10).
#[inline]
pub fn reported_size(total: usize) -> u32 {
    match total {
        0 => 0,
        total => u32::try_from(total.saturating_add(4)).unwrap_or(u32::MAX),
    }
}

/// Each entry of a list, from after its NextEntryOffset to the next entry.
fn entries(list: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    let mut rest = Some(list);
    (0..=MAX_ENTRIES).map_while(move |count| {
        let list = rest.take()?;
        if count == MAX_ENTRIES {
            return Some(Err(Status::EA_TOO_LARGE));
        }
        let Some((entry, next)) = first_entry(list) else {
            return Some(Err(Status::EA_LIST_INCONSISTENT));
        };
        rest = next;
        Some(Ok(entry))
    })
}

fn first_entry(list: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let (next, body) = split::<U32>(list).ok()?;
    match to_usize(*next) {
        0 => Some((body, None)),
        next if next % 4 == 0 => {
            let (entry, rest) = body.split_at_checked(next.checked_sub(4)?)?;
            Some((entry, Some(rest)))
        }
        _ => None,
    }
}

/// Splits a name of `len` bytes and its NUL from what follows.
fn split_name(bytes: &[u8], len: u8) -> Result<(&[u8], &[u8])> {
    match bytes.split_at_checked(len.into()) {
        Some((name, [0, rest @ ..])) if is_valid_name(name) => Ok((name, rest)),
        Some((_, [0, ..])) => Err(Status::INVALID_EA_NAME),
        _ => Err(Status::EA_LIST_INCONSISTENT),
    }
}

/// One extended attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute<'a> {
    pub name: &'a [u8],
    /// Empty for an attribute that does not exist, or is to be removed.
    pub value: &'a [u8],
}

impl<'a> Attribute<'a> {
    fn parse(entry: &'a [u8]) -> Result<Self> {
        let (header, rest) = split::<FullHeader>(entry).or(Err(Status::EA_LIST_INCONSISTENT))?;
        let (name, rest) = split_name(rest, header.name_length)?;
        let value = rest.get(..usize::from(header.value_length));
        let value = value.ok_or(Status::EA_LIST_INCONSISTENT)?;
        match header.flags {
            0 | NEED_EA => Ok(Self { name, value }),
            _ => Err(Status::INVALID_EA_NAME),
        }
    }
}

/// A list of FILE_FULL_EA_INFORMATION that is known to be well-formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a>(&'a [u8]);

impl<'a> List<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        entries(bytes).try_for_each(|entry| Attribute::parse(entry?).map(drop))?;
        Ok(Self(bytes))
    }

    pub fn attributes(self) -> impl Iterator<Item = Attribute<'a>> {
        entries(self.0).flat_map(|entry| Attribute::parse(entry?))
    }
}

/// The names in a list of FILE_GET_EA_INFORMATION.
pub fn requested_names(list: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    entries(list).map(|entry| {
        let (len, rest) = entry?.split_first().ok_or(Status::EA_LIST_INCONSISTENT)?;
        Ok(split_name(rest, *len)?.0)
    })
}

/// The output of a query.
pub struct Output(Chain);

impl Output {
    pub fn new(sink: &mut impl Sink, limit: usize) -> Self {
        Self(Chain::new(sink, limit, 4))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends an attribute unless it does not fit.
    pub fn push(&mut self, sink: &mut impl Sink, attribute: Attribute<'_>) -> Result<bool> {
        let Attribute { name, value } = attribute;
        let header = FullHeader {
            flags: 0,
            name_length: narrow(name.len())?,
            value_length: U16::new(narrow(value.len()).or(Err(Status::EA_TOO_LARGE))?),
        };
        let len = packed_size(name, value.len()).saturating_add(size_of::<U32>());
        if !self.0.link(sink, len)? {
            return Ok(false);
        }
        sink.put_zeros(size_of::<U32>())?;
        sink.put_value(&header)?;
        sink.put(name)?;
        sink.put(&[0])?;
        sink.put(value)?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: &[u8] = b"\x10\0\0\0\0\x02\x03\0ab\0xyz\0\0\0\0\0\0\0\x01\0\0c\0";

    #[test]
    fn a_list_is_written_as_it_is_read() {
        let mut sink = Vec::new();
        let mut output = Output::new(&mut sink, TWO.len());
        for attribute in List::parse(TWO).unwrap().attributes() {
            assert_eq!(output.push(&mut sink, attribute), Ok(true));
        }
        assert_eq!(sink, TWO);
    }

    #[test]
    fn a_damaged_list_is_refused_whole() {
        for len in 0..TWO.len() {
            assert_eq!(List::parse(&TWO[..len]), Err(Status::EA_LIST_INCONSISTENT));
        }
        for (at, byte, status) in [
            (0, 15, Status::EA_LIST_INCONSISTENT),
            (0, 12, Status::EA_LIST_INCONSISTENT),
            (10, 1, Status::EA_LIST_INCONSISTENT),
            (4, 1, Status::INVALID_EA_NAME),
            (24, b':', Status::INVALID_EA_NAME),
        ] {
            let mut list = TWO.to_vec();
            list[at] = byte;
            assert_eq!(List::parse(&list), Err(status), "byte {at}");
        }
    }

    #[test]
    fn the_number_of_entries_is_bounded() {
        let list = |count: usize| [&TWO[..16].repeat(count - 1), &TWO[16..]].concat();
        assert!(List::parse(&list(MAX_ENTRIES)).is_ok());
        assert_eq!(
            List::parse(&list(MAX_ENTRIES + 1)),
            Err(Status::EA_TOO_LARGE)
        );
    }

    #[test]
    fn requested_names_end_at_the_first_fault() {
        let names: Vec<_> = requested_names(b"\x08\0\0\0\x02ab\0\0\0").collect();
        assert_eq!(names, [Ok(&b"ab"[..]), Err(Status::EA_LIST_INCONSISTENT)]);
    }
}
