// SPDX-License-Identifier: GPL-2.0

//! Dangling symbolic links. Listings leave them out and a client cannot delete what it does not see,
//! so they go with their directory once it holds nothing else. Other unlisted links may work for
//! local programs, and keep their directory.

use super::{
    context::Backend,
    index::exact_child,
    place, security,
    symlink::{follow_last, is_dangling, leads_nowhere},
};
use crate::{
    bytes::to_vec,
    error::{if_permitted, Result},
    tree::Tree,
};
use kapi::vfs::{File, Kind, Mode, Path};
use kernel::prelude::*;
use proto::access::Access;

/// The next name in `directory`. Names are read one at a time, since reading locks the directory.
fn next_name(tree: &Tree, directory: &mut File) -> Result<Option<KVec<u8>>> {
    let mut name = None;
    directory.read_directory(|entry| {
        let is_wanted = name.is_none();
        if is_wanted && !matches!(entry.name, b"." | b"..") && !tree.share.hides_sidecar(entry.name)
        {
            name = Some(to_vec(entry.name));
        }
        is_wanted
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

/// Calls `visit` with each entry of `directory`, for as long as they are dangling links that the
/// user may delete. Returns whether all are.
fn visit_all(
    backend: &Backend,
    tree: &Tree,
    directory: &Path,
    mut visit: impl FnMut(&Path) -> Result,
) -> Result<bool> {
    let scan = || -> Result<bool> {
        let mut file = tree.privileged(|| File::open(directory, Mode::Read))?;
        while let Some(name) = next_name(tree, &mut file)? {
            let Some(entry) = exact_child(directory, &name)? else {
                continue;
            };
            if entry.kind() != Kind::Symlink
                || tree.share.is_vetoed(&name)
                || !dangles(tree, directory, &entry)?
            {
                return Ok(false);
            }
            let object = security::Object {
                path: &entry,
                stat: &entry.stat()?,
                parent: Some(directory),
            };
            security::grant(backend, tree, &object, Access::DELETE)?;
            visit(&entry)?;
        }
        Ok(true)
    };
    Ok(if_permitted(tree.cred.apply(scan))? == Some(true))
}

/// Whether [`remove_dangling_links`] would leave `directory` empty.
pub(crate) fn holds_only_dangling_links(
    backend: &Backend,
    tree: &Tree,
    directory: &Path,
) -> Result<bool> {
    visit_all(backend, tree, directory, |_| Ok(()))
}

/// Empties `directory` if it holds nothing else, and returns whether it did.
pub(crate) fn remove_dangling_links(
    backend: &Backend,
    tree: &Tree,
    directory: &Path,
) -> Result<bool> {
    let unlink = |link: &Path| Ok(place::unlink(backend, tree, link).map(drop)?);
    Ok(holds_only_dangling_links(backend, tree, directory)?
        && visit_all(backend, tree, directory, unlink)?)
}
