// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::{bindings, cm::Id, Events, NodeType, Port, PortId};
use crate::{
    errno::ECONNREFUSED,
    net::{Namespace, RawAddress, Reservation},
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
        // SAFETY: The id is valid, and a connect request brought it.
        unsafe { addresses(self.id.as_ptr()) }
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

/// # Safety
///
/// `id` is valid, and a connect request brought it.
unsafe fn addresses(id: *mut bindings::rdma_cm_id) -> Result<(SocketAddr, SocketAddr)> {
    // SAFETY: The addresses of such an id no longer change. `RawAddress` has the size and
    // alignment of `sockaddr_storage`, and is valid with any content.
    unsafe {
        let addresses = &raw const (*id).route.addr;
        let local = &*(&raw const (*addresses).src_addr).cast::<RawAddress>();
        let peer = &*(&raw const (*addresses).dst_addr).cast::<RawAddress>();
        Ok((local.decode()?, peer.decode()?))
    }
}

/// Requests that were rejected because the backlog had no room or no memory for them.
pub struct Overflow {
    /// The port of the first one.
    pub port: PortId,
    /// The local address of the first one, and its peer's.
    pub addresses: (SocketAddr, SocketAddr),
    /// `ECONNREFUSED` or `ENOMEM`.
    pub error: Error,
    /// How many there were.
    pub count: u64,
}

/// The connection requests that a [`Listener`] has not accepted yet.
#[pin_data]
struct Backlog {
    #[pin]
    events: Events,
    #[pin]
    requests: Mutex<KVec<Request>>,
    #[pin]
    overflow: Mutex<Option<Overflow>>,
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

    /// # Safety
    ///
    /// The caller is the handler of the connect request that brought `id`.
    unsafe fn note_overflow(&self, id: *mut bindings::rdma_cm_id, error: Error) {
        // SAFETY: By the caller's guarantee. Such an id has a device, and is on that port of it.
        let (port, addresses) =
            unsafe { (Port::describe((*id).device, (*id).port_num), addresses(id)) };
        let Ok(addresses) = addresses else { return };
        let first = Overflow {
            port: port.id,
            addresses,
            error,
            count: 0,
        };
        self.overflow.lock().get_or_insert(first).count += 1;
        self.events.wake();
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
        // SAFETY: This is a request for a reliable connection, which fills `conn`.
        let Err(error) = (unsafe { backlog.push(id, &event.param.conn) }) else {
            return 0;
        };
        // SAFETY: This is the request's handler.
        unsafe { backlog.note_overflow(id, error) };
        // The connection manager rejects the request and destroys the new id.
        error.to_errno()
    }
}

/// What a listener holds until it is shut down.
struct Binding {
    _id: Id,
    /// Has the port that was asked for, if the port mapper has moved the first id.
    _unmapped: Option<Id>,
    _reservation: Option<Reservation>,
}

/// A listener for RDMA connections.
///
/// An IPv6 listener takes no IPv4 connections. One on a wildcard address covers present and future
/// devices of its node type; any other is tied to one device.
///
/// The iWARP port mapper (iwpmd) moves a listener to a port of its own choice, which only peers
/// with a mapper learn. It refuses to map an address twice, and `iw_cm_map` leaves an id that was
/// refused where it is. So a listener that was moved gets a second id, for all other peers.
#[pin_data]
pub struct Listener {
    /// Reports to `backlog`, which is dropped after it.
    #[pin]
    binding: Mutex<Option<Binding>>,
    backlog: Arc<Backlog>,
    port: u16,
}

impl Listener {
    /// Listens on `address` in `namespace`. It may wait some seconds for the port mapper.
    pub fn bind(
        namespace: &Namespace,
        address: SocketAddr,
        node_type: NodeType,
    ) -> Result<Arc<Self>> {
        let requests = KVec::with_capacity(BACKLOG, GFP_KERNEL)?;
        let backlog = pin_init!(Backlog {
            events <- Events::new(),
            requests <- new_mutex!(requests),
            overflow <- new_mutex!(None),
        });
        let backlog = Arc::pin_init(backlog, GFP_KERNEL)?;
        let handler: bindings::rdma_cm_event_handler = Some(Backlog::handle);
        let context = Arc::as_ptr(&backlog).cast_mut().cast();
        let listen = |space| -> Result<(Id, u16)> {
            // SAFETY: The handler returns zero for this id, which is dropped before the backlog.
            let id = unsafe { Id::bind(namespace, address, node_type, space, handler, context) }?;
            // SAFETY: The id is valid and bound.
            to_result(unsafe { bindings::rdma_listen(id.as_ptr(), BACKLOG as c_int) })?;
            // SAFETY: The id listens, so this is null or a `sockaddr_storage` that lives as long
            // as the id and no longer changes.
            let mapped = unsafe {
                let mapped = bindings::rdma_iw_mapped_address(id.as_ptr());
                mapped.cast::<RawAddress>().as_ref()
            };
            let port = mapped.map_or(Ok(address), RawAddress::decode)?.port();
            Ok((id, port))
        };
        // An iWARP adapter takes the port's packets before the host's TCP sees them.
        let shares_tcp = node_type == NodeType::Rnic;
        if shares_tcp {
            Reservation::check(namespace, address)?;
        }
        let (id, mut port) = listen(bindings::rdma_ucm_port_space_RDMA_PS_TCP)?;
        let mut unmapped = None;
        if port != address.port() {
            // The first id has the address in its port space. iWARP sends no port space.
            let (second, second_port) = listen(bindings::rdma_ucm_port_space_RDMA_PS_IB)?;
            if second_port == address.port() {
                (unmapped, port) = (Some(second), second_port);
            }
        }
        // This fails where the driver listens through a socket, which then holds the port.
        let reservation = shares_tcp.then(|| Reservation::new(namespace, address).ok());
        let binding = Binding {
            _id: id,
            _unmapped: unmapped,
            _reservation: reservation.flatten(),
        };
        let listener = pin_init!(Self {
            binding <- new_mutex!(None),
            backlog: backlog.clone(),
            port,
        });
        let listener = Arc::pin_init(listener, GFP_KERNEL)?;
        *listener.binding.lock() = Some(binding);
        Ok(listener)
    }

    /// The port that was asked for, unless a port mapper would not leave the listener there.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next request or those that were lost, or `None` once the listener has ended and must
    /// be shut down.
    pub fn accept(&self) -> impl Future<Output = Option<Result<Request, Overflow>>> + Send + '_ {
        self.backlog.events.until(|| {
            let overflow = self.backlog.overflow.lock().take();
            if let Some(overflow) = overflow {
                Some(Some(Err(overflow)))
            } else if self.has_ended() {
                Some(None)
            } else {
                self.backlog.pop().map(|request| Some(Ok(request)))
            }
        })
    }

    /// Whether it was shut down, or has lost its device or its address there.
    pub fn has_ended(&self) -> bool {
        self.backlog.events.has_ended()
    }

    /// Frees the port and rejects the requests that wait.
    pub fn shut_down(&self) {
        self.backlog.events.end();
        *self.binding.lock() = None;
        while self.backlog.pop().is_some() {}
    }
}
