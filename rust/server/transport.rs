// SPDX-License-Identifier: GPL-2.0

//! What carries whole messages between a client and a connection.

#[cfg_attr(not(CONFIG_RSMBD_SMBDIRECT), path = "transport/no_smbdirect.rs")]
pub(crate) mod smbdirect;
pub(crate) mod tcp;

use core::net::SocketAddr;
use kapi::buffer::{Buffer, Payload, Pool};
use kernel::{prelude::*, sync::Arc};
use proto::smb2::Descriptor;

/// One message: `head`, `data` and `tail`, in that order.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) head: Buffer,
    pub(crate) data: Option<Payload>,
    pub(crate) tail: Option<Buffer>,
    /// A token of the client's that the message invalidates.
    pub(crate) invalidate: Option<u32>,
}

impl Outgoing {
    pub(crate) fn len(&self) -> usize {
        let data = self.data.as_ref().map_or(0, Payload::len);
        let tail = self.tail.as_ref().map_or(0, |tail| tail.len());
        self.head.len().saturating_add(data).saturating_add(tail)
    }
}

pub(crate) enum Arrival {
    Message(Buffer),
    /// The length of the next message, which is more than was allowed. It is still to be received.
    Longer(usize),
}

pub(crate) enum Transport {
    Tcp(tcp::Link),
    Direct(smbdirect::Link),
}

impl Transport {
    pub(crate) fn is_rdma(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    /// The local address and the client's.
    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        match self {
            Self::Tcp(link) => link.addresses(),
            Self::Direct(link) => link.addresses(),
        }
    }

    /// For the buffers of this connection.
    pub(crate) fn pool(&self) -> &Arc<Pool> {
        match self {
            Self::Tcp(link) => &link.pool,
            Self::Direct(link) => link.pool(),
        }
    }

    /// The longest message that the client takes.
    pub(crate) fn max_send(&self) -> usize {
        match self {
            Self::Tcp(_) => tcp::MAX_MESSAGE,
            Self::Direct(link) => link.max_send(),
        }
    }

    /// The most data that one request may have placed, if the transport can do that.
    pub(crate) fn max_placement(&self) -> Option<usize> {
        match self {
            Self::Tcp(_) => None,
            Self::Direct(link) => Some(link.max_placement()),
        }
    }

    /// The next message, if it has at most `allowed` bytes.
    pub(crate) async fn receive(&self, inbox: &mut tcp::Inbox, allowed: usize) -> Result<Arrival> {
        match self {
            Self::Tcp(link) => link.receive(inbox, allowed).await,
            Self::Direct(link) => link.receive(allowed).await,
        }
    }

    /// Resolves when the message is on its way, not when it has arrived.
    pub(crate) async fn send(&self, message: Outgoing) -> Result {
        match self {
            Self::Tcp(link) => link.send(message).await,
            Self::Direct(link) => link.send(message).await,
        }
    }

    /// A position beyond all data for which [`Self::send`] or [`Self::push`] has resolved.
    pub(crate) fn sent(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.sent(),
            Self::Direct(link) => link.sent(),
        }
    }

    /// The position up to which the client has the data.
    pub(crate) fn delivered(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.delivered(),
            Self::Direct(link) => link.delivered(),
        }
    }

    /// Writes `payload` to the client's registered memory. It is there before any message that is
    /// sent later arrives, and goes out at the latest with the next.
    pub(crate) async fn push(&self, descriptors: &[Descriptor], payload: Payload) -> Result {
        match self {
            Self::Tcp(_) => Err(EINVAL),
            Self::Direct(link) => link.push(descriptors, payload).await,
        }
    }

    /// Reads `len` bytes of the client's registered memory.
    pub(crate) async fn pull(&self, descriptors: &[Descriptor], len: usize) -> Result<Buffer> {
        match self {
            Self::Tcp(_) => Err(EINVAL),
            Self::Direct(link) => link.pull(descriptors, len).await,
        }
    }

    /// Disconnects, and ends all waits with an error. Pages of the cache are sent no more.
    pub(crate) fn shut_down(&self) {
        match self {
            Self::Tcp(link) => link.shut_down(),
            Self::Direct(link) => link.shut_down(),
        }
    }
}
