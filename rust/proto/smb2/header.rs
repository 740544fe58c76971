// SPDX-License-Identifier: GPL-2.0

//! The packet header, and chains of them (MS-SMB2 2.2.1).

use crate::{
    wire::{self, Wire, U16, U32, U64},
    Result, Status,
};
use core::ops::Range;

pub const HEADER_LEN: usize = size_of::<Header>();
/// Where the signature is in a header.
pub const SIGNATURE: Range<usize> = 48..64;
const PROTOCOL_ID: [u8; 4] = *b"\xfeSMB";
const STRUCTURE_SIZE: u16 = 64;

/// An SMB2 command. The variants are in the order of their codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Negotiate,
    SessionSetup,
    Logoff,
    TreeConnect,
    TreeDisconnect,
    Create,
    Close,
    Flush,
    Read,
    Write,
    Lock,
    Ioctl,
    Cancel,
    Echo,
    QueryDirectory,
    ChangeNotify,
    QueryInfo,
    SetInfo,
    OplockBreak,
}

impl Command {
    #[inline]
    pub fn from_code(code: u16) -> Option<Self> {
        use Command::*;
        const BY_CODE: [Command; 19] = [
            Negotiate,
            SessionSetup,
            Logoff,
            TreeConnect,
            TreeDisconnect,
            Create,
            Close,
            Flush,
            Read,
            Write,
            Lock,
            Ioctl,
            Cancel,
            Echo,
            QueryDirectory,
            ChangeNotify,
            QueryInfo,
            SetInfo,
            OplockBreak,
        ];
        BY_CODE.get(usize::from(code)).copied()
    }

    #[inline]
    pub fn code(self) -> u16 {
        self as u16
    }
}

flags! {
    /// The flags of a header.
    pub struct HeaderFlags: u32 {
        SERVER_TO_REDIR = 0x1,
        ASYNC_COMMAND = 0x2,
        RELATED_OPERATIONS = 0x4,
        SIGNED = 0x8,
        PRIORITY_MASK = 0x70,
        DFS_OPERATIONS = 0x1000_0000,
        REPLAY_OPERATION = 0x2000_0000,
    }
}

wire_struct! {
    /// The header of every SMB2 request and response.
    pub struct Header {
        pub protocol_id: [u8; 4],
        pub structure_size: U16,
        pub credit_charge: U16,
        /// In a request, the channel sequence.
        pub status: U32,
        pub command: U16,
        pub credits: U16,
        pub flags: U32,
        pub next_command: U32,
        pub message_id: U64,
        /// With `tree_id`, the async id.
        pub reserved: U32,
        pub tree_id: U32,
        pub session_id: U64,
        pub signature: [u8; 16],
    }

    /// The id by which a client names an open.
    pub struct FileId {
        pub persistent: U64,
        pub volatile: U64,
    }

    /// The body of LOGOFF, TREE_DISCONNECT, CANCEL and ECHO, and of the reply to FLUSH.
    pub struct EmptyBody {
        pub structure_size: U16,
        pub reserved: U16,
    }

    /// The fixed part of the body of an error response.
    pub struct ErrorResponse {
        pub structure_size: U16,
        pub error_context_count: u8,
        pub reserved: u8,
        pub byte_count: U32,
    }
}

impl Header {
    /// The header at the start of `message`, if it is one.
    #[inline]
    pub fn parse(message: &[u8]) -> Option<&Self> {
        wire::view::<Self>(message).ok().filter(|header| {
            header.protocol_id == PROTOCOL_ID && header.structure_size.get() == STRUCTURE_SIZE
        })
    }

    /// A header from the server with all other fields zero.
    pub fn from_server(command: Command, message_id: u64) -> Self {
        Self {
            protocol_id: PROTOCOL_ID,
            structure_size: STRUCTURE_SIZE.into(),
            command: command.code().into(),
            flags: HeaderFlags::SERVER_TO_REDIR.0.into(),
            message_id: message_id.into(),
            ..Self::default()
        }
    }

    /// The header of the reply to this request, before credits are granted and it is signed.
    #[inline]
    pub fn reply(&self, status: Status) -> Self {
        let echoed = HeaderFlags::RELATED_OPERATIONS
            | HeaderFlags::PRIORITY_MASK
            | HeaderFlags::REPLAY_OPERATION;
        Self {
            status: status.0.into(),
            credits: U16::ZERO,
            flags: (self.flags() & echoed | HeaderFlags::SERVER_TO_REDIR)
                .0
                .into(),
            next_command: U32::ZERO,
            signature: [0; 16],
            ..*self
        }
    }

    #[inline]
    pub fn command(&self) -> Option<Command> {
        Command::from_code(self.command.get())
    }

    #[inline]
    pub fn flags(&self) -> HeaderFlags {
        HeaderFlags(self.flags.get())
    }

    #[inline]
    pub fn add_flags(&mut self, flags: HeaderFlags) {
        self.flags.set((self.flags() | flags).0);
    }

    #[inline]
    pub fn is_signed(&self) -> bool {
        self.flags().contains(HeaderFlags::SIGNED)
    }

    #[inline]
    pub fn is_related(&self) -> bool {
        self.flags().contains(HeaderFlags::RELATED_OPERATIONS)
    }

    #[inline]
    pub fn is_replay(&self) -> bool {
        self.flags().contains(HeaderFlags::REPLAY_OPERATION)
    }

    #[inline]
    pub fn channel_sequence(&self) -> u16 {
        let [low, high, ..] = self.status.to_bytes();
        u16::from_le_bytes([low, high])
    }

    pub fn async_id(&self) -> Option<u64> {
        let id = (u64::from(self.tree_id.get()) << 32) | u64::from(self.reserved.get());
        self.flags()
            .contains(HeaderFlags::ASYNC_COMMAND)
            .then_some(id)
    }

    pub fn set_async_id(&mut self, id: u64) {
        let [a, b, c, d, high @ ..] = id.to_le_bytes();
        (self.reserved, self.tree_id) = (U32::from_bytes([a, b, c, d]), U32::from_bytes(high));
        self.add_flags(HeaderFlags::ASYNC_COMMAND);
    }

    /// The nonce of this message's AES-GMAC signature (MS-SMB2 3.1.4.1).
    #[inline]
    pub fn gmac_nonce(&self) -> [u8; 12] {
        let from_server = self.flags().contains(HeaderFlags::SERVER_TO_REDIR);
        let cancel = self.command() == Some(Command::Cancel);
        let [a, b, c, d, e, f, g, h] = self.message_id.to_bytes();
        let role = u8::from(from_server) | (u8::from(cancel) << 1);
        [a, b, c, d, e, f, g, h, role, 0, 0, 0]
    }
}

impl FileId {
    /// Stands for no file, or in a related request for the file of the one before.
    pub const NONE: Self = Self::new(u64::MAX, u64::MAX);

    #[inline]
    pub const fn new(persistent: u64, volatile: u64) -> Self {
        Self {
            persistent: U64::new(persistent),
            volatile: U64::new(volatile),
        }
    }
}

impl EmptyBody {
    pub const SIZE: u16 = 4;
    pub const VALUE: Self = Self {
        structure_size: U16::new(Self::SIZE),
        reserved: U16::ZERO,
    };
}

impl ErrorResponse {
    /// `byte_count` bytes of error data follow it, or one zero byte if there are none.
    pub fn new(byte_count: u32) -> Self {
        Self {
            structure_size: 9.into(),
            byte_count: byte_count.into(),
            ..Self::default()
        }
    }
}

/// The fixed part of the body of `message`, which starts with its header.
#[inline]
pub fn body<T: Wire>(message: &[u8], structure_size: u16) -> Result<&T> {
    let body = message.get(HEADER_LEN..).unwrap_or(&[]);
    if wire::view::<U16>(body)?.get() != structure_size {
        return Err(Status::INVALID_PARAMETER);
    }
    wire::view(body)
}

/// The requests of a compound, each with its padding. An item is `None` where the chain is broken,
/// and that is the last.
#[inline]
pub fn elements(chain: &[u8]) -> impl Iterator<Item = Option<(&Header, &[u8])>> + Clone {
    let mut rest = Some(chain);
    core::iter::from_fn(move || {
        let bytes = rest.take()?;
        Some(Header::parse(bytes).and_then(|header| {
            let next = wire::to_usize(header.next_command);
            if next == 0 {
                return Some((header, bytes));
            }
            let fits = next % 8 == 0 && next >= HEADER_LEN;
            let (element, tail) = bytes.split_at_checked(next).filter(|_| fits)?;
            rest = Some(tail);
            Some((header, element))
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use zerocopy::IntoBytes;

    fn element(next: u32, len: usize) -> Vec<u8> {
        let mut header = Header::from_server(Command::Echo, 1);
        header.next_command = next.into();
        let mut bytes = header.as_bytes().to_vec();
        bytes.resize(len, 0);
        bytes
    }

    fn lengths(chain: &[u8]) -> Vec<Option<usize>> {
        elements(chain).map(|item| Some(item?.1.len())).collect()
    }

    #[test]
    fn codes_round_trip() {
        for code in 0..19 {
            assert_eq!(Command::from_code(code).unwrap().code(), code);
        }
        assert_eq!(Command::from_code(19), None);
    }

    #[test]
    fn splits_a_compound() {
        let chain = [element(72, 72), element(0, 68)].concat();
        assert_eq!(lengths(&chain), [Some(72), Some(68)]);
    }

    #[test]
    fn a_broken_chain_ends_with_none() {
        for next in [8, 68, 144, u32::MAX - 7] {
            let chain = [element(next, 72), element(0, 68)].concat();
            assert_eq!(lengths(&chain), [None], "{next}");
        }
        assert_eq!(lengths(&element(72, 72)), [Some(72), None]);
        assert_eq!(lengths(&element(0, 63)), [None]);
    }

    #[test]
    fn async_id_replaces_the_tree_id() {
        let mut header = Header::from_server(Command::Cancel, 0x0102);
        assert_eq!(header.async_id(), None);
        header.set_async_id(0x1_0000_0002);
        assert_eq!(header.as_bytes()[32..40], [2, 0, 0, 0, 1, 0, 0, 0]);
        assert_eq!(header.async_id(), Some(0x1_0000_0002));
        assert_eq!(header.gmac_nonce(), [2, 1, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0]);
    }
}
