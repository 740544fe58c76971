// SPDX-License-Identifier: GPL-2.0

//! Plain LZ77 (MS-XCA 2.3, 2.4).

use crate::{
    wire::{narrow, to_usize, Sink},
    Result, Status,
};

/// The number of entries in the hash table that [`compress`] works in.
pub const TABLE_LEN: usize = 1 << TABLE_BITS;
const TABLE_BITS: u32 = 12;
const WINDOW: usize = 8192;
const MIN_MATCH: usize = 3;
/// A length spills over from 3 bits into 4, then 8, and then starts anew in 16 or 32.
const MAX_IN_BITS: u8 = 7;
const MAX_IN_NIBBLE: u8 = 15;
const MALFORMED: Status = Status::INVALID_PARAMETER;

/// The compressed input that is still to be decoded.
struct Reader<'a> {
    input: &'a [u8],
    /// The unused half of a byte of lengths.
    nibble: Option<u8>,
}

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.input.split_first_chunk().ok_or(MALFORMED)?;
        self.input = rest;
        Ok(*bytes)
    }

    fn nibble(&mut self) -> Result<u8> {
        if let Some(nibble) = self.nibble.take() {
            return Ok(nibble);
        }
        let [byte] = self.take()?;
        self.nibble = Some(byte >> 4);
        Ok(byte & 0xf)
    }

    /// The length of a match beyond the minimum.
    fn length(&mut self, bits: u8) -> Result<usize> {
        const SPILLED: u8 = MAX_IN_BITS + MAX_IN_NIBBLE;
        if bits < MAX_IN_BITS {
            return Ok(bits.into());
        }
        if let nibble @ ..MAX_IN_NIBBLE = self.nibble()? {
            return Ok(nibble.saturating_add(bits).into());
        }
        let [byte] = self.take()?;
        if byte != u8::MAX {
            return Ok(usize::from(byte).saturating_add(SPILLED.into()));
        }
        let length = match u16::from_le_bytes(self.take()?) {
            0 => to_usize(u32::from_le_bytes(self.take()?)),
            length => length.into(),
        };
        Some(length)
            .filter(|&length| length >= SPILLED.into())
            .ok_or(MALFORMED)
    }
}

/// Fills all of `output` from all of `input`, or fails.
pub fn decompress(input: &[u8], output: &mut [u8]) -> Result {
    let (mut reader, mut position) = (
        Reader {
            input,
            nibble: None,
        },
        0,
    );
    while !reader.input.is_empty() {
        let flags = u32::from_le_bytes(reader.take()?);
        for bit in (0..u32::BITS).rev() {
            if reader.input.is_empty() {
                break;
            }
            if (flags >> bit) & 1 == 0 {
                [*output.get_mut(position).ok_or(MALFORMED)?] = reader.take()?;
                position = position.saturating_add(1);
                continue;
            }
            let token = reader.take::<2>()?;
            let distance = usize::from(u16::from_le_bytes(token) >> 3).saturating_add(1);
            let length = reader
                .length(token[0] & MAX_IN_BITS)?
                .saturating_add(MIN_MATCH);
            let source = position.checked_sub(distance).ok_or(MALFORMED)?;
            let end = position
                .checked_add(length)
                .filter(|&end| end <= output.len())
                .ok_or(MALFORMED)?;
            // A match may overlap itself, so what is copied at once doubles from `distance` on.
            while position < end {
                let count = position
                    .saturating_sub(source)
                    .min(end.saturating_sub(position));
                output.copy_within(source..source.saturating_add(count), position);
                position = position.saturating_add(count);
            }
        }
    }
    (position == output.len()).then_some(()).ok_or(MALFORMED)
}

/// An encoder of literals and matches, in groups of 32 that share a word of flags.
struct Writer<'a, S> {
    sink: &'a mut S,
    /// Where the flags of the latest items go.
    flags_at: usize,
    /// The group's flags. They start as ones, and each literal clears its bit.
    flags: u32,
    unused_flags: u32,
    /// Where a byte of lengths has its high half free.
    nibble_at: Option<usize>,
}

impl<S: Sink> Writer<'_, S> {
    fn start_group(&mut self) -> Result {
        (self.flags_at, self.flags, self.unused_flags) =
            (self.sink.position(), u32::MAX, u32::BITS);
        self.sink.put(&[0; 4])
    }

    fn end_group(&mut self) -> Result {
        self.sink.patch(self.flags_at, &self.flags.to_le_bytes())
    }

    fn end_item(&mut self, is_literal: bool) -> Result {
        self.unused_flags = self.unused_flags.saturating_sub(1);
        self.flags ^= u32::from(is_literal) << self.unused_flags;
        if self.unused_flags == 0 {
            self.end_group()?;
            self.start_group()?;
        }
        Ok(())
    }

    fn put_nibble(&mut self, nibble: u8) -> Result {
        let Some(at) = self.nibble_at.take() else {
            self.nibble_at = Some(self.sink.position());
            return self.sink.put(&[nibble]);
        };
        *self.sink.written().get_mut(at).ok_or(MALFORMED)? |= nibble << 4;
        Ok(())
    }

    fn put_match(&mut self, distance: usize, length: usize) -> Result {
        let length = length.saturating_sub(MIN_MATCH);
        let mut left = length;
        let mut spill = |most: u8| {
            let part = u8::try_from(left).unwrap_or(most).min(most);
            left = left.saturating_sub(part.into());
            part
        };
        let (bits, nibble, byte) = (spill(MAX_IN_BITS), spill(MAX_IN_NIBBLE), spill(u8::MAX));
        let token = (narrow::<u16, _>(distance.saturating_sub(1))? << 3) | u16::from(bits);
        self.sink.put(&token.to_le_bytes())?;
        if bits == MAX_IN_BITS {
            self.put_nibble(nibble)?;
        }
        if nibble == MAX_IN_NIBBLE {
            self.sink.put(&[byte])?;
        }
        if byte == u8::MAX {
            let short = u16::try_from(length).unwrap_or(0);
            self.sink.put(&short.to_le_bytes())?;
            if short == 0 {
                self.sink.put(&narrow::<u32, _>(length)?.to_le_bytes())?;
            }
        }
        self.end_item(false)
    }
}

/// The distance and length of a match for `rest`, the end of `input`, if `table` knows one.
fn find_match(input: &[u8], rest: &[u8], table: &mut [u32]) -> Option<(usize, usize)> {
    let (&[a, b, c], position) = (rest.first_chunk()?, input.len().saturating_sub(rest.len()));
    let hash =
        u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1) >> (u32::BITS - TABLE_BITS);
    let earlier = to_usize(core::mem::replace(
        table.get_mut(to_usize(hash))?,
        narrow(position).ok()?,
    ));
    let distance = position
        .checked_sub(earlier)
        .filter(|distance| (1..=WINDOW).contains(distance))?;
    let length = input
        .get(earlier..)?
        .iter()
        .zip(rest)
        .take_while(|(old, new)| old == new)
        .count();
    (length >= MIN_MATCH).then_some((distance, length))
}

/// Appends `input` compressed. `table` has [`TABLE_LEN`] entries of any value.
pub fn compress(input: &[u8], table: &mut [u32], sink: &mut impl Sink) -> Result {
    let mut writer = Writer {
        sink,
        flags_at: 0,
        flags: 0,
        unused_flags: 0,
        nibble_at: None,
    };
    writer.start_group()?;
    let mut rest = input;
    while let Some((&literal, tail)) = rest.split_first() {
        rest = match find_match(input, rest, table) {
            Some((distance, length)) => {
                writer.put_match(distance, length)?;
                rest.get(length..).unwrap_or_default()
            }
            None => {
                writer.sink.put(&[literal])?;
                writer.end_item(true)?;
                tail
            }
        };
    }
    writer.end_group()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(input: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        compress(input, &mut [0; TABLE_LEN], &mut output).unwrap();
        output
    }

    fn unpacked(input: &[u8], len: usize) -> Result<Vec<u8>> {
        let mut output = vec![0; len];
        decompress(input, &mut output).map(|()| output)
    }

    /// MS-XCA 3.1.
    #[test]
    fn agrees_with_the_examples() {
        let alphabet = b"abcdefghijklmnopqrstuvwxyz".to_vec();
        for (plain, compressed) in [
            (alphabet.clone(), [&[0x3f, 0, 0, 0], &alphabet[..]].concat()),
            (
                b"abc".repeat(100),
                b"\xff\xff\xff\x1fabc\x17\x00\x0f\xff\x26\x01".to_vec(),
            ),
        ] {
            assert_eq!(packed(&plain), compressed);
            assert_eq!(unpacked(&compressed, plain.len()), Ok(plain));
        }
    }

    #[test]
    fn round_trips_every_form_of_length() {
        let mut random = fastrand::Rng::with_seed(2);
        for len in (0..300).chain(65_530..65_545) {
            let tail = (0..random.usize(..200)).map(|_| random.u8(..3));
            let plain: Vec<u8> = vec![5; len]
                .into_iter()
                .chain(tail)
                .chain(vec![6; len])
                .collect();
            assert_eq!(unpacked(&packed(&plain), plain.len()), Ok(plain));
        }
    }

    #[test]
    fn stays_inside_its_output() {
        let compressed = packed(&b"abc".repeat(100));
        assert!(unpacked(&compressed, 299).is_err() && unpacked(&compressed, 301).is_err());
        assert!(unpacked(&[0xff, 0xff, 0xff, 0xff, 0, 0], 3).is_err());
    }
}
