// SPDX-License-Identifier: GPL-2.0

//! The object store of MS-FSA, on top of the VFS.
//!
//! It has three floors, and each imports only those below it:
//!
//! - [`ops`]: what a client can ask for, such as to create, write, rename or lock.
//! - `state`: what is open, and the leases, locks and share modes that go with it.
//! - `backend`: names, xattrs, streams, ACLs and the recycle bin, as they are on disk.
//!
//! It knows no request, connection or session. What it needs of them comes through [`Waiter`],
//! [`Clients`], [`IdMap`], [`RecordKeeper`], [`Meter`] and [`audit::Recorder`].
//!
//! # Lock order
//!
//! 1. A file's cache gate, which is awaited with no other lock held.
//! 2. The state of one node, then the lock under which its files close.
//! 3. An open's listing cursor.
//! 4. A node's `xattrs`, then its `overrides`.
//! 5. An open table, a shard of one of the store's tables, an open's transfers, tokens or last
//!    kernel lease, a directory's index, or the list of journals and then one of those.
//! 6. The lock under which an inode's ACLs change.
//! 7. The registry of watches.
//! 8. The VFS's own locks.
//! 9. A shard of the table of watches, then the state of one watch. fsnotify takes these inside
//!    anyone's file operation.
//!
//! [`Clients`] is called under the locks 2 and 5, so it must not call back from there.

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

mod allowance;
pub mod audit;
mod backend;
pub mod bytes;
pub mod error;
pub mod identity;
pub mod ops;
mod retry;
mod services;
mod sharded;
pub mod share;
mod state;
mod tree;

pub use allowance::{Allowance, Place};
pub use backend::stream::Name as StreamName;
pub use identity::Identity;
pub use ops::closing::Closing;
pub use retry::ProgressMark;
pub use services::{Event, IdMap, Mapping, Meter, RecordKeeper, Wait, Waiter};
pub use state::{
    breaks::{Break, BreakQueue, Clients, Reachability, Recipient, Sending},
    caching::Recall,
    meta::OpenState,
    open::{BreakDeferral, Open},
    persistence::Unsaved,
    store::{Services, Store},
    table::OpenTable,
    transfer::{Release, Transfer},
};
pub use tree::{Connect, Tree};

const __LOG_PREFIX: &[u8] = b"rsmbd\0";
