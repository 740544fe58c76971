// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::{bindings, cm::Id, Events, NodeType, Port};
use crate::{
    errno::ECONNREFUSED,
    net::{Namespace, RawAddress},
};
use core::{future::Future, net::SocketAddr, slice};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

const BACKLOG: usize = 64;

/// A peer's request for a connection. Dropping it rejects it.
///
/// # Invariants
///
/// `id` has a device, and reports to `events`, which is dropped after it.
pub struct Request {
    pub(super) id: Id,
    pub(super) events: Arc<Events>,
    private_data: KVec<u8>,
    /// The most RDMA Reads that the peer serves at once.
    pub initiator_depth: u8,
    /// The most RDMA Reads that the peer starts at once.
    pub responder_resources: u8,
}

impl Request {
    /// What the peer sent with it.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// The port that it came in on.
    pub fn port(&self) -> Result<Port> {
        self.id.port()
    }

    /// The local address and the peer's.
    pub fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        // SAFETY: The id is valid and its addresses no longer change. `RawAddress` has the size
        // and alignment of `sockaddr_storage`, and is valid with any content.
        unsafe {
            let addresses = &raw const (*self.id.as_ptr()).route.addr;
            let local = &*(&raw const (*addresses).src_addr).cast::<RawAddress>();
            let peer = &*(&raw const (*addresses).dst_addr).cast::<RawAddress>();
            Ok((local.decode()?, peer.decode()?))
        }
    }

    /// # Safety
    ///
    /// Only for the id of a `Request`.
    unsafe extern "C" fn handle(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: Both are valid in a handler, and the context is the request's `events`.
        unsafe { (*(*id).context.cast::<Events>()).record(&*event) };
        0
    }
}

#[pin_data]
struct Backlog {
    #[pin]
    events: Events,
    #[pin]
    requests: Mutex<KVec<Request>>,
}

impl Backlog {
    /// Takes over `id` if it succeeds, and leaves it untouched if not.
    ///
    /// # Safety
    ///
    /// The caller is the handler of the connect request that brought `id` and `parameters`.
    unsafe fn push(
        &self,
        id: *mut bindings::rdma_cm_id,
        parameters: &bindings::rdma_conn_param,
    ) -> Result {
        let mut private_data = KVec::new();
        if !parameters.private_data.is_null() {
            let (start, len) = (parameters.private_data, parameters.private_data_len);
            // SAFETY: The event has that many bytes of private data.
            let bytes = unsafe { slice::from_raw_parts(start.cast(), len.into()) };
            private_data.extend_from_slice(bytes, GFP_KERNEL)?;
        }
        let events = Arc::pin_init(Events::new(), GFP_KERNEL)?;
        let mut requests = self.requests.lock();
        if requests.len() == requests.capacity() {
            return Err(ECONNREFUSED);
        }
        // SAFETY: The id's handler lock is held, so no event sees half of the change. The caller
        // returns zero from now on, which makes the id ours.
        let id = unsafe {
            (*id).context = Arc::as_ptr(&events).cast_mut().cast();
            (*id).event_handler = Some(Request::handle);
            Id::from_raw(id)
        };
        // There is room, so the request is not dropped inside its own handler.
        requests.push_within_capacity(Request {
            id,
            events,
            private_data,
            initiator_depth: parameters.initiator_depth,
            responder_resources: parameters.responder_resources,
        })?;
        self.events.wake();
        Ok(())
    }

    fn pop(&self) -> Option<Request> {
        self.requests.lock().remove(0).ok()
    }

    /// # Safety
    ///
    /// Only for the id of a [`Listener`], and the new ids that inherit its context.
    unsafe extern "C" fn handle(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: Both are valid in a handler, and the backlog outlives the listener's id.
        let (backlog, event) = unsafe { (&*(*id).context.cast::<Self>(), &*event) };
        if event.event != bindings::rdma_cm_event_type_RDMA_CM_EVENT_CONNECT_REQUEST {
            backlog.events.record(event);
            return 0;
        }
        // SAFETY: This is a connect request in the TCP port space, which fills `conn`. On an error
        // the connection manager rejects it and destroys the new id.
        unsafe { backlog.push(id, &event.param.conn) }.map_or_else(Error::to_errno, |()| 0)
    }
}

/// An IPv6 listener takes no IPv4 connections. One on a wildcard address covers present and future
/// devices of its node type; any other is tied to one device.
#[pin_data]
pub struct Listener {
    /// Reports to `backlog`, which is dropped after it.
    #[pin]
    id: Mutex<Option<Id>>,
    backlog: Arc<Backlog>,
}

impl Listener {
    /// Listens on `address` in `namespace`.
    pub fn bind(
        namespace: &Namespace,
        address: SocketAddr,
        node_type: NodeType,
    ) -> Result<Arc<Self>> {
        let requests = KVec::with_capacity(BACKLOG, GFP_KERNEL)?;
        let backlog = pin_init!(Backlog {
            events <- Events::new(),
            requests <- new_mutex!(requests),
        });
        let backlog = Arc::pin_init(backlog, GFP_KERNEL)?;
        let context = Arc::as_ptr(&backlog).cast_mut().cast();
        let listener = pin_init!(Self { id <- new_mutex!(None), backlog });
        let listener = Arc::pin_init(listener, GFP_KERNEL)?;
        // SAFETY: The handler returns zero for this id, which is dropped before the backlog.
        let id = unsafe {
            Id::bind(
                namespace,
                address,
                node_type,
                Some(Backlog::handle),
                context,
            )
        }?;
        // SAFETY: The id is valid and bound.
        to_result(unsafe { bindings::rdma_listen(id.as_ptr(), BACKLOG as c_int) })?;
        *listener.id.lock() = Some(id);
        Ok(listener)
    }

    /// The next request, or `None` once the listener has ended and must be shut down.
    pub fn accept(&self) -> impl Future<Output = Option<Request>> + Send + '_ {
        self.backlog.events.until(|| match self.has_ended() {
            true => Some(None),
            false => self.backlog.pop().map(Some),
        })
    }

    /// Whether it was shut down, or has lost its device or its address there.
    pub fn has_ended(&self) -> bool {
        self.backlog.events.has_ended()
    }

    /// Frees the port and rejects the requests that wait.
    pub fn shut_down(&self) {
        self.backlog.events.end();
        *self.id.lock() = None;
        while self.backlog.pop().is_some() {}
    }
}
