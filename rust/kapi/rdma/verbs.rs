// SPDX-License-Identifier: GPL-2.0

//! The verbs objects of one connection.

use super::{bindings, Events, Request, Sizes};
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// Tells completions of one kind from the others. It has no state: only its address counts.
#[repr(transparent)]
pub(super) struct Marker(bindings::ib_cqe);

impl Marker {
    pub(super) const fn new() -> Self {
        // `ib_drain_sq` calls this for the completions that it polls.
        extern "C" fn ignore(_: *mut bindings::ib_cq, _: *mut bindings::ib_wc) {}
        Self(bindings::ib_cqe { done: Some(ignore) })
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

/// # Invariants
///
/// It owns `pd`, `cq` and the queue pair of `id`, each unless it is null. `id` outlives it, and so
/// do the events that they report to.
pub(super) struct Verbs {
    id: *mut bindings::rdma_cm_id,
    pd: *mut bindings::ib_pd,
    cq: *mut bindings::ib_cq,
}

// SAFETY: Verbs objects belong to no thread.
unsafe impl Send for Verbs {}

impl Verbs {
    /// # Safety
    ///
    /// `request` has no queue pair, and outlives the result. The handles are kept as their
    /// invariants say.
    pub(super) unsafe fn new(request: &Request, sizes: &Sizes) -> Result<(Self, Handles)> {
        let id = request.id.as_ptr();
        let mut verbs = Self {
            id,
            pd: ptr::null_mut(),
            cq: ptr::null_mut(),
        };
        let events = Arc::as_ptr(&request.events).cast_mut().cast();
        let entries = sizes.send_depth.saturating_add(sizes.receive_depth.into());
        // SAFETY: The request keeps its id, its device and `events` valid. A directly polled queue
        // starts unarmed, so its handler is not called before it is replaced.
        unsafe {
            let (device, port) = ((*id).device, (*id).port_num);
            verbs.pd = from_err_ptr(bindings::ib_alloc_pd(device))?;
            let cq = bindings::ib_alloc_direct_cq(device, events, entries.try_into()?);
            verbs.cq = from_err_ptr(cq)?;
            (*verbs.cq).comp_handler = Some(Self::completed);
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
            let handles = Handles {
                device,
                qp: (*id).qp,
                port,
                key: bindings::ib_pd_lkey(verbs.pd),
            };
            Ok((verbs, handles))
        }
    }

    /// The next completions, as many as fit into `completions`.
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
    pub(super) fn arm(&mut self) -> Result<bool> {
        // SAFETY: The queue is valid.
        let missed = unsafe { bindings::ib_arm_cq(self.cq) };
        to_result(missed).map(|()| missed != 0)
    }

    /// Polling is left to the woken task, which spares a softirq or a work item in between.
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
        let (event, events) = unsafe { ((*event).event, &*events.cast::<Events>()) };
        if matches!(
            event,
            bindings::ib_event_type_IB_EVENT_QP_FATAL
                | bindings::ib_event_type_IB_EVENT_QP_REQ_ERR
                | bindings::ib_event_type_IB_EVENT_QP_ACCESS_ERR
        ) {
            events.end();
        }
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // SAFETY: It owns what is not null, and frees users before what they use. Drivers wait for
        // running callbacks.
        unsafe {
            if !(*self.id).qp.is_null() {
                bindings::rdma_destroy_qp(self.id);
            }
            if !self.cq.is_null() {
                bindings::ib_free_cq(self.cq);
            }
            if !self.pd.is_null() {
                bindings::ib_dealloc_pd(self.pd);
            }
        }
    }
}
