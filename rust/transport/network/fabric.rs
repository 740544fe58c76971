// SPDX-License-Identifier: GPL-2.0

//! The RDMA listeners, on the addresses for which the connection manager finds a device.
//!
//! InfiniBand and RoCE get one wildcard listener for each address family, since a listener on an
//! address is tied to one device, which a bond changes. But one device that cannot listen fails
//! the wildcard for all; then they get a listener for each address, as iWARP always does.

mod acceptor;
mod unresolved;

use super::{
    context::Context,
    table::{Entry, Port, PortName, Table, Verdict},
};
use crate::{host::Settings, smbdirect::describe};
use acceptor::{Acceptor, Admission};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use kapi::{
    netdev::Changes,
    rdma::{self, NodeType, PortId, WatchedPort, Watcher},
};
use kernel::{prelude::*, sync::Arc};
use proto::smbd::{Protocol, Reason};
use unresolved::Unresolved;

const WILDCARDS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    IpAddr::V6(Ipv6Addr::UNSPECIFIED),
];

/// The port and interface to which a listener on one address is bound. It takes no other requests.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Binding {
    port: PortName,
    interface: u32,
}

/// One RDMA listener, on a wildcard or on one address.
struct Listener {
    acceptor: Acceptor,
    address: SocketAddr,
    /// A wildcard listener has none.
    binding: Option<Binding>,
    /// An address of this survey needs it.
    wanted: bool,
}

impl Listener {
    /// Whether a new listener on `address` would get its requests, or would conflict with it.
    fn overlaps(&self, address: SocketAddr) -> bool {
        let any = self.address.ip().is_unspecified() || address.ip().is_unspecified();
        let same_space =
            (self.address.is_ipv4(), self.address.port()) == (address.is_ipv4(), address.port());
        self.address == address || any && same_space
    }
}

/// The RDMA listeners, and the watcher of the devices.
pub(super) struct Fabric {
    listeners: KVec<Listener>,
    /// The ports with which the wildcards were last tried.
    tried_with: Option<KVec<Port>>,
    /// In this survey the connection manager named a device that the watcher does not have.
    met_unknown_device: bool,
    unresolved: Unresolved,
    admission: Arc<Admission>,
    watcher: Watcher,
    context: Arc<Context>,
}

impl Fabric {
    pub(super) fn new(context: &Arc<Context>, changes: &Arc<Changes>) -> Result<Self> {
        Ok(Self {
            listeners: KVec::new(),
            tried_with: None,
            met_unknown_device: false,
            unresolved: Unresolved::default(),
            admission: Admission::new(changes)?,
            watcher: Watcher::new(c"rsmbd", changes.clone())?,
            context: context.clone(),
        })
    }

    /// Gives the listeners that a port mapper has moved another try in the next survey.
    pub(super) fn drop_moved_listeners(&mut self) {
        self.listeners
            .retain(|it| it.acceptor.port() == it.address.port());
    }

    /// Fills in the ports, the listeners and the verdict on each address. Returns whether that
    /// holds until the next event.
    pub(super) fn survey(&mut self, config: &Settings, table: &mut Table) -> Result<bool> {
        self.met_unknown_device = false;
        let ports = self.watcher.ports(&self.context.services.namespace)?;
        for port in &ports {
            table.ports.push(summarize(port), GFP_KERNEL)?;
        }
        self.listeners.retain(|listener| {
            listener.wanted = listener.binding.is_none();
            config.smb_direct && !listener.acceptor.has_ended()
        });
        if config.smb_direct {
            self.try_wildcards(&table.ports)?;
        } else {
            self.tried_with = None;
        }
        for entry in &mut table.entries {
            entry.verdict = if config.smb_direct {
                self.judge(entry, &ports)
            } else {
                Verdict::without_port(Reason::Disabled)
            };
        }
        let explained = self.unresolved.explain(&self.watcher, &ports, table)?;
        self.listeners.retain(|listener| listener.wanted);
        for listener in &self.listeners {
            let mut address = listener.address;
            address.set_port(listener.acceptor.port());
            table.listeners.push(address, GFP_KERNEL)?;
        }
        Ok(explained && !self.met_unknown_device)
    }

    /// Opens the wildcard listeners. One that failed is tried again only with other devices, since
    /// trying takes the listeners on single addresses away for a moment.
    fn try_wildcards(&mut self, ports: &[Port]) -> Result {
        let same = |old: &KVec<Port>| {
            old.len() == ports.len() && old.iter().zip(ports).all(|(old, new)| old.is(new))
        };
        if self.tried_with.as_ref().is_some_and(same) {
            return Ok(());
        }
        let mut tried_with = KVec::new();
        tried_with.extend_from_slice(ports, GFP_KERNEL)?;
        self.tried_with = Some(tried_with);
        for any in WILDCARDS {
            let address = SocketAddr::new(any, Protocol::Roce.listen_port());
            if let Err(error) = self.listen(address, NodeType::ChannelAdapter, None) {
                pr_info!("no RDMA listener on {address:?} ({error:?}); trying each address\n");
            }
        }
        Ok(())
    }

    /// Finds or opens a listener for `address`, and returns the port number on which peers find it.
    fn listen(
        &mut self,
        address: SocketAddr,
        node_type: NodeType,
        binding: Option<Binding>,
    ) -> Result<u16> {
        // An address that is on two interfaces has one listener.
        let serves = |it: &&mut Listener| {
            let is_twin = it.wanted && it.address == address;
            is_twin || it.overlaps(address) && (it.binding.is_none() || it.binding == binding)
        };
        if let Some(listener) = self.listeners.iter_mut().find(serves) {
            listener.wanted = true;
            return Ok(listener.acceptor.port());
        }
        self.listeners
            .retain(|listener| !listener.overlaps(address));
        let listener = Listener {
            acceptor: Acceptor::open(&self.context, &self.admission, address, node_type)?,
            address,
            binding,
            wanted: true,
        };
        let number = listener.acceptor.port();
        self.listeners.push(listener, GFP_KERNEL)?;
        Ok(number)
    }

    /// The verdict on one address. It may have a device of each kind. Both then serve, and the
    /// better one is reported.
    fn judge(&mut self, entry: &Entry, ports: &[WatchedPort]) -> Verdict {
        let verdicts = [NodeType::ChannelAdapter, NodeType::Rnic];
        let verdicts = verdicts.map(|node_type| self.cover(entry, node_type, ports));
        let verdicts = verdicts.into_iter().flatten();
        let best = verdicts.min_by_key(|verdict| verdict.reason != Reason::Ready);
        best.or_else(|| {
            // The connection manager does not see a port that it cannot use. Name that anyway.
            let own = ports.iter().filter(|port| port.interface == entry.index);
            let port = own
                .map(summarize)
                .find(|port| port.reason != Reason::Ready)?;
            Some(Verdict {
                port: Some(port),
                ..Verdict::without_port(port.reason)
            })
        })
        .unwrap_or(Verdict::without_port(Reason::NoDevice))
    }

    fn cover(
        &mut self,
        entry: &Entry,
        node_type: NodeType,
        ports: &[WatchedPort],
    ) -> Option<Verdict> {
        let mut address = match entry.address.ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, entry.index).into()
            }
            ip => SocketAddr::new(ip, 0),
        };
        let found = rdma::resolve(&self.context.services.namespace, address, node_type).ok()?;
        // The connection manager hears of a removal after the watcher, and no event marks that.
        let Some(port) = ports.iter().find(|known| known.port.id == found.id) else {
            self.met_unknown_device = true;
            return None;
        };
        let port = summarize(port);
        let usable = matches!(port.reason, Reason::Ready | Reason::PortInactive);
        let protocol = port
            .protocol
            .filter(|_| usable && entry.address.wants_listener());
        let binding = Binding {
            port: port.name,
            interface: entry.index,
        };
        let listener = protocol.map(|protocol| {
            address.set_port(protocol.listen_port());
            self.listen(address, node_type, Some(binding))
        });
        Some(Verdict {
            reason: match listener {
                Some(Err(_)) => Reason::ListenFailed,
                Some(Ok(number)) if number != address.port() => Reason::PortMapped,
                _ => port.reason,
            },
            port: Some(port),
            listener,
        })
    }
}

impl From<PortId> for PortName {
    fn from(PortId { device, number }: PortId) -> Self {
        Self { device, number }
    }
}

fn summarize(watched: &WatchedPort) -> Port {
    let device = describe(&watched.port);
    Port {
        name: watched.port.id.into(),
        protocol: device.protocol,
        reason: match device.reason() {
            _ if watched.device_failed => Reason::DeviceFailed,
            Reason::Ready if watched.gsi_failed => Reason::ConnectionManagerFailed,
            reason => reason,
        },
    }
}
