// SPDX-License-Identifier: GPL-2.0

//! Asks the connection manager which addresses can do RDMA, and keeps listeners on them.
//!
//! InfiniBand and RoCE get one wildcard listener for each address family, since a listener on an
//! address is tied to one device, which a bond changes. But one device that cannot listen fails
//! the wildcard for all; then they get a listener for each address, as iWARP always does.

mod acceptor;

use super::table::{Entry, Port, Table, Verdict};
use crate::{config::Config, transport::smbdirect::describe, Server};
use acceptor::{Acceptor, Admission};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use kapi::{
    netdev::Changes,
    rdma::{self, NodeType, Watcher},
};
use kernel::{prelude::*, sync::Arc};
use proto::smbd::{Protocol, Reason};

const WILDCARDS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::UNSPECIFIED),
    IpAddr::V6(Ipv6Addr::UNSPECIFIED),
];

struct Listener {
    acceptor: Acceptor,
    address: SocketAddr,
    /// What it is tied to. A wildcard listener has none.
    port: Option<Port>,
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

pub(super) struct Fabric {
    listeners: KVec<Listener>,
    /// The ports with which the wildcards were last tried.
    tried_with: Option<KVec<Port>>,
    /// In this survey the connection manager named a device that the watcher does not have.
    met_stray: bool,
    admission: Arc<Admission>,
    watcher: Watcher,
}

impl Fabric {
    pub(super) fn new(changes: &Arc<Changes>) -> Result<Self> {
        Ok(Self {
            listeners: KVec::new(),
            tried_with: None,
            met_stray: false,
            admission: Admission::new(changes)?,
            watcher: Watcher::new(c"rsmbd", changes.clone())?,
        })
    }

    /// Fills in the ports, the listeners and the verdict on each address. Returns whether that
    /// holds until the next event.
    pub(super) fn survey(
        &mut self,
        server: &Arc<Server>,
        config: &Config,
        table: &mut Table,
    ) -> Result<bool> {
        self.met_stray = false;
        let ports = self.watcher.ports(&server.namespace)?;
        for (port, _) in &ports {
            table.ports.push(summarize(port), GFP_KERNEL)?;
        }
        self.listeners.retain(|listener| {
            listener.wanted = listener.port.is_none();
            config.smb_direct && !listener.acceptor.has_ended()
        });
        if config.smb_direct {
            self.try_wildcards(server, &table.ports)?;
        } else {
            self.tried_with = None;
        }
        for entry in &mut table.entries {
            entry.verdict = match config.smb_direct {
                true => self.judge(server, entry, &ports),
                false => Verdict::without_port(Reason::Disabled),
            };
        }
        self.listeners.retain(|listener| listener.wanted);
        for listener in &self.listeners {
            table.listeners.push(listener.address, GFP_KERNEL)?;
        }
        Ok(!self.met_stray)
    }

    /// A wildcard that failed is tried again only with other devices: that takes the listeners on
    /// single addresses away for a moment.
    fn try_wildcards(&mut self, server: &Arc<Server>, ports: &[Port]) -> Result {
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
            if let Err(error) = self.listen(server, address, NodeType::ChannelAdapter, None) {
                pr_info!("no RDMA listener on {address:?} ({error:?}); trying each address\n");
            }
        }
        Ok(())
    }

    fn listen(
        &mut self,
        server: &Arc<Server>,
        address: SocketAddr,
        node_type: NodeType,
        port: Option<Port>,
    ) -> Result {
        let serves = |it: &&mut Listener| {
            let tied_to = |tied: Port| port.is_some_and(|port| port.is(&tied));
            it.overlaps(address) && it.port.is_none_or(tied_to)
        };
        if let Some(listener) = self.listeners.iter_mut().find(serves) {
            listener.wanted = true;
            return Ok(());
        }
        self.listeners
            .retain(|listener| !listener.overlaps(address));
        let listener = Listener {
            acceptor: Acceptor::open(server, &self.admission, address, node_type)?,
            address,
            port,
            wanted: true,
        };
        Ok(self.listeners.push(listener, GFP_KERNEL)?)
    }

    /// An address may have a device of each kind. Both then serve, and the better one is reported.
    fn judge(
        &mut self,
        server: &Arc<Server>,
        entry: &Entry,
        ports: &[(rdma::Port, u32)],
    ) -> Verdict {
        let verdicts = [NodeType::ChannelAdapter, NodeType::Rnic];
        let verdicts = verdicts.map(|node_type| self.cover(server, entry, node_type, ports));
        let verdicts = verdicts.into_iter().flatten();
        let best = verdicts.min_by_key(|verdict| verdict.reason != Reason::Ready);
        best.or_else(|| {
            // The connection manager does not see a port that it cannot use. Name that anyway.
            let own = ports.iter().filter(|(_, index)| *index == entry.index);
            let mut own = own.map(|(port, _)| summarize(port));
            let port = own.find(|port| port.reason != Reason::Ready)?;
            Some(Verdict {
                port: Some(port),
                ..Verdict::without_port(port.reason)
            })
        })
        .unwrap_or(Verdict::without_port(Reason::NoDevice))
    }

    fn cover(
        &mut self,
        server: &Arc<Server>,
        entry: &Entry,
        node_type: NodeType,
        ports: &[(rdma::Port, u32)],
    ) -> Option<Verdict> {
        let mut address = match entry.address.ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, 0, 0, entry.index).into()
            }
            ip => SocketAddr::new(ip, 0),
        };
        let port = summarize(&rdma::resolve(&server.namespace, address, node_type).ok()?);
        // The connection manager hears of a removal after the watcher, and no event marks that.
        if !ports.iter().any(|(known, _)| summarize(known).is(&port)) {
            self.met_stray = true;
            return None;
        }
        let usable = matches!(port.reason, Reason::Ready | Reason::PortInactive);
        let protocol = port
            .protocol
            .filter(|_| usable && entry.address.wants_listener());
        let listener = protocol.map(|protocol| {
            address.set_port(protocol.listen_port());
            let listening = self.listen(server, address, node_type, Some(port));
            listening.map(|()| address.port())
        });
        Some(Verdict {
            reason: match listener {
                Some(Err(_)) => Reason::ListenFailed,
                _ => port.reason,
            },
            port: Some(port),
            listener,
        })
    }
}

fn summarize(port: &rdma::Port) -> Port {
    let device = describe(port);
    Port {
        device: port.id.device,
        number: port.id.number,
        protocol: device.protocol,
        reason: device.reason(),
    }
}
