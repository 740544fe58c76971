// SPDX-License-Identifier: GPL-2.0

//! What the reconciler last found, for clients, for the administrator and for the log.

use core::net::{IpAddr, SocketAddr};
use kapi::netdev::Name;
use kernel::{fmt, prelude::*};
use proto::{
    netlink::PutAttribute,
    smbd::{Address, Interface, Protocol, Reason},
    uapi,
    wire::Sink,
};

/// The name of a port of an RDMA device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PortName {
    pub(super) device: Name<64>,
    pub(super) number: u32,
}

impl fmt::Display for PortName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_fmt(fmt!("{} port {}", self.device, self.number))
    }
}

/// A port of an RDMA device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Port {
    pub(super) name: PortName,
    pub(super) protocol: Option<Protocol>,
    pub(super) reason: Reason,
}

impl Port {
    pub(super) fn is(&self, other: &Self) -> bool {
        self.name == other.name
    }

    pub(super) fn encode(&self, failures: u64, sink: &mut impl Sink) -> proto::Result {
        use uapi::port::*;

        sink.text(DEVICE, self.name.device.as_bytes())?;
        sink.u32(NUMBER, self.name.number)?;
        if let Some(protocol) = self.protocol {
            sink.u32(PROTOCOL, protocol as u32)?;
        }
        sink.u32(REASON, self.reason as u32)?;
        sink.uint(FAILURES, failures)
    }
}

/// Whether an address offers RDMA, through which port, or why not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) reason: Reason,
    pub(super) port: Option<Port>,
    /// The port number that a listener has there, or why there is none.
    pub(super) listener: Option<Result<u16>>,
}

impl Verdict {
    pub(super) fn without_port(reason: Reason) -> Self {
        Self {
            reason,
            port: None,
            listener: None,
        }
    }
}

/// A local address.
pub(super) struct Entry {
    pub(super) address: Address,
    pub(super) interface: Name<16>,
    pub(super) index: u32,
    /// In bits per second.
    pub(super) speed: u64,
    pub(super) multiqueue: bool,
    pub(super) rss_override: Option<bool>,
    pub(super) verdict: Verdict,
    pub(super) has_connected: bool,
}

impl Entry {
    fn is(&self, other: &Self) -> bool {
        (self.address.ip, self.index) == (other.address.ip, other.index)
    }

    /// Its entry in the interface list, if it has one. Linux's client opens several channels to an
    /// address only if that has RSS. Queue pairs spread over CPUs whatever the interface's queues,
    /// so a client that asks `over_rdma` is told so.
    pub(super) fn listing(&self, over_rdma: bool) -> Option<Interface> {
        let rdma = self.verdict.reason.offers_rdma();
        self.verdict.reason.is_listed().then_some(Interface {
            ip: self.address.ip,
            index: self.index,
            rss: self
                .rss_override
                .unwrap_or(self.multiqueue || rdma && over_rdma),
            rdma,
            speed: self.speed,
        })
    }

    pub(super) fn encode(&self, sink: &mut impl Sink) -> proto::Result {
        use uapi::address::*;

        let reason = self.verdict.reason;
        sink.address(ADDRESS, self.address.ip)?;
        sink.text(INTERFACE, self.interface.as_bytes())?;
        sink.u32(IFINDEX, self.index)?;
        sink.uint(SPEED, self.speed)?;
        sink.flag(LISTED, reason.is_listed())?;
        sink.flag(RSS, self.rss_override.unwrap_or(self.multiqueue))?;
        sink.flag(RDMA, reason.offers_rdma())?;
        sink.u32(REASON, reason as u32)?;
        sink.flag(HAS_CONNECTED, self.has_connected)?;
        if let Some(port) = &self.verdict.port {
            sink.text(DEVICE, port.name.device.as_bytes())?;
            sink.u32(DEVICE_PORT, port.name.number)?;
        }
        match self.verdict.listener {
            Some(Ok(number)) => sink.u16(LISTEN_PORT, number)?,
            Some(Err(error)) => sink.u32(ERRNO, error.to_errno().unsigned_abs())?,
            None => (),
        }
        Ok(())
    }

    /// Whether its changes are logged. Most addresses have nothing to do with RDMA.
    fn is_notable(&self) -> bool {
        let Verdict { reason, port, .. } = self.verdict;
        reason.offers_rdma() || port.is_some() && self.address.is_routable()
    }

    fn log(&self, what: fmt::Arguments<'_>) {
        pr_info!("{:?} on {}: {}\n", self.address.ip, self.interface, what);
    }

    fn log_verdict(&self) {
        let Verdict {
            reason,
            port,
            listener,
        } = self.verdict;
        let text = reason.text();
        match (reason, port, listener) {
            (Reason::Ready, Some(port), _) => self.log(fmt!("offers RDMA through {}", port.name)),
            (Reason::ForcedOn, ..) => self.log(fmt!("offers RDMA: {text}")),
            (Reason::PortMapped, _, Some(Ok(number))) => {
                self.log(fmt!("no RDMA: {text} to port {number}"))
            }
            (.., Some(Err(error))) => self.log(fmt!("no RDMA: {text}: {error:?}")),
            _ => self.log(fmt!("no RDMA: {text}")),
        }
    }
}

/// The addresses, the RDMA ports and the RDMA listeners of one survey.
#[derive(Default)]
pub(super) struct Table {
    pub(super) entries: KVVec<Entry>,
    pub(super) ports: KVec<Port>,
    pub(super) listeners: KVec<SocketAddr>,
    /// Whether to serve an address that is too new to have an entry.
    pub(super) serves_unknown: bool,
}

impl Table {
    pub(super) fn admits(&self, ip: IpAddr, welcome: impl Fn(&Entry) -> bool) -> bool {
        let mut entries = self
            .entries
            .iter()
            .filter(|it| it.address.ip == ip)
            .peekable();
        match entries.peek() {
            Some(_) => entries.any(welcome),
            None => self.serves_unknown,
        }
    }

    /// Takes over what outlasts a survey from `old`, and logs each change of state.
    pub(super) fn take_over_from(&mut self, old: &Self) {
        for port in self.ports.iter().filter(|port| !old.ports.contains(port)) {
            pr_info!("{}: {}\n", port.name, port.reason.text());
        }
        for port in &old.ports {
            if !self.ports.iter().any(|new| new.is(port)) {
                pr_info!("{}: gone\n", port.name);
            }
        }
        for entry in &mut self.entries {
            let before = old.entries.iter().find(|before| before.is(entry));
            entry.has_connected = before.is_some_and(|before| before.has_connected);
            let state = |it: &Entry| {
                (
                    it.verdict.reason,
                    it.verdict.port.map(|port| port.name.device),
                )
            };
            let notable = entry.is_notable() || before.is_some_and(Entry::is_notable);
            if notable && before.map(state) != Some(state(entry)) {
                entry.log_verdict();
            }
        }
        for entry in old.entries.iter().filter(|entry| entry.is_notable()) {
            if !self.entries.iter().any(|new| new.is(entry)) {
                entry.log(fmt!("gone"));
            }
        }
    }
}
