// SPDX-License-Identifier: GPL-2.0

//! What a device or the connection manager reports when a connection breaks.

use super::bindings;
use kernel::prelude::*;

/// Why a connection broke. The texts are the RDMA core's.
#[derive(Clone, Copy)]
pub enum Fault {
    /// A work request failed.
    Completion {
        /// The name of its status.
        status: &'static CStr,
        /// The adapter's own code, which only its maker can explain.
        vendor_code: u32,
    },
    /// The adapter reported an error of the queue pair or its completion queue.
    Device {
        /// The name of the event.
        event: &'static CStr,
    },
    /// The connection manager ended it.
    Connection {
        /// The name of the event.
        event: &'static CStr,
        /// A negated errno, the reason of an InfiniBand rejection, or 0.
        status: i32,
    },
    /// The peer closed it during a transfer. Some iWARP drivers say no more of a Terminate message
    /// or a TCP reset.
    Abandoned,
}

impl Fault {
    pub(super) fn of_completion(completion: &bindings::ib_wc) -> Self {
        Self::Completion {
            // SAFETY: It returns a static C string for any status.
            status: unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(completion.status)) },
            vendor_code: completion.vendor_err,
        }
    }
}

/// How a connection or listener ended, in one word that a callback can store in any context.
///
/// It is never zero. The kind is in bits 0 to 7, the event in 8 to 31, and its status above.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct EndReason(pub(super) u64);

impl EndReason {
    pub(super) const BY_OWNER: Self = Self(1);
    const BY_PEER: Self = Self(2);
    const DEVICE: u8 = 3;
    const CONNECTION: u8 = 4;

    pub(super) fn by_device(event: bindings::ib_event_type) -> Self {
        Self::pack(Self::DEVICE, event, 0)
    }

    pub(super) fn by_manager(event: &bindings::rdma_cm_event) -> Self {
        match (event.event, event.status) {
            (bindings::rdma_cm_event_type_RDMA_CM_EVENT_DISCONNECTED, 0) => Self::BY_PEER,
            (event, status) => Self::pack(Self::CONNECTION, event, status),
        }
    }

    fn pack(kind: u8, event: u32, status: i32) -> Self {
        Self(u64::from(status as u32) << 32 | u64::from(event << 8) | u64::from(kind))
    }

    pub(super) fn fault(self) -> Option<Fault> {
        let (event, status) = (self.0 as u32 >> 8, (self.0 >> 32) as i32);
        match self.0 as u8 {
            Self::DEVICE => Some(Fault::Device {
                event: device_event_name(event),
            }),
            Self::CONNECTION => Some(Fault::Connection {
                event: manager_event_name(event),
                status,
            }),
            _ => None,
        }
    }
}

pub(super) fn device_event_name(event: bindings::ib_event_type) -> &'static CStr {
    // SAFETY: It returns a static C string for any event.
    unsafe { CStr::from_char_ptr(bindings::ib_event_msg(event)) }
}

pub(super) fn manager_event_name(event: bindings::rdma_cm_event_type) -> &'static CStr {
    // SAFETY: It returns a static C string for any event.
    unsafe { CStr::from_char_ptr(bindings::rdma_event_msg(event)) }
}
