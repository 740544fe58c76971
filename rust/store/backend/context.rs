// SPDX-License-Identifier: GPL-2.0

//! What the parts of the backend share while the server runs.

use super::{id_cache, index_cache::Indexes, sweep_queue::Sweeps, tunnel::Tunnel};
use crate::{
    error::Error,
    services::{IdMap, Meter},
};
use kapi::{cred::Cred, task::Latch, vfs::Path};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard,
    },
};
use proto::Status;

const ACL_LOCKS: usize = 16;

/// The backend's caches and queues, and the services that it uses.
#[pin_data]
pub(crate) struct Backend {
    /// Root's credentials, for what the server does on behalf of no one user.
    pub(crate) privileged: Cred,
    pub(crate) meter: Arc<dyn Meter>,
    pub(crate) stopping: Arc<Latch>,
    pub(super) id_map: Arc<dyn IdMap>,
    /// The next number for a temporary name. It starts at random, so that no name from before a
    /// restart is in the way.
    spare_names: Atomic<u64>,
    /// They hold no reference to any file, so all stores of a server can have the same.
    pub(crate) indexes: Arc<Indexes>,
    #[pin]
    pub(super) tunnel: Tunnel,
    #[pin]
    pub(super) ids: id_cache::Cache,
    /// The locks under which an NT ACL and the Unix permissions change together, hashed by inode.
    #[pin]
    acl_locks: [Mutex<()>; ACL_LOCKS],
    #[pin]
    pub(super) sweeps: Sweeps,
}

impl Backend {
    pub(crate) fn new(
        meter: Arc<dyn Meter>,
        id_map: Arc<dyn IdMap>,
        stopping: Arc<Latch>,
        indexes: Arc<Indexes>,
    ) -> impl PinInit<Self, kernel::error::Error> {
        try_pin_init!(Self {
            privileged: Cred::privileged(0, 0, &[])?,
            meter,
            stopping,
            id_map,
            spare_names: Atomic::new(u64::from_ne_bytes(kapi::system::random()) >> 8),
            indexes,
            tunnel <- Tunnel::new(),
            ids <- id_cache::Cache::new(),
            acl_locks <- pin_init::pin_init_array_from_fn(|_| new_mutex!(())),
            sweeps <- Sweeps::new(),
        }? kernel::error::Error)
    }

    /// Counts a refusal for one of the stated limits, and returns its error.
    pub(crate) fn over_limit(&self, status: Status) -> Error {
        self.meter.refuse(status)
    }

    /// Keeps others from changing the permissions of `path`.
    pub(crate) fn lock_acl(&self, path: &Path) -> Option<MutexGuard<'_, ()>> {
        let bucket = path.inode_key().bucket(ACL_LOCKS);
        self.acl_locks.get(bucket).map(Mutex::lock)
    }

    /// A number for a temporary name.
    pub(super) fn spare_number(&self) -> u64 {
        self.spare_names.fetch_add(1, Relaxed)
    }
}
