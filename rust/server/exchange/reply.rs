// SPDX-License-Identifier: GPL-2.0

//! The reply to one request, while its command builds it.

use super::Exchange;
use crate::{
    error::{Error, Result},
    session::Channel,
};
use kapi::buffer::{Buffer, Payload};
use kernel::sync::Arc;
use proto::{
    smb2::{transform, EmptyBody, ErrorResponse, HEADER_LEN},
    wire::Sink,
    Status,
};
use store::BreakDeferral;

/// Most replies fit.
const INITIAL_CAPACITY: usize = 256;

/// A pre-authentication hash that is to cover the reply as it is sent.
pub(crate) enum Preauth {
    Connection,
    Logon(Arc<Channel>),
}

/// A sink whose position 0 is the reply's SMB2 header. If the command fails, the body is dropped.
pub(crate) struct Reply {
    pub(super) buffer: Buffer,
    /// Where the header is. Room for a transform header may come first.
    pub(super) start: usize,
    pub(super) status: Status,
    /// The error for which the body is an error response with data.
    explained: Option<Error>,
    /// Follows the body, by reference. Only for a reply that is neither signed nor encrypted.
    pub(crate) data: Option<Payload>,
    /// A token of the client's to invalidate, also if the command fails.
    pub(crate) invalidate: Option<u32>,
    /// Whether the client wants it compressed.
    pub(crate) compress: bool,
    pub(crate) preauth: Option<Preauth>,
    pub(super) break_deferral: Option<BreakDeferral>,
}

impl Reply {
    #[inline]
    pub(super) fn new(exchange: &Exchange) -> Result<Self> {
        let start = exchange.encrypted_by.as_ref().map_or(0, |_| transform::LEN);
        let mut buffer = Buffer::with_capacity(exchange.connection.link.pool(), INITIAL_CAPACITY)?;
        const BLANK: [u8; transform::LEN + HEADER_LEN] = [0; _];
        buffer.append(&BLANK)?;
        buffer.truncate(start.saturating_add(HEADER_LEN));
        Ok(Self {
            buffer,
            start,
            status: Status::SUCCESS,
            explained: None,
            data: None,
            invalidate: None,
            compress: false,
            preauth: None,
            break_deferral: None,
        })
    }

    /// Makes room for `additional` bytes at once. Worth it above a few KiB.
    pub(crate) fn reserve(&mut self, additional: usize) -> Result {
        // Padding may follow.
        let additional = additional.saturating_add(8);
        Ok(self.buffer.reserve(None, additional)?)
    }

    /// Drops what was appended from `position` on.
    pub(crate) fn truncate(&mut self, position: usize) {
        self.buffer
            .truncate(self.start.saturating_add(position.max(HEADER_LEN)));
    }

    /// For a status other than success that comes with a body.
    pub(crate) fn set_status(&mut self, status: Status) {
        self.status = status;
    }

    /// Returns `status` as an error for the command to fail with, whose body `put` appends.
    pub(crate) fn explain(
        &mut self,
        status: Status,
        put: impl FnOnce(&mut Self) -> proto::Result,
    ) -> Error {
        self.truncate(HEADER_LEN);
        match put(self) {
            Ok(()) => *self.explained.insert(status.into()),
            Err(other) => other.into(),
        }
    }

    /// Makes it the reply to a command that failed (MS-SMB2 3.3.4.4).
    pub(super) fn fail(&mut self, error: Error) -> Result {
        if self.explained != Some(error) {
            self.truncate(HEADER_LEN);
            self.put_value(&ErrorResponse::new(0))?;
            self.put(&[0])?;
        }
        self.status = error.status();
        (self.data, self.preauth) = (None, None);
        Ok(())
    }

    /// Keeps `break_deferral` until the reply is on its way, or a later request waits.
    pub(crate) fn hold(&mut self, break_deferral: BreakDeferral) {
        self.break_deferral = Some(break_deferral);
    }

    /// For reading a file straight into the reply.
    pub(crate) fn buffer(&mut self) -> &mut Buffer {
        &mut self.buffer
    }

    pub(crate) fn put_empty_body(&mut self) -> Result {
        Ok(self.put_value(&EmptyBody::VALUE)?)
    }

    pub(super) fn len(&self) -> usize {
        let data = self.data.as_ref().map_or(0, Payload::len);
        self.buffer.len().saturating_add(data)
    }
}

impl Sink for Reply {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> proto::Result {
        let appended = self.buffer.append(bytes);
        appended.map_err(|_| Status::INSUFFICIENT_RESOURCES)
    }

    #[inline]
    fn written(&mut self) -> &mut [u8] {
        self.buffer.get_mut(self.start..).unwrap_or(&mut [])
    }
}
