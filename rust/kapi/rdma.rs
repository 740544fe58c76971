// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and the passive side of reliable connections.
//!
//! Callbacks only record what happened and wake tasks. A device that is removed ends its listeners
//! and connections, and the connection manager makes it wait until their ids are destroyed. So an
//! id keeps its device valid, and must outlive the verbs objects that were made for it.

bindings!("rdma");

mod cm;
mod fifo;
mod listener;
mod memory;
mod port;
mod queue_pair;
mod read;
mod receive;
mod send;
mod transfer;
mod verbs;
mod watcher;
mod work;

pub use cm::{resolve, Events, NodeType};
pub use listener::{Listener, Request};
pub use port::{Port, PortId, Protocol};
pub use queue_pair::{Progress, QueuePair, Sizes};
pub use read::ReadId;
pub use send::MAX_COPIED;
pub use transfer::Remote;
pub use watcher::Watcher;
