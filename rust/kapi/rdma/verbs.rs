// SPDX-License-Identifier: GPL-2.0

//! The verbs objects of one connection.

use super::{bindings, cm::Id, Events};
use crate::module::ModuleUse;
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Counts completion queues, to spread them over a device's interrupts.
static QUEUES: Atomic<u32> = Atomic::new(0);

/// The sizes of a queue pair's queues. The device must allow them.
pub struct Sizes {
    /// The work requests of the send queue.
    pub send_depth: u32,
    /// The buffers that can be posted or kept.
    pub receive_depth: u16,
    /// The segments of each work request of the send queue.
    pub segments: u32,
    /// The chunks of RDMA Reads in flight. On iWARP each takes a memory region.
    pub reads: u32,
}

impl Sizes {
    fn capacity(&self) -> bindings::ib_qp_cap {
        bindings::ib_qp_cap {
            max_send_wr: self.send_depth,
            max_recv_wr: self.receive_depth.into(),
            max_send_sge: self.segments,
            max_recv_sge: 1,
            max_inline_data: 0,
            max_rdma_ctxs: self.reads,
        }
    }
}

/// An `ib_cqe` whose address tells completions of one kind from the others. It has no state.
#[repr(transparent)]
pub(super) struct Marker(bindings::ib_cqe);

impl Marker {
    pub(super) const fn new() -> Self {
        Self(bindings::ib_cqe { done: None })
    }

    /// Nobody writes through it.
    pub(super) fn as_ptr(&'static self) -> *mut bindings::ib_cqe {
        ptr::from_ref(&self.0).cast_mut()
    }
}

/// A copy of the pointers in [`Verbs`], for the parts of the same queue pair.
///
/// # Invariants
///
/// `device` is valid while this exists, and so is `qp`, except while the queues are dropped,
/// which by then have no mapped transfer.
#[derive(Clone, Copy)]
pub(super) struct Handles {
    pub(super) device: *mut bindings::ib_device,
    pub(super) qp: *mut bindings::ib_qp,
    pub(super) port: u32,
    /// The local key for any DMA address.
    pub(super) key: u32,
}

// SAFETY: Verbs objects belong to no thread.
unsafe impl Send for Handles {}

/// A reference to a device, for which its removal waits.
pub(super) struct DeviceRef(*mut bindings::ib_device);

// SAFETY: The reference belongs to no thread.
unsafe impl Send for DeviceRef {}

impl DeviceRef {
    pub(super) fn of(id: &Id) -> Result<Self> {
        // SAFETY: The id is valid, and keeps its device if it has one.
        unsafe {
            let device = (*id.as_ptr()).device;
            let is_held = !device.is_null() && bindings::ib_device_try_get(device);
            is_held.then(|| Self(device)).ok_or(ENODEV)
        }
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        // SAFETY: It owns the reference.
        unsafe { bindings::ib_device_put(self.0) };
    }
}

/// A connection's id, protection domain, completion queue and queue pair.
///
/// The queue comes from `ib_create_cq`, since its user polls it and only wants to be woken.
/// `ib_alloc_cq` would poll it in a softirq or a work item of its own.
///
/// # Invariants
///
/// It owns `pd`, `cq` and `qp`, each unless it is null, and their device outlives it. They and `id`
/// report to `events`. `id` is `None` only while it is dropped.
pub(super) struct Verbs {
    id: Option<Id>,
    pub(super) events: Arc<Events>,
    qp: *mut bindings::ib_qp,
    pd: *mut bindings::ib_pd,
    cq: *mut bindings::ib_cq,
    _module: ModuleUse,
}

// SAFETY: Verbs objects belong to no thread.
unsafe impl Send for Verbs {}

impl Verbs {
    /// # Safety
    ///
    /// `id` reports to `events`, has no queue pair, and has a device that outlives the result. The
    /// handles are kept as their invariants say.
    pub(super) unsafe fn new(
        id: Id,
        events: Arc<Events>,
        sizes: &Sizes,
    ) -> Result<(Self, Handles)> {
        let mut verbs = Self {
            id: Some(id),
            events,
            qp: ptr::null_mut(),
            pd: ptr::null_mut(),
            cq: ptr::null_mut(),
            _module: ModuleUse::new(),
        };
        let (id, events) = (verbs.id(), Arc::as_ptr(&verbs.events).cast_mut().cast());
        let entries = sizes.send_depth.saturating_add(sizes.receive_depth.into());
        // SAFETY: The id and its device are valid, and `verbs` keeps `events` for the handlers.
        unsafe {
            let (device, port) = ((*id).device, (*id).port_num);
            verbs.pd = from_err_ptr(bindings::ib_alloc_pd(device))?;
            let vectors = bindings::ib_online_comp_vectors(device).max(1);
            verbs.cq = from_err_ptr(bindings::ib_create_cq(
                device,
                Some(Self::completed),
                Some(Self::happened),
                events,
                entries,
                QUEUES.fetch_add(1, Relaxed) % vectors,
            ))?;
            let mut attributes = bindings::ib_qp_init_attr {
                event_handler: Some(Self::happened),
                qp_context: events,
                send_cq: verbs.cq,
                recv_cq: verbs.cq,
                cap: sizes.capacity(),
                sq_sig_type: bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
                qp_type: bindings::ib_qp_type_IB_QPT_RC,
                ..Default::default()
            };
            to_result(bindings::rdma_create_qp(id, verbs.pd, &mut attributes))?;
            verbs.qp = (*id).qp;
            let handles = Handles {
                device,
                qp: verbs.qp,
                port,
                key: bindings::ib_pd_lkey(verbs.pd),
            };
            Ok((verbs, handles))
        }
    }

    /// Valid as long as `self`.
    pub(super) fn id(&self) -> *mut bindings::rdma_cm_id {
        self.id.as_ref().map_or(ptr::null_mut(), Id::as_ptr)
    }

    /// The next completions, as many as fit into `completions`.
    #[inline]
    pub(super) fn poll<'a>(
        &mut self,
        completions: &'a mut [bindings::ib_wc],
    ) -> Result<&'a [bindings::ib_wc]> {
        let room = completions.len().try_into()?;
        // SAFETY: The queue is valid, and `completions` has room for that many.
        let count = unsafe { bindings::ib_poll_cq(self.cq, room, completions.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| EIO)?;
        completions.get(..count).ok_or(EIO)
    }

    /// Asks for a wake-up on the next completion. Returns whether some came too early for that.
    #[inline]
    pub(super) fn arm(&mut self) -> Result<bool> {
        // SAFETY: The queue is valid.
        let missed = unsafe { bindings::ib_arm_cq(self.cq) };
        to_result(missed).map(|()| missed != 0)
    }

    /// Most adapters call this in a hard interrupt.
    ///
    /// # Safety
    ///
    /// `events` points to valid [`Events`].
    unsafe extern "C" fn completed(_: *mut bindings::ib_cq, events: *mut c_void) {
        // SAFETY: By the caller's guarantee.
        unsafe { &*events.cast::<Events>() }.wake();
    }

    /// # Safety
    ///
    /// `event` is valid, and `events` points to valid [`Events`].
    unsafe extern "C" fn happened(event: *mut bindings::ib_event, events: *mut c_void) {
        // SAFETY: By the caller's guarantee.
        unsafe { (*events.cast::<Events>()).record_of_queue((*event).event) };
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // iWARP's connection manager refers to the queue pair as long as the id exists, and irdma
        // does not wait for that reference during a reset.
        self.id = None;
        // SAFETY: It owns what is not null, and frees users before what they use. Drivers wait for
        // running callbacks.
        unsafe {
            if !self.qp.is_null() {
                bindings::ib_destroy_qp(self.qp);
            }
            if !self.cq.is_null() {
                bindings::ib_destroy_cq(self.cq);
            }
            if !self.pd.is_null() {
                bindings::ib_dealloc_pd(self.pd);
            }
        }
    }
}
