// SPDX-License-Identifier: GPL-2.0

//! TCP sockets for tasks. They wait on the socket's own wait queue, as `poll` does.

use super::{bindings, Namespace, RawAddress};
use crate::{
    buffer::{Buffer, PageList, Payload},
    errno::ECONNRESET,
    module::ModuleUse,
    task::Until,
};
use core::{future::Future, net::SocketAddr, ptr};
use kernel::{error::to_result, prelude::*};

const BACKLOG: c_int = 1024;
/// For [`Stream::offer`]: 16 KiB at any offset, after the copy.
const MAX_OFFERED_PIECES: usize = 6;
const MAX_OFFERED_COPY: usize = 512;

/// A kernel TCP socket in any state.
///
/// # Invariants
///
/// It owns a kernel TCP socket.
struct Socket {
    raw: *mut bindings::socket,
    /// For the waiters that were leaked on its queue.
    _module: ModuleUse,
}

// SAFETY: A socket has its own lock and belongs to no thread.
unsafe impl Send for Socket {}
// SAFETY: As above.
unsafe impl Sync for Socket {}

impl Socket {
    /// # Safety
    ///
    /// The caller gives up `raw`, which is a kernel TCP socket.
    unsafe fn from_raw(raw: *mut bindings::socket) -> Self {
        let _module = ModuleUse::new();
        Self { raw, _module }
    }

    /// `reuse` is `SO_REUSEADDR`.
    fn bind(namespace: &Namespace, address: SocketAddr, reuse: bool) -> Result<Self> {
        let mut raw = RawAddress::new(address);
        let mut socket = ptr::null_mut();
        let (kind, protocol) = (bindings::SOCK_STREAM, bindings::IPPROTO_TCP);
        // SAFETY: The namespace is referenced, and `socket` is valid for writes.
        to_result(unsafe {
            bindings::sock_create_kern(
                namespace.as_ptr(),
                raw.family(),
                kind,
                protocol,
                &mut socket,
            )
        })?;
        // SAFETY: It was just made.
        let socket = unsafe { Self::from_raw(socket) };
        // SAFETY: The socket is new and not shared, and its namespace is referenced. The upgrade
        // makes it and its children keep the namespace, which their timers use after the close.
        unsafe {
            bindings::sk_net_refcnt_upgrade(socket.sk());
            if reuse {
                bindings::sk_set_reuseaddr(socket.sk());
            }
            if address.is_ipv6() {
                bindings::sk_set_ipv6only(socket.sk());
            }
            let len = size_of::<RawAddress>() as c_int;
            to_result(bindings::kernel_bind(socket.raw, raw.as_mut_ptr(), len))?;
        }
        Ok(socket)
    }

    fn sk(&self) -> *mut bindings::sock {
        // SAFETY: The socket is valid.
        unsafe { bindings::socket_sk(self.raw) }
    }

    /// Repeats `attempt` after each of the socket's events, until it does not fail with `EAGAIN`.
    fn retry<'a, T>(
        &'a self,
        mut attempt: impl FnMut() -> Result<T> + Send + 'a,
    ) -> impl Future<Output = Result<T>> + Send + 'a {
        let condition = move || Some(attempt()).filter(|result| !matches!(result, Err(EAGAIN)));
        // SAFETY: The wait queue is part of the socket, which is borrowed for `'a`.
        unsafe { Until::<'a, _>::new(bindings::socket_waiters(self.raw), false, condition) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: It owns the socket.
        unsafe { bindings::sock_release(self.raw) };
    }
}

/// A bound socket that does not listen, and only keeps other programs off its port.
pub struct Reservation {
    _socket: Socket,
}

impl Reservation {
    /// Fails with `EADDRINUSE` if any socket has the port, even one of a past connection.
    pub fn new(namespace: &Namespace, address: SocketAddr) -> Result<Self> {
        Socket::bind(namespace, address, false).map(|_socket| Self { _socket })
    }

    /// Fails with `EADDRINUSE` if another program has the port.
    pub fn check(namespace: &Namespace, address: SocketAddr) -> Result {
        Socket::bind(namespace, address, true).map(drop)
    }
}

/// A listening socket. An IPv6 one takes no IPv4 connections.
pub struct Listener(Socket);

impl Listener {
    /// Listens on `address` in `namespace`.
    pub fn bind(namespace: &Namespace, address: SocketAddr) -> Result<Self> {
        let socket = Socket::bind(namespace, address, true)?;
        // SAFETY: The socket is valid.
        to_result(unsafe { bindings::kernel_listen(socket.raw, BACKLOG) })?;
        Ok(Self(socket))
    }

    /// The next connection. Nagle's algorithm is off on it.
    pub fn accept(&self) -> impl Future<Output = Result<Stream>> + Send + '_ {
        self.0.retry(|| {
            let (listener, mut socket) = (&self.0, ptr::null_mut());
            // SAFETY: The listener is valid, and `socket` is valid for writes.
            to_result(unsafe {
                bindings::kernel_accept(listener.raw, &mut socket, bindings::O_NONBLOCK)
            })?;
            // SAFETY: It was just accepted from a TCP socket.
            let socket = unsafe { Socket::from_raw(socket) };
            // SAFETY: It is a valid TCP socket.
            unsafe { bindings::tcp_sock_set_nodelay(socket.sk()) };
            Ok(Stream(socket))
        })
    }

    /// Stops listening and frees the port. `accept` fails with `EINVAL` from now on.
    pub fn shut_down(&self) {
        // SAFETY: The socket is valid.
        unsafe { bindings::socket_shutdown(self.0.raw) };
    }
}

/// A connection. Concurrent sends, like concurrent receives, interleave their bytes.
pub struct Stream(Socket);

impl Stream {
    /// The local address and the peer's.
    pub fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        let (mut local, mut peer) = (RawAddress::UNSPECIFIED, RawAddress::UNSPECIFIED);
        // SAFETY: The socket is valid, and both addresses have room for any family.
        unsafe {
            to_result(bindings::kernel_getsockname(self.0.raw, local.as_mut_ptr()))?;
            to_result(bindings::kernel_getpeername(self.0.raw, peer.as_mut_ptr()))?;
        }
        Ok((local.decode()?, peer.decode()?))
    }

    /// Fails the connection once the peer has been silent, or has not taken data, for about
    /// twice `idle_seconds`.
    pub fn detect_dead_peer(&self, idle_seconds: u16) {
        const PROBES: c_int = 4;
        let (sk, idle) = (self.0.sk(), c_int::from(idle_seconds));
        // SAFETY: It is a valid TCP socket. The setters refuse values out of range.
        unsafe {
            bindings::tcp_sock_set_keepidle(sk, idle);
            bindings::tcp_sock_set_keepintvl(sk, idle / PROBES);
            bindings::tcp_sock_set_keepcnt(sk, PROBES);
            bindings::tcp_sock_set_user_timeout(sk, idle * 2000);
            bindings::sock_set_keepalive(sk);
        }
    }

    /// Never resolves, but has its task woken by each of the socket's events.
    pub fn watch(&self) -> impl Future<Output = ()> + Send + '_ {
        // SAFETY: The wait queue is part of the socket, which the future borrows.
        unsafe { Until::new(bindings::socket_waiters(self.0.raw), false, || None) }
    }

    /// Appends at least one byte and at most `max`, or the buffer's room. It fails with `EAGAIN` if
    /// none has arrived, and with `ECONNRESET` at the end of the stream.
    pub fn try_receive(&self, buffer: &mut Buffer, max: usize) -> Result {
        let (socket, len) = (&self.0, max.min(buffer.room()));
        // SAFETY: The socket is valid. Unlike a receive, this takes no lock.
        if unsafe { bindings::socket_poll(socket.raw) } & bindings::POLL_RECEIVABLE == 0 {
            return Err(EAGAIN);
        }
        // SAFETY: It is a valid TCP socket, and the buffer has room for `len` bytes.
        let mut count = unsafe { bindings::sk_read(socket.sk(), buffer.end().cast(), len) };
        // Only a receive tells of an error or the end, and passes urgent data.
        if count <= 0 {
            let mut vector = bindings::kvec {
                iov_base: buffer.end().cast(),
                iov_len: len,
            };
            let (mut message, flags) = (Default::default(), bindings::MSG_DONTWAIT as c_int);
            // SAFETY: The socket is valid, and `vector` describes unfilled room of `buffer`.
            count = unsafe {
                bindings::kernel_recvmsg(socket.raw, &mut message, &mut vector, 1, len, flags)
            };
        }
        to_result(count)?;
        if count == 0 {
            return Err(ECONNRESET);
        }
        // SAFETY: That many bytes were written, and at most `len`.
        unsafe { buffer.advance(count as usize) };
        Ok(())
    }

    /// While it is corked, it sends only full segments.
    pub fn set_cork(&self, is_corked: bool) {
        // SAFETY: It is a valid TCP socket, whose lock this thread does not hold.
        unsafe { bindings::tcp_sock_set_cork(self.0.sk(), is_corked) };
    }

    /// Sends a copy of `first` and `second`, from byte `sent` on. With `more`, TCP waits for what follows.
    pub fn send_copy<'a>(
        &'a self,
        first: &'a [u8],
        second: &'a [u8],
        sent: usize,
        more: bool,
    ) -> impl Future<Output = Result> + Send + 'a {
        let len = first.len() + second.len();
        let mut sent = sent.min(len);
        self.0.retry(move || {
            let vectors = [first, second].map(|bytes| bindings::kvec {
                iov_base: bytes.as_ptr().cast_mut().cast(),
                iov_len: bytes.len(),
            });
            let mut message = Self::message(more, 0);
            let (iter, source) = (&mut message.msg_iter, bindings::ITER_SOURCE);
            // SAFETY: `vectors` describes `len` bytes, which are only read and only in this call.
            unsafe {
                bindings::iov_iter_kvec(iter, source, vectors.as_ptr(), vectors.len(), len);
                self.send_rest(&mut message, len, &mut sent)
            }
        })
    }

    /// Sends `payload` from byte `sent` on, by reference to its pages unless it is small. The socket
    /// keeps the pages until the peer has them.
    pub async fn send_pages(&self, payload: Payload, sent: usize, more: bool) -> Result {
        if let Payload::Owned(buffer) = &payload {
            if buffer.bvecs().is_none() {
                return self.send_copy(buffer, &[], sent, more).await;
            }
        }
        let (len, mut sent) = (payload.len(), sent.min(payload.len()));
        let attempt = || {
            let pieces = match &payload {
                Payload::Shared(pages) => pages.bvecs(),
                Payload::Owned(buffer) => buffer.bvecs().unwrap_or(&[]),
            };
            let mut message = Self::message(more, bindings::MSG_SPLICE_PAGES);
            let (iter, source) = (&mut message.msg_iter, bindings::ITER_SOURCE);
            // SAFETY: `pieces` describes at least `len` bytes in referenced pages that are not
            // slab memory, so the socket may take references of its own.
            unsafe {
                bindings::iov_iter_bvec(iter, source, pieces.as_ptr(), pieces.len(), len);
                self.send_rest(&mut message, len, &mut sent)
            }
        };
        self.0.retry(attempt).await
    }

    /// Offers the socket a copy of `first` and `second` and then `pages`, all in one call, and returns
    /// how many bytes it has taken. It takes none unless the copy is short and the pieces are few.
    pub fn offer(&self, first: &[u8], second: &[u8], pages: &PageList) -> usize {
        let (lead_len, count) = (first.len() + second.len(), 1 + pages.bvecs().len());
        let mut pieces = [bindings::bio_vec::default(); MAX_OFFERED_PIECES];
        let Some([lead, rest @ ..]) = pieces
            .get_mut(..count)
            .filter(|_| lead_len <= MAX_OFFERED_COPY)
        else {
            return 0;
        };
        rest.copy_from_slice(pages.bvecs());
        // SAFETY: This context may sleep, and the length is less than a page.
        let room = unsafe { bindings::bvec_from_task_frag(lead, lead_len as u32) }.cast::<u8>();
        if room.is_null() {
            return 0;
        }
        let mut message = Self::message(false, bindings::MSG_SPLICE_PAGES);
        // SAFETY: The room is this call's alone and takes both slices. The pieces are in referenced
        // pages that are not slab memory, so the socket may take references of its own.
        unsafe {
            ptr::copy_nonoverlapping(first.as_ptr(), room, first.len());
            ptr::copy_nonoverlapping(second.as_ptr(), room.add(first.len()), second.len());
            let (iter, len) = (&mut message.msg_iter, lead_len + pages.len());
            bindings::iov_iter_bvec(iter, bindings::ITER_SOURCE, pieces.as_ptr(), count, len);
            let sent = bindings::sock_sendmsg(self.0.raw, &mut message);
            bindings::bvec_put_page(&mut pieces[0]);
            // An error of the connection shows again when the rest is sent.
            usize::try_from(sent).unwrap_or(0)
        }
    }

    #[inline]
    fn message(more: bool, flags: u32) -> bindings::msghdr {
        let more = if more { bindings::MSG_MORE } else { 0 };
        bindings::msghdr {
            msg_flags: flags | more | bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL,
            ..Default::default()
        }
    }

    /// Sends from byte `sent` on, until all is out or the socket is full.
    ///
    /// # Safety
    ///
    /// The iterator of `message` is valid for reading `len` bytes.
    unsafe fn send_rest(
        &self,
        message: &mut bindings::msghdr,
        len: usize,
        sent: &mut usize,
    ) -> Result {
        if *sent != 0 {
            // SAFETY: By the caller's guarantee; `sent` never exceeds `len`.
            unsafe { bindings::iov_iter_advance(&mut message.msg_iter, *sent) };
        }
        while *sent < len {
            // SAFETY: The socket and the iterator are valid. It advances by what is sent.
            let count = unsafe { bindings::sock_sendmsg(self.0.raw, message) };
            to_result(count)?;
            *sent += count as usize;
        }
        Ok(())
    }

    /// How many of the bytes that were sent the peer has acknowledged. Does not sleep.
    pub fn acknowledged(&self) -> u64 {
        // SAFETY: It is a valid TCP socket.
        unsafe { bindings::sk_bytes_acked(self.0.sk()) }
    }

    /// Resets the connection, and discards what it has not delivered.
    pub fn abort(&self) {
        // SAFETY: It is a valid TCP socket, whose lock this thread does not hold.
        unsafe { bindings::sk_abort(self.0.sk()) };
    }

    /// Ends the connection, and with it all sends and receives that wait.
    pub fn shut_down(&self) {
        // SAFETY: The socket is valid.
        unsafe { bindings::socket_shutdown(self.0.raw) };
    }
}
