// SPDX-License-Identifier: GPL-2.0

//! The header of an encrypted message (MS-SMB2 2.2.41).

use crate::{
    wire::{self, U16, U32, U64},
    Result,
};
use core::ops::Range;

pub const LEN: usize = size_of::<TransformHeader>();
/// Where the authentication tag is.
pub const TAG: Range<usize> = 4..20;
/// The part that is authenticated along with the message.
pub const ASSOCIATED: Range<usize> = 20..LEN;
const PROTOCOL_ID: [u8; 4] = *b"\xfdSMB";
const ENCRYPTED: u16 = 1;

wire_struct! {
    /// SMB2 TRANSFORM_HEADER, which the encrypted message follows.
    pub struct TransformHeader {
        protocol_id: [u8; 4],
        pub signature: [u8; 16],
        pub nonce: [u8; 16],
        original_message_size: U32,
        reserved: U16,
        flags: U16,
        pub session_id: U64,
    }
}

#[inline]
pub fn is_encrypted(message: &[u8]) -> bool {
    message.starts_with(&PROTOCOL_ID)
}

impl TransformHeader {
    pub fn new(session_id: u64, nonce: [u8; 16], len: usize) -> Result<Self> {
        Ok(Self {
            protocol_id: PROTOCOL_ID,
            nonce,
            original_message_size: U32::new(wire::narrow(len)?),
            flags: ENCRYPTED.into(),
            session_id: session_id.into(),
            ..Self::default()
        })
    }

    /// The header of `message`, if it describes exactly the rest.
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, rest) = wire::split::<Self>(message).ok()?;
        let valid = header.flags.get() == ENCRYPTED
            && wire::to_usize(header.original_message_size) == rest.len()
            && !rest.is_empty();
        valid.then_some(*header)
    }
}
