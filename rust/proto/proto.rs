// SPDX-License-Identifier: GPL-2.0

//! Wire formats and protocol rules of SMB 2/3, with no lock, clock or I/O. The tables of opens and
//! locks take memory from a [`summary_tree::Heap`] of the caller, and nothing else allocates.
//!
//! Fields and constants carry the specifications' names, and are documented there.

#![forbid(unsafe_code)]
#![allow(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::string_slice,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

#[macro_use]
mod flags;

pub mod access;
pub mod apple;
pub mod compression;
pub mod file;
pub mod filetime;
pub mod fscc;
pub mod names;
pub mod netlink;
pub mod notify;
pub mod posix;
pub mod security;
pub mod sid;
pub mod smb2;
pub mod smbd;
pub mod status;
pub mod summary_tree;
pub mod uapi;
pub mod wire;
pub mod xattr;

pub use status::{Result, Status};
