// SPDX-License-Identifier: GPL-2.0

//! The machine's addresses and RDMA devices, and the listeners on them.
//!
//! Notifiers only record that something has changed. The reconciler then looks at everything
//! afresh, makes the listeners match, and publishes a table, which is all that requests see.

mod addresses;
mod context;
#[cfg_attr(not(CONFIG_RSMBD_SMBDIRECT), path = "network/no_fabric.rs")]
mod fabric;
mod failures;
mod reconciler;
mod table;
mod tcp_listeners;

pub use addresses::Addresses;

use crate::host::{Services, Settings};
use context::Context;
use core::net::SocketAddr;
use kapi::{
    netdev::Changes,
    task::{race, sleep, timeout, Either, Latch},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Delta,
};
use reconciler::Reconciler;
use tcp_listeners::TcpListeners;

/// The wait before the reconciler runs, since changes come in bursts.
const SETTLE_TIME: Delta = Delta::from_millis(50);
/// The wait before another run, for what ends without an event: duplicate address detection,
/// another program's hold on a port, or the connection manager's on a removed device.
const RETRY_TIME: Delta = Delta::from_secs(2);

/// The reconciler, until the network is dropped.
type SharedReconciler = Arc<Mutex<Option<Reconciler>>>;

/// All listeners of one server. Dropping it closes them, while the links that they made go on.
pub struct Network {
    context: Arc<Context>,
    reconciler: SharedReconciler,
    tcp: TcpListeners,
}

impl Network {
    /// Listens by the time it returns, and keeps `addresses` up to date.
    pub fn start(
        services: Services,
        addresses: Arc<Addresses>,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let (tcp_port, changes) = (settings.tcp_port, Changes::new()?);
        let context = Context::new(services, addresses, settings)?;
        let mut reconciler = Reconciler::new(&context, &changes)?;
        reconciler.run()?;
        changes.notify();
        let this = Self {
            reconciler: Arc::pin_init(new_mutex!(Some(reconciler)), GFP_KERNEL)?,
            tcp: TcpListeners::open(&context, tcp_port)?,
            context,
        };
        let services = &this.context.services;
        let task = follow(this.reconciler.clone(), changes, services.stopping.clone());
        services.spawner.spawn(task)?;
        Ok(this)
    }

    /// Applies all of `settings` or, if the new TCP port cannot be had, none.
    pub fn reconfigure(&mut self, settings: Arc<Settings>) -> Result {
        if settings.tcp_port != self.context.settings().tcp_port {
            self.tcp = TcpListeners::open(&self.context, settings.tcp_port)?;
        }
        self.context.set_settings(settings);
        if let Some(reconciler) = &mut *self.reconciler.lock() {
            reconciler.fabric.drop_moved_listeners();
            if reconciler.run() != Ok(true) {
                reconciler.changes.notify();
            }
        }
        Ok(())
    }

    /// Where it listens for TCP.
    pub fn tcp_listeners(&self) -> impl Iterator<Item = SocketAddr> + '_ {
        self.tcp.addresses()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        *self.reconciler.lock() = None;
    }
}

/// Runs the reconciler after each burst of changes, and again while something is unsettled.
async fn follow(reconciler: SharedReconciler, changes: Arc<Changes>, stopping: Arc<Latch>) {
    let mut settled = true;
    loop {
        let trigger = async {
            if settled {
                changes.wait().await;
            } else {
                timeout(RETRY_TIME, changes.wait()).await;
            }
            sleep(SETTLE_TIME).await;
        };
        if let Either::First(()) = race(stopping.wait(), trigger).await {
            return;
        }
        let reconciler = &mut *reconciler.lock();
        settled = reconciler.as_mut().map(Reconciler::run) == Some(Ok(true));
    }
}
