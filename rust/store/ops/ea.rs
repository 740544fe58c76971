// SPDX-License-Identifier: GPL-2.0

//! Extended attributes: the xattrs in `user.` that are not the server's own. Case is ignored.

use super::{times::Modification, undo::Undo};
use crate::{backend::xattr_name::XattrName, error::Result, state::open::Open};
use kapi::vfs::{xattr::Names, Path};
use kernel::{prelude::*, sync::atomic::Relaxed};
use proto::{
    fscc::{
        command::EaFlags,
        ea::{self, Attribute, List, Output},
    },
    notify::Filter,
    wire::Sink,
    xattr::{ea_name, is_reserved_ea, EA_PREFIX},
    Status,
};

/// The xattrs that are extended attributes, with their names as such.
fn visible(xattrs: &Names) -> impl Iterator<Item = (&CStr, &[u8])> {
    xattrs
        .iter()
        .filter_map(|xattr| Some((xattr, ea_name(xattr.to_bytes())?)))
}

fn find<'a>(xattrs: &'a Names, wanted: &[u8]) -> Option<&'a CStr> {
    visible(xattrs).find_map(|(xattr, name)| name.eq_ignore_ascii_case(wanted).then_some(xattr))
}

/// The packed size of the attributes whose names `counts` accepts.
fn total_size(path: &Path, counts: impl Fn(&[u8]) -> bool) -> Result<usize> {
    let xattrs = path.xattr_names()?;
    let mut counted = visible(&xattrs).filter(|(_, name)| counts(name));
    counted.try_fold(0, |total: usize, (xattr, name)| {
        let size = path
            .xattr_size(xattr)?
            .map_or(0, |len| ea::packed_size(name, len));
        Ok(total.saturating_add(size))
    })
}

/// The EaSize of a file.
pub fn size(path: &Path) -> Result<u32> {
    match total_size(path, |_| true) {
        // NFS tells that only to those who may read the file, and Windows to all.
        Err(error) if error.status() == Status::ACCESS_DENIED => Ok(0),
        size => size.map(ea::reported_size),
    }
}

/// Like [`size`], with the privileges that are in force for `open`.
pub fn size_of_open(open: &Open) -> Result<u32> {
    open.tree.cred.apply(|| size(&open.path))
}

/// Sets or removes each attribute of `list` (MS-FSA 2.1.5.15.6), or none of them.
pub fn set(open: &Open, list: List<'_>) -> Result {
    let mut undo = Undo::new(open);
    store(open, list, &mut undo)?;
    undo.commit();
    open.modified(Filter::EA | Filter::ATTRIBUTES);
    Ok(())
}

/// Like [`set`], as one step of a request that `undo` can take back.
pub(crate) fn store(open: &Open, list: List<'_>, undo: &mut Undo<'_>) -> Result {
    let path = &open.path;
    if !path.supports_user_xattrs() {
        return Err(Status::EAS_NOT_SUPPORTED.into());
    }
    if list.attributes().any(|new| is_reserved_ea(new.name)) {
        return Err(Status::ACCESS_DENIED.into());
    }
    let change = Modification::begin_xattrs(open).ready()?;
    let locked = open.node.meta.xattrs.lock();
    let is_kept = |name: &[u8]| {
        !list
            .attributes()
            .any(|new| new.name.eq_ignore_ascii_case(name))
    };
    let added = list.attributes().filter(|new| !new.value.is_empty());
    let sizes = added.map(|new| ea::packed_size(new.name, new.value.len()));
    if sizes.fold(total_size(path, is_kept)?, usize::saturating_add) > ea::MAX_TOTAL_SIZE {
        return Err(Status::EA_TOO_LARGE.into());
    }
    // The right to do this was granted with the open.
    open.privileged(|| {
        // Removals come last: beyond a quota, what was removed could not be put back.
        let mut added = list.attributes().filter(|new| !new.value.is_empty());
        added.try_for_each(|new| set_one(path, new, undo))?;
        remove_unwanted(path, list, undo)
    })?;
    drop(locked);
    change.finish()
}

fn set_one(path: &Path, Attribute { name, value }: Attribute<'_>, undo: &mut Undo<'_>) -> Result {
    let xattrs = path.xattr_names()?;
    let new = XattrName::new(&[EA_PREFIX, name], Status::INVALID_EA_NAME)?;
    let xattr = find(&xattrs, name).unwrap_or(new.as_c_str());
    undo.save(xattr)?;
    match path.set_xattr(xattr, value) {
        Err(E2BIG | ERANGE) => Err(Status::EA_TOO_LARGE.into()),
        result => Ok(result?),
    }
}

/// Removes the attributes whose last entry in `list` has no value.
fn remove_unwanted(path: &Path, list: List<'_>, undo: &mut Undo<'_>) -> Result {
    for (xattr, name) in visible(&path.xattr_names()?) {
        let entries = list.attributes();
        let last = entries
            .filter(|it| it.name.eq_ignore_ascii_case(name))
            .last();
        if last.is_some_and(|entry| entry.value.is_empty()) {
            undo.save(xattr)?;
            path.remove_xattr(xattr)?;
        }
    }
    Ok(())
}

/// Which attributes a query asks for (MS-SMB2 3.3.5.20.1).
pub struct Query<'a> {
    /// A list of names, or nothing for all in turn.
    pub names: &'a [u8],
    /// Where to start, and whether one is enough.
    pub flags: EaFlags,
    /// Where to start with `INDEX_SPECIFIED`, counted from one.
    pub index: usize,
    /// The most bytes of output.
    pub limit: usize,
}

/// Appends the attributes that `query` asks for, and returns whether all of them fit.
pub fn query(open: &Open, query: &Query<'_>, sink: &mut impl Sink) -> Result<bool> {
    let xattrs = open.path.xattr_names()?;
    let mut output = Output::new(sink, query.limit);
    let mut push = |name: &[u8], xattr: Option<&CStr>| -> Result<bool> {
        let value = xattr
            .map(|xattr| open.privileged(|| open.path.xattr(xattr)))
            .transpose()?
            .flatten();
        let value = value.as_deref().unwrap_or_default();
        let fits = output.push(sink, Attribute { name, value })?;
        if !fits && output.is_empty() {
            return Err(Status::BUFFER_TOO_SMALL.into());
        }
        Ok(fits)
    };
    let most = if query.flags.contains(EaFlags::RETURN_SINGLE_ENTRY) {
        1
    } else {
        usize::MAX
    };
    if !query.names.is_empty() {
        for name in ea::requested_names(query.names).take(most) {
            if !push(name?, find(&xattrs, name?))? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    let first = first_index(open, query, visible(&xattrs).count())?;
    for (index, (xattr, name)) in visible(&xattrs).enumerate().skip(first).take(most) {
        if !push(name, Some(xattr))? {
            return Ok(false);
        }
        open.meta.next_ea.store(index.saturating_add(1), Relaxed);
    }
    Ok(true)
}

fn first_index(open: &Open, query: &Query<'_>, count: usize) -> Result<usize> {
    let (first, past_the_end) = if query.flags.contains(EaFlags::INDEX_SPECIFIED) {
        (query.index.wrapping_sub(1), Status::NONEXISTENT_EA_ENTRY)
    } else if query.flags.contains(EaFlags::RESTART_SCAN) || count == 0 {
        (0, Status::NO_EAS_ON_FILE)
    } else {
        (open.meta.next_ea.load(Relaxed), Status::NO_MORE_EAS)
    };
    if first < count {
        Ok(first)
    } else {
        Err(past_the_end.into())
    }
}
