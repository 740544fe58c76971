// SPDX-License-Identifier: GPL-2.0

//! The module's requests for cluster groups.

use super::Kernel;
use crate::{
    netlink::{Attributes, Builder},
    uapi::{command, group, group_state_value, holding},
};
use anyhow::Result;
use nix::errno::Errno;
use std::collections::BTreeMap;

/// How far a group is that the module holds.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Starting,
    Served,
    Stopping,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Served => "served",
            Self::Stopping => "stopping",
        }
    }
}

impl Kernel {
    /// The groups that it holds, by their names.
    pub fn groups(&self) -> Result<BTreeMap<String, State>> {
        let reply = self.0.request(command::GROUP_GET, &Builder::default())?;
        let read = |one: Attributes| {
            let state = match one.count(group::STATE) {
                group_state_value::STARTING => State::Starting,
                group_state_value::SERVED => State::Served,
                _ => State::Stopping,
            };
            (one.text(group::NAME), state)
        };
        let groups = Attributes(&reply).nests(holding::GROUP);
        Ok(groups.map(read).collect())
    }

    /// Has it hold the group, and take its clients if it `is_ready`.
    pub fn start_group(&self, name: &str, is_ready: bool) -> Result<()> {
        let request = Builder::default().text(holding::NAME, name);
        let request = request.flag(holding::READY, is_ready);
        Ok(self.0.request(command::GROUP_START, &request).map(drop)?)
    }

    /// Has it begin to let go of the group.
    pub fn stop_group(&self, name: &str) -> Result<()> {
        let request = Builder::default().text(holding::NAME, name);
        match self.0.request(command::GROUP_STOP, &request) {
            Err(error) if error.errno != Errno::ESRCH => Err(error.into()),
            _ => Ok(()),
        }
    }
}
