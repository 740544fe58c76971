// SPDX-License-Identifier: GPL-2.0

//! Takes the place of `fabric` without `CONFIG_RSMBD_SMBDIRECT`.

use super::table::Table;
use crate::{config::Config, Server};
use kapi::netdev::Changes;
use kernel::{prelude::*, sync::Arc};

pub(super) struct Fabric;

impl Fabric {
    pub(super) fn new(_changes: &Arc<Changes>) -> Result<Self> {
        Ok(Self)
    }

    pub(super) fn drop_moved_listeners(&mut self) {}

    /// Leaves each address with the verdict that it starts with.
    pub(super) fn survey(&mut self, _: &Arc<Server>, _: &Config, _: &mut Table) -> Result<bool> {
        Ok(true)
    }
}
