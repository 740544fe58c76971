// SPDX-License-Identifier: GPL-2.0

//! TCP and SMB Direct: the listeners, and the links that carry whole messages and place data.
//!
//! A [`Network`] listens on the machine's addresses and hands each new [`Link`] to its [`Host`].
//! The crate knows nothing of commands or sessions, and never touches a file.
//!
//! # Lock order
//!
//! 1. The reconciler.
//! 2. The table of addresses.
//! 3. The record of failures.
//!
//! The state of an SMB Direct link is never held with any of these.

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

mod backoff;
mod endpoint;
mod host;
mod link;
mod message;
mod network;
#[cfg_attr(not(CONFIG_RSMBD_SMBDIRECT), path = "no_smbdirect.rs")]
mod smbdirect;
mod tcp;

pub use backoff::MemoryBackoff;
pub use endpoint::{put_endpoint, Peer};
pub use host::{Event, Host, InterfaceSettings, Services, Settings};
pub use link::Link;
pub use message::{Arrival, Outgoing};
pub use network::{Addresses, Network};
pub use tcp::Inbox;

const __LOG_PREFIX: &[u8] = b"rsmbd\0";
