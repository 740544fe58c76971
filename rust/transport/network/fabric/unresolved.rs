// SPDX-License-Identifier: GPL-2.0

//! The diagnosis of an address that has a good port, but for which the connection manager finds no
//! device.

use super::{
    super::table::{Entry, Table, Verdict},
    summarize,
};
use core::{mem, net::IpAddr};
use kapi::rdma::{WatchedPort, Watcher};
use kernel::{
    prelude::*,
    time::{Delta, Instant, Monotonic},
};
use proto::smbd::{Protocol, Reason};

/// The RDMA core adds the GID of a new address from a work queue, so it is missing for a moment.
const GRACE: Delta = Delta::from_secs(3);

/// The addresses that had no device in the last survey, each with the time since when.
#[derive(Default)]
pub(super) struct Unresolved(KVec<((IpAddr, u32), Instant<Monotonic>)>);

impl Unresolved {
    /// Replaces `NoDevice` where it can. Returns false if it is too early to tell for an address.
    pub(super) fn explain(
        &mut self,
        watcher: &Watcher,
        ports: &[WatchedPort],
        table: &mut Table,
    ) -> Result<bool> {
        let (earlier, mut settled) = (mem::take(&mut self.0), true);
        let lacks_device =
            |it: &&mut Entry| it.verdict.reason == Reason::NoDevice && it.address.is_routable();
        for entry in table.entries.iter_mut().filter(lacks_device) {
            let Some(own) = ports.iter().find(|port| port.interface == entry.index) else {
                continue;
            };
            let key = (entry.address.ip, entry.index);
            let before = earlier.iter().find(|(known, _)| *known == key);
            let since = before.map_or_else(Instant::now, |&(_, since)| since);
            self.0.push((key, since), GFP_KERNEL)?;
            if since.elapsed() < GRACE {
                settled = false;
                continue;
            }
            let port = summarize(own);
            let needs_gid = port.protocol == Some(Protocol::Roce);
            let reason = if needs_gid && !watcher.has_gid(&own.port.id, entry.address.ip) {
                Reason::NoGid
            } else {
                Reason::NotManaged
            };
            entry.verdict = Verdict {
                port: Some(port),
                ..Verdict::without_port(reason)
            };
        }
        mark_unmanaged_ports(table);
        Ok(settled)
    }
}

/// Marks the ports that the connection manager does not use. It gives up a new device on which one
/// of its wildcard listeners fails, and tells nobody. The only sign is that none of the port's
/// addresses leads to it.
fn mark_unmanaged_ports(table: &mut Table) {
    for port in &mut table.ports {
        let verdicts = table.entries.iter().map(|entry| &entry.verdict);
        let own = verdicts.filter(|verdict| verdict.port.is_some_and(|it| it.is(port)));
        let reasons = own.map(|verdict| verdict.reason);
        let mut telling = reasons.filter(|&it| it != Reason::NoGid).peekable();
        if telling.peek().is_some() && telling.all(|it| it == Reason::NotManaged) {
            port.reason = Reason::NotManaged;
        }
    }
}
