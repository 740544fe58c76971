// SPDX-License-Identifier: GPL-2.0

//! Reads and writes lists of netlink attributes.

use netlink_packet_core::{DefaultNla, Emitable, NlasIterator, NLA_F_NESTED, NLA_HEADER_SIZE};
use std::net::IpAddr;

/// A list of attributes that was received.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn all(self, kind: u16) -> impl Iterator<Item = &'a [u8]> {
        let attributes = NlasIterator::new(self.0).map_while(Result::ok);
        attributes.filter(move |a| a.kind() == kind).map(|a| {
            let length = a.length().into();
            &a.into_inner()[NLA_HEADER_SIZE..length]
        })
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    pub fn flag(self, kind: u16) -> bool {
        self.bytes(kind).is_some()
    }

    pub fn numbers(self, kind: u16) -> impl Iterator<Item = u64> + 'a {
        self.all(kind).filter_map(|bytes| match *bytes {
            [a, b] => Some(u16::from_ne_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            _ => bytes.try_into().ok().map(u64::from_ne_bytes),
        })
    }

    pub fn number<T: TryFrom<u64>>(self, kind: u16) -> Option<T> {
        self.numbers(kind).next()?.try_into().ok()
    }

    /// Zero if absent.
    pub fn count<T: TryFrom<u64> + Default>(self, kind: u16) -> T {
        self.number(kind).unwrap_or_default()
    }

    /// Empty if absent.
    pub fn text(self, kind: u16) -> String {
        let bytes = self.bytes(kind).unwrap_or_default();
        String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned()
    }

    pub fn address(self, kind: u16) -> Option<IpAddr> {
        let bytes = self.bytes(kind)?;
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
        Some(address.ok()?.to_canonical())
    }

    pub fn nest(self, kind: u16) -> Self {
        Self(self.bytes(kind).unwrap_or_default())
    }

    pub fn nests(self, kind: u16) -> impl Iterator<Item = Self> {
        self.all(kind).map(Self)
    }
}

/// A list of attributes to send.
#[derive(Clone, Default)]
pub struct Builder {
    bytes: Vec<u8>,
    overflowed: bool,
}

impl Builder {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        if value.len() + NLA_HEADER_SIZE > u16::MAX.into() {
            self.overflowed = true;
            return self;
        }
        let attribute = DefaultNla::new(kind, value.to_vec());
        let start = self.bytes.len();
        self.bytes.resize(start + attribute.buffer_len(), 0);
        attribute.emit(&mut self.bytes[start..]);
        self
    }

    pub fn flag(self, kind: u16, set: bool) -> Self {
        self.each(set.then_some(()), |this, ()| this.bytes(kind, &[]))
    }

    pub fn u16(self, kind: u16, value: u16) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn u32(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn uint(self, kind: u16, value: u64) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nest(mut self, kind: u16, inner: Self) -> Self {
        self.overflowed |= inner.overflowed;
        self.bytes(kind | NLA_F_NESTED, &inner.bytes)
    }

    pub fn each<T>(
        self,
        items: impl IntoIterator<Item = T>,
        add: impl Fn(Self, T) -> Self,
    ) -> Self {
        items.into_iter().fold(self, add)
    }

    pub fn append(mut self, other: Self) -> Self {
        self.overflowed |= other.overflowed;
        self.bytes.extend(other.bytes);
        self
    }

    /// None if a value was too long for an attribute.
    pub fn encoded(&self) -> Option<&[u8]> {
        (!self.overflowed).then_some(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_wrote() {
        let inner = Builder::default().text(1, "é").u16(2, 445);
        let outer = Builder::default().nest(3, inner).uint(4, 1 << 40);
        let bytes = outer.encoded().unwrap();
        assert_eq!(bytes[2..4], (3 | NLA_F_NESTED).to_ne_bytes());
        let read = Attributes(bytes);
        assert_eq!(read.nest(3).text(1), "é");
        assert_eq!(read.nest(3).number(2), Some(445u16));
        assert_eq!(read.number(4), Some(1u64 << 40));
    }

    #[test]
    fn an_overlong_value_spoils_the_whole() {
        let inner = Builder::default().bytes(1, &[0; 65532]);
        assert!(Builder::default().nest(1, inner).encoded().is_none());
    }
}
