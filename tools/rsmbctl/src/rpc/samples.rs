// SPDX-License-Identifier: GPL-2.0

//! Packets for the tests and the fuzz targets.

#[cfg(test)]
pub use super::security::INTEGRITY;
pub use super::security::PRIVACY;
use super::*;

pub const WHOLE: u8 = pdu::FIRST | pdu::LAST;

pub fn packet(kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
    Header {
        kind,
        flags,
        length: 0,
        token_length: 0,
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
    bind_to(interface.syntax)
}

pub fn bind_to(syntax: Syntax) -> Vec<u8> {
    let fields = [0x0400_0400, 0, 1, 0x1_0000].map(Ndr::Long);
    let body = Ndr::encode(&[&fields[..], &[syntax.encode(), NDR_SYNTAX.encode()]].concat());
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

/// A BIND with the first token of an NTLM logon.
pub fn bind_with_ntlm(syntax: Syntax, level: u8) -> Vec<u8> {
    let packet = trailer(level).attach(bind_to(syntax), crate::auth::samples::NEGOTIATE);
    packet.unwrap()
}

/// The AUTH3 that follows it.
pub fn authenticate(level: u8, token: &[u8]) -> Vec<u8> {
    let packet = trailer(level).attach(packet(pdu::AUTH3, WHOLE, &[0; 4]), token);
    packet.unwrap()
}

fn trailer(level: u8) -> security::Trailer {
    security::Trailer {
        provider: security::NTLM,
        level,
        context: [1, 0, 0, 0],
    }
}

/// The client's end of an association over TCP.
pub struct Keys(security::Channel);

impl Keys {
    /// Gives `association` and the new client keys, as if `user` had logged on.
    pub fn new(association: &mut association::Association, user: Identity, level: u8) -> Self {
        let pair = crate::auth::context::Protection::pair();
        let [server, client] = pair.map(|protection| security::Channel {
            trailer: trailer(level),
            signs_header: true,
            protection,
        });
        association.establish(server, user);
        Self(client)
    }

    pub fn request(&mut self, flags: u8, operation: u8, stub: &[u8]) -> Vec<u8> {
        self.0.protect(request(flags, operation, stub)).unwrap()
    }

    /// The stub data of a response, or the code of a fault.
    pub fn result(&mut self, packets: Vec<Vec<u8>>) -> std::result::Result<Vec<u8>, u32> {
        let mut stub = Vec::new();
        for mut packet in packets {
            let header = Header::parse(packet.first_chunk().unwrap()).unwrap();
            assert!(header.length == packet.len() && header.length <= 1024);
            if header.kind == pdu::FAULT {
                return Err(Reader::new(&packet[pdu::RESPONSE_HEADER..]).long().unwrap());
            }
            let part = self.0.open(&header, &mut packet, pdu::RESPONSE_HEADER);
            stub.extend(part.unwrap());
        }
        Ok(stub)
    }
}

/// A verification trailer which says that the client has asked for signed headers.
#[cfg(test)]
pub fn claim_of_header_signing() -> Vec<u8> {
    [&verification::SIGNATURE[..], &[1, 0x40, 4, 0, 1, 0, 0, 0]].concat()
}

/// A verification trailer for the operation 0 with this call id.
pub fn verification(call: u32) -> Vec<u8> {
    let header = [0x0010_4003, 0, 0x10, call, 0].map(Ndr::Long);
    [&verification::SIGNATURE[..], &Ndr::encode(&header)].concat()
}
