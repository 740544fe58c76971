// SPDX-License-Identifier: GPL-2.0

//! A share as a Windows volume.

use super::{attributes, quota};
use crate::{
    backend::{
        security, stream, time_machine,
        units::{file_time, volume_digest},
    },
    error::Result,
    share::{Share, ShareOptions},
    state::open::Open,
};
use kapi::vfs::{extent::BlockDevice, Stat};
use proto::fscc::{
    quota::{Control, Mode},
    sectors::Device,
    short_name::digest,
    volume::{Capabilities, Class, Volume},
};

/// The device under the file system that holds `open`. It takes no I/O to learn.
pub fn device(open: &Open) -> Device {
    let describe = |it: BlockDevice| Device {
        logical: it.logical_block_size,
        physical: Some(it.physical_block_size),
        first_aligned: it.alignment_offset,
        partition_start: it.start,
        buffer_mask: it.dma_alignment,
        seeks: it.is_rotational,
    };
    open.path.block_device().map(describe).unwrap_or_default()
}

/// The cluster size of the file system that holds `open`. A FUSE server may claim any.
pub fn cluster_size(open: &Open) -> Result<u32> {
    const MAX_CLUSTER_SIZE: u32 = 2 << 20;
    let block_size = open.tree.cred.apply(|| open.path.stat_fs())?.block_size;
    Ok(u32::try_from(block_size).map_or(MAX_CLUSTER_SIZE, |size| size.min(MAX_CLUSTER_SIZE)))
}

/// The volume's serial number, which is that of the file system that holds the share's root, since
/// file ids are relative to it.
pub fn serial(open: &Open) -> Result<u64> {
    let share = &open.tree.share;
    Ok(serial_of(share, &share.root.stat()?))
}

/// A file system without a UUID is known by its device number, which differs from node to node.
fn serial_of(share: &Share, root: &Stat) -> u64 {
    if share.options.contains(ShareOptions::CLUSTER) && share.root.file_system_uuid().is_none() {
        return digest(share.name.iter().copied());
    }
    volume_digest(&share.root, root)
}

/// What works on the file system that holds `open`, ACLs and quotas aside, and what the administrator has
/// `added`.
pub fn capabilities(open: &Open, added: Capabilities) -> Capabilities {
    let (tree, path) = (&open.tree, &open.path);
    let always = Capabilities::CASE_SENSITIVE_SEARCH
        | Capabilities::CASE_PRESERVED_NAMES
        | Capabilities::UNICODE_ON_DISK
        | Capabilities::HARD_LINKS
        | Capabilities::OBJECT_IDS;
    always
        | (Capabilities::SPARSE_FILES | Capabilities::REPARSE_POINTS)
            .when(attributes::can_store(open))
        | Capabilities::NAMED_STREAMS.when(stream::are_supported(tree, path))
        | Capabilities::EXTENDED_ATTRIBUTES.when(path.supports_user_xattrs())
        | Capabilities::BLOCK_REFCOUNTING.when(path.may_share_extents())
        | Capabilities::FILE_COMPRESSION.when(path.can_compress())
        | added
}

/// Describes the volume. The space is that of the file system that holds `open`, which may be
/// mounted below the root.
pub fn describe(open: &Open, class: Class, added: Capabilities) -> Result<Volume<'_>> {
    let share = &open.tree.share;
    let (root, space) = (
        share.root.stat()?,
        open.tree.cred.apply(|| open.path.stat_fs())?,
    );
    let has_acls = security::can_store(&open.tree, &open.path)?;
    let quotas = match class {
        // Clients ask for this in order to connect, which quotas must not prevent.
        Class::Attribute => quota::control(open).unwrap_or_default(),
        Class::Control => quota::control(open)?,
        _ => Control::default(),
    };
    let mut volume = Volume {
        label: core::str::from_utf8(&share.name).unwrap_or_default(),
        serial: serial_of(share, &root),
        created: root.born.map(file_time).unwrap_or_default(),
        capabilities: capabilities(open, added)
            | Capabilities::PERSISTENT_ACLS.when(has_acls)
            | Capabilities::VOLUME_QUOTAS.when(quotas.mode != Mode::Off)
            | Capabilities::READ_ONLY_VOLUME.when(space.read_only),
        max_name_length: space.name_max.min(255),
        cluster_size: u32::try_from(space.block_size).unwrap_or(u32::MAX),
        device: device(open),
        total: space.blocks,
        free: space.free_blocks,
        available: space.available_blocks,
        files: space.files,
        free_files: space.free_files,
        quotas,
    };
    if matches!(class, Class::Size | Class::FullSize | Class::Posix) {
        quota::limit(open, &mut volume);
    }
    if class == Class::Posix && volume.total < space.blocks {
        // `df` takes what is not free for used.
        volume.free = volume.available;
    }
    let max_size = share.fruit.as_ref().and_then(|fruit| fruit.max_size);
    if let Some(max_size) = max_size.filter(|_| matches!(class, Class::Size | Class::FullSize)) {
        time_machine::limit(&open.tree, &mut volume, max_size)?;
    }
    Ok(volume)
}
