// SPDX-License-Identifier: GPL-2.0

//! The sectors of the device under a volume (MS-FSA 2.1.5.13.10, MS-FSCC 2.5.7).

use crate::{
    wire::{Sink, U32},
    Result,
};

const MIN_SIZE: u32 = 512;
/// Hyper-V and SQL Server refuse larger sectors.
const MAX_SIZE: u32 = 4096;
/// FILE_512_BYTE_ALIGNMENT, the strictest that MS-FSCC 2.4.3 has.
const MAX_BUFFER_ALIGNMENT: u32 = 0x1ff;
const OFFSET_UNKNOWN: u32 = u32::MAX;

const ALIGNED_DEVICE: u32 = 0x1;
const PARTITION_ALIGNED: u32 = 0x2;
const NO_SEEK_PENALTY: u32 = 0x4;
const TRIM_ENABLED: u32 = 0x8;

/// A device, as it describes itself. Sizes and offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub logical: u32,
    /// `None` takes the volume's clusters for the physical sectors.
    pub physical: Option<u32>,
    /// Where the first whole physical sector of the disk begins, if that is known.
    pub first_aligned: Option<u32>,
    pub partition_start: u64,
    /// The bits that must be clear in the address of a buffer.
    pub buffer_mask: u32,
    pub seeks: bool,
}

impl Default for Device {
    /// For a volume that has no single device.
    fn default() -> Self {
        Self {
            logical: MIN_SIZE,
            physical: None,
            first_aligned: Some(0),
            partition_start: 0,
            buffer_mask: 0,
            seeks: true,
        }
    }
}

/// The largest size of a sector that clients accept and that divides `size`.
fn acceptable(size: u32) -> u32 {
    (size & size.wrapping_neg()).clamp(MIN_SIZE, MAX_SIZE)
}

impl Device {
    /// LogicalBytesPerSector.
    pub fn sector_size(&self) -> u32 {
        acceptable(self.logical)
    }

    /// Whether an offset or a length is a whole number of logical sectors.
    pub fn is_aligned(&self, bytes: u64) -> bool {
        bytes.checked_rem(self.sector_size().into()) == Some(0)
    }

    /// FileAlignmentInformation.
    pub fn buffer_alignment(&self) -> U32 {
        U32::new(self.buffer_mask.min(MAX_BUFFER_ALIGNMENT))
    }

    /// Appends FileFsSectorSizeInformation.
    pub(super) fn put(&self, sink: &mut impl Sink, cluster_size: u32, trims: bool) -> Result {
        let logical = self.sector_size();
        let physical = acceptable(self.physical.unwrap_or(cluster_size)).max(logical);
        // The file system reads a cluster in order to write a part of it.
        let fastest = acceptable(cluster_size).max(physical);
        let within_sector = |offset: u64| {
            let rest = offset.checked_rem(physical.into());
            rest.and_then(|rest| u32::try_from(rest).ok()).unwrap_or(0)
        };
        let before = |offset: u64| within_sector(offset.wrapping_neg());
        let device_offset = self
            .first_aligned
            .map_or(OFFSET_UNKNOWN, |it| before(it.into()));
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        let flags = flag(ALIGNED_DEVICE, device_offset == 0)
            | flag(
                PARTITION_ALIGNED,
                device_offset == before(self.partition_start),
            )
            | flag(NO_SEEK_PENALTY, !self.seeks)
            | flag(TRIM_ENABLED, trims);
        let partition_offset = within_sector(self.partition_start);
        let fields = [
            logical,
            physical,
            fastest,
            physical,
            flags,
            device_offset,
            partition_offset,
        ];
        sink.put_value(&fields.map(U32::new))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(device: Device) -> Vec<u32> {
        let mut sink = Vec::new();
        device.put(&mut sink, 4096, false).unwrap();
        let field = |bytes: &[u8]| u32::from_le_bytes(bytes.try_into().unwrap());
        sink.chunks(4).map(field).collect()
    }

    fn disk(logical: u32, physical: u32) -> Device {
        Device {
            logical,
            physical: Some(physical),
            ..Device::default()
        }
    }

    #[test]
    fn sizes_stay_within_what_clients_accept() {
        assert_eq!(fields(Device::default()), [512, 4096, 4096, 4096, 3, 0, 0]);
        assert_eq!(fields(disk(512, 512))[..4], [512, 512, 4096, 512]);
        assert_eq!(fields(disk(16384, 65536))[..4], [4096; 4]);
        assert_eq!(fields(disk(4096, 0))[..4], [4096; 4]);
    }

    #[test]
    fn a_partition_can_make_up_for_a_shifted_disk() {
        for (first_aligned, start_sector, expected) in [
            (Some(0), 2048, [3, 0, 0]),
            (Some(0), 63, [1, 0, 3584]),
            (Some(3584), 63, [2, 512, 3584]),
            (Some(3584), 2048, [0, 512, 0]),
            (None, 2048, [0, OFFSET_UNKNOWN, 0]),
        ] {
            let device = Device {
                first_aligned,
                partition_start: start_sector * 512,
                ..disk(512, 4096)
            };
            assert_eq!(fields(device)[4..], expected, "{device:?}");
        }
    }
}
