// SPDX-License-Identifier: GPL-2.0

//! The first cause of a connection's end, for the log and the administrator.

use kapi::rdma::Fault;
use kernel::prelude::*;

/// Who found out that a connection cannot go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// A work request completed with an error.
    Completion,
    /// The adapter reported an error of a queue.
    DeviceEvent,
    /// The connection manager ended it.
    ConnectionEvent,
    /// The peer broke the rules of MS-SMBD, or did not answer.
    Peer,
    /// A step on this side failed.
    Local,
}

/// Why a connection ended in an error, or did not start.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    /// The RDMA core's name for the status or event, what the peer did, or the step that failed.
    pub(crate) text: &'static CStr,
    /// A negated errno, the reason of an InfiniBand rejection, or 0.
    pub(crate) status: i32,
    /// Only a completion has one.
    pub(crate) vendor_code: Option<u32>,
}

impl Failure {
    fn new(kind: FailureKind, text: &'static CStr, status: i32) -> Self {
        Self {
            kind,
            text,
            status,
            vendor_code: None,
        }
    }

    pub(crate) fn peer(text: &'static CStr) -> Self {
        Self::new(FailureKind::Peer, text, 0)
    }

    pub(crate) fn refusal(text: &'static CStr) -> Self {
        Self::new(FailureKind::Local, text, 0)
    }

    pub(crate) fn local(step: &'static CStr, error: Error) -> Self {
        Self::new(FailureKind::Local, step, error.to_errno())
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Completion {
                status,
                vendor_code,
            } => Self {
                vendor_code: Some(vendor_code),
                ..Self::new(FailureKind::Completion, status, 0)
            },
            Fault::Abandoned => Self::peer(c"disconnected during a transfer"),
            Fault::Device { event } => Self::new(FailureKind::DeviceEvent, event, 0),
            Fault::Connection { event, status } => {
                Self::new(FailureKind::ConnectionEvent, event, status)
            }
        }
    }
}
