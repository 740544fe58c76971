// SPDX-License-Identifier: GPL-2.0

//! Direct TCP: each message follows a zero byte and a 24-bit length (MS-SMB2 2.1).

use crate::message::{Arrival, Outgoing};
use core::net::SocketAddr;
use kapi::{
    buffer::{Buffer, Payload, Pool},
    net::Stream,
    task::Semaphore,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use proto::wire::{to_u64, to_usize};

pub(crate) const MAX_MESSAGE: usize = 0xff_ffff;
const FRAME_HEADER_LEN: usize = 4;
/// The size of the inbox. Most requests fit, and then take one call to the socket in place of two.
const INBOX_LEN: usize = 1024;
/// Below this, copying a reply is cheaper than lending its pages to the socket.
const MAX_COPIED_LEN: usize = 16 * 1024;
const KEEPALIVE_SECONDS: u16 = 60;

/// Bytes that were received ahead of their message.
#[derive(Default)]
pub struct Inbox(Buffer);

impl Inbox {
    /// Moves up to `len` bytes after the frame header to `message`, and drops the header.
    fn take_frame(&mut self, message: &mut Buffer, len: usize) -> Result {
        let end = FRAME_HEADER_LEN.saturating_add(len).min(self.0.len());
        message.append(self.0.get(FRAME_HEADER_LEN..end).ok_or(EINVAL)?)?;
        self.0.copy_within(end.., 0);
        self.0.truncate(self.0.len().saturating_sub(end));
        Ok(())
    }
}

/// A TCP connection.
pub struct Link {
    stream: Stream,
    local: SocketAddr,
    peer: SocketAddr,
    pub(crate) pool: Arc<Pool>,
    /// Keeps the bytes of one message together.
    sending: Pin<KBox<Semaphore>>,
    /// The bytes of all messages that the socket has taken whole.
    sent: Atomic<u64>,
    /// Where the latest message with pages of the cache ends.
    lent_until: Atomic<u64>,
}

impl Link {
    pub(crate) fn new(stream: Stream, pool: &Arc<Pool>) -> Result<Self> {
        let (local, peer) = stream.addresses()?;
        stream.detect_dead_peer(KEEPALIVE_SECONDS);
        Ok(Self {
            stream,
            local,
            peer,
            pool: pool.branch()?,
            sending: KBox::pin_init(Semaphore::new(1), GFP_KERNEL)?,
            sent: Atomic::new(0),
            lent_until: Atomic::new(0),
        })
    }

    pub(crate) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (self.local, self.peer)
    }

    pub(crate) async fn receive(&self, inbox: &mut Inbox, allowed: usize) -> Result<Arrival> {
        inbox
            .0
            .reserve(None, INBOX_LEN.saturating_sub(inbox.0.len()))?;
        let len = loop {
            match inbox.0.first_chunk() {
                // A first byte that is not zero gives a length beyond any limit.
                Some(&header) => break to_usize(u32::from_be_bytes(header)),
                None => self.stream.receive(&mut inbox.0, INBOX_LEN).await?,
            }
        };
        if len > allowed {
            return Ok(Arrival::Longer(len));
        }
        let mut message = Buffer::with_capacity(&self.pool, len)?;
        inbox.take_frame(&mut message, len)?;
        while let missing @ 1.. = len.saturating_sub(message.len()) {
            self.stream.receive(&mut message, missing).await?;
        }
        Ok(Arrival::Message(message))
    }

    pub(crate) async fn send(&self, message: Outgoing) -> Result {
        if message.size() > MAX_MESSAGE {
            return Err(EMSGSIZE);
        }
        let frame = u32::try_from(message.size())?.to_be_bytes();
        let len = to_u64(message.size().saturating_add(FRAME_HEADER_LEN));
        let data = message.data.filter(|data| !data.is_empty());
        let tail = message.tail.as_deref().unwrap_or(&[]);
        let more = data.is_some() || !tail.is_empty();
        let _sending = self.sending.acquire(1).await;
        let end = self.sent().saturating_add(len);
        if matches!(data, Some(Payload::Shared(_))) {
            self.lent_until.store(end, Relaxed);
        }
        if message.head.len() <= MAX_COPIED_LEN {
            self.stream.send_copy(&frame, &message.head, more).await?;
        } else {
            self.stream.send_copy(&frame, &[], true).await?;
            self.stream
                .send_pages(Payload::Owned(message.head), more)
                .await?;
        }
        if let Some(data) = data {
            self.stream.send_pages(data, !tail.is_empty()).await?;
        }
        if !tail.is_empty() {
            self.stream.send_copy(tail, &[], false).await?;
        }
        self.sent.store(end, Relaxed);
        Ok(())
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub(crate) fn delivered(&self) -> u64 {
        self.stream.acknowledged()
    }

    pub(crate) fn shut_down(&self) {
        self.stream.shut_down();
        // The socket would go on sending those pages, which their opens are about to give up.
        if self.delivered() < self.lent_until.load(Relaxed) {
            self.stream.abort();
        }
    }
}
