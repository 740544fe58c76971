// SPDX-License-Identifier: GPL-2.0

//! Counts of what a connection, a share or the server has done. Their names are user interface.

use crate::error::Error;
use kernel::{
    sync::atomic::{Atomic, Relaxed},
    time::{Instant, Monotonic},
};
use proto::Status;
use store::{Event, Meter};

macro_rules! counters {
    ($($counter:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($counter,)*
        }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

// Documentation/status.rst says what each one counts.
counters! {
    Requests = "requests",
    ReadTcpZeroCopy = "read_bytes_tcp_zero_copy",
    ReadTcpCopied = "read_bytes_tcp_copied",
    ReadRdmaZeroCopy = "read_bytes_rdma_zero_copy",
    ReadRdmaCopied = "read_bytes_rdma_copied",
    ReadRdmaInline = "read_bytes_rdma_inline",
    WriteTcp = "write_bytes_tcp",
    WriteRdmaPlaced = "write_bytes_rdma_placed",
    WriteRdmaInline = "write_bytes_rdma_inline",
    ReadDirect = "direct_read_bytes",
    WriteDirect = "direct_write_bytes",
    CompressionSavings = "compression_saved_bytes",
    RequestTime = "request_nanoseconds",
    StorageTime = "storage_nanoseconds",
    NetworkTime = "network_nanoseconds",
    CryptoTime = "crypto_nanoseconds",
    Connections = "connections",
    Logons = "logons",
    FailedLogons = "failed_logons",
    BadSignatures = "bad_signatures",
    ProtocolErrors = "protocol_errors",
    LimitRefusals = "limit_refusals",
    Breaks = "breaks",
    BreakTimeouts = "break_timeouts",
    DirectoryScans = "directory_scans",
    RdmaFailures = "rdma_failures",
    AuditRecords = "audit_records",
    AuditDrops = "audit_drops",
}

pub(crate) struct Counters([Atomic<u64>; NAMES.len()]);

impl Counters {
    pub(crate) const fn new() -> Self {
        Self([const { Atomic::new(0) }; NAMES.len()])
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        if let Some(value) = self.0.get(counter as usize) {
            value.add(amount, Relaxed);
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Counts a refusal for one of the stated limits, and returns its error.
    pub(crate) fn over_limit(&self, status: Status) -> Error {
        self.count(Counter::LimitRefusals);
        status.into()
    }

    pub(crate) fn add_all(&self, other: &Self) {
        for (value, amount) in self.0.iter().zip(&other.0) {
            value.add(amount.load(Relaxed), Relaxed);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        let values = self.0.iter().map(|value| value.load(Relaxed));
        NAMES.iter().copied().zip(values)
    }
}

impl Meter for Counters {
    fn record(&self, event: Event) {
        self.count(match event {
            Event::LimitRefusal => Counter::LimitRefusals,
            Event::DirectoryScan => Counter::DirectoryScans,
        });
    }
}

/// Measures for the counters of time.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Instant<Monotonic>);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn nanos(self) -> u64 {
        self.0.elapsed().as_nanos().unsigned_abs()
    }

    /// Like [`Self::nanos`], and starts again.
    pub(crate) fn lap(&mut self) -> u64 {
        let start = core::mem::replace(&mut self.0, Instant::now());
        core::ops::Sub::sub(self.0, start).as_nanos().unsigned_abs()
    }
}
