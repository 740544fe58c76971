// SPDX-License-Identifier: GPL-2.0

//! Entries that listings leave out. A client cannot delete what it does not see, so some go with
//! their directory once it holds nothing else: dangling symbolic links, and vetoed names if the
//! share says so. Other unlisted links may work for local programs, and keep their directory.

use super::{
    context::Backend,
    index::exact_child,
    security,
    symlink::{follow_last, is_dangling, leads_nowhere},
};
use crate::{
    bytes::to_vec,
    error::{if_permitted, Result},
    share::ShareOptions,
    tree::Tree,
};
use kapi::vfs::{File, Kind, Mode, Path};
use kernel::prelude::*;
use proto::{access::Access, xattr::large, Status};

/// The most that one deletion takes along below vetoed directories.
const MAX_DEPTH: usize = 16;
const MAX_NESTED: usize = 4096;

/// The next name in `directory` that is `wanted`. Names are read one at a time, since reading locks
/// the directory.
fn next_name(directory: &mut File, wanted: impl Fn(&[u8]) -> bool) -> Result<Option<KVec<u8>>> {
    let mut name = None;
    directory.read_directory(|entry| {
        let goes_on = name.is_none();
        if goes_on && !matches!(entry.name, b"." | b"..") && wanted(entry.name) {
            name = Some(to_vec(entry.name));
        }
        goes_on
    })?;
    name.transpose()
}

fn dangles(tree: &Tree, directory: &Path, link: &Path) -> Result<bool> {
    match follow_last(tree, directory, link) {
        Ok(_) => Ok(false),
        Err(error) if is_dangling(error) => Ok(true),
        Err(error) if leads_nowhere(error) => Ok(false),
        Err(error) => Err(error),
    }
}

fn goes_with(tree: &Tree, directory: &Path, entry: &Path, name: &[u8]) -> Result<bool> {
    let share = &tree.share;
    if share.is_vetoed(name) {
        return Ok(share.options.contains(ShareOptions::DELETE_VETOED));
    }
    Ok(entry.kind() == Kind::Symlink && dangles(tree, directory, entry)?)
}

/// Calls `visit` with all that is below `top`, a directory after its entries, for as long as they
/// go with `top` and the user may delete them. Returns whether all do.
fn visit_all(
    backend: &Backend,
    tree: &Tree,
    top: &Path,
    mut visit: impl FnMut(&Path) -> Result,
) -> Result<bool> {
    let open = |directory: &Path| tree.privileged(|| File::open(directory, Mode::Read));
    let scan = || -> Result<bool> {
        let (mut way, mut nested) = (KVec::new(), 0usize);
        way.push(open(top)?, GFP_KERNEL)?;
        while let Some(mut file) = way.pop() {
            let (directory, is_top) = (file.path().clone(), way.is_empty());
            let wanted = |name: &[u8]| !is_top || !tree.share.hides_sidecar(name);
            let Some(name) = next_name(&mut file, wanted)? else {
                if !is_top {
                    visit(&directory)?;
                }
                continue;
            };
            way.push(file, GFP_KERNEL)?;
            let Some(entry) = exact_child(&directory, &name)? else {
                continue;
            };
            let is_fixed = entry.is_mount_root() || large::may_name_store(&name);
            if is_fixed || is_top && !goes_with(tree, top, &entry, &name)? {
                return Ok(false);
            }
            nested = nested.saturating_add((!is_top).into());
            if nested > MAX_NESTED || way.len() > MAX_DEPTH {
                return Err(backend.over_limit(Status::DIRECTORY_NOT_EMPTY));
            }
            let object = security::Object {
                path: &entry,
                stat: &entry.stat()?,
                parent: Some(&directory),
            };
            security::grant(backend, tree, &object, Access::DELETE)?;
            if entry.is_directory() {
                way.push(open(&entry)?, GFP_KERNEL)?;
            } else {
                visit(&entry)?;
            }
        }
        Ok(true)
    };
    Ok(if_permitted(tree.cred.apply(scan))? == Some(true))
}

/// Whether [`remove_all`] would leave `directory` empty.
pub(crate) fn can_remove_all(backend: &Backend, tree: &Tree, directory: &Path) -> Result<bool> {
    visit_all(backend, tree, directory, |_| Ok(()))
}

/// Empties `directory` with `remove` if it holds nothing else, and returns whether it did.
pub(crate) fn remove_all(
    backend: &Backend,
    tree: &Tree,
    directory: &Path,
    remove: impl FnMut(&Path) -> Result,
) -> Result<bool> {
    Ok(can_remove_all(backend, tree, directory)? && visit_all(backend, tree, directory, remove)?)
}
