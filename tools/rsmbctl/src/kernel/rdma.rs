// SPDX-License-Identifier: GPL-2.0

//! What the module reports about RDMA devices and addresses, with what to do about it.

use super::{
    adapter::Details,
    records::{named, Record},
};
use crate::{
    netlink::Attributes,
    uapi::{self, command, rdma_protocol_value as protocol, rdma_reason_value::*},
};
use nix::errno::Errno;
use serde::Serialize;
use std::net::IpAddr;

/// Each reason's name in the netlink spec, its meaning, and the remedy.
const REASONS: &[(u32, &str, &str, &str)] = &[
    (READY, "ready", "ready for SMB Direct", ""),
    (FORCED_ON, "forced-on", "advertised because of rdma=yes in \"interfaces\"", ""),
    (FORCED_OFF, "forced-off", "switched off by rdma=no in \"interfaces\"", "remove that, and run `rsmbctl reload`"),
    (NOT_BUILT, "not-built", "the module was built without SMB Direct", "build it with CONFIG_RSMBD_SMBDIRECT=y"),
    (DISABLED, "disabled", "switched off by \"smb direct = no\"", "remove that, and run `rsmbctl reload`"),
    (NOT_SERVED, "not-served", "\"bind interfaces only\" leaves this interface out", "add it to \"interfaces\", and run `rsmbctl reload`"),
    (LOOPBACK, "loopback", "no client can reach a loopback address", ""),
    (LINK_LOCAL, "link-local", "clients cannot use a link-local address", "give the interface another address, if it has none"),
    (LINK_DOWN, "link-down", "the interface is down or has no carrier", "check the cable and the switch, and `ip link set ... up`"),
    (TENTATIVE, "tentative", "duplicate address detection has not passed", "wait a moment; if it stays so, another host has this address"),
    (NO_DEVICE, "no-device", "the RDMA connection manager finds no device for this address", "if the adapter can do RDMA, load its driver (such as mlx5_ib or irdma) and check `rdma link`"),
    (NO_CONNECTION_MANAGER, "no-connection-manager", "the device has no connection manager, as with a switchdev representor", "use another function of the adapter, or take it out of switchdev mode"),
    (NO_FAST_REGISTRATION, "no-fast-registration", "the device lacks fast memory registration (IB_DEVICE_MEM_MGT_EXTENSIONS)", "update its driver and firmware, or use another adapter"),
    (NO_REGISTRATION_LENGTH, "no-registration-length", "max_fast_reg_page_list_len reads as 0: rsmbd was probably built against other RDMA headers than the running drivers, as with a vendor OFED stack", "use the kernel's own RDMA drivers, or build rsmbd against the vendor's headers"),
    (DEVICE_LIMITS, "device-limits", "the device's queues or segment counts are too small for SMB Direct", "see `ibv_devinfo -v`, and update its driver and firmware"),
    (PORT_INACTIVE, "port-inactive", "the RDMA port is not active", "check the link with `rdma link`; InfiniBand also needs a subnet manager"),
    (LISTEN_FAILED, "listen-failed", "listening on the RDMA port failed", "stop what else has the port, such as ksmbd: see `rdma resource show cm_id` and, for iWARP, `ss -tanp sport = 5445`"),
    (PORT_MAPPED, "port-mapped", "the iWARP port mapper has moved the listener from port 5445, and clients without a mapper, such as Windows, cannot find it", "run `systemctl mask --now iwpmd`, and then `rsmbctl reload`"),
    (DEVICE_FAILED, "device-failed", "the device has reported a fatal error", "see its driver's lines in the kernel log; if the driver does not reset the adapter, load the driver again"),
    (CONNECTION_MANAGER_FAILED, "connection-manager-failed", "the queue pair that takes connection requests has failed, as soft-RoCE's does when its interface is set down", "delete the device with `rdma link delete`, and add it again"),
    (NOT_MANAGED, "not-managed", "the port is active, but the RDMA connection manager does not use it for this interface: it gave the device up when a listener failed there, or another interface has the same address", "look for \"RDMA CMA\" in the kernel log; stop the server, load the driver again, and start the server"),
    (NO_GID, "no-gid", "the RoCE port's GID table lacks this address; most likely the table is full", "look for \"unable to add gid\" in the kernel log; remove addresses or VLANs that the port does not need, and add this address again"),
];

/// Why a port or an address does or does not serve RDMA.
#[derive(Serialize)]
pub struct Verdict {
    pub reason: &'static str,
    pub explanation: String,
    pub remedy: Option<&'static str>,
}

impl Verdict {
    fn new(code: u32, errno: i32) -> Self {
        let unknown = (
            code,
            "unknown",
            "the module is newer than this rsmbctl",
            "update rsmbctl",
        );
        let &(_, reason, meaning, remedy) = REASONS
            .iter()
            .find(|known| known.0 == code)
            .unwrap_or(&unknown);
        let explanation = match errno {
            0 => meaning.into(),
            _ => format!("{meaning} ({})", Errno::from_raw(errno).desc()),
        };
        Self {
            reason,
            explanation,
            remedy: Some(remedy).filter(|remedy| !remedy.is_empty()),
        }
    }
}

/// One port of an RDMA device, as the module sees it.
#[derive(Serialize)]
pub struct Port {
    pub device: String,
    pub port: u32,
    pub protocol: Option<String>,
    pub usable: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Connections that have failed on it.
    pub failures: u64,
    /// The module does not report this; see [`super::adapter::ports`].
    pub adapter: Option<Details>,
}

impl Record for Port {
    const COMMAND: u8 = command::PORT_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::port::*;
        let protocols = [
            (protocol::INFINIBAND, "infiniband"),
            (protocol::ROCE, "roce"),
            (protocol::IWARP, "iwarp"),
        ];
        Self {
            device: attributes.text(DEVICE),
            port: attributes.count(NUMBER),
            protocol: named(attributes.number(PROTOCOL), &protocols),
            usable: attributes.number(REASON) == Some(READY),
            verdict: Verdict::new(attributes.count(REASON), 0),
            failures: attributes.count(FAILURES),
            adapter: None,
        }
    }
}

/// One of the machine's addresses, and what clients are told of it.
#[derive(Serialize)]
pub struct Address {
    pub address: Option<IpAddr>,
    pub interface: String,
    pub ifindex: u32,
    /// In bits per second.
    pub speed: u64,
    /// Whether clients are told of the address at all.
    pub listed: bool,
    pub rss: bool,
    pub rdma: bool,
    pub device: Option<String>,
    pub device_port: Option<u32>,
    pub listen_port: Option<u16>,
    pub has_connected: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
}

impl Record for Address {
    const COMMAND: u8 = command::ADDRESS_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::address::*;
        Self {
            address: attributes.address(ADDRESS),
            interface: attributes.text(INTERFACE),
            ifindex: attributes.count(IFINDEX),
            speed: attributes.count(SPEED),
            listed: attributes.flag(LISTED),
            rss: attributes.flag(RSS),
            rdma: attributes.flag(RDMA),
            device: attributes.flag(DEVICE).then(|| attributes.text(DEVICE)),
            device_port: attributes.number(DEVICE_PORT),
            listen_port: attributes.number(LISTEN_PORT),
            has_connected: attributes.flag(HAS_CONNECTED),
            verdict: Verdict::new(attributes.count(REASON), attributes.count(ERRNO)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn explains_every_reason_of_the_spec() {
        let spec = include_str!("../../../../Documentation/netlink/specs/rsmbd.yaml");
        let definition = spec.split("name: rdma-reason").nth(1).unwrap().lines();
        let entries = definition.take_while(|line| !line.contains("name:"));
        let names: Vec<_> = entries
            .filter_map(|line| line.trim().strip_prefix("- "))
            .collect();
        let known: Vec<_> = (0..REASONS.len() as u32)
            .map(|code| Verdict::new(code, 0).reason)
            .collect();
        assert_eq!(known, names);
    }
}
