// SPDX-License-Identifier: GPL-2.0

//! Reads the settings of a share from netlink attributes.

use crate::{
    bytes::{to_vec, try_collect},
    error::Result,
};
use kapi::vfs::Path;
use proto::{
    netlink::{self, Attributes},
    security::Privileges,
    smb2::session::ShareFlags,
    uapi::{fruit, offline_files_value as offline, recycle, share},
    wire::narrow,
    Status,
};
use store::share::{
    Fruit, FruitOptions, Patterns, Recycle, RecycleOptions, Settings, Share, ShareOptions,
};

/// Decodes a share and resolves its path, and so must run in the helper's process.
pub(super) fn parse(attributes: Attributes<'_>) -> Result<Share> {
    let number = |kind, default| -> Result<u32> {
        Ok(attributes
            .optional(kind, Attributes::u32)?
            .unwrap_or(default))
    };
    let root = Path::directory(attributes.c_str(share::PATH)?);
    let nested = |kind| attributes.optional(kind, Attributes::nested);
    let records = attributes.optional(share::RECORDS, Attributes::text)?;
    let settings = Settings {
        name: to_vec(attributes.text(share::NAME)?.as_bytes())?,
        options: ShareOptions(number(share::OPTIONS, 0)?),
        create_mask: number(share::CREATE_MASK, 0o744)?,
        directory_mask: number(share::DIRECTORY_MASK, 0o755)?,
        force_create_mode: number(share::FORCE_CREATE_MODE, 0)?,
        force_directory_mode: number(share::FORCE_DIRECTORY_MODE, 0)?,
        veto: patterns(attributes, share::VETO)?,
        hide: patterns(attributes, share::HIDE)?,
        veto_oplock: patterns(attributes, share::VETO_OPLOCK)?,
        offline_files: match number(share::OFFLINE_FILES, offline::MANUAL)? {
            offline::DOCUMENTS => ShareFlags::AUTO_CACHING,
            offline::PROGRAMS => ShareFlags::VDO_CACHING,
            offline::NONE => ShareFlags::NO_CACHING,
            _ => ShareFlags::NONE,
        },
        privileges: Privileges(number(share::PRIVILEGES, 0)?),
        recycle: nested(share::RECYCLE)?.map(recycle).transpose()?,
        fruit: nested(share::FRUIT)?.map(fruit).transpose()?,
        records: records.map(|it| to_vec(it.as_bytes())).transpose()?,
    };
    Share::new(root.map_err(|_| Status::BAD_NETWORK_NAME)?, settings)
}

fn patterns(attributes: Attributes<'_>, kind: u16) -> Result<Patterns> {
    let pattern = |value| to_vec(netlink::text(value)?.as_bytes());
    try_collect(attributes.all(kind).map(pattern)).map(Patterns)
}

fn fruit(attributes: Attributes<'_>) -> Result<Fruit> {
    Ok(Fruit {
        options: FruitOptions(attributes.u32(fruit::OPTIONS)?),
        model: to_vec(attributes.text(fruit::MODEL)?.as_bytes())?,
        max_size: attributes
            .optional(fruit::MAX_SIZE, Attributes::uint)?
            .filter(|&size| size != 0),
    })
}

fn recycle(attributes: Attributes<'_>) -> Result<Recycle> {
    let size = |kind| attributes.optional(kind, Attributes::uint);
    let max_size = size(recycle::MAX_SIZE)?.filter(|&size| size != 0);
    Ok(Recycle {
        repository: to_vec(attributes.text(recycle::REPOSITORY)?.as_bytes())?,
        options: RecycleOptions(attributes.u32(recycle::OPTIONS)?),
        subdirectory_mode: narrow(attributes.u32(recycle::SUBDIRECTORY_MODE)?)?,
        sizes: size(recycle::MIN_SIZE)?.unwrap_or(0)..=max_size.unwrap_or(u64::MAX),
        exclude: patterns(attributes, recycle::EXCLUDE)?,
        exclude_directories: patterns(attributes, recycle::EXCLUDE_DIRECTORY)?,
        no_versions: patterns(attributes, recycle::NO_VERSIONS)?,
    })
}
