// SPDX-License-Identifier: GPL-2.0

//! The server's list of interfaces (MS-SMB2 2.2.32.5, 3.2.4.20.10).

use super::{Channel, Result, Transport, CREDIT_BYTES};
use proto::{
    smb2::{
        ioctl::{Request, Response, QUERY_NETWORK_INTERFACE_INFO},
        Command, FileId,
    },
    wire::{self, U16, U32, U64},
};
use serde::Serialize;
use std::net::IpAddr;
use zerocopy::IntoBytes;

const IS_FSCTL: u32 = 1;
const ENTRY_LEN: u32 = 152;
const RSS_CAPABLE: u32 = 1;
const RDMA_CAPABLE: u32 = 2;
const INTER_NETWORK: u16 = 0x02;
const INTER_NETWORK_V6: u16 = 0x17;

/// One address that the server advertises.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interface {
    pub address: IpAddr,
    pub index: u32,
    pub rss: bool,
    pub rdma: bool,
    /// In bits per second.
    pub speed: u64,
}

/// Entries of an unknown family are left out.
pub(super) fn parse(mut list: &[u8]) -> Result<Vec<Interface>> {
    let mut interfaces = Vec::new();
    while !list.is_empty() {
        let entry = wire::field(list, 0u32, ENTRY_LEN)?;
        let ([next, index, capability, _], rest) = wire::split::<[U32; 4]>(entry)?;
        let (speed, rest) = wire::split::<U64>(rest)?;
        let ([family, _port], rest) = wire::split::<[U16; 2]>(rest)?;
        let (ipv4, rest) = wire::split::<[u8; 4]>(rest)?;
        let address = match family.get() {
            INTER_NETWORK => Some(IpAddr::from(*ipv4)),
            INTER_NETWORK_V6 => Some(IpAddr::from(*wire::view::<[u8; 16]>(rest)?)),
            _ => None,
        };
        interfaces.extend(address.map(|address| Interface {
            address,
            index: index.get(),
            rss: capability.get() & RSS_CAPABLE != 0,
            rdma: capability.get() & RDMA_CAPABLE != 0,
            speed: speed.get(),
        }));
        if next.get() == 0 {
            break;
        }
        list = list
            .get(next.get().max(ENTRY_LEN) as usize..)
            .unwrap_or(&[]);
    }
    Ok(interfaces)
}

impl<T: Transport> Channel<T> {
    pub fn interfaces(&mut self) -> Result<Vec<Interface>> {
        let request = Request {
            structure_size: 57.into(),
            ctl_code: QUERY_NETWORK_INTERFACE_INFO.into(),
            file_id: FileId::NONE,
            max_output_response: (CREDIT_BYTES as u32).into(),
            flags: IS_FSCTL.into(),
            ..Request::default()
        };
        let reply = self.call(Command::Ioctl, &[request.as_bytes(), &[0]], CREDIT_BYTES)?;
        let body: &Response = reply.body(49)?;
        let len = body.output_count.get().min(CREDIT_BYTES as u32);
        parse(wire::field(&reply.message, body.output_offset, len)?)
    }
}
