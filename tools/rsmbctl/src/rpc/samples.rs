// SPDX-License-Identifier: GPL-2.0

//! Packets for the tests and the fuzz targets.

use super::*;

pub const WHOLE: u8 = pdu::FIRST | pdu::LAST;

fn packet(kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
    Header {
        kind,
        flags,
        length: 0,
        has_authentication: false,
        call: 7,
    }
    .reply(kind, flags, body)
}

pub fn request(flags: u8, operation: u8, stub: &[u8]) -> Vec<u8> {
    packet(
        pdu::REQUEST,
        flags,
        &[&[0, 0, 0, 0, 0, 0, operation, 0], stub].concat(),
    )
}

pub(super) fn bind(interface: &Interface) -> Vec<u8> {
    let fields = [0x0400_0400, 0, 1, 0x1_0000].map(Ndr::Long);
    let body = Ndr::encode(
        &[
            &fields[..],
            &[interface.syntax.encode(), NDR_SYNTAX.encode()],
        ]
        .concat(),
    );
    packet(pdu::BIND, WHOLE, &body)
}

/// For each method, the name of its pipe and the packets that call it.
#[cfg(feature = "fuzz")]
pub fn conversations() -> impl Iterator<Item = Vec<Vec<u8>>> {
    INTERFACES.iter().flat_map(|interface| {
        interface.methods.iter().map(|&(operation, _)| {
            let call = request(WHOLE, operation as u8, &[0; 64]);
            vec![interface.pipe.into(), bind(interface), call]
        })
    })
}
