// SPDX-License-Identifier: GPL-2.0

//! The watches on directories, and the changes that wait in them.

pub(crate) mod batch;
pub(crate) mod queue;
mod registry;
mod table;

use batch::Budget;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc, Mutex, SetOnce},
};
use queue::Watch;
use registry::Registry;
use table::Table;

/// All watched directories.
#[pin_data]
pub(crate) struct Watches {
    pub(super) table: Arc<Table>,
    pub(super) budget: Arc<Budget>,
    #[pin]
    pub(super) registry: Mutex<Registry>,
}

impl Watches {
    pub(crate) fn new() -> impl PinInit<Self, kernel::error::Error> {
        try_pin_init!(Self {
            table: Arc::pin_init(Table::new(), GFP_KERNEL)?,
            budget: Arc::new(Budget::new(), GFP_KERNEL)?,
            registry <- new_mutex!(Registry::new()?),
        })
    }
}

// The stages of a `WatchSlot`.
pub(super) const IDLE: u32 = 0;
pub(super) const WATCHED: u32 = 1;
pub(super) const CLOSED: u32 = 2;

/// An open's part in change notification.
pub(crate) struct WatchSlot {
    /// Lets the close of an open that never watched take no lock.
    pub(super) stage: Atomic<u32>,
    /// Set under the registry's lock.
    pub(super) watch: SetOnce<Arc<Watch>>,
    pub(super) was_renamed: Atomic<bool>,
}

impl Default for WatchSlot {
    fn default() -> Self {
        Self {
            stage: Atomic::new(IDLE),
            watch: SetOnce::new(),
            was_renamed: Atomic::new(false),
        }
    }
}
