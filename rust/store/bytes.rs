// SPDX-License-Identifier: GPL-2.0

//! Growable bytes for `proto`'s encoders, and helpers for lists on the heap.

use crate::error::Result;
use core::ops::Deref;
use kernel::{alloc::Allocator, prelude::*};
use proto::{wire::Sink, Status};

/// A growable buffer that `proto`'s encoders append to.
#[derive(Default)]
pub struct Bytes(pub KVec<u8>);

impl Bytes {
    /// An empty one.
    pub const fn new() -> Self {
        Self(KVec::new())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Sink for Bytes {
    #[inline]
    fn put(&mut self, bytes: &[u8]) -> proto::Result {
        let appended = self.0.extend_from_slice(bytes, GFP_KERNEL);
        appended.map_err(|_| Status::INSUFFICIENT_RESOURCES)
    }

    #[inline]
    fn written(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl core::fmt::Write for Bytes {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.put(text.as_bytes()).map_err(|_| core::fmt::Error)
    }
}

/// A copy of `items` on the heap.
pub fn to_vec<T: Clone>(items: &[T]) -> Result<KVec<T>> {
    let mut copy = KVec::new();
    copy.extend_from_slice(items, GFP_KERNEL)?;
    Ok(copy)
}

/// Collects `items`, unless one is an error.
pub fn try_collect<T>(items: impl Iterator<Item = Result<T>>) -> Result<KVec<T>> {
    let mut all = KVec::new();
    for item in items {
        all.push(item?, GFP_KERNEL)?;
    }
    Ok(all)
}

/// Frees the room of a list that has become much shorter. Limits count items, so a client could
/// otherwise fill and drain one list after another, and hold the room of them all.
pub fn release_room<T, A: Allocator>(list: &mut Vec<T, A>) {
    const ALWAYS_KEPT: usize = 4;
    let enough = list.len().saturating_mul(2).max(ALWAYS_KEPT);
    if list.capacity() <= enough.saturating_mul(2) {
        return;
    }
    // `krealloc` keeps the old block for a smaller size.
    if let Ok(smaller) = Vec::with_capacity(enough, GFP_KERNEL) {
        for item in core::mem::replace(list, smaller).drain_all() {
            let _always_fits = list.push_within_capacity(item);
        }
    }
}
