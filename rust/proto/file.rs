// SPDX-License-Identifier: GPL-2.0

//! Opening and closing files, and the rules between the opens of one file.

pub mod breaks;
pub mod caching;
pub mod close;
pub mod context;
pub mod create;
pub mod lock;
pub mod opens;
pub mod persistent;
mod sharing;

pub use create::CreateOptions;
pub use sharing::{ShareAccess, Sharing};
