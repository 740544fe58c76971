// SPDX-License-Identifier: GPL-2.0

//! Conversions between `core::net` and `struct sockaddr`.

use super::bindings;
use crate::errno::EAFNOSUPPORT;
use core::net::{SocketAddr, SocketAddrV6};
use kernel::prelude::*;

const INET: u16 = bindings::AF_INET as u16;
const INET6: u16 = bindings::AF_INET6 as u16;

/// A `sockaddr_storage`, with the fields of `sockaddr_in` and `sockaddr_in6`.
#[repr(C, align(8))]
pub(crate) struct RawAddress {
    family: u16,
    port: [u8; 2],
    v4_or_flow: [u8; 4],
    v6: [u8; 16],
    scope: u32,
    padding: [u32; 25],
}

static_assert!(size_of::<RawAddress>() == size_of::<bindings::__kernel_sockaddr_storage>());

impl RawAddress {
    pub(crate) const UNSPECIFIED: Self = Self {
        family: 0,
        port: [0; 2],
        v4_or_flow: [0; 4],
        v6: [0; 16],
        scope: 0,
        padding: [0; 25],
    };

    pub(crate) fn new(address: SocketAddr) -> Self {
        let mut raw = Self::UNSPECIFIED;
        raw.port = address.port().to_be_bytes();
        match address {
            SocketAddr::V4(v4) => (raw.family, raw.v4_or_flow) = (INET, v4.ip().octets()),
            SocketAddr::V6(v6) => {
                (raw.family, raw.v6, raw.scope) = (INET6, v6.ip().octets(), v6.scope_id());
            }
        }
        raw
    }

    pub(crate) fn family(&self) -> c_int {
        self.family.into()
    }

    /// Valid for reads and writes of a `sockaddr_storage`, with any content.
    pub(crate) fn as_mut_ptr<T>(&mut self) -> *mut T {
        core::ptr::from_mut(self).cast()
    }

    pub(crate) fn decode(&self) -> Result<SocketAddr> {
        let port = u16::from_be_bytes(self.port);
        match self.family {
            INET => Ok((self.v4_or_flow, port).into()),
            INET6 => Ok(SocketAddrV6::new(self.v6.into(), port, 0, self.scope).into()),
            _ => Err(EAFNOSUPPORT),
        }
    }
}
