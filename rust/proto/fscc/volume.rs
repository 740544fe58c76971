// SPDX-License-Identifier: GPL-2.0

//! The file system information classes (MS-FSCC 2.5).

use super::{quota, sectors::Device};
use crate::{
    filetime::FileTime,
    wire::{narrow, put_counted, Sink, I64, U32, U64},
    Result, Status,
};

/// A file system information class that can be queried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Volume,
    Size,
    Device,
    Attribute,
    Control,
    FullSize,
    ObjectId,
    SectorSize,
    Posix,
}

impl Class {
    /// MS-SMB2 3.3.5.20.2.
    pub fn parse(class: u8) -> Result<Self> {
        Ok(match class {
            1 => Self::Volume,
            3 => Self::Size,
            4 => Self::Device,
            5 => Self::Attribute,
            6 => Self::Control,
            7 => Self::FullSize,
            8 => Self::ObjectId,
            11 => Self::SectorSize,
            crate::posix::CLASS => Self::Posix,
            9 | 10 => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_INFO_CLASS),
        })
    }

    /// The status for setting `class`, since nothing about a volume can be set (3.3.5.21.2).
    pub fn refuse_change(class: u8) -> Status {
        match class {
            2 | 6 | 8 | 9 | 10 => Status::NOT_SUPPORTED,
            _ => Status::INVALID_INFO_CLASS,
        }
    }

    /// The smallest output buffer. One below it gets `INFO_LENGTH_MISMATCH`, not a part of the
    /// answer.
    pub fn minimum_length(self) -> usize {
        match self {
            Self::Device => 8,
            Self::Attribute => 16,
            Self::Volume | Self::Size => 24,
            Self::SectorSize => 28,
            Self::FullSize => 32,
            Self::Control => 48,
            Self::Posix => 56,
            Self::ObjectId => 64,
        }
    }
}

flags! {
    /// The features of a volume, as FileFsAttributeInformation reports them.
    pub struct Capabilities: u32 {
        CASE_SENSITIVE_SEARCH = 0x1,
        CASE_PRESERVED_NAMES = 0x2,
        UNICODE_ON_DISK = 0x4,
        PERSISTENT_ACLS = 0x8,
        FILE_COMPRESSION = 0x10,
        VOLUME_QUOTAS = 0x20,
        SPARSE_FILES = 0x40,
        REPARSE_POINTS = 0x80,
        OBJECT_IDS = 0x1_0000,
        NAMED_STREAMS = 0x4_0000,
        READ_ONLY_VOLUME = 0x8_0000,
        HARD_LINKS = 0x40_0000,
        EXTENDED_ATTRIBUTES = 0x80_0000,
        BLOCK_REFCOUNTING = 0x800_0000,
    }
}

/// What the classes say about a volume. Space is counted in clusters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Volume<'a> {
    pub label: &'a str,
    pub serial: u64,
    pub created: FileTime,
    pub capabilities: Capabilities,
    pub max_name_length: u32,
    pub cluster_size: u32,
    pub device: Device,
    pub total: u64,
    pub free: u64,
    pub available: u64,
    pub files: u64,
    pub free_files: u64,
    pub quotas: quota::Control,
}

wire_struct! {
    /// FileFsVolumeInformation, up to the label.
    struct VolumeHeader {
        creation_time: I64,
        serial_number: U32,
        label_length: U32,
        supports_objects: u8,
        reserved: u8,
    }
}

fn put_u32s<const N: usize>(sink: &mut impl Sink, values: [u32; N]) -> Result {
    sink.put_value(&values.map(U32::new))
}

/// The object id of the volume with this serial number.
pub fn object_id(serial: u64) -> [U64; 2] {
    [serial.into(), 0.into()]
}

impl Volume<'_> {
    /// Leaves the caller only what a quota of `limit` bytes does, of which `used` are taken
    /// (MS-FSA 2.1.5.13.7).
    pub fn apply_quota(&mut self, used: u64, limit: u64) {
        let clusters = |bytes: u64| bytes.checked_div(self.cluster_size.into()).unwrap_or(0);
        self.total = self.total.min(clusters(limit));
        self.available = self.available.min(clusters(limit.saturating_sub(used)));
    }

    pub fn put(&self, sink: &mut impl Sink, class: Class) -> Result {
        match class {
            Class::Volume => self.put_volume(sink),
            Class::Size => self.put_size(sink, [self.total, self.available]),
            Class::FullSize => self.put_size(sink, [self.total, self.available, self.free]),
            Class::Device => {
                const DISK: u32 = 0x7;
                const IS_MOUNTED: u32 = 0x20;
                put_u32s(sink, [DISK, IS_MOUNTED])
            }
            Class::Attribute => {
                put_u32s(sink, [self.capabilities.0, self.max_name_length])?;
                // Windows programs refuse to work on a file system that they do not know.
                put_counted(sink, |sink| sink.put_utf16("NTFS"))
            }
            Class::Control => self.quotas.put(sink),
            Class::ObjectId => {
                sink.put_value(&object_id(self.serial))?;
                sink.put_zeros(48)
            }
            Class::SectorSize => self.put_sector_size(sink),
            Class::Posix => self.put_posix(sink),
        }
    }

    fn put_volume(&self, sink: &mut impl Sink) -> Result {
        let label_length = self.label.encode_utf16().count().saturating_mul(2);
        sink.put_value(&VolumeHeader {
            creation_time: self.created.0.into(),
            serial_number: U32::new(narrow(self.serial & 0xffff_ffff)?),
            label_length: U32::new(narrow(label_length)?),
            supports_objects: self.capabilities.contains(Capabilities::OBJECT_IDS).into(),
            reserved: 0,
        })?;
        sink.put_utf16(self.label)
    }

    fn put_size<const N: usize>(&self, sink: &mut impl Sink, counts: [u64; N]) -> Result {
        let sector = self.device.sector_size().min(self.cluster_size);
        let sectors_per_cluster = self.cluster_size.checked_div(sector).unwrap_or(1);
        sink.put_value(&counts.map(U64::new))?;
        put_u32s(sink, [sectors_per_cluster, sector])
    }

    fn put_posix(&self, sink: &mut impl Sink) -> Result {
        sink.put_value(&[U32::new(self.cluster_size); 2])?;
        let counts = [
            self.total,
            self.free,
            self.available,
            self.files,
            self.free_files,
            self.serial,
        ];
        sink.put_value(&counts.map(U64::new))
    }

    fn put_sector_size(&self, sink: &mut impl Sink) -> Result {
        // A trim frees space in the file system, whether or not its device can discard.
        let trims = self.capabilities.contains(Capabilities::SPARSE_FILES);
        self.device.put(sink, self.cluster_size, trims)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(class: Class) -> Vec<u8> {
        let volume = Volume {
            label: "abc",
            cluster_size: 4096,
            total: 3,
            free: 2,
            available: 1,
            ..Volume::default()
        };
        let mut sink = Vec::new();
        volume.put(&mut sink, class).unwrap();
        sink
    }

    #[test]
    fn every_class_fills_its_minimum_length() {
        for class in (0..=255).flat_map(Class::parse) {
            let name = if class == Class::Attribute { 4 } else { 0 };
            assert_eq!(
                encode(class).len(),
                class.minimum_length() + name,
                "{class:?}"
            );
        }
    }

    #[test]
    fn a_quota_only_takes_space_away() {
        for (used, limit, left) in [(25, 70, (7, 4)), (90, 70, (7, 0)), (0, 9999, (100, 50))] {
            let mut volume = Volume {
                cluster_size: 10,
                total: 100,
                free: 60,
                available: 50,
                ..Volume::default()
            };
            volume.apply_quota(used, limit);
            assert_eq!(((volume.total, volume.available), volume.free), (left, 60));
        }
    }

    #[test]
    fn the_callers_space_comes_before_the_free_space() {
        let bytes = encode(Class::FullSize);
        assert_eq!([bytes[0], bytes[8], bytes[16]], [3, 1, 2]);
        assert_eq!(bytes[24..], [8, 0, 0, 0, 0, 2, 0, 0]);
    }
}
