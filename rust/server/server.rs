// SPDX-License-Identifier: GPL-2.0

//! The SMB server, in safe Rust.
//!
//! A transport hands whole messages to a connection. Each becomes an exchange, which takes its
//! requests through the gate to the commands and finishes their replies. What concerns files is
//! done by the crate `store`.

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
// The configuration with SMB Direct uses all that this one leaves out.
#![cfg_attr(not(CONFIG_RSMBD_SMBDIRECT), allow(dead_code))]

mod clients;
mod command;
mod config;
mod connection;
mod control;
mod counters;
mod dump;
mod exchange;
mod identity;
mod instance;
mod memory;
mod network;
mod pipe;
mod session;
mod share;
mod transport;
mod tree;
mod upcall;

pub use control::Control;

use instance::Server;
use store::{bytes, error};

const __LOG_PREFIX: &[u8] = b"rsmbd\0";
