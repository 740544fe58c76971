// SPDX-License-Identifier: GPL-2.0

//! The module's record of failed RDMA connections, with what each cause means.

use super::records::{named, Endpoint, Record};
use crate::{
    netlink::Attributes,
    uapi::{self, command, rdma_failure_kind_value::*},
};
use chrono::{DateTime, SecondsFormat};
use nix::errno::Errno;
use serde::Serialize;

const KINDS: &[(u32, &str)] = &[
    (COMPLETION, "completion"),
    (DEVICE_EVENT, "device-event"),
    (CONNECTION_EVENT, "connection-event"),
    (PEER, "peer"),
    (LOCAL, "local"),
];

/// The first cause of the end of a connection that failed.
#[derive(Serialize)]
pub struct Failure {
    /// How many connections had failed by then.
    pub number: u64,
    /// In UTC, as RFC 3339 writes it.
    pub time: String,
    pub device: String,
    pub device_port: u32,
    pub peer: Endpoint,
    pub local: Endpoint,
    /// Whether SMB Direct had been negotiated.
    pub started: bool,
    pub kind: Option<String>,
    pub cause: String,
    /// The name of the errno, such as `ENOMEM`.
    pub error: Option<String>,
    pub reject_reason: Option<u32>,
    pub vendor_code: Option<u32>,
    pub explanation: &'static str,
}

impl Record for Failure {
    const COMMAND: u8 = command::FAILURE_GET;

    fn read(attributes: Attributes) -> Self {
        use uapi::failure as field;
        let time = DateTime::from_timestamp(attributes.count(field::TIME), 0).unwrap_or_default();
        let (kind, cause) = (attributes.count(field::KIND), attributes.text(field::CAUSE));
        let errno = attributes.number(field::ERRNO).map(Errno::from_raw);
        Self {
            number: attributes.count(field::NUMBER),
            time: time.to_rfc3339_opts(SecondsFormat::Secs, true),
            device: attributes.text(field::DEVICE),
            device_port: attributes.count(field::DEVICE_PORT),
            peer: Endpoint::read(attributes.nest(field::PEER)),
            local: Endpoint::read(attributes.nest(field::LOCAL)),
            started: attributes.flag(field::STARTED),
            kind: named(Some(kind), KINDS),
            explanation: explain(kind, &cause, errno),
            cause,
            error: errno.map(|errno| format!("{errno:?}")),
            reject_reason: attributes.number(field::REJECT_REASON),
            vendor_code: attributes.number(field::VENDOR_CODE),
        }
    }
}

/// The names of statuses and events are those of the kernel's RDMA core.
#[rustfmt::skip]
fn explain(kind: u32, cause: &str, errno: Option<Errno>) -> &'static str {
    match (kind, cause) {
        (COMPLETION, "transport retry counter exceeded" | "response timeout error") =>
            "the client stopped acknowledging packets: it went away, or the path loses them; check the link, the MTU and the flow control of every switch",
        (COMPLETION, "RNR retry counter exceeded") =>
            "the client granted a credit but had no buffer for the message; update its RDMA driver",
        (COMPLETION, "remote access error") =>
            "the client refused access to its memory: it named memory that it had not registered, or had released it already",
        (COMPLETION, "remote invalid request error") =>
            "the client's adapter refused a request, as when a message is longer or more RDMA Reads are in flight than it agreed to",
        (COMPLETION, "remote operation error" | "operation aborted") =>
            "the client's adapter could not carry out a request; see the client's log",
        (COMPLETION, "bad response error") =>
            "the client's adapter sent an answer that does not fit the request; update its firmware",
        (COMPLETION, "local length error") =>
            "a message was longer than its buffer; most likely the client sent more than it had agreed to",
        (COMPLETION, "WR flushed") =>
            "the adapter stopped the connection and gave no cause, as after a reset or a loss of the link; look for its driver's lines in the kernel log",
        (COMPLETION, "local protection error" | "local access error" | "local QP operation error" | "memory bind operation error") =>
            "the adapter refused the server's own request; look for IOMMU faults in the kernel log, and report this with `rsmbctl rdma --json`",
        (COMPLETION, _) =>
            "the adapter could not finish a request; look for its driver's lines in the kernel log",
        (DEVICE_EVENT, "QP access error" | "QP request error") =>
            "the client sent a request that the adapter refused, such as an access to the server's memory",
        (DEVICE_EVENT, "QP fatal error") =>
            "the adapter gave up the connection; on iWARP this also follows an error that the client reported, so see both logs",
        (DEVICE_EVENT, _) =>
            "the adapter has failed; look for its driver's lines in the kernel log",
        (CONNECTION_EVENT, "device removal") =>
            "the device was removed, or its driver reset it",
        (CONNECTION_EVENT, "address change") =>
            "the address moved to another port, as when a bond fails over",
        (CONNECTION_EVENT, "rejected") =>
            "the client withdrew its request: it had waited too long, or did not accept the server's answer",
        (CONNECTION_EVENT, "disconnected") =>
            "the connection was reset or timed out without an orderly end: the client went away, or the path is broken",
        (CONNECTION_EVENT, _) =>
            "the client's request arrived, but it never confirmed the answer; check the path from the server to the client, with its VLAN and firewall",
        (PEER, "keepalive not answered") =>
            "the client was silent and did not answer when asked: it hangs or went away, or the path is broken",
        (PEER, "no negotiation in time" | "disconnected before negotiating") =>
            "the peer connected but did not start SMB Direct: it is a tool such as rping, or its first message was lost",
        (PEER, "disconnected during a transfer") =>
            "the client closed the connection while data moved: it was stopped, or on iWARP its adapter refused a request; see the client's log",
        (PEER, _) =>
            "the client broke the rules of SMB Direct, or wants what the server cannot give; update it, and report this if it goes on",
        (LOCAL, "address not served by RDMA") =>
            "\"interfaces\" switches RDMA off for this address or leaves it out, or the address is not confirmed yet",
        (LOCAL, "too many connections at once" | "connection not admitted") =>
            "the server refused it because of a limit on connections, or for lack of memory; the client may try again",
        (LOCAL, "checking the device") =>
            "the device cannot carry SMB Direct; see the reason for its port",
        (LOCAL, _) if errno == Some(Errno::ENOMEM) =>
            "the server or its adapter ran out of memory, queues or DMA mappings; look for \"swiotlb buffer is full\" in the kernel log",
        (LOCAL, _) =>
            "this step failed on the server; look for the adapter's lines in the kernel log, and report this with `rsmbctl rdma --json`",
        _ => "the module is newer than this rsmbctl",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::Builder;
    use uapi::failure as field;

    #[test]
    fn reads_a_failure_with_its_vendor_code() {
        let reply = Builder::default()
            .uint(field::TIME, 86_400)
            .u32(field::KIND, COMPLETION)
            .text(field::CAUSE, "transport retry counter exceeded")
            .u32(field::VENDOR_CODE, 0x81);
        let failure = Failure::read(Attributes(reply.encoded().unwrap()));
        assert_eq!(failure.time, "1970-01-02T00:00:00Z");
        assert_eq!((failure.vendor_code, failure.error), (Some(0x81), None));
        assert!(failure.explanation.contains("stopped acknowledging"));
    }

    #[test]
    fn explains_a_cause_that_it_does_not_know_by_its_kind() {
        let unknown = explain(u32::MAX, "new", None);
        assert!(KINDS
            .iter()
            .all(|&(kind, _)| explain(kind, "new", None) != unknown));
    }
}
