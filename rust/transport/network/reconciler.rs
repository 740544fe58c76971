// SPDX-License-Identifier: GPL-2.0

//! The reconciler, which decides for each local address what clients are told of it.

use super::{
    context::Context,
    fabric::Fabric,
    table::{Entry, Table, Verdict},
};
use crate::host::Settings;
use kapi::netdev::{self, Changes, State, Watcher};
use kernel::{prelude::*, sync::Arc};
use proto::smbd::{Address, Reason};

/// The speed of an interface that reports none, in megabits per second. Clients weigh interfaces by
/// speed, and would avoid one without.
const UNKNOWN_SPEED: u32 = 1000;

/// The state with which the RDMA listeners and the table are matched to addresses and devices.
pub(super) struct Reconciler {
    pub(super) fabric: Fabric,
    pub(super) changes: Arc<Changes>,
    _watcher: Watcher,
    context: Arc<Context>,
}

impl Reconciler {
    pub(super) fn new(context: &Arc<Context>, changes: &Arc<Changes>) -> Result<Self> {
        Ok(Self {
            fabric: Fabric::new(context, changes)?,
            changes: changes.clone(),
            _watcher: Watcher::new(&context.services.namespace, changes)?,
            context: context.clone(),
        })
    }

    /// Updates the listeners and the table, and returns whether they hold until the next event.
    pub(super) fn run(&mut self) -> Result<bool> {
        let config = self.context.settings();
        let addresses = netdev::addresses(&self.context.services.namespace)?;
        let mut table = Table {
            serves_unknown: !config.listed_interfaces_only,
            ..Table::default()
        };
        for address in &addresses {
            table.entries.push(entry(address, &config), GFP_KERNEL)?;
        }
        let mut settled = self.fabric.survey(&config, &mut table)?;
        let any_routable = table.entries.iter().any(|it| it.address.is_routable());
        settled &= !addresses
            .iter()
            .any(|it| it.state == State::Tentative && it.interface.has_link);
        for Entry {
            address, verdict, ..
        } in &mut table.entries
        {
            settled &= verdict.reason != Reason::ListenFailed;
            verdict.reason = address.reason(verdict.reason, any_routable);
        }
        let mut published = self.context.addresses.table.lock();
        table.take_over_from(&published);
        *published = table;
        Ok(settled)
    }
}

fn entry(address: &netdev::Address, config: &Settings) -> Entry {
    let (interface, mut settings) = (&address.interface, config.interfaces.iter());
    let settings = settings.find(|it| it.name == interface.name.as_bytes());
    let speed = u64::from(interface.speed.unwrap_or(UNKNOWN_SPEED)).saturating_mul(1_000_000);
    Entry {
        address: Address {
            ip: address.ip,
            served: !config.listed_interfaces_only || settings.is_some_and(|it| it.serve),
            link_up: interface.has_link,
            tentative: address.state != State::Confirmed,
            rdma: settings.and_then(|it| it.rdma),
        },
        interface: interface.name,
        index: interface.index,
        speed: settings.and_then(|it| it.speed).unwrap_or(speed),
        multiqueue: interface.receive_queues > 1,
        rss_override: settings.and_then(|it| it.rss),
        verdict: Verdict::without_port(Reason::NotBuilt),
        has_connected: false,
    }
}
