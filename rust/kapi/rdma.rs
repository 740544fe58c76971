// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and the passive side of reliable connections.
//!
//! Callbacks only record what happened and wake tasks. A device that is removed ends its listeners
//! and connections, and the connection manager makes it wait until their ids are destroyed. So an
//! id keeps its device valid. A queue pair outlives its id, and has a reference of its own.

bindings!("rdma");

mod cm;
mod dma;
mod end_mark;
mod fault;
mod fifo;
mod listener;
mod memory;
mod message;
mod port;
mod queue_pair;
mod transfer;
mod verbs;
mod watcher;
mod work;

pub use cm::{resolve, Events, NodeType};
pub use fault::Fault;
pub use listener::{Listener, Overflow, Request};
pub use message::{MAX_BUFFERED, MAX_COPIED};
pub use port::{Port, PortId, Protocol};
pub use queue_pair::{Carry, Progress, QueuePair, ReadId};
pub use transfer::Remote;
pub use verbs::Sizes;
pub use watcher::{WatchedPort, Watcher};
