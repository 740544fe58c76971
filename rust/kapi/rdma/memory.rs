// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for the device.

use super::{bindings, verbs::Handles};
use kernel::{alloc::flags::__GFP_ZERO, error::to_result, prelude::*};

pub(super) const TO_DEVICE: bindings::dma_data_direction =
    bindings::dma_data_direction_DMA_TO_DEVICE;
pub(super) const FROM_DEVICE: bindings::dma_data_direction =
    bindings::dma_data_direction_DMA_FROM_DEVICE;

/// A small buffer that stays mapped and is used many times.
///
/// It is slab memory, which siw copies into its socket. It would send other pages by reference, and
/// TCP could then read them after the completion.
///
/// # Invariants
///
/// All of `memory` is mapped at `address`. Between [`Self::lend`] and [`Self::reclaim`] the device
/// may access it, and nothing else does.
pub(super) struct Slot {
    memory: KVec<u8>,
    address: u64,
    direction: bindings::dma_data_direction,
    handles: Handles,
}

impl Slot {
    pub(super) fn new(
        handles: Handles,
        size: usize,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        if size == 0 || u16::try_from(size).is_err() {
            return Err(EINVAL);
        }
        let mut memory = KVec::<u8>::with_capacity(size, GFP_KERNEL | __GFP_ZERO)?;
        // SAFETY: The allocator has zeroed that many bytes.
        unsafe { memory.inc_len(size) };
        let (device, start) = (handles.device, memory.as_mut_ptr().cast());
        // SAFETY: The device is valid, and the slab memory stays until `drop` has unmapped it.
        let address = unsafe {
            let address = bindings::ib_dma_map_single(device, start, size, direction);
            to_result(bindings::ib_dma_mapping_error(device, address))?;
            address
        };
        let mut slot = Self {
            memory,
            address,
            direction,
            handles,
        };
        // SAFETY: The device has not been told the address.
        unsafe { slot.reclaim() };
        Ok(slot)
    }

    /// Only while it is not lent.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Only while it is not lent.
    #[inline]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    /// Hands it to the device, and describes its first `len` bytes.
    #[inline]
    pub(super) fn lend(&mut self, len: usize) -> bindings::ib_sge {
        let (device, size) = (self.handles.device, self.memory.len());
        // SAFETY: This is the slot's own mapping.
        unsafe { bindings::ib_dma_sync_for_device(device, self.address, size, self.direction) };
        bindings::ib_sge {
            addr: self.address,
            length: len.min(size) as u32,
            lkey: self.handles.key,
        }
    }

    /// # Safety
    ///
    /// The device has finished with it.
    #[inline]
    pub(super) unsafe fn reclaim(&mut self) {
        let (device, size) = (self.handles.device, self.memory.len());
        // SAFETY: This is the slot's own mapping.
        unsafe { bindings::ib_dma_sync_for_cpu(device, self.address, size, self.direction) };
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (device, size) = (self.handles.device, self.memory.len());
        // SAFETY: This is the slot's own mapping.
        unsafe { bindings::ib_dma_unmap_single(device, self.address, size, self.direction) };
    }
}
