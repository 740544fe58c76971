// SPDX-License-Identifier: GPL-2.0

//! The messages that a link takes and delivers.

use kapi::buffer::{Buffer, Payload};

/// A message to send: `head`, `data` and `tail`, in that order.
#[derive(Default)]
pub struct Outgoing {
    /// Its start, which may be all of it.
    pub head: Buffer,
    /// File data, which the link sends without a copy.
    pub data: Option<Payload>,
    /// What follows `data`.
    pub tail: Option<Buffer>,
    /// A token of the client's that the message invalidates.
    pub invalidate: Option<u32>,
}

impl Outgoing {
    /// The number of its bytes.
    #[inline]
    pub fn size(&self) -> usize {
        let data = self.data.as_ref().map_or(0, Payload::len);
        let tail = self.tail.as_ref().map_or(0, |tail| tail.len());
        self.head.len().saturating_add(data).saturating_add(tail)
    }
}

/// What a link has received.
pub enum Arrival {
    /// A whole message.
    Message(Buffer),
    /// The length of the next message, which is more than was allowed. It is still to be received.
    Longer(usize),
}
