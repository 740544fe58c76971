// SPDX-License-Identifier: GPL-2.0

//! A reference to a network namespace.

use super::bindings;

/// A network namespace.
///
/// # Invariants
///
/// It owns a reference to the namespace.
#[derive(PartialEq, Eq)]
pub struct Namespace(*mut bindings::net);

// SAFETY: The reference count is atomic, and the namespace guards its own state.
unsafe impl Send for Namespace {}
// SAFETY: As above.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// # Safety
    ///
    /// The caller holds a reference to `net`.
    pub(crate) unsafe fn get(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's guarantee.
        Self(unsafe { bindings::get_net(net) })
    }

    /// Valid as long as `self`.
    pub(crate) fn as_ptr(&self) -> *mut bindings::net {
        self.0
    }
}

impl Clone for Namespace {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds a reference.
        unsafe { Self::get(self.0) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: It gives up its own reference.
        unsafe { bindings::put_net(self.0) };
    }
}
