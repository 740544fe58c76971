// SPDX-License-Identifier: GPL-2.0

//! Connection-oriented DCE/RPC packets (C706 chapter 12, MS-RPCE 2.2.2).

pub const HEADER: usize = 16;
/// With the fields that come before the stub data of a response.
pub const RESPONSE_HEADER: usize = 24;

pub const REQUEST: u8 = 0;
pub const RESPONSE: u8 = 2;
pub const FAULT: u8 = 3;
pub const BIND: u8 = 11;
pub const BIND_NAK: u8 = 13;
pub const ALTER_CONTEXT: u8 = 14;
pub const AUTH3: u8 = 16;
pub const CANCEL: u8 = 18;
pub const ORPHANED: u8 = 19;

pub const FIRST: u8 = 1;
pub const LAST: u8 = 2;
/// Only in the packets that bind.
pub const HEADER_SIGNING: u8 = 4;
const DID_NOT_EXECUTE: u8 = 0x20;
pub const OBJECT_UUID: u8 = 0x80;
const LITTLE_ENDIAN: u8 = 0x10;

/// The fields with which every packet starts.
#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u8,
    pub flags: u8,
    pub length: usize,
    /// That of the security token at its end, without the trailer before that.
    pub token_length: usize,
    pub call: u32,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER]) -> Option<Self> {
        let [5, 0 | 1, kind, flags, LITTLE_ENDIAN, _, _, _, low, high, a, b, call @ ..] = *bytes
        else {
            return None;
        };
        let length = u16::from_le_bytes([low, high]).into();
        let (token_length, call) = (u16::from_le_bytes([a, b]).into(), u32::from_le_bytes(call));
        (length >= HEADER).then_some(Self {
            kind,
            flags,
            length,
            token_length,
            call,
        })
    }

    pub fn reply(&self, kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
        let start = [5, 0, kind, flags, LITTLE_ENDIAN, 0, 0, 0];
        let length = ((HEADER + body.len()) as u16).to_le_bytes();
        [&start[..], &length, &[0; 2], &self.call.to_le_bytes(), body].concat()
    }

    pub fn fault(&self, context: u16, code: u32) -> Vec<u8> {
        let body = [
            &[0; 4][..],
            &context.to_le_bytes(),
            &[0; 2],
            &code.to_le_bytes(),
            &[0; 4],
        ];
        self.reply(FAULT, FIRST | LAST | DID_NOT_EXECUTE, &body.concat())
    }

    pub fn response(&self, context: u16, stub: &[u8], max_fragment: usize) -> Vec<Vec<u8>> {
        let room = (max_fragment - RESPONSE_HEADER) & !15;
        let fragment = |(index, part): (usize, &[u8])| {
            let left = stub.len() - index * room;
            let flags = if index == 0 { FIRST } else { 0 } | if left <= room { LAST } else { 0 };
            let body = [
                &(left as u32).to_le_bytes()[..],
                &context.to_le_bytes(),
                &[0; 2],
                part,
            ];
            self.reply(RESPONSE, flags, &body.concat())
        };
        stub.chunks(room).enumerate().map(fragment).collect()
    }
}
