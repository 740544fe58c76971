// SPDX-License-Identifier: GPL-2.0

//! The size limit of a Time Machine share. A Mac thins its backups by the space that it is told of.

use crate::{
    bytes::to_vec,
    error::{Error, Result},
    tree::Tree,
};
use kapi::{
    buffer::Buffer,
    vfs::{File, Mode, Path},
};
use kernel::prelude::*;
use proto::{apple::band_size, fscc::volume::Volume};

const UNIT: u32 = 1024;
const MAX_BUNDLES: usize = 1024;
const MAX_PROPERTY_LIST: usize = 8192;

/// The size of a sparse bundle. Its bands have one size, so counting them spares a `stat` of each.
fn bundle_size(bundle: &Path) -> Result<u64> {
    let (mut list, mut bands) = (Buffer::new(), 0u64);
    File::open(&bundle.child(b"Info.plist")?, Mode::Read)?.read_into(
        &mut list,
        0,
        MAX_PROPERTY_LIST,
    )?;
    File::open(&bundle.child(b"bands")?, Mode::Read)?.read_directory(|entry| {
        bands = bands.saturating_add((!matches!(entry.name, b"." | b"..")).into());
        true
    })?;
    Ok(bands.saturating_mul(band_size(&list).unwrap_or(0)))
}

fn used(root: &Path) -> Result<u64> {
    let mut bundles = KVec::with_capacity(MAX_BUNDLES, GFP_KERNEL)?;
    File::open(root, Mode::Read)?.read_directory(|entry| {
        let is_bundle =
            entry.name.ends_with(b".sparsebundle") || entry.name.ends_with(b".backupbundle");
        !is_bundle || bundles.push_within_capacity(to_vec(entry.name)).is_ok()
    })?;
    bundles.into_iter().try_fold(0u64, |sum, name| {
        let bundle = root.child(&name?).map_err(Error::from);
        let size = match bundle.and_then(|bundle| bundle_size(&bundle)) {
            // One that is being made or removed lacks parts, and NFS may hide another user's.
            Err(error)
                if [ENOENT, ENOTDIR, EISDIR, EACCES]
                    .map(Error::from)
                    .contains(&error) =>
            {
                0
            }
            size => size?,
        };
        Ok(sum.saturating_add(size))
    })
}

/// Makes `volume` no larger than `max_size`, of which all users' backups take their part.
pub(crate) fn limit(tree: &Tree, volume: &mut Volume<'_>, max_size: u64) -> Result {
    let left = max_size.saturating_sub(tree.privileged(|| used(&tree.share.root))?);
    let cluster_size = core::mem::replace(&mut volume.cluster_size, UNIT);
    let units = |clusters: u64, most: u64| {
        clusters
            .saturating_mul(cluster_size.into())
            .min(most)
            .checked_div(UNIT.into())
            .unwrap_or(0)
    };
    volume.total = units(volume.total, max_size);
    (volume.free, volume.available) = (units(volume.free, left), units(volume.available, left));
    Ok(())
}
