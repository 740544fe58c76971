// SPDX-License-Identifier: GPL-2.0

//! Direct TCP: each message follows a zero byte and a 24-bit length (MS-SMB2 2.1).

use crate::message::{Arrival, Outgoing};
use core::{future::Future, net::SocketAddr};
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

/// What has been received of the next messages.
#[derive(Default)]
pub struct Inbox {
    /// Bytes that were received ahead of their message, from `taken` on.
    ahead: Buffer,
    taken: usize,
    /// The message that has begun to arrive, and its length.
    partial: Option<(Buffer, usize)>,
}

impl Inbox {
    #[inline]
    fn unread(&self) -> &[u8] {
        self.ahead.get(self.taken..).unwrap_or(&[])
    }

    /// Reads ahead until it has the next frame header, and returns the length in that.
    #[inline]
    fn next_len(&mut self, stream: &Stream) -> Result<usize> {
        loop {
            if let Some(&header) = self.unread().first_chunk() {
                // A first byte that is not zero gives a length beyond any limit.
                return Ok(to_usize(u32::from_be_bytes(header)));
            }
            let kept = self.unread().len();
            if kept != 0 {
                self.ahead.copy_within(self.taken.., 0);
            }
            self.ahead.truncate(kept);
            self.taken = 0;
            self.ahead.reserve(None, INBOX_LEN.saturating_sub(kept))?;
            stream.try_receive(&mut self.ahead, INBOX_LEN)?;
        }
    }

    /// Drops the frame header, and moves what it has of the `len` bytes after it to `message`.
    #[inline]
    fn take_frame(&mut self, message: &mut Buffer, len: usize) -> Result {
        let end = FRAME_HEADER_LEN
            .saturating_add(len)
            .min(self.unread().len());
        message.append(self.unread().get(FRAME_HEADER_LEN..end).ok_or(EINVAL)?)?;
        self.taken = self.taken.saturating_add(end);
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

    pub(crate) fn watch(&self) -> impl Future<Output = ()> + Send + '_ {
        self.stream.watch()
    }

    #[inline]
    pub(crate) fn try_receive(&self, inbox: &mut Inbox, allowed: usize) -> Result<Arrival> {
        let (mut message, len) = match inbox.partial.take() {
            Some(partial) => partial,
            None => {
                let len = inbox.next_len(&self.stream)?;
                if len > allowed {
                    return Ok(Arrival::Longer(len));
                }
                let mut message = Buffer::with_capacity(&self.pool, len)?;
                inbox.take_frame(&mut message, len)?;
                (message, len)
            }
        };
        while let missing @ 1.. = len.saturating_sub(message.len()) {
            if let Err(error) = self.stream.try_receive(&mut message, missing) {
                inbox.partial = Some((message, len));
                return Err(error);
            }
        }
        Ok(Arrival::Message(message))
    }

    pub(crate) fn set_cork(&self, is_corked: bool) {
        self.stream.set_cork(is_corked);
    }

    pub(crate) async fn send(&self, message: Outgoing) -> Result {
        if message.size() > MAX_MESSAGE {
            return Err(EMSGSIZE);
        }
        let frame = u32::try_from(message.size())?.to_be_bytes();
        let len = message.size().saturating_add(FRAME_HEADER_LEN);
        let data = message.data.filter(|data| !data.is_empty());
        let tail = message.tail.as_deref().unwrap_or(&[]);
        let more = data.is_some() || !tail.is_empty();
        let _sending = match self.sending.try_acquire(1) {
            Some(turn) => turn,
            None => self.sending.acquire(1).await,
        };
        let (end, mut taken) = (self.sent().saturating_add(to_u64(len)), 0);
        if let Some(Payload::Shared(pages)) = &data {
            self.lent_until.store(end, Relaxed);
            if tail.is_empty() {
                taken = self.stream.offer(&frame, &message.head, pages);
            }
        }
        if taken != len {
            let taken_of_data = taken
                .saturating_sub(FRAME_HEADER_LEN)
                .saturating_sub(message.head.len());
            if message.head.len() <= MAX_COPIED_LEN {
                self.stream
                    .send_copy(&frame, &message.head, taken, more)
                    .await?;
            } else {
                self.stream.send_copy(&frame, &[], 0, true).await?;
                self.stream
                    .send_pages(Payload::Owned(message.head), 0, more)
                    .await?;
            }
            if let Some(data) = data {
                self.stream
                    .send_pages(data, taken_of_data, !tail.is_empty())
                    .await?;
            }
            if !tail.is_empty() {
                self.stream.send_copy(tail, &[], 0, false).await?;
            }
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

    pub(crate) fn abort(&self) {
        self.stream.abort();
    }

    pub(crate) fn shut_down(&self) {
        self.stream.shut_down();
        // The socket would go on sending those pages, which their opens are about to give up.
        if self.delivered() < self.lent_until.load(Relaxed) {
            self.stream.abort();
        }
    }
}
