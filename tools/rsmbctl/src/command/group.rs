// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl group`: the cluster groups that this node holds.

use super::{privilege, Format};
use anyhow::{bail, Result};
use clap::Subcommand;
use std::path::Path;

#[derive(Subcommand)]
pub enum GroupCommand {
    /// Serve a cluster group on this node, with its persistent opens
    Start { name: String },
    /// Let go of a cluster group, so that its disk can be unmounted
    Stop { name: String },
    /// Exit with 0 if a cluster group is served here, and with 3 if it is not held here
    Check { name: String },
    /// List the cluster groups, and which of them this node holds
    Status(Format),
    #[command(flatten)]
    Members(privilege::GroupCommand),
}

impl GroupCommand {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Members(command) => command.run(store),
            _ => bail!("this server cannot hold a cluster group yet"),
        }
    }
}
