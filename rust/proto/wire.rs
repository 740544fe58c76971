// SPDX-License-Identifier: GPL-2.0

//! Reading and writing bytes without a way to panic.

use crate::{Result, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use zerocopy::byteorder::little_endian::{I32, I64, U16, U32, U64};

/// A type that can be viewed in a message at any alignment.
pub trait Wire: FromBytes + Immutable + KnownLayout + Unaligned + Sized {}
impl<T: FromBytes + Immutable + KnownLayout + Unaligned> Wire for T {}

/// Widens a length from the wire.
#[inline]
pub fn to_usize(value: impl Into<u32>) -> usize {
    usize::try_from(value.into()).unwrap_or(usize::MAX)
}

/// Widens a length in memory.
#[inline]
pub fn to_u64(value: usize) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}

/// Narrows a number to its field.
#[inline]
pub fn narrow<T: TryFrom<U>, U>(value: U) -> Result<T> {
    T::try_from(value).map_err(|_| Status::INVALID_PARAMETER)
}

/// Views the start of `bytes` as a `T`, and returns what follows.
#[inline]
pub fn split<T: Wire>(bytes: &[u8]) -> Result<(&T, &[u8])> {
    T::ref_from_prefix(bytes).map_err(|_| Status::INVALID_PARAMETER)
}

/// Views the start of `bytes` as a `T`.
#[inline]
pub fn view<T: Wire>(bytes: &[u8]) -> Result<&T> {
    Ok(split(bytes)?.0)
}

/// Views the start of `bytes` as `count` elements, and returns what follows.
#[inline]
pub fn array<T: Wire>(bytes: &[u8], count: usize) -> Result<(&[T], &[u8])> {
    <[T]>::ref_from_prefix_with_elems(bytes, count).map_err(|_| Status::INVALID_PARAMETER)
}

/// The bytes that an offset and a length describe. An empty field may have any offset.
#[inline]
pub fn field(bytes: &[u8], offset: impl Into<u32>, len: impl Into<u32>) -> Result<&[u8]> {
    match to_usize(len) {
        0 => Ok(&[]),
        len => bytes
            .get(to_usize(offset)..)
            .and_then(|rest| rest.get(..len))
            .ok_or(Status::INVALID_PARAMETER),
    }
}

/// UTF-16LE text from the wire, which may hold unpaired surrogates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Utf16<'a>(pub &'a [U16]);

impl<'a> Utf16<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let units = <[U16]>::ref_from_bytes(bytes);
        units.map(Self).map_err(|_| Status::INVALID_PARAMETER)
    }

    #[inline]
    pub fn units(self) -> impl DoubleEndedIterator<Item = u16> + ExactSizeIterator + Clone + 'a {
        self.0.iter().map(|unit| unit.get())
    }

    /// Appends the text as UTF-8.
    pub fn put_utf8(self, sink: &mut impl Sink) -> Result {
        char::decode_utf16(self.units()).try_for_each(|decoded| {
            let character = decoded.map_err(|_| Status::OBJECT_NAME_INVALID)?;
            sink.put(character.encode_utf8(&mut [0; 4]).as_bytes())
        })
    }
}

/// A buffer that encoders append to. It has no way to skip bytes, so padding is always zeroed.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]) -> Result;

    /// All that was appended.
    fn written(&mut self) -> &mut [u8];

    #[inline]
    fn position(&mut self) -> usize {
        self.written().len()
    }

    #[inline]
    fn put_value<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> Result {
        self.put(value.as_bytes())
    }

    fn put_zeros(&mut self, mut count: usize) -> Result {
        const ZEROS: [u8; 64] = [0; 64];
        while count != 0 {
            let zeros = ZEROS.get(..count).unwrap_or(&ZEROS);
            self.put(zeros)?;
            count = count.saturating_sub(zeros.len());
        }
        Ok(())
    }

    /// Pads until the position is a multiple of `alignment`.
    fn align(&mut self, alignment: usize) -> Result {
        let position = self.position();
        let aligned = position.checked_next_multiple_of(alignment);
        self.put_zeros(aligned.unwrap_or(position).saturating_sub(position))
    }

    fn put_utf16(&mut self, text: &str) -> Result {
        text.encode_utf16()
            .try_for_each(|unit| self.put(&unit.to_le_bytes()))
    }

    /// Overwrites what was appended at `position`, such as a length that is known only later.
    #[inline]
    fn patch<T: IntoBytes + Immutable + ?Sized>(&mut self, position: usize, value: &T) -> Result {
        let target = self.written().get_mut(position..);
        target
            .and_then(|target| value.write_to_prefix(target).ok())
            .ok_or(Status::INTERNAL_ERROR)
    }
}

/// Appends the 32-bit length of what `put` appends, and then that (MS-FSCC 2.1.7).
pub fn put_counted<S: Sink, E: From<Status>>(
    sink: &mut S,
    put: impl FnOnce(&mut S) -> core::result::Result<(), E>,
) -> core::result::Result<(), E> {
    let field = sink.position();
    sink.put_zeros(4)?;
    let start = sink.position();
    put(sink)?;
    let len = narrow(sink.position().saturating_sub(start))?;
    Ok(sink.patch(field, &U32::new(len))?)
}

/// A sink of fixed size. It refuses what does not fit with `BUFFER_TOO_SMALL`.
pub struct SliceSink<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl<'a> SliceSink<'a> {
    #[inline]
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0 }
    }

    #[inline]
    pub fn finish(self) -> &'a [u8] {
        self.bytes.get(..self.len).unwrap_or(&[])
    }
}

impl Sink for SliceSink<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> Result {
        let free = self.bytes.get_mut(self.len..);
        free.and_then(|free| bytes.write_to_prefix(free).ok())
            .ok_or(Status::BUFFER_TOO_SMALL)?;
        self.len = self.len.saturating_add(bytes.len());
        Ok(())
    }

    #[inline]
    fn written(&mut self) -> &mut [u8] {
        self.bytes.get_mut(..self.len).unwrap_or(&mut [])
    }
}

#[cfg(test)]
impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) -> Result {
        self.extend_from_slice(bytes);
        Ok(())
    }

    fn written(&mut self) -> &mut [u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_stay_inside_their_message() {
        let bytes = [1, 2, 3, 4];
        assert_eq!(field(&bytes, 1u32, 3u32), Ok(&bytes[1..]));
        assert_eq!(field(&bytes, u32::MAX, 0u32), Ok(&[][..]));
        assert!(field(&bytes, 2u32, 3u32).is_err());
        assert!(field(&bytes, u32::MAX, u32::MAX).is_err());
    }

    #[test]
    fn padding_is_zeroed_in_a_dirty_buffer() {
        let mut storage = [0xff; 8];
        let mut sink = SliceSink::new(&mut storage);
        sink.put(&[7]).unwrap();
        sink.align(4).unwrap();
        assert_eq!(sink.put(&[0; 5]), Err(Status::BUFFER_TOO_SMALL));
        assert_eq!(sink.patch(3, &[1u8, 1]), Err(Status::INTERNAL_ERROR));
        assert_eq!(sink.finish(), [7, 0, 0, 0]);
    }
}
