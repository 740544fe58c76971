// SPDX-License-Identifier: GPL-2.0

//! What the reconciler and the listeners' tasks share.

use super::addresses::Addresses;
use crate::host::{Services, Settings};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// The server's services, its table of addresses and its current settings.
#[pin_data]
pub(super) struct Context {
    pub(super) services: Services,
    pub(super) addresses: Arc<Addresses>,
    #[pin]
    settings: Mutex<Arc<Settings>>,
}

impl Context {
    pub(super) fn new(
        services: Services,
        addresses: Arc<Addresses>,
        first_settings: Arc<Settings>,
    ) -> Result<Arc<Self>> {
        let context = pin_init!(Self {
            services,
            addresses,
            settings <- new_mutex!(first_settings),
        });
        Arc::pin_init(context, GFP_KERNEL)
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub(super) fn set_settings(&self, settings: Arc<Settings>) {
        *self.settings.lock() = settings;
    }
}
