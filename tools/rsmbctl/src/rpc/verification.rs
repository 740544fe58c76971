// SPDX-License-Identifier: GPL-2.0

//! The verification trailer (MS-RPCE 2.2.2.13), in which a client repeats under its signature what
//! was sent without one.

use super::{association::Call, ndr::Reader, pdu, Syntax, NDR_SYNTAX};

pub const SIGNATURE: [u8; 8] = [0x8a, 0xe3, 0x13, 0x71, 0x02, 0xf4, 0x36, 0x71];
const BITMASK: u16 = 1;
const PRESENTATION: u16 = 2;
const HEADER: u16 = 3;
const END: u16 = 0x4000;
const MUST_PROCESS: u16 = 0x8000;
const CLIENT_SIGNS_HEADERS: u32 = 1;

/// Whether `stub` has no such trailer, or one that agrees with what the server has seen.
pub fn agrees(stub: &[u8], call: &Call, signs_header: bool) -> bool {
    let mut starts = (0..stub.len()).step_by(4).rev();
    let trailer = starts.find_map(|start| stub[start..].strip_prefix(&SIGNATURE));
    trailer.is_none_or(|it| check(Reader::new(it), call, signs_header).is_some())
}

fn check(mut commands: Reader, call: &Call, signs_header: bool) -> Option<()> {
    loop {
        let (command, length) = (commands.short()?, commands.short()?);
        let mut data = Reader::new(commands.bytes(length.into())?);
        let holds = match command & !(END | MUST_PROCESS) {
            BITMASK => signs_header || data.long()? & CLIENT_SIGNS_HEADERS == 0,
            PRESENTATION => {
                [Syntax::read(&mut data)?, Syntax::read(&mut data)?] == [call.interface, NDR_SYNTAX]
            }
            HEADER => {
                data.bytes(8)?[0] == pdu::REQUEST
                    && (data.long()?, data.short()?, data.short()?)
                        == (call.id(), call.context, call.operation)
            }
            _ => command & MUST_PROCESS == 0,
        };
        if !holds || command & END != 0 {
            return holds.then_some(());
        }
    }
}
