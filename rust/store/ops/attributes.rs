// SPDX-License-Identifier: GPL-2.0

//! Changing the attributes and the creation time of an open file.

use crate::{
    backend::dos::{self, implied_by_name, Stored},
    error::Result,
    share::ShareOptions,
    state::open::Open,
};
use kapi::{errno::EOPNOTSUPP, vfs::Kind};
use kernel::sync::atomic::Relaxed;
use proto::{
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

/// Whether the attributes of what `open` refers to are kept.
pub(crate) fn can_store(open: &Open) -> bool {
    open.tree
        .share
        .options
        .contains(ShareOptions::STORE_DOS_ATTRIBUTES)
        && matches!(open.path.kind(), Kind::File | Kind::Directory)
        && open.path.supports_user_xattrs()
}

/// Writes the xattr. Returns false if the share or the file system does not keep attributes.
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
pub(crate) fn update(
    open: &Open,
    change: impl FnOnce(Stored) -> Result<Stored>,
) -> Result<(Stored, Stored)> {
    let _locked = open.node.meta.xattrs.lock();
    let old = dos::load(&open.tree, &open.path, &open.path.stat()?)?;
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

/// What to store of the `new` attributes. Clients send back what they have read, and a bit that
/// only the name implied must not outlast a rename.
pub(crate) fn without_implied(open: &Open, new: Attributes, old: Attributes) -> Attributes {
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
        let old = dos::load(&open.tree, &open.path, &stat)?;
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
