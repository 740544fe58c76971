// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `c/rsmbd_trace.h`, callable in any context. They are defined in C, since
//! `declare_trace!` finds only those of the kernel's own bindings.

bindings!("trace");

use kernel::prelude::*;

/// A request starts.
#[inline]
pub fn request(connection: u64, id: u64, command: u16, session: u64, tree: u32) {
    // SAFETY: It only records numbers.
    unsafe { bindings::trace_request(connection, id, command, session, tree) };
}

/// A request gets an interim or final reply. `errno` is the cause of `status`, or 0.
#[inline]
pub fn reply(connection: u64, id: u64, command: u16, status: u32, errno: i32) {
    // SAFETY: It only records numbers.
    unsafe { bindings::trace_reply(connection, id, command, status, errno) };
}

/// An RDMA Write or Read starts.
#[inline]
pub fn rdma_transfer(connection: u64, to_peer: bool, bytes: usize, descriptors: usize) {
    // SAFETY: It only records numbers.
    unsafe { bindings::trace_rdma_transfer(connection, to_peer, bytes, descriptors) };
}

/// The connection manager reports an event, or a work request fails.
pub fn rdma_event(event: &CStr, status: i32) {
    // SAFETY: `event` is a C string, which is copied.
    unsafe { bindings::trace_rdma_event(event.as_char_ptr(), status) };
}
