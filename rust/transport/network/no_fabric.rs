// SPDX-License-Identifier: GPL-2.0

//! The stand-in for `fabric` without `CONFIG_RSMBD_SMBDIRECT`.

use super::{context::Context, table::Table};
use crate::host::Settings;
use kapi::netdev::Changes;
use kernel::{prelude::*, sync::Arc};

/// An empty set of RDMA listeners.
pub(super) struct Fabric;

impl Fabric {
    pub(super) fn new(_: &Arc<Context>, _: &Arc<Changes>) -> Result<Self> {
        Ok(Self)
    }

    pub(super) fn drop_moved_listeners(&mut self) {}

    /// Leaves each address with the verdict that it starts with.
    pub(super) fn survey(&mut self, _: &Settings, _: &mut Table) -> Result<bool> {
        Ok(true)
    }
}
