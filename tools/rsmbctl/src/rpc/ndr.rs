// SPDX-License-Identifier: GPL-2.0

//! The part of the NDR transfer syntax (C706 chapter 14) that our interfaces need: 32-bit,
//! little-endian, with unique pointers and nothing aligned beyond 4 bytes.

use crate::{
    sid::{self, Sid},
    text,
};

pub const HANDLE_SIZE: usize = 20;

/// A value to send.
#[derive(Clone)]
pub enum Ndr {
    Short(u16),
    Long(u32),
    Bytes(Vec<u8>),
    Null,
    Pointer(Box<Ndr>),
    Struct(Vec<Ndr>),
}

impl Ndr {
    pub fn pointer(self) -> Self {
        Self::Pointer(self.into())
    }

    pub fn size(count: usize) -> Self {
        Self::Long(count as u32)
    }

    /// A count, and a pointer to that many items.
    pub fn counted(items: Vec<Self>) -> Self {
        let count = Self::size(items.len());
        let array = if items.is_empty() {
            Self::Null
        } else {
            Self::Struct(vec![count.clone(), Self::Struct(items)]).pointer()
        };
        Self::Struct(vec![count, array])
    }

    /// A length, and a pointer to that many bytes.
    pub fn buffer(bytes: Vec<u8>) -> Self {
        let length = Self::size(bytes.len());
        let array = Self::Struct(vec![length.clone(), Self::Bytes(bytes)]);
        Self::Struct(vec![length, array.pointer()])
    }

    fn characters(bytes: Vec<u8>) -> Self {
        let count = Self::size(bytes.len() / 2);
        Self::Struct(vec![
            count.clone(),
            Self::Long(0),
            count,
            Self::Bytes(bytes),
        ])
        .pointer()
    }

    /// `[string] wchar_t *`
    pub fn string(text: &str) -> Self {
        Self::characters(text::to_utf16(&format!("{text}\0")))
    }

    /// RPC_UNICODE_STRING
    pub fn unicode(text: &str) -> Self {
        let mut bytes = text::to_utf16(text);
        bytes.truncate(0xfffe);
        let length = Self::Short(bytes.len() as u16);
        Self::Struct(vec![length.clone(), length, Self::characters(bytes)])
    }

    /// PRPC_SID
    pub fn sid(sid: &Sid) -> Self {
        Self::Struct(vec![
            Self::size(sid.sub_authorities().len()),
            Self::Bytes(sid::to_bytes(sid)),
        ])
        .pointer()
    }

    pub fn encode(parameters: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        parameters
            .iter()
            .for_each(|parameter| parameter.write(&mut bytes));
        bytes
    }

    /// What embedded pointers point to comes after the outermost structure.
    fn write(&self, out: &mut Vec<u8>) {
        let mut referents = Vec::new();
        self.write_flat(out, &mut referents);
        referents.iter().for_each(|referent| referent.write(out));
    }

    fn write_flat<'a>(&'a self, out: &mut Vec<u8>, referents: &mut Vec<&'a Self>) {
        let alignment = match self {
            Self::Bytes(_) => 1,
            Self::Short(_) => 2,
            _ => 4,
        };
        out.resize(out.len().next_multiple_of(alignment), 0);
        match self {
            Self::Short(value) => out.extend(value.to_le_bytes()),
            Self::Long(value) => out.extend(value.to_le_bytes()),
            Self::Bytes(bytes) => out.extend(bytes),
            Self::Null => out.extend([0; 4]),
            Self::Pointer(referent) => {
                // Any value but zero would do; the position makes it unique.
                out.extend((0x2_0000 + out.len() as u32).to_le_bytes());
                referents.push(referent);
            }
            Self::Struct(fields) => fields
                .iter()
                .for_each(|field| field.write_flat(out, referents)),
        }
    }
}

/// Decodes a request. Every method returns None if the data ends early or makes no sense.
pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        let bytes = self.bytes.get(self.position..)?.get(..length)?;
        self.position += length;
        Some(bytes)
    }

    pub fn rest(self) -> &'a [u8] {
        self.bytes.get(self.position..).unwrap_or_default()
    }

    fn aligned<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.position = self.position.next_multiple_of(N);
        self.bytes(N)?.try_into().ok()
    }

    pub fn short(&mut self) -> Option<u16> {
        self.aligned().map(u16::from_le_bytes)
    }

    pub fn long(&mut self) -> Option<u32> {
        self.aligned().map(u32::from_le_bytes)
    }

    /// Whether a pointer has a referent.
    pub fn pointer(&mut self) -> Option<bool> {
        Some(self.long()? != 0)
    }

    /// A pointer whose referent follows at once. The inner None is the null pointer.
    pub fn unique<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        let present = self.pointer()?;
        self.referent(present, read)
    }

    pub fn referent<T>(
        &mut self,
        present: bool,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if present {
            read(self).map(Some)
        } else {
            Some(None)
        }
    }

    /// The bounds of a conformant varying array; returns how many items follow.
    pub fn varying(&mut self) -> Option<u32> {
        let (maximum, offset, actual) = (self.long()?, self.long()?, self.long()?);
        (offset == 0 && actual <= maximum).then_some(actual)
    }

    pub fn string(&mut self) -> Option<String> {
        let length = (self.varying()? as usize).checked_mul(2)?;
        Some(
            text::from_utf16(self.bytes(length)?)
                .trim_end_matches('\0')
                .into(),
        )
    }

    /// An array of RPC_UNICODE_STRING.
    pub fn unicode_strings(&mut self, count: u32) -> Option<Vec<String>> {
        let present: Option<Vec<_>> = (0..count)
            .map(|_| self.long().and(self.pointer()))
            .collect();
        let read = |present| Some(self.referent(present, Self::string)?.unwrap_or_default());
        present?.into_iter().map(read).collect()
    }

    pub fn sid(&mut self) -> Option<Sid> {
        let count = usize::from(u8::try_from(self.long()?).ok()?);
        sid::from_bytes(self.bytes(8 + 4 * count)?)
    }

    pub fn handle(&mut self) -> Option<&'a [u8]> {
        self.bytes(HANDLE_SIZE)
    }
}
