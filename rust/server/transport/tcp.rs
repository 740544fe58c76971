// SPDX-License-Identifier: GPL-2.0

//! Direct TCP: each message follows a zero byte and a 24-bit length (MS-SMB2 2.1).

use super::{Arrival, Outgoing, Transport};
use crate::{connection, Server};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use kapi::{
    buffer::{Buffer, Payload, Pool},
    errno::EAFNOSUPPORT,
    net::{Listener, Stream},
    task::{sleep, yield_now, Semaphore},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    time::Delta,
};
use proto::wire::{to_u64, to_usize};

pub(super) const MAX_MESSAGE: usize = 0xff_ffff;
const FRAME_HEADER_LEN: usize = 4;
/// Most requests fit, and then take one call to the socket in place of two.
const INBOX_LEN: usize = 1024;
/// Below this, copying a reply is cheaper than lending its pages to the socket.
const MAX_COPIED_LEN: usize = 16 * 1024;
const KEEPALIVE_SECONDS: u16 = 60;

/// One listener for each address family. They stop listening when this is dropped.
pub(crate) struct Listeners(KVec<(SocketAddr, Arc<Listener>)>);

impl Listeners {
    pub(crate) fn open(server: &Arc<Server>, port: u16) -> Result<Self> {
        let mut this = Self(KVec::new());
        for any in [
            IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Ipv6Addr::UNSPECIFIED.into(),
        ] {
            let address = SocketAddr::new(any, port);
            let listener = match Listener::bind(&server.namespace, address) {
                Err(EAFNOSUPPORT) if any.is_ipv6() => continue,
                listener => Arc::new(listener?, GFP_KERNEL)?,
            };
            this.0.push((address, listener.clone()), GFP_KERNEL)?;
            server.transports.spawn(accept(server.clone(), listener))?;
        }
        Ok(this)
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = SocketAddr> + '_ {
        self.0.iter().map(|(address, _)| *address)
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.0.iter().for_each(|(_, listener)| listener.shut_down());
    }
}

async fn accept(server: Arc<Server>, listener: Arc<Listener>) {
    loop {
        match listener.accept().await {
            Ok(stream) => {
                let link = Link::new(stream, &server.pool).ok();
                if let Some(link) = link.filter(|link| server.network.serves(link.local.ip())) {
                    connection::serve(&server, Transport::Tcp(link));
                }
                yield_now().await;
            }
            Err(EINVAL) => return,
            // Most likely memory is short, and the connection is still in the backlog.
            Err(_) => sleep(Delta::from_millis(100)).await,
        }
    }
}

/// Bytes that were received ahead of their message.
#[derive(Default)]
pub(crate) struct Inbox(Buffer);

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

pub(crate) struct Link {
    stream: Stream,
    local: SocketAddr,
    peer: SocketAddr,
    pub(super) pool: Arc<Pool>,
    /// Keeps the bytes of one message together.
    sending: Pin<KBox<Semaphore>>,
    /// The bytes of all messages that the socket has taken whole.
    sent: Atomic<u64>,
    /// Where the latest message with pages of the cache ends.
    lent_until: Atomic<u64>,
}

impl Link {
    fn new(stream: Stream, pool: &Arc<Pool>) -> Result<Self> {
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

    pub(super) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (self.local, self.peer)
    }

    pub(super) async fn receive(&self, inbox: &mut Inbox, allowed: usize) -> Result<Arrival> {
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

    pub(super) async fn send(&self, message: Outgoing) -> Result {
        if message.len() > MAX_MESSAGE {
            return Err(EMSGSIZE);
        }
        let frame = u32::try_from(message.len())?.to_be_bytes();
        let len = to_u64(message.len().saturating_add(FRAME_HEADER_LEN));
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

    pub(super) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub(super) fn delivered(&self) -> u64 {
        self.stream.acknowledged()
    }

    pub(super) fn shut_down(&self) {
        self.stream.shut_down();
        // The socket would go on sending those pages, which their opens are about to give up.
        if self.delivered() < self.lent_until.load(Relaxed) {
            self.stream.abort();
        }
    }
}
