// SPDX-License-Identifier: GPL-2.0

//! A connection to one client, over either transport.

use crate::{
    message::{Arrival, Outgoing},
    smbdirect, tcp,
};
use core::net::SocketAddr;
use kapi::buffer::{Buffer, Payload, Pool};
use kernel::{prelude::*, sync::Arc};
use proto::smb2::Descriptor;

/// A connection that carries whole messages between a client and the server.
pub enum Link {
    /// Direct TCP.
    Tcp(tcp::Link),
    /// SMB Direct, which can also place data.
    Direct(smbdirect::Link),
}

impl Link {
    /// Whether it is SMB Direct.
    #[inline]
    pub fn is_rdma(&self) -> bool {
        matches!(self, Self::Direct(_))
    }

    /// The local address and the client's.
    pub fn addresses(&self) -> (SocketAddr, SocketAddr) {
        match self {
            Self::Tcp(link) => link.addresses(),
            Self::Direct(link) => link.addresses(),
        }
    }

    /// The pool for the buffers of this connection.
    #[inline]
    pub fn pool(&self) -> &Arc<Pool> {
        match self {
            Self::Tcp(link) => &link.pool,
            Self::Direct(link) => link.pool(),
        }
    }

    /// The longest message that the client takes.
    #[inline]
    pub fn max_send(&self) -> usize {
        match self {
            Self::Tcp(_) => tcp::MAX_MESSAGE,
            Self::Direct(link) => link.max_send(),
        }
    }

    /// The most data that one request may have placed, if the transport can do that.
    pub fn max_placement(&self) -> Option<usize> {
        match self {
            Self::Tcp(_) => None,
            Self::Direct(link) => Some(link.max_placement()),
        }
    }

    /// Keeps the link going, and has its task woken when a message may have arrived. One task must
    /// poll it for as long as the link is used. It resolves when an RDMA link has ended, and never
    /// on TCP.
    pub async fn watch(&self) {
        match self {
            Self::Tcp(link) => link.watch().await,
            Self::Direct(link) => link.watch().await,
        }
    }

    /// The next message, if it has at most `allowed` bytes. Call it again after `ENOMEM`, and after
    /// `EAGAIN` once the task that polls [`Self::watch`] is woken.
    #[inline]
    pub fn try_receive(&self, inbox: &mut tcp::Inbox, allowed: usize) -> Result<Arrival> {
        match self {
            Self::Tcp(link) => link.try_receive(inbox, allowed),
            Self::Direct(link) => link.try_receive(allowed),
        }
    }

    /// Records that [`Self::try_receive`] is not tried again after `error`, as the cause of the end.
    pub fn give_up_receiving(&self, error: Error) {
        if let Self::Direct(link) = self {
            link.give_up_receiving(error);
        }
    }

    /// While it is corked, short messages wait, so that they leave together.
    pub fn set_cork(&self, is_corked: bool) {
        match self {
            Self::Tcp(link) => link.set_cork(is_corked),
            Self::Direct(link) => link.set_cork(is_corked),
        }
    }

    /// Sends a message. It resolves when that is on its way, not when it has arrived.
    pub async fn send(&self, message: Outgoing) -> Result {
        match self {
            Self::Tcp(link) => link.send(message).await,
            Self::Direct(link) => link.send(message).await,
        }
    }

    /// A position beyond all data for which [`Self::send`] or [`Self::push`] has resolved.
    pub fn sent(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.sent(),
            Self::Direct(link) => link.sent(),
        }
    }

    /// The position up to which the client has the data.
    pub fn delivered(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.delivered(),
            Self::Direct(link) => link.delivered(),
        }
    }

    /// Like [`Self::push`], from a copy of `payload`. It returns false, and does nothing, unless
    /// `payload` is short and the link is ready.
    #[inline]
    pub fn try_push_copy(&self, descriptors: &[Descriptor], payload: &Payload) -> bool {
        match self {
            Self::Tcp(_) => false,
            Self::Direct(link) => link.try_push_copy(descriptors, payload),
        }
    }

    /// Writes `payload` to the client's registered memory. It is there before any message that is
    /// sent later arrives, and goes out at the latest with the next.
    pub async fn push(&self, descriptors: &[Descriptor], payload: Payload) -> Result {
        match self {
            Self::Tcp(_) => Err(EINVAL),
            Self::Direct(link) => link.push(descriptors, payload).await,
        }
    }

    /// Reads `len` bytes of the client's registered memory.
    pub async fn pull(&self, descriptors: &[Descriptor], len: usize) -> Result<Buffer> {
        match self {
            Self::Tcp(_) => Err(EINVAL),
            Self::Direct(link) => link.pull(descriptors, len).await,
        }
    }

    /// After [`Self::shut_down`], resets the connection and stops repeating what has not arrived.
    pub fn discard_unsent(&self) {
        if let Self::Tcp(link) = self {
            link.abort();
        }
    }

    /// Disconnects, and ends all waits with an error. Pages of the cache are sent no more.
    pub fn shut_down(&self) {
        match self {
            Self::Tcp(link) => link.shut_down(),
            Self::Direct(link) => link.shut_down(),
        }
    }
}
