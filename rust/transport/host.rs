// SPDX-License-Identifier: GPL-2.0

//! What the transports are given by the server that runs them.

use crate::link::Link;
use core::net::IpAddr;
use kapi::{
    buffer::Pool,
    net::Namespace,
    task::{Latch, Spawner},
};
use kernel::{prelude::*, sync::Arc};

/// An event that the server counts for the administrator.
#[derive(Clone, Copy)]
pub enum Event {
    /// A connection was refused for one of the stated limits.
    LimitRefusal,
    /// An RDMA connection ended in an error, or did not start.
    RdmaFailure,
}

/// The server, as the listeners see it.
pub trait Host: Send + Sync {
    /// Whether clients may connect to this address just now.
    fn takes(&self, local: IpAddr) -> bool;

    /// Takes a client that has just connected. Returns `false` if it is refused.
    fn serve(&self, link: Link) -> bool;

    /// Counts `times` such events.
    fn record(&self, event: Event, times: u64);
}

/// What a network needs for as long as it listens.
pub struct Services {
    /// Takes the links.
    pub host: Arc<dyn Host>,
    /// Where to listen.
    pub namespace: Namespace,
    /// Each link takes its buffers from a branch of this.
    pub pool: Arc<Pool>,
    /// Runs the transports' tasks. Nothing that touches a file may run on it.
    pub spawner: Spawner,
    /// Ends those tasks when it is set.
    pub stopping: Arc<Latch>,
}

/// The configuration of one interface. `None` leaves a setting to detection.
pub struct InterfaceSettings {
    /// The interface's name.
    pub name: KVec<u8>,
    /// Whether it is served when only listed interfaces are.
    pub serve: bool,
    /// Whether clients are told that it has RDMA.
    pub rdma: Option<bool>,
    /// Whether clients are told that it has receive-side scaling.
    pub rss: Option<bool>,
    /// In bits per second.
    pub speed: Option<u64>,
}

/// The part of the configuration that concerns the transports.
pub struct Settings {
    /// The port of the TCP listeners.
    pub tcp_port: u16,
    /// Whether to listen for RDMA.
    pub smb_direct: bool,
    /// The most that one request moves by RDMA Read or Write.
    pub max_placement: usize,
    /// The most data that comes inside one request.
    pub max_request_data: usize,
    /// Whether to serve only the `interfaces` that say so.
    pub listed_interfaces_only: bool,
    /// The interfaces that the configuration names.
    pub interfaces: KVec<InterfaceSettings>,
}
