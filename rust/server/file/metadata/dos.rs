// SPDX-License-Identifier: GPL-2.0

//! The attributes and creation time in `user.DOSATTRIB`.

use super::{file_time, implied_by_name};
use crate::{
    error::Result,
    file::{resolve, Open},
    share::ShareOptions,
    tree::Tree,
};
use kapi::{
    errno::EOPNOTSUPP,
    vfs::{Kind, Path, Stat},
};
use kernel::{prelude::*, sync::atomic::Relaxed};
use proto::{
    filetime::FileTime,
    fscc::Attributes,
    xattr::{DosInfo, DOS_INFO},
    Status,
};
use zerocopy::IntoBytes;

/// The attributes that change how a file behaves, so a client must learn if they are not kept. A
/// volume ignores the others if it lacks them (MS-FSCC 2.6), and Linux's client relies on that.
const BINDING: Attributes = Attributes::READONLY
    .with(Attributes::SPARSE_FILE)
    .with(Attributes::REPARSE_POINT);

/// What the xattr holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stored {
    pub(super) attributes: Attributes,
    pub(super) creation: FileTime,
}

impl Stored {
    /// For a file that was not made over SMB.
    fn assumed(stat: &Stat) -> Self {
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

pub(super) fn load(tree: &Tree, path: &Path, stat: &Stat) -> Result<Stored> {
    let mut assumed = Stored::assumed(stat);
    if stat.kind == Kind::Symlink {
        let is_directory = tree
            .cred
            .apply(|| resolve::leads_to_directory(tree, path))?;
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

/// Whether the attributes of what `open` refers to are kept.
pub(crate) fn can_store(open: &Open) -> bool {
    open.tree
        .share
        .options
        .contains(ShareOptions::STORE_DOS_ATTRIBUTES)
        && matches!(open.path.kind(), Kind::File | Kind::Directory)
        && open.path.supports_user_xattrs()
}

/// Returns false if the share or the file system does not keep attributes.
fn store(open: &Open, stored: Stored) -> Result<bool> {
    if !can_store(open) {
        return Ok(false);
    }
    let info = DosInfo {
        attributes: stored.attributes,
        creation: Some(stored.creation),
    };
    match open.privileged(|| open.path.set_xattr(DOS_INFO, info.encode().as_bytes())) {
        Ok(()) => Ok(true),
        Err(EOPNOTSUPP) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Stores what `change` makes of the present values, and returns both.
pub(super) fn update(
    open: &Open,
    change: impl FnOnce(Stored) -> Result<Stored>,
) -> Result<(Stored, Stored)> {
    let _locked = open.node.meta.xattrs.lock();
    let old = load(&open.tree, &open.path, &open.path.stat()?)?;
    let new = change(old)?;
    if new != old && !store(open, new)? {
        let is_expected = open
            .tree
            .share
            .options
            .contains(ShareOptions::STORE_DOS_ATTRIBUTES);
        if is_expected && new.attributes.without(old.attributes).intersects(BINDING) {
            return Err(Status::NOT_SUPPORTED.into());
        }
        note_archived(open, old);
        return Ok((old, old));
    }
    note_archived(open, new);
    Ok((old, new))
}

fn note_archived(open: &Open, stored: Stored) {
    let is_archived = stored.attributes.contains(Attributes::ARCHIVE);
    open.node.meta.is_archived.store(is_archived, Relaxed);
}

/// The attributes that decide whether a file may be opened.
pub(crate) fn attributes(tree: &Tree, path: &Path, stat: &Stat) -> Result<Attributes> {
    Ok(load(tree, path, stat)?.attributes)
}

/// Those that bind this client: to one with POSIX semantics, only the mode makes a file read-only.
pub(crate) fn binding_attributes(tree: &Tree, path: &Path, stat: &Stat) -> Result<Attributes> {
    Ok(attributes(tree, path, stat)?.without(Attributes::READONLY.when(tree.is_posix)))
}

/// What to store of the `new` attributes. Clients send back what they have read, and a bit that
/// only the name implied must not outlast a rename.
pub(super) fn without_implied(open: &Open, new: Attributes, old: Attributes) -> Attributes {
    new.without(implied_by_name(&open.tree.share, open.entry()).without(old))
}

/// Sets or clears attributes that clients cannot set directly.
pub(crate) fn set_attribute(open: &Open, attribute: Attributes, on: bool) -> Result {
    let change = |old: Stored| {
        let attributes = old.attributes.without(attribute) | attribute.when(on);
        Ok(Stored { attributes, ..old })
    };
    update(open, change).map(drop)
}

/// Gives a file that was `created`, or else overwritten, its attributes (MS-FSA 2.1.5.1.1).
pub(crate) fn initialize(open: &Open, requested: Attributes, created: bool) -> Result {
    let _locked = open.node.meta.xattrs.lock();
    let stat = open.path.stat()?;
    let mut stored = Stored::assumed(&stat);
    stored.attributes |= requested & Attributes::SETTABLE;
    if !created {
        let old = load(&open.tree, &open.path, &stat)?;
        stored.creation = old.creation;
        stored.attributes |= old.attributes & Attributes::REPARSE_POINT;
        stored.attributes = without_implied(open, stored.attributes, old.attributes);
        open.node.meta.reserved.store(0, Relaxed);
    }
    match store(open, stored) {
        // An NFS server refuses xattrs for a file whose mode is read-only. This one needs none.
        Err(error) if error.is_denial() && created && stored == Stored::assumed(&stat) => {}
        result => result.map(drop)?,
    }
    note_archived(open, stored);
    Ok(())
}
