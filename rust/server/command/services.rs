// SPDX-License-Identifier: GPL-2.0

//! The parts of the server that commands use.

use crate::{
    audit::AuditLog, config::Config, connections::Connections, session::Sessions, upcall::Upcalls,
};
use kapi::task::Semaphore;
use kernel::sync::{Arc, Mutex};
use store::Store;
use transport::Addresses;

/// The server's state. The dispatcher hands each command the parts that it needs.
///
/// Each cluster group that is held has a copy, which differs only in its store.
#[derive(Clone)]
pub(crate) struct Services {
    /// The latest configuration. A connection negotiates by the one under which it was accepted.
    pub(crate) config: Arc<Mutex<Arc<Config>>>,
    pub(crate) store: Arc<Store>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) upcalls: Arc<Upcalls>,
    pub(crate) audit: AuditLog,
    pub(crate) addresses: Arc<Addresses>,
    /// The memory for named pipes, beyond the few that each tree connect has for itself.
    pub(crate) pipe_budget: Arc<Semaphore>,
}

impl Services {
    /// The latest configuration.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }
}
