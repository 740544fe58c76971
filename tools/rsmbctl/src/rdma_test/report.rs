// SPDX-License-Identifier: GPL-2.0

//! What the test finds out about the server and the paths to it. Nothing here holds a secret.

pub use super::rate::Rate;

use crate::client::{DirectParameters, Endpoint, Interface, Negotiated, Protection, ReadDepths};
use serde::Serialize;
use std::net::{IpAddr, SocketAddr};

/// All that the test has found. Each part is there once the test has got that far.
#[derive(Default, Serialize)]
pub struct Findings {
    pub tcp: Option<TcpFindings>,
    /// That of reads and writes over RDMA.
    pub protection: Option<Protection>,
    pub interfaces: Vec<Interface>,
    pub paths: Vec<PathFindings>,
}

/// What was found over TCP.
#[derive(Serialize)]
pub struct TcpFindings {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub negotiated: Option<Negotiated>,
}

/// What was found for one of the server's RDMA addresses.
#[derive(Serialize)]
pub struct PathFindings {
    pub address: IpAddr,
    pub passed: bool,
    /// This machine is not on its network.
    pub skipped: bool,
    pub local: Option<Endpoint>,
    pub read_depths: Option<ReadDepths>,
    pub smb_direct: Option<DirectParameters>,
    pub negotiated: Option<Negotiated>,
    /// Whether an RDMA transform signs or encrypts it.
    pub placed_data_protected: Option<bool>,
    pub largest_io: Option<usize>,
    /// RLIMIT_MEMLOCK has lowered the largest I/O, or the requests in flight.
    pub short_of_locked_memory: bool,
    pub write: Option<Rate>,
    pub read: Option<Rate>,
}

impl PathFindings {
    pub fn new(address: IpAddr) -> Self {
        Self {
            address,
            passed: false,
            skipped: false,
            local: None,
            read_depths: None,
            smb_direct: None,
            negotiated: None,
            placed_data_protected: None,
            largest_io: None,
            short_of_locked_memory: false,
            write: None,
            read: None,
        }
    }
}
