// SPDX-License-Identifier: GPL-2.0

//! Why an operation of the client failed.

use proto::Status;
use serde::Serialize;
use std::io::{self, ErrorKind};

pub type Result<T = ()> = std::result::Result<T, Fault>;

/// The ways in which the client can fail.
#[derive(Debug)]
pub enum Fault {
    Timeout,
    /// The server closed the TCP connection.
    Closed,
    Io(io::Error),
    /// The server answered with this error.
    Refused(Status),
    /// The server broke the protocol in this way.
    Malformed(&'static str),
    Verbs(VerbsFault),
    /// One whose cause and remedy were known where it arose.
    Explained {
        cause: String,
        check: &'static str,
    },
}

/// A failure in the RDMA stack, with the codes that it gave.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "source", rename_all = "kebab-case")]
pub enum VerbsFault {
    Call {
        function: String,
        errno: i32,
    },
    /// `status` is a negative errno, or on InfiniBand and RoCE the reason of a rejection.
    ConnectionManager {
        event: String,
        status: i32,
    },
    Completion {
        text: String,
        status: i32,
        vendor_code: u32,
    },
    Adapter {
        event: String,
    },
}

impl Fault {
    pub fn explained(cause: impl Into<String>, check: &'static str) -> Self {
        let cause = cause.into();
        Self::Explained { cause, check }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Timeout,
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
                Self::Closed
            }
            _ => Self::Io(error),
        }
    }
}

/// The parsers in `proto` say with a status that a message is malformed.
impl From<Status> for Fault {
    fn from(_: Status) -> Self {
        Self::Malformed("a length or an offset in its reply is wrong")
    }
}

/// Fails with [`Fault::Malformed`] unless the server has kept a rule.
pub fn require(holds: bool, otherwise: &'static str) -> Result {
    holds.then_some(()).ok_or(Fault::Malformed(otherwise))
}
