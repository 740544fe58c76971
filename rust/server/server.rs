// SPDX-License-Identifier: GPL-2.0

//! The SMB server, in safe Rust.
//!
//! The crate `transport` hands it whole messages, and the crate `store` does what concerns files.
//! Its main layers are these, and each imports only those below it:
//!
//! - `control`: the netlink family.
//! - `instance`: the start and the stop.
//! - `groups`: the cluster groups that are held, each with a store of its own.
//! - `intake`: the task of each connection, which turns messages into exchanges.
//! - `command`: one handler for each command.
//! - `exchange`: one message. It admits the requests, and finishes and sends their replies.
//! - `session`: sessions, their channels and their tree connects.
//! - `connection`: what was negotiated, the credits and the budgets.
//!
//! # Lock order
//!
//! 1. The instance, then the reference to the running server, or the list of groups.
//! 2. The list of connections and then their list by client, or the list of sessions.
//! 3. A connection's parked requests.
//! 4. A session's state.
//! 5. A connection's session table.
//! 6. Any other lock of this crate. None is held with another.
//!
//! The store may hold its own locks when it calls `clients`, which takes the lock 2, and `audit`,
//! which takes only locks of the last kind.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod audit;
mod clients;
mod command;
mod config;
mod connection;
mod connections;
mod control;
mod counters;
mod exchange;
mod groups;
mod identity;
mod instance;
mod intake;
mod pipe;
mod session;
mod share;
mod tree;
mod upcall;
mod workers;

pub use control::Control;

use store::{bytes, error};

const __LOG_PREFIX: &[u8] = b"rsmbd\0";
