// SPDX-License-Identifier: GPL-2.0

//! Offloaded copy: its two controls and their tokens (MS-FSCC 2.1.11 and 2.3.41 to 2.3.44).

use super::sectors::Device;
use crate::{
    wire::{narrow, view, Wire, U32, U64},
    Result, Status,
};
use core::ops::Range;

/// Token types, which are big-endian. Ours is one of those left to vendors.
const ZERO_TOKEN: [u8; 4] = 0xffff_0001_u32.to_be_bytes();
const OWN_TOKEN: [u8; 4] = *b"rsmb";
const TOKEN_ID_LENGTH: [u8; 2] = 504_u16.to_be_bytes();
const ALL_ZERO_BEYOND: u32 = 0x1;

const DEFAULT_LIFETIME_MS: u32 = 30_000;
const MAX_LIFETIME_MS: u32 = 60_000;

wire_struct! {
    /// What a token of ours holds: the open that it was read from, and random bytes.
    pub struct TokenId {
        pub open: U64,
        pub secret: [u8; 32],
    }

    /// STORAGE_OFFLOAD_TOKEN.
    pub struct Token {
        kind: [u8; 4],
        reserved: [u8; 2],
        id_length: [u8; 2],
        id: TokenId,
        unused: [[u8; 16]; 29],
    }

    /// FSCTL_OFFLOAD_READ_INPUT.
    struct ReadInput {
        size: U32,
        flags: U32,
        lifetime_ms: U32,
        reserved: U32,
        offset: U64,
        length: U64,
    }

    /// FSCTL_OFFLOAD_READ_OUTPUT.
    pub struct ReadOutput {
        size: U32,
        flags: U32,
        length: U64,
        token: Token,
    }

    /// FSCTL_OFFLOAD_WRITE_INPUT.
    struct WriteInput {
        size: U32,
        flags: U32,
        offset: U64,
        length: U64,
        token_offset: U64,
        token: Token,
    }

    /// FSCTL_OFFLOAD_WRITE_OUTPUT.
    pub struct WriteOutput {
        size: U32,
        flags: U32,
        length: U64,
    }
}

fn size_field<T>() -> U32 {
    U32::new(narrow(size_of::<T>()).unwrap_or(0))
}

/// Views an input that begins with its size, if there is `room` for the output `O`.
fn parse<I: Wire, O>(input: &[u8], room: usize) -> Result<&I> {
    let parsed = view::<I>(input).ok().filter(|_| room >= size_of::<O>());
    let parsed = parsed.ok_or(Status::BUFFER_TOO_SMALL)?;
    if *view::<U32>(input)? != size_field::<I>() {
        return Err(Status::INVALID_PARAMETER);
    }
    Ok(parsed)
}

fn sectors(offset: U64, length: U64, device: &Device) -> Result<Range<u64>> {
    let (offset, length) = (offset.get(), length.get());
    let end = offset.checked_add(length);
    let end = end.filter(|_| device.is_aligned(offset) && device.is_aligned(length));
    Ok(offset..end.ok_or(Status::INVALID_PARAMETER)?)
}

/// A request for a token.
#[derive(Debug, PartialEq, Eq)]
pub struct Read {
    pub range: Range<u64>,
    pub lifetime_ms: u32,
}

impl Read {
    /// MS-FSA 2.1.5.10.20, up to where it looks at the file.
    pub fn parse(input: &[u8], room: usize, device: &Device) -> Result<Self> {
        let input = parse::<ReadInput, ReadOutput>(input, room)?;
        Ok(Self {
            range: sectors(input.offset, input.length, device)?,
            lifetime_ms: match input.lifetime_ms.get() {
                0 => DEFAULT_LIFETIME_MS,
                wish => wish.min(MAX_LIFETIME_MS),
            },
        })
    }
}

impl ReadOutput {
    /// A token for `length` bytes. If it `ends_file`, the rest of what was asked for is zeros.
    pub fn new(id: TokenId, length: u64, ends_file: bool) -> Self {
        Self {
            size: size_field::<Self>(),
            flags: U32::new(if ends_file { ALL_ZERO_BEYOND } else { 0 }),
            length: length.into(),
            token: Token {
                kind: OWN_TOKEN,
                id_length: TOKEN_ID_LENGTH,
                id,
                ..Token::default()
            },
        }
    }
}

/// What a token stands for.
#[derive(Debug, PartialEq, Eq)]
pub enum Source {
    Zeros,
    /// The data of a token of ours, from `offset` on.
    Token {
        id: TokenId,
        offset: u64,
    },
    /// Another server or a storage array made it.
    Foreign,
}

/// A request to write what a token stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Write {
    pub range: Range<u64>,
    pub source: Source,
}

impl Write {
    /// MS-FSA 2.1.5.10.21, up to where it looks at the file.
    pub fn parse(input: &[u8], room: usize, device: &Device) -> Result<Self> {
        let input = parse::<WriteInput, WriteOutput>(input, room)?;
        let (range, offset) = (
            sectors(input.offset, input.length, device)?,
            input.token_offset.get(),
        );
        if !device.is_aligned(offset) || i64::try_from(range.end).is_err() {
            return Err(Status::INVALID_PARAMETER);
        }
        let source = match input.token.kind {
            ZERO_TOKEN => Source::Zeros,
            OWN_TOKEN => Source::Token {
                id: input.token.id,
                offset,
            },
            _ => Source::Foreign,
        };
        Ok(Self { range, source })
    }
}

impl WriteOutput {
    pub fn new(length: u64) -> Self {
        Self {
            size: size_field::<Self>(),
            flags: U32::ZERO,
            length: length.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    #[test]
    fn the_structures_have_the_sizes_of_the_specification() {
        assert_eq!(size_of::<Token>(), 512);
        assert_eq!([size_of::<ReadInput>(), size_of::<ReadOutput>()], [32, 528]);
        assert_eq!(
            [size_of::<WriteInput>(), size_of::<WriteOutput>()],
            [544, 16]
        );
    }

    #[test]
    fn no_token_lives_longer_than_a_minute() {
        for (wish, granted) in [(0, 30_000), (5, 5), (u32::MAX, 60_000)] {
            let input = ReadInput {
                size: 32.into(),
                lifetime_ms: wish.into(),
                ..ReadInput::default()
            };
            let read = Read::parse(input.as_bytes(), 528, &Device::default());
            assert_eq!(read.unwrap().lifetime_ms, granted);
        }
    }
}
