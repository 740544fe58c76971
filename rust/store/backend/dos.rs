// SPDX-License-Identifier: GPL-2.0

//! The attributes and creation time in `user.DOSATTRIB`.

use super::{symlink, units::file_time};
use crate::{
    error::Result,
    share::{Share, ShareOptions},
    tree::Tree,
};
use kapi::vfs::{Kind, Path, Stat};
use kernel::prelude::*;
use proto::{
    filetime::FileTime,
    fscc::Attributes,
    xattr::{DosInfo, DOS_INFO},
};

/// The attributes and the creation time of a file, as the xattr holds them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) attributes: Attributes,
    pub(crate) creation: FileTime,
}

impl Stored {
    /// The values for a file without the xattr, such as one that was not made over SMB.
    pub(crate) fn assumed(stat: &Stat) -> Self {
        Self {
            attributes: match stat.kind {
                Kind::Directory => Attributes::DIRECTORY,
                Kind::Symlink => Attributes::REPARSE_POINT,
                _ => Attributes::ARCHIVE,
            },
            creation: file_time(stat.born.unwrap_or(stat.modified.min(stat.changed))),
        }
    }
}

/// Logs that an xattr of `path` cannot be understood. Names stay out of the log: users chose them.
pub(crate) fn report_damage(path: &Path, what: &str) {
    if let Some(stat) = path.stat().ok().filter(|_| kapi::system::may_log()) {
        let (major, minor) = (stat.device >> 20, stat.device & 0xf_ffff);
        pr_warn!(
            "damaged {} in inode {} on device {}:{}\n",
            what,
            stat.inode,
            major,
            minor
        );
    }
}

fn read(tree: &Tree, path: &Path) -> Result<Option<DosInfo>> {
    let mut buffer = [0; DosInfo::MAX_SIZE];
    let info = match tree.privileged(|| path.xattr_into(DOS_INFO, &mut buffer)) {
        Ok(None) => return Ok(None),
        Ok(Some(value)) => DosInfo::parse(value),
        Err(ERANGE) => None,
        // An NFS server shows the xattrs of a file only to those who may read it.
        Err(EACCES) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    if info.is_none() {
        report_damage(path, "user.DOSATTRIB");
    }
    Ok(info)
}

pub(crate) fn load(tree: &Tree, path: &Path, stat: &Stat) -> Result<Stored> {
    let mut assumed = Stored::assumed(stat);
    if stat.kind == Kind::Symlink {
        let is_directory = tree
            .cred
            .apply(|| symlink::leads_to_directory(tree, path))?;
        assumed.attributes |= Attributes::DIRECTORY.when(is_directory);
        return Ok(assumed);
    }
    let is_stored = tree
        .share
        .options
        .contains(ShareOptions::STORE_DOS_ATTRIBUTES);
    let Some(info) = is_stored.then(|| read(tree, path)).transpose()?.flatten() else {
        return Ok(assumed);
    };
    let kind = assumed.attributes & Attributes::DIRECTORY;
    Ok(Stored {
        attributes: info.attributes.without(Attributes::DIRECTORY) | kind,
        creation: info.creation.unwrap_or(assumed.creation),
    })
}

/// The attributes that decide whether a file may be opened.
pub(crate) fn attributes(tree: &Tree, path: &Path, stat: &Stat) -> Result<Attributes> {
    Ok(load(tree, path, stat)?.attributes)
}

/// The attributes that restrict this client. To a POSIX client, only the mode makes a file
/// read-only.
pub(crate) fn binding_attributes(tree: &Tree, path: &Path, stat: &Stat) -> Result<Attributes> {
    Ok(attributes(tree, path, stat)?.without(Attributes::READONLY.when(tree.is_posix)))
}

/// The attributes that clients see for `entry` because of its name, and that are not stored.
pub(crate) fn implied_by_name(share: &Share, entry: &Path) -> Attributes {
    Attributes::HIDDEN.when(*entry != share.root && entry.with_name(|it| share.is_hidden(it)))
}
