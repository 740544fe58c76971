// SPDX-License-Identifier: GPL-2.0

//! Changing the case of a name on a file system that ignores case itself, such as exFAT.
//!
//! There all spellings lead to one dentry, which the VFS does not rename to itself, and whose name
//! is whichever spelling was looked up first.

use super::{context::Backend, index::Directory, resolve, security};
use crate::{
    bytes::{to_vec, Bytes},
    error::Result,
    retry::Attempt,
    tree::Tree,
};
use core::fmt::Write;
use kapi::{
    errno::ENAMETOOLONG,
    vfs::{File, Mode, Path},
};
use kernel::prelude::*;
use proto::{apple::double::PREFIX, names, wire::Sink};

/// Whether `first` and `second` of one directory are one link. A network file system has a dentry
/// for each spelling.
pub(crate) fn is_same_link(first: &Path, second: &Path) -> kernel::error::Result<bool> {
    if first.is_same_entry(second) || first.inode_key() != second.inode_key() {
        return Ok(first.is_same_entry(second));
    }
    let is_alike = first.with_name(|one| second.with_name(|other| names::equal(one, other)));
    Ok(is_alike
        && first.parent()? == second.parent()?
        && (first.is_directory() || first.stat()?.links == 1))
}

/// Whether the file system takes `name` in `directory` for `entry`.
pub(crate) fn is_alias(
    tree: &Tree,
    entry: &Path,
    directory: &Path,
    name: &[u8],
) -> kernel::error::Result<bool> {
    match tree.privileged(|| directory.child(name)) {
        Err(ENOENT | ENAMETOOLONG) => Ok(false),
        found => is_same_link(entry, &found?),
    }
}

/// `name` with the case of one letter changed, if it has one.
fn in_another_case(name: &[u8]) -> Result<Option<Bytes>> {
    let text = core::str::from_utf8(name).unwrap_or_default();
    let other = text.char_indices().find_map(|(at, letter)| {
        let mut cases = Iterator::chain(letter.to_lowercase(), letter.to_uppercase());
        let other = cases.find(|&it| it != letter && it.len_utf8() == letter.len_utf8());
        Some((at, other?))
    });
    let Some((at, other)) = other else {
        return Ok(None);
    };
    let (mut changed, end) = (Bytes::new(), at.saturating_add(other.len_utf8()));
    changed.put(name.get(..at).unwrap_or_default())?;
    changed.put(other.encode_utf8(&mut [0; 4]).as_bytes())?;
    changed.put(name.get(end..).unwrap_or_default())?;
    Ok(Some(changed))
}

/// The name of `entry` as its directory lists it.
pub(crate) fn listed(tree: &Tree, entry: &Path) -> Result<KVec<u8>> {
    let (directory, cached) = (entry.parent()?, resolve::name_of(entry)?);
    match in_another_case(&cached)? {
        Some(other) if is_alias(tree, entry, &directory, &other)? => {}
        _ => return Ok(cached),
    }
    let mut found = None;
    tree.privileged(|| {
        File::open(&directory, Mode::Read)?.read_directory(|it| {
            found = names::equal(it.name, &cached).then(|| to_vec(it.name));
            found.is_none()
        })
    })?;
    found.unwrap_or(Ok(cached))
}

/// Renames `entry` to another spelling of its name, by way of a spare one.
pub(crate) fn respell(
    backend: &Backend,
    tree: &Tree,
    entry: &Path,
    mut index: Directory<'_>,
    name: &[u8],
) -> Attempt {
    let (here, old) = (entry.parent()?, listed(tree, entry)?);
    let mut move_to = |name: &[u8]| -> kernel::error::Result {
        let [_, change] = security::acting(tree, &[(&here, security::MODIFY)], || {
            entry.rename(&here, &here, name, None)
        })?;
        index.record(change, Some(name), true);
        Ok(())
    };
    move_to(&spare_name(backend, entry, "renamed")?)?;
    let outcome = move_to(name);
    if outcome.is_err() && move_to(&old).is_err() && kapi::system::may_log() {
        pr_warn!("a file stays under the name .rsmbd-renamed-* after its rename failed\n");
    }
    Ok(outcome?)
}

/// A temporary name for `entry`. That of a resource fork keeps its prefix, and so stays hidden.
pub(crate) fn spare_name(backend: &Backend, entry: &Path, role: &str) -> Result<Bytes> {
    let mut name = Bytes::new();
    if entry.with_name(|own| own.starts_with(PREFIX)) {
        name.put(PREFIX).map_err(|_| ENOMEM)?;
    }
    write!(name, ".rsmbd-{role}-{:x}", backend.spare_number()).map_err(|_| ENOMEM)?;
    Ok(name)
}
