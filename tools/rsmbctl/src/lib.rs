// SPDX-License-Identifier: GPL-2.0

//! rsmbctl configures rsmbd, does for it what does not belong in the kernel, and shows its state.

#![forbid(unsafe_code)]

#[macro_use]
mod log;

mod accounts;
mod audit;
mod auth;
mod availability;
mod client;
mod command;
mod config;
mod dfs;
mod domain;
mod expiring;
mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group;
mod gssapi;
mod helper;
mod identity;
mod kernel;
mod netlink;
mod pacemaker;
mod pam;
mod persistent;
mod policy;
mod principal;
mod rdma_test;
mod rpc;
mod samba;
mod sid;
mod snapshots;
mod systemd;
#[cfg(any(test, feature = "fuzz"))]
mod testing;
mod text;
mod unix;
mod winbind;
mod witness;

use clap::Parser;
use proto::{status, uapi};
use std::{io, process::ExitCode};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> ExitCode {
    let Err(error) = command::Cli::parse().run() else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
        let mut prefix = "rsmbctl: ";
        for line in format!("{error:#}").lines() {
            eprintln!("{}{}", std::mem::take(&mut prefix), text::Escaped(line));
        }
    }
    ExitCode::FAILURE
}
