// SPDX-License-Identifier: GPL-2.0

//! The endpoint mapper, which tells a client the TCP port of an interface (C706 appendices L and O,
//! MS-RPCE 2.2.1.2.5).

use super::{
    ndr::{Ndr, Reader, HANDLE_SIZE},
    Syntax, NDR_SYNTAX,
};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub const PORT: u16 = 135;
pub const SYNTAX: Syntax = Syntax(0xe1af8308_5d1f_11c9_91a4_08002b14a0fa, 3);
pub const MAP: u16 = 3;
pub const NOT_REGISTERED: u32 = 0x16c9_a0d6;
const MAX_TOWERS: u32 = 500;

// The protocols of a tower's floors.
const UUID: u8 = 0x0d;
const CONNECTION_ORIENTED: u8 = 0x0b;
const TCP: u8 = 0x07;
const IP: u8 = 0x09;

/// The left and the right side of a floor. Nothing in a tower is aligned.
fn read_floor<'a>(tower: &mut Reader<'a>) -> Option<[&'a [u8]; 2]> {
    let mut side = || {
        let length = u16::from_le_bytes(*tower.bytes(2)?.first_chunk()?);
        tower.bytes(length.into())
    };
    Some([side()?, side()?])
}

/// The interface that `tower` asks for, if it does so for NDR over TCP.
fn wanted(tower: &[u8]) -> Option<Syntax> {
    let tower = &mut Reader::new(tower.get(2..)?);
    let mut syntax = || {
        let [left, minor] = read_floor(tower)?;
        let bytes = [left.strip_prefix(&[UUID])?, minor].concat();
        Syntax::read(&mut Reader::new(&bytes))
    };
    let (interface, encoding) = (syntax()?, syntax()?);
    let protocols = [read_floor(tower)?[0], read_floor(tower)?[0]];
    (encoding == NDR_SYNTAX && protocols == [[CONNECTION_ORIENTED], [TCP]]).then_some(interface)
}

/// A twr_t. It has no room for an IPv6 address, and clients keep the one that they know.
pub fn tower(interface: Syntax, endpoint: SocketAddr) -> Ndr {
    let address = match endpoint.ip() {
        IpAddr::V4(address) => address,
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
    };
    let syntax = |syntax: Syntax| {
        let mut left = [vec![UUID], Ndr::encode(&[syntax.encode()])].concat();
        let minor = left.split_off(left.len() - 2);
        [left, minor]
    };
    let floors = [
        syntax(interface),
        syntax(NDR_SYNTAX),
        [vec![CONNECTION_ORIENTED], vec![0, 0]],
        [vec![TCP], endpoint.port().to_be_bytes().into()],
        [vec![IP], address.octets().into()],
    ];
    let mut bytes = Vec::from((floors.len() as u16).to_le_bytes());
    for side in floors.concat() {
        bytes.extend((side.len() as u16).to_le_bytes());
        bytes.extend(side);
    }
    let length = Ndr::size(bytes.len());
    Ndr::Struct(vec![length.clone(), length, Ndr::Bytes(bytes)])
}

/// ept_map, on a machine that has only `interface`, at `endpoint` or not at all.
pub fn map(
    request: &mut Reader,
    interface: Syntax,
    endpoint: Option<SocketAddr>,
) -> Option<Vec<Ndr>> {
    request.unique(|object| object.bytes(16))?;
    let asked = request.unique(|tower| {
        let length = tower.long().and(tower.long())?;
        tower.bytes(length as usize)
    })?;
    // The handle's first field is read as a number, since it is aligned like one.
    request.long().and(request.bytes(HANDLE_SIZE - 4))?;
    let room = request.long().filter(|&room| room <= MAX_TOWERS)?;
    let is_known = asked
        .and_then(wanted)
        .is_some_and(|it| interface.serves(it));
    let endpoint = endpoint.filter(|_| is_known && room != 0);
    let found = endpoint.map(|it| tower(interface, it).pointer());
    let status = if found.is_some() { 0 } else { NOT_REGISTERED };
    let count = Ndr::Long(found.is_some().into());
    let bounds = [Ndr::Long(room), Ndr::Long(0), count.clone()];
    Some(vec![
        Ndr::Bytes(vec![0; HANDLE_SIZE]),
        count,
        Ndr::Struct(bounds.into_iter().chain(found).collect()),
        Ndr::Long(status),
    ])
}
