// SPDX-License-Identifier: GPL-2.0

//! The list of network interfaces: which addresses are in it, and which of those offer RDMA
//! (MS-SMB2 2.2.32.5 and 3.3.5.15.11).

use crate::{
    uapi::rdma_reason_value as value,
    wire::{narrow, Sink, U16, U32, U64},
    Result, Status,
};
use core::net::IpAddr;

/// Why a port or an address does, or does not, offer SMB Direct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reason {
    Ready = value::READY,
    ForcedOn = value::FORCED_ON,
    ForcedOff = value::FORCED_OFF,
    NotBuilt = value::NOT_BUILT,
    Disabled = value::DISABLED,
    NotServed = value::NOT_SERVED,
    Loopback = value::LOOPBACK,
    LinkLocal = value::LINK_LOCAL,
    LinkDown = value::LINK_DOWN,
    Tentative = value::TENTATIVE,
    NoDevice = value::NO_DEVICE,
    NoConnectionManager = value::NO_CONNECTION_MANAGER,
    NoFastRegistration = value::NO_FAST_REGISTRATION,
    NoRegistrationLength = value::NO_REGISTRATION_LENGTH,
    DeviceLimits = value::DEVICE_LIMITS,
    PortInactive = value::PORT_INACTIVE,
    ListenFailed = value::LISTEN_FAILED,
    PortMapped = value::PORT_MAPPED,
    DeviceFailed = value::DEVICE_FAILED,
    ConnectionManagerFailed = value::CONNECTION_MANAGER_FAILED,
    NotManaged = value::NOT_MANAGED,
    NoGid = value::NO_GID,
}

impl Reason {
    pub fn offers_rdma(self) -> bool {
        matches!(self, Self::Ready | Self::ForcedOn)
    }

    /// Whether clients are told of an address with this reason, with RDMA or without.
    pub fn is_listed(self) -> bool {
        !matches!(
            self,
            Self::NotServed | Self::Loopback | Self::LinkLocal | Self::LinkDown | Self::Tentative
        )
    }

    /// The reason in words, for the log.
    pub fn text(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::ForcedOn => "forced on",
            Self::ForcedOff => "forced off",
            Self::NotBuilt => "built without CONFIG_RSMBD_SMBDIRECT",
            Self::Disabled => "disabled",
            Self::NotServed => "not a served interface",
            Self::Loopback => "loopback",
            Self::LinkLocal => "link-local",
            Self::LinkDown => "link down",
            Self::Tentative => "address not confirmed",
            Self::NoDevice => "no RDMA device",
            Self::NoConnectionManager => "no connection manager",
            Self::NoFastRegistration => "no fast registration (IB_DEVICE_MEM_MGT_EXTENSIONS)",
            Self::NoRegistrationLength => {
                "max_fast_reg_page_list_len is 0; was rsmbd built against other RDMA headers?"
            }
            Self::DeviceLimits => "the device's limits are too low",
            Self::PortInactive => "port not active",
            Self::ListenFailed => "cannot listen",
            Self::PortMapped => "the iWARP port mapper has moved the listener",
            Self::DeviceFailed => "the device has reported a fatal error",
            Self::ConnectionManagerFailed => "the queue pair for connection requests has failed",
            Self::NotManaged => "the connection manager does not use the device",
            Self::NoGid => "not in the port's GID table",
        }
    }
}

/// What is known of a local address before the connection manager is asked.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub ip: IpAddr,
    pub served: bool,
    pub link_up: bool,
    pub tentative: bool,
    /// Whether it can do RDMA, if the configuration says.
    pub rdma: Option<bool>,
}

impl Address {
    /// Whether it is to accept RDMA connections, even if it is not advertised.
    pub fn wants_listener(&self) -> bool {
        self.served && !self.ip.is_loopback() && !self.tentative && self.rdma != Some(false)
    }

    /// Whether any client that has a route can use it.
    pub fn is_routable(&self) -> bool {
        self.obstacle().is_none() && !self.is_link_local()
    }

    /// Why it offers RDMA or does not. `fabric` is the connection manager's verdict.
    ///
    /// The interface list has no scope, so clients fail on an IPv6 link-local address or skip it.
    /// It is listed only where the server has no routable one.
    pub fn reason(&self, fabric: Reason, any_routable: bool) -> Reason {
        self.obstacle().unwrap_or(match (self.rdma, fabric) {
            _ if any_routable && self.is_link_local() => Reason::LinkLocal,
            (_, Reason::NotBuilt | Reason::Disabled) => fabric,
            (Some(false), _) => Reason::ForcedOff,
            (None, _) | (_, Reason::Ready) => fabric,
            (Some(true), _) => Reason::ForcedOn,
        })
    }

    fn obstacle(&self) -> Option<Reason> {
        let obstacles = [
            (self.ip.is_loopback(), Reason::Loopback),
            (!self.served, Reason::NotServed),
            (!self.link_up, Reason::LinkDown),
            (self.tentative, Reason::Tentative),
        ];
        let mut obstacles = obstacles.into_iter();
        obstacles.find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn is_link_local(&self) -> bool {
        matches!(self.ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
    }
}

/// One entry of the interface list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub ip: IpAddr,
    pub index: u32,
    pub rss: bool,
    pub rdma: bool,
    /// In bits per second.
    pub speed: u64,
}

const ENTRY_LEN: usize = 152;
const RSS_CAPABLE: u32 = 1;
const RDMA_CAPABLE: u32 = 2;
const INTER_NETWORK: u16 = 0x02;
const INTER_NETWORK_V6: u16 = 0x17;

wire_struct! {
    /// NETWORK_INTERFACE_INFO, up to the end of the IPv6 address.
    struct NetworkInterfaceInfo {
        next: U32,
        if_index: U32,
        capability: U32,
        reserved: U32,
        link_speed: U64,
        family: U16,
        port: U16,
        ipv4_address: [u8; 4],
        ipv6_address: [u8; 16],
    }
}

/// Appends the output of FSCTL_QUERY_NETWORK_INTERFACE_INFO, or as many entries as fit `max_len`.
pub fn put_interfaces(
    sink: &mut impl Sink,
    interfaces: impl Iterator<Item = Interface>,
    max_len: usize,
) -> Result {
    if max_len < ENTRY_LEN {
        return Err(Status::BUFFER_TOO_SMALL);
    }
    let mut interfaces = interfaces.take(max_len / ENTRY_LEN).peekable();
    while let Some(interface) = interfaces.next() {
        let flag = |holds, flag| if holds { flag } else { 0 };
        let capability = flag(interface.rss, RSS_CAPABLE) | flag(interface.rdma, RDMA_CAPABLE);
        let (family, ipv4_address, ipv6_address) = match interface.ip {
            IpAddr::V4(ip) => (INTER_NETWORK, ip.octets(), [0; 16]),
            IpAddr::V6(ip) => (INTER_NETWORK_V6, [0; 4], ip.octets()),
        };
        sink.put_value(&NetworkInterfaceInfo {
            next: flag(interfaces.peek().is_some(), narrow(ENTRY_LEN)?).into(),
            if_index: interface.index.into(),
            capability: capability.into(),
            link_speed: interface.speed.into(),
            family: family.into(),
            ipv4_address,
            ipv6_address,
            ..NetworkInterfaceInfo::default()
        })?;
        sink.put_zeros(const { ENTRY_LEN - size_of::<NetworkInterfaceInfo>() })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};

    fn address(ip: &str, change: impl FnOnce(&mut Address)) -> Address {
        let mut address = Address {
            ip: ip.parse().unwrap(),
            served: true,
            link_up: true,
            tentative: false,
            rdma: None,
        };
        change(&mut address);
        address
    }

    #[test]
    fn overrides_beat_the_device_but_not_the_build_or_the_global_switch() {
        for (rdma, fabric, expected) in [
            (None, Ready, Ready),
            (None, NoDevice, NoDevice),
            (Some(true), Ready, Ready),
            (Some(true), NoDevice, ForcedOn),
            (Some(true), Disabled, Disabled),
            (Some(true), NotBuilt, NotBuilt),
            (Some(false), Ready, ForcedOff),
        ] {
            let reason = address("192.0.2.1", |a| a.rdma = rdma).reason(fabric, true);
            assert_eq!((reason, reason.is_listed()), (expected, true));
        }
    }

    #[test]
    fn addresses_that_no_client_can_use_are_not_listed() {
        for (address, expected) in [
            (address("127.0.0.1", |a| a.rdma = Some(true)), Loopback),
            (address("::1", |_| ()), Loopback),
            (address("fe80::1", |_| ()), LinkLocal),
            (address("192.0.2.1", |a| a.served = false), NotServed),
            (address("192.0.2.1", |a| a.link_up = false), LinkDown),
            (address("2001:db8::1", |a| a.tentative = true), Tentative),
        ] {
            assert_eq!(address.reason(Ready, true), expected);
            assert!(!expected.is_listed() && !expected.offers_rdma() && !address.is_routable());
        }
        assert_eq!(address("fe80::1", |_| ()).reason(Ready, false), Ready);
    }

    #[test]
    fn entries_are_linked_and_whole() {
        let interfaces = [("192.0.2.1", true), ("2001:db8::1", false), ("::2", true)];
        let interfaces = interfaces.map(|(ip, rss)| Interface {
            ip: ip.parse().unwrap(),
            index: 3,
            rss,
            rdma: true,
            speed: 100_000_000_000,
        });
        let mut output = Vec::new();
        put_interfaces(&mut output, interfaces.into_iter(), 3 * 152 - 1).unwrap();
        assert_eq!(output.len(), 2 * 152);
        let (first, last) = output.split_at(152);
        assert_eq!(
            first[..16],
            [152, 0, 0, 0, 3, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0]
        );
        assert_eq!(first[16..24], 100_000_000_000u64.to_le_bytes());
        assert_eq!(first[24..32], [2, 0, 0, 0, 192, 0, 2, 1]);
        assert_eq!(last[..12], [0, 0, 0, 0, 3, 0, 0, 0, 2, 0, 0, 0]);
        assert_eq!(
            last[24..36],
            [0x17, 0, 0, 0, 0, 0, 0, 0, 0x20, 1, 0x0d, 0xb8]
        );
    }
}
