// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for the device.

use super::{bindings, verbs::Handles};
use kernel::{error::to_result, prelude::*};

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
        let mut memory = KVec::from_elem(0, size, GFP_KERNEL)?;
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
    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Only while it is not lent.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    /// Hands it to the device, and describes its first `len` bytes.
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

/// The slots of Sends that are not in use. One is held back for when no new one can be made.
pub(super) struct SendSlots {
    free: KVec<Slot>,
    reserve: Option<Slot>,
    size: usize,
    handles: Handles,
}

impl SendSlots {
    pub(super) fn new(handles: Handles, size: usize) -> Result<Self> {
        Ok(Self {
            free: KVec::new(),
            reserve: Some(Slot::new(handles, size, TO_DEVICE)?),
            size,
            handles,
        })
    }

    /// `None` only while [`Self::is_exhausted`].
    pub(super) fn take(&mut self) -> Option<Slot> {
        let new = || Slot::new(self.handles, self.size, TO_DEVICE).ok();
        self.free.pop().or_else(new).or_else(|| self.reserve.take())
    }

    /// Whether even the reserve is in use.
    pub(super) fn is_exhausted(&self) -> bool {
        self.reserve.is_none()
    }

    /// Takes a slot that is not lent.
    pub(super) fn give_back(&mut self, slot: Slot) {
        if self.is_exhausted() {
            self.reserve = Some(slot);
        } else {
            // Without memory for the list, the slot is freed.
            let _ = self.free.push(slot, GFP_KERNEL);
        }
    }
}

/// The most pieces of a payload in one Send: 8 KiB at any offset.
pub(super) const MAX_GATHERED: usize = 3;

/// The segment list of a Send: a slot, then pieces of a payload.
///
/// # Invariants
///
/// It owns the mappings of `segments[1..count]`.
pub(super) struct Gather {
    segments: [bindings::ib_sge; 1 + MAX_GATHERED],
    count: usize,
    handles: Handles,
}

impl Gather {
    /// The first segment is left for [`Self::lead_with`]. `ENOMEM` if a piece cannot be mapped.
    ///
    /// # Safety
    ///
    /// The pages of `pieces` outlive the result.
    pub(super) unsafe fn new(
        handles: Handles,
        pieces: impl Iterator<Item = bindings::bio_vec>,
    ) -> Result<Self> {
        let empty = bindings::ib_sge {
            addr: 0,
            length: 0,
            lkey: handles.key,
        };
        let mut gather = Self {
            segments: [empty; 1 + MAX_GATHERED],
            count: 1,
            handles,
        };
        for mut piece in pieces {
            let segment = gather.segments.get_mut(gather.count).ok_or(EMSGSIZE)?;
            // SAFETY: The device is valid, and the caller keeps the pages.
            unsafe {
                segment.addr = bindings::ib_dma_map_source(handles.device, &mut piece);
                to_result(bindings::ib_dma_mapping_error(handles.device, segment.addr))?;
            }
            segment.length = piece.bv_len;
            gather.count += 1;
        }
        Ok(gather)
    }

    pub(super) fn lead_with(&mut self, first: bindings::ib_sge) {
        self.segments[0] = first;
    }

    pub(super) fn segments(&self) -> &[bindings::ib_sge] {
        &self.segments[..self.count]
    }
}

impl Drop for Gather {
    fn drop(&mut self) {
        for segment in self.segments().iter().skip(1) {
            let (device, size) = (self.handles.device, segment.length as usize);
            // SAFETY: It owns the mapping.
            unsafe { bindings::ib_dma_unmap_source(device, segment.addr, size) };
        }
    }
}
