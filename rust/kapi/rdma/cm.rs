// SPDX-License-Identifier: GPL-2.0

//! Ids of the connection manager, and what their callbacks record.

use super::{
    bindings,
    fault::{device_event_name, manager_event_name, EndReason},
    Fault, Port,
};
use crate::{
    module::ModuleUse,
    net::{Namespace, RawAddress},
    task::WaitQueue,
    trace,
};
use core::{future::Future, net::SocketAddr, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Release},
};

/// The two kinds of device, which have separate port spaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeType {
    /// InfiniBand and RoCE.
    ChannelAdapter,
    /// iWARP.
    Rnic,
}

/// The state of a connection or a listener. All methods are callable in any context.
#[pin_data]
pub struct Events {
    established: Atomic<u32>,
    /// Zero, or the first [`EndReason`].
    end_reason: Atomic<u64>,
    #[pin]
    waiters: WaitQueue,
}

impl Events {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            established: Atomic::new(0),
            end_reason: Atomic::new(0),
            waiters <- WaitQueue::new(),
        })
    }

    /// Whether the connection has come up, which may be after its first receive.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.established.load(Acquire) != 0
    }

    /// Whether it is over. Its owner must then drop it soon: a device may be waiting to leave.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.end_reason.load(Acquire) != 0
    }

    /// Makes [`Self::has_ended`] true.
    pub fn end(&self) {
        self.end_by(EndReason::BY_OWNER);
    }

    fn end_by(&self, end_reason: EndReason) {
        // Whatever comes later is an effect of the first.
        let _ = self.end_reason.cmpxchg(0, end_reason.0, Full);
        self.wake();
    }

    pub(super) fn was_ended_by_owner(&self) -> bool {
        EndReason(self.end_reason.load(Acquire)) == EndReason::BY_OWNER
    }

    /// The event that ended it, unless either side meant to.
    pub(super) fn fault(&self) -> Option<Fault> {
        EndReason(self.end_reason.load(Acquire)).fault()
    }

    /// Resolves once `condition` returns a value. It is called now, after each change of state,
    /// and when there are new completions to poll.
    pub fn until<'a, T>(
        &'a self,
        condition: impl FnMut() -> Option<T> + Send + 'a,
    ) -> impl Future<Output = T> + Send + 'a {
        self.waiters.until(condition)
    }

    pub(super) fn wake(&self) {
        self.waiters.wake_all();
    }

    /// On an id that only listens or accepts, every other event is terminal.
    pub(super) fn record(&self, event: &bindings::rdma_cm_event) {
        trace::rdma_event(manager_event_name(event.event), event.status);
        if event.event != bindings::rdma_cm_event_type_RDMA_CM_EVENT_ESTABLISHED {
            return self.end_by(EndReason::by_manager(event));
        }
        self.established.store(1, Release);
        self.wake();
    }

    /// Takes an event of the queue pair or of its completion queue.
    pub(super) fn record_of_queue(&self, event: bindings::ib_event_type) {
        trace::rdma_event(device_event_name(event), 0);
        if matches!(
            event,
            bindings::ib_event_type_IB_EVENT_QP_FATAL
                | bindings::ib_event_type_IB_EVENT_QP_REQ_ERR
                | bindings::ib_event_type_IB_EVENT_QP_ACCESS_ERR
                | bindings::ib_event_type_IB_EVENT_CQ_ERR
                | bindings::ib_event_type_IB_EVENT_DEVICE_FATAL
        ) {
            self.end_by(EndReason::by_device(event));
        }
    }
}

/// An `rdma_cm_id`: the connection manager's handle for a listener or a connection.
///
/// # Invariants
///
/// It owns the id, whose handler returns zero for it.
pub(super) struct Id {
    raw: *mut bindings::rdma_cm_id,
    _module: ModuleUse,
}

// SAFETY: An id has its own locks and belongs to no thread.
unsafe impl Send for Id {}

impl Id {
    /// # Safety
    ///
    /// The caller owns `raw`, whose handler returns zero for it.
    pub(super) unsafe fn from_raw(raw: *mut bindings::rdma_cm_id) -> Self {
        let _module = ModuleUse::new();
        Self { raw, _module }
    }

    /// # Safety
    ///
    /// `handler` returns zero for this id, and may be called with `context` until it is dropped.
    pub(super) unsafe fn bind(
        namespace: &Namespace,
        address: SocketAddr,
        node_type: NodeType,
        space: bindings::rdma_ucm_port_space,
        handler: bindings::rdma_cm_event_handler,
        context: *mut c_void,
    ) -> Result<Self> {
        let node_type = match node_type {
            NodeType::ChannelAdapter => bindings::RDMA_NODE_IB_CA,
            NodeType::Rnic => bindings::RDMA_NODE_RNIC,
        };
        let mut raw = RawAddress::new(address);
        // SAFETY: By the caller's guarantee. The id takes its own reference to the namespace, and
        // copies the address.
        unsafe {
            let id = bindings::rdma_create_id(namespace.as_ptr(), handler, context, space);
            let id = Self::from_raw(from_err_ptr(id)?);
            to_result(bindings::rdma_restrict_node_type(id.raw, node_type as u8))?;
            to_result(bindings::rdma_set_afonly(id.raw, 1))?;
            to_result(bindings::rdma_bind_addr(id.raw, raw.as_mut_ptr()))?;
            Ok(id)
        }
    }

    /// Valid as long as `self`.
    pub(super) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.raw
    }

    /// `ENODEV` if it has no device, as after a bind to a wildcard or loopback address.
    pub(super) fn port(&self) -> Result<Port> {
        // SAFETY: The id is valid, and nothing changes its device after the bind or the request.
        let (device, number) = unsafe { ((*self.raw).device, (*self.raw).port_num) };
        // SAFETY: The id keeps its device, and `number` is the port that it is on.
        let port = (!device.is_null()).then(|| unsafe { Port::describe(device, number) });
        port.ok_or(ENODEV)
    }
}

impl Drop for Id {
    /// The connection manager lets a leaving device go before it puts the id's GID, and the work
    /// that frees the GID then finds no table. A reference holds the device back until it is done.
    fn drop(&mut self) {
        // SAFETY: It owns the id, which keeps its device, if it has one. No handler drops an id,
        // and destroying it waits for a running handler.
        unsafe {
            let device = (*self.raw).device;
            let is_held = !device.is_null() && bindings::ib_device_try_get(device);
            bindings::rdma_destroy_id(self.raw);
            if is_held {
                bindings::ib_device_put(device);
            }
        }
    }
}

extern "C" fn ignore(_: *mut bindings::rdma_cm_id, _: *mut bindings::rdma_cm_event) -> c_int {
    0
}

/// The port on which the connection manager would serve `address`.
pub fn resolve(namespace: &Namespace, address: SocketAddr, node_type: NodeType) -> Result<Port> {
    let (space, context) = (bindings::rdma_ucm_port_space_RDMA_PS_TCP, ptr::null_mut());
    // SAFETY: The handler returns zero and uses no context.
    unsafe { Id::bind(namespace, address, node_type, space, Some(ignore), context) }?.port()
}
