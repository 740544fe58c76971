// SPDX-License-Identifier: GPL-2.0

//! The record of failed RDMA connections. Unlike the log it has no rate limit.

use super::table::PortName;
use crate::endpoint::{put_endpoint, Peer};
use core::net::SocketAddr;
use kapi::system::wall_clock;
use kernel::{fmt, prelude::*};
use proto::{netlink::PutAttribute, uapi, wire::Sink};

const MAX_RECORDS: usize = 64;
/// The most ports that have a count. Counts outlast their devices, which drivers remove and add
/// again in a reset. Beyond this, the port that has gone longest without a failure starts from
/// zero.
const MAX_PORTS: usize = 256;

/// A connection that ended in an error or did not start, with the first cause.
pub(super) struct FailedConnection {
    pub(super) port: PortName,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    /// SMB Direct had been negotiated.
    pub(super) started: bool,
    /// One of `uapi::rdma_failure_kind_value`.
    pub(super) kind: u32,
    pub(super) cause: &'static CStr,
    /// A negated errno, the reason of an InfiniBand rejection, or 0.
    pub(super) status: i32,
    pub(super) vendor_code: Option<u32>,
}

/// The line of the log.
impl fmt::Display for FailedConnection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (peer, port, cause) = (Peer(self.peer), self.port, self.cause);
        let fate = if self.started {
            "failed"
        } else {
            "did not start"
        };
        formatter.write_fmt(fmt!("SMB Direct with {peer} on {port} {fate}: {cause}"))?;
        match self.status {
            0 => (),
            ..0 => formatter.write_fmt(fmt!(" (error {})", self.status))?,
            reason => formatter.write_fmt(fmt!(" (reason {reason})"))?,
        }
        match self.vendor_code {
            Some(code) => formatter.write_fmt(fmt!(" (vendor code {code:#x})")),
            None => Ok(()),
        }
    }
}

/// One failure, with its number and time.
struct Record {
    /// How many connections had failed by then.
    number: u64,
    /// In seconds since 1970.
    time: u64,
    failed: FailedConnection,
}

impl Record {
    fn encode(&self, sink: &mut impl Sink) -> proto::Result {
        use uapi::failure::*;

        let failed = &self.failed;
        sink.uint(NUMBER, self.number)?;
        sink.uint(TIME, self.time)?;
        sink.text(DEVICE, failed.port.device.as_bytes())?;
        sink.u32(DEVICE_PORT, failed.port.number)?;
        put_endpoint(sink, PEER, failed.peer, true)?;
        put_endpoint(sink, LOCAL, failed.local, true)?;
        sink.flag(STARTED, failed.started)?;
        sink.u32(KIND, failed.kind)?;
        sink.text(CAUSE, failed.cause.to_bytes())?;
        match failed.status {
            0 => (),
            errno @ ..0 => sink.u32(ERRNO, errno.unsigned_abs())?,
            reason => sink.u32(REJECT_REASON, reason.unsigned_abs())?,
        }
        if let Some(code) = failed.vendor_code {
            sink.u32(VENDOR_CODE, code)?;
        }
        Ok(())
    }
}

/// The latest failures and a count for each port. Both lists have their newest entry last.
pub(super) struct Failures {
    records: KVVec<Record>,
    counts: KVVec<(PortName, u64)>,
}

impl Failures {
    /// Allocates all that it needs, since a lack of memory is one of the causes to record.
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            records: KVVec::with_capacity(MAX_RECORDS, GFP_KERNEL)?,
            counts: KVVec::with_capacity(MAX_PORTS, GFP_KERNEL)?,
        })
    }

    /// Records `failed`, which stands for `count` connections.
    pub(super) fn add(&mut self, failed: FailedConnection, count: u64) {
        let known = self.counts.iter().position(|it| it.0 == failed.port);
        let before = known.and_then(|index| self.counts.remove(index).ok());
        let on_port = before.map_or(0, |it| it.1).saturating_add(count);
        push_newest(&mut self.counts, (failed.port, on_port), MAX_PORTS);

        let so_far = self.records.last().map_or(0, |record| record.number);
        let record = Record {
            number: so_far.saturating_add(count),
            time: wall_clock().0.try_into().unwrap_or(0),
            failed,
        };
        push_newest(&mut self.records, record, MAX_RECORDS);
    }

    pub(super) fn count_on(&self, port: &PortName) -> u64 {
        let found = self.counts.iter().find(|it| it.0 == *port);
        found.map_or(0, |it| it.1)
    }

    pub(super) fn describe(
        &self,
        first_number: u64,
        sink: &mut impl Sink,
    ) -> proto::Result<Option<u64>> {
        let record = self.records.iter().find(|it| it.number >= first_number);
        record
            .map(|it| it.encode(sink).map(|()| it.number))
            .transpose()
    }
}

/// Appends `item` to `list`, which has room for `max` items, and drops the oldest if it is full.
fn push_newest<T>(list: &mut KVVec<T>, item: T, max: usize) {
    if list.len() >= max {
        let _ = list.remove(0);
    }
    let _ = list.push_within_capacity(item);
}
