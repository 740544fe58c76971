// SPDX-License-Identifier: GPL-2.0

//! NEGOTIATE, in its SMB2 and multi-protocol forms (MS-SMB2 2.2.3, 2.2.4, 3.3.5.3).

mod context;

pub use context::{Allowed, Cipher, Contexts, RdmaTransforms, SigningAlgorithm};

use super::{Guid, HEADER_LEN};
use crate::{
    wire::{self, I64, U16, U32},
    Result, Status,
};

/// A revision of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dialect(pub u16);

impl Dialect {
    pub const SMB202: Self = Self(0x202);
    pub const SMB210: Self = Self(0x210);
    pub const SMB300: Self = Self(0x300);
    pub const SMB302: Self = Self(0x302);
    pub const SMB311: Self = Self(0x311);
    /// Answers a multi-protocol negotiate: the client is to negotiate again.
    pub const WILDCARD: Self = Self(0x2ff);

    pub fn is_known(self) -> bool {
        matches!(
            self,
            Self::SMB202 | Self::SMB210 | Self::SMB300 | Self::SMB302 | Self::SMB311
        )
    }

    #[inline]
    pub fn is_smb3(self) -> bool {
        self >= Self::SMB300
    }

    /// The highest of `offered` from `min` to `max`.
    pub fn choose(offered: &[U16], min: Self, max: Self) -> Option<Self> {
        let offered = offered.iter().map(|dialect| Self(dialect.get()));
        offered
            .filter(|dialect| dialect.is_known() && (min..=max).contains(dialect))
            .max()
    }
}

flags! {
    /// Whether one side can sign, and whether it insists on that.
    pub struct SecurityMode: u16 {
        SIGNING_ENABLED = 0x1,
        SIGNING_REQUIRED = 0x2,
    }
}

flags! {
    /// The optional features that one side supports.
    pub struct Capabilities: u32 {
        DFS = 0x1,
        LEASING = 0x2,
        LARGE_MTU = 0x4,
        MULTI_CHANNEL = 0x8,
        PERSISTENT_HANDLES = 0x10,
        DIRECTORY_LEASING = 0x20,
        ENCRYPTION = 0x40,
    }
}

wire_struct! {
    /// A NEGOTIATE request, up to its dialects.
    pub struct Request {
        pub structure_size: U16,
        pub dialect_count: U16,
        pub security_mode: U16,
        pub reserved: U16,
        pub capabilities: U32,
        pub client_guid: Guid,
        pub context_offset: U32,
        pub context_count: U16,
        pub reserved2: U16,
    }

    /// The fixed part of a NEGOTIATE response.
    pub struct Response {
        pub structure_size: U16,
        pub security_mode: U16,
        pub dialect: U16,
        pub context_count: U16,
        pub server_guid: Guid,
        pub capabilities: U32,
        pub max_transact_size: U32,
        pub max_read_size: U32,
        pub max_write_size: U32,
        pub system_time: I64,
        pub server_start_time: I64,
        pub security_buffer_offset: U16,
        pub security_buffer_length: U16,
        pub context_offset: U32,
    }
}

impl Request {
    pub const SIZE: u16 = 36;

    pub fn dialects<'a>(&self, message: &'a [u8]) -> Result<&'a [U16]> {
        let list = message.get(const { HEADER_LEN + size_of::<Self>() }..);
        match wire::array(list.unwrap_or(&[]), self.dialect_count.get().into())?.0 {
            [] => Err(Status::INVALID_PARAMETER),
            dialects => Ok(dialects),
        }
    }
}

impl Response {
    pub const SIZE: u16 = 65;
    pub const BUFFER_OFFSET: u16 = 128;
}

/// Whether `message` is one of SMB1.
#[inline]
pub fn is_smb1(message: &[u8]) -> bool {
    message.starts_with(b"\xffSMB")
}

/// The dialect with which to answer an SMB_COM_NEGOTIATE, if it offers one from `min` to `max`.
pub fn choose_from_smb1(message: &[u8], min: Dialect, max: Dialect) -> Option<Dialect> {
    const COM_NEGOTIATE: u8 = 0x72;
    let (header, rest) = message.split_first_chunk::<32>()?;
    let (&[0, low, high], rest) = rest.split_first_chunk()? else {
        return None;
    };
    let names = rest.get(..u16::from_le_bytes([low, high]).into())?;
    let offers = |name: &[u8]| names.split(|&byte| byte == 0).any(|entry| entry == name);
    if header[4] != COM_NEGOTIATE {
        None
    } else if max > Dialect::SMB202 && offers(b"\x02SMB 2.???") {
        Some(Dialect::WILDCARD)
    } else {
        (min == Dialect::SMB202 && offers(b"\x02SMB 2.002")).then_some(Dialect::SMB202)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smb1(names: &[u8]) -> Vec<u8> {
        let mut message = b"\xffSMB\x72".to_vec();
        message.resize(33, 0);
        [&message, &(names.len() as u16).to_le_bytes()[..], names].concat()
    }

    #[test]
    fn chooses_the_highest_known_dialect_in_range() {
        let offered = [0x202, 0x2ff, 0x302, 0x311, 0x312].map(U16::new);
        let choose = |min, max| Dialect::choose(&offered, Dialect(min), Dialect(max));
        assert_eq!(choose(0x202, 0xffff), Some(Dialect::SMB311));
        assert_eq!(choose(0x202, 0x300), Some(Dialect::SMB202));
        assert_eq!(choose(0x210, 0x300), None);
    }

    #[test]
    fn answers_the_multi_protocol_negotiate() {
        let windows = smb1(b"\x02NT LM 0.12\0\x02SMB 2.002\0\x02SMB 2.???\0");
        let vista = smb1(b"\x02NT LM 0.12\0\x02SMB 2.002\0");
        let (low, high) = (Dialect::SMB202, Dialect::SMB311);
        assert_eq!(
            choose_from_smb1(&windows, low, high),
            Some(Dialect::WILDCARD)
        );
        assert_eq!(choose_from_smb1(&windows, low, low), Some(low));
        assert_eq!(choose_from_smb1(&vista, low, high), Some(low));
        assert_eq!(choose_from_smb1(&vista, Dialect::SMB210, high), None);
        assert_eq!(
            choose_from_smb1(&smb1(b"\x02NT LM 0.12\0"), low, high),
            None
        );
        assert_eq!(choose_from_smb1(&windows[..40], low, high), None);
    }
}
