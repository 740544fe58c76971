// SPDX-License-Identifier: GPL-2.0

//! From a path in a share to a directory entry. Call all of this under the user's credentials.
//!
//! The walk goes down one held entry at a time, and the VFS follows no link for it, so nothing that
//! is swapped in meanwhile can lead it out of the share. Links are followed here, from their text.

use super::{
    index::{exact_child, Directory},
    short_name,
};
use crate::{
    bytes::to_vec,
    error::Result,
    share::{Share, ShareOptions},
    tree::Tree,
    Server,
};
use kapi::vfs::{Kind, Path, PATH_MAX};
use kernel::prelude::*;
use proto::{names, Status};

/// As in the VFS.
const MAX_LINKS: usize = 40;

/// What a directory has under a name.
pub(super) enum Lookup {
    Found(Path),
    /// With the long name to create instead, if the name is the short one of a file just deleted.
    Missing(Option<KVec<u8>>),
}

fn split_last(path: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let mut halves = path.rsplitn(2, |&byte| byte == b'/');
    let name = halves.next().unwrap_or_default();
    (halves.next(), name)
}

/// Fails for an entry that the share hides.
fn admit(share: &Share, entry: Path, name: &[u8]) -> Result<Path> {
    if share.is_vetoed(name) {
        return Err(Status::OBJECT_NAME_NOT_FOUND.into());
    }
    if entry.is_mount_root() && !share.options.contains(ShareOptions::CROSS_MOUNTS) {
        return Err(Status::ACCESS_DENIED.into());
    }
    Ok(entry)
}

/// Enters what is, or is to be, mounted on `entry`.
fn enter(share: &Share, entry: Path, name: &[u8]) -> Result<Path> {
    admit(share, entry.automount()?, name)
}

/// For a POSIX client case counts, but not which of two forms a mapped character is stored in.
pub(super) fn any_case(
    server: &Server,
    tree: &Tree,
    directory: &Path,
    name: &[u8],
) -> Result<Option<Path>> {
    match exact_child(directory, name)? {
        Some(entry) => Ok(Some(entry)),
        None if tree.is_posix && !names::has_substitutes(name) => Ok(None),
        None if tree.is_posix => {
            let is_twin = |other: &[u8]| names::look_alike(other, name);
            Ok(Directory::lock(server, directory)
                .find(name)?
                .filter(|it| it.with_name(is_twin)))
        }
        None => Directory::lock(server, directory).find(name),
    }
}

/// Finds `name` in any case, or as a short name. A symbolic link is not followed.
pub(super) fn lookup(
    server: &Server,
    tree: &Tree,
    directory: &Path,
    name: &[u8],
) -> Result<Lookup> {
    if let Some(entry) = any_case(server, tree, directory, name)? {
        return enter(&tree.share, entry, name).map(Lookup::Found);
    }
    if tree.is_posix {
        return Ok(Lookup::Missing(None));
    }
    let Some(long) = short_name::expand(&server.files, tree, directory, name)? else {
        return Ok(Lookup::Missing(None));
    };
    match exact_child(directory, &long)? {
        Some(entry) => enter(&tree.share, entry, &long).map(Lookup::Found),
        None => Ok(Lookup::Missing(Some(long))),
    }
}

/// The directory that holds the last name of `path`, which is not empty, and that name.
pub(super) fn parent<'a>(server: &Server, tree: &Tree, path: &'a [u8]) -> Result<(Path, &'a [u8])> {
    let (leading, last) = split_last(path);
    let mut directory = tree.share.root.clone();
    for name in leading
        .into_iter()
        .flat_map(|names| names.split(|&byte| byte == b'/'))
    {
        let next = lookup(server, tree, &directory, name).and_then(|found| match found {
            Lookup::Found(entry) => Ok(follow(&tree.share, &directory, &entry)?.unwrap_or(entry)),
            Lookup::Missing(_) => Err(Status::OBJECT_NAME_NOT_FOUND.into()),
        });
        directory = match next {
            Ok(next) if next.is_directory() => next,
            Err(error) if error.status() != Status::OBJECT_NAME_NOT_FOUND => return Err(error),
            _ => return Err(Status::OBJECT_PATH_NOT_FOUND.into()),
        };
    }
    Ok((directory, last))
}

/// What is left of an absolute `target` after the path of the share's root.
fn below_root<'a>(share: &Share, target: &'a [u8]) -> Result<&'a [u8]> {
    let root = share.root.absolute()?;
    let rest = target
        .strip_prefix(b"/")
        .and_then(|rest| rest.strip_prefix(root.as_slice()));
    let is_whole = |rest: &&[u8]| root.is_empty() || rest.first().is_none_or(|&byte| byte == b'/');
    Ok(rest.filter(is_whole).ok_or(Status::ACCESS_DENIED)?)
}

/// Walks `path` from `at` until it ends, or meets a link and returns what is then left to walk.
fn walk(share: &Share, at: &mut Path, mut path: &[u8]) -> Result<Option<KVec<u8>>> {
    if path.starts_with(b"/") {
        path = below_root(share, path)?;
        *at = share.root.clone();
    }
    while !path.is_empty() {
        let mut halves = path.splitn(2, |&byte| byte == b'/');
        let name = halves.next().unwrap_or_default();
        path = halves.next().unwrap_or_default();
        match name {
            b"" | b"." => {}
            b".." if *at == share.root => return Err(Status::ACCESS_DENIED.into()),
            b".." => *at = at.parent()?,
            _ => match enter(share, at.child(name)?, name)? {
                link if link.kind() == Kind::Symlink => {
                    let mut rest = link.read_link()?;
                    rest.push(b'/', GFP_KERNEL)?;
                    rest.extend_from_slice(path, GFP_KERNEL)?;
                    return Ok(Some(rest));
                }
                entry => *at = entry,
            },
        }
    }
    Ok(None)
}

/// Whether `entry` is a link of a DFS root, which leads to another server.
pub(super) fn is_referral(share: &Share, entry: &Path) -> bool {
    share.options.contains(ShareOptions::DFS_ROOT)
        && entry.kind() == Kind::Symlink
        && entry
            .read_link()
            .is_ok_and(|text| text.starts_with(b"msdfs:"))
}

fn check_link(share: &Share, link: &Path) -> Result {
    if is_referral(share, link) {
        return Err(Status::PATH_NOT_COVERED.into());
    }
    match share.options.contains(ShareOptions::FOLLOW_SYMLINKS) {
        true => Ok(()),
        false => Err(Status::ACCESS_DENIED.into()),
    }
}

/// Like [`follow`], for the last name of a path. A POSIX client follows that link itself.
pub(super) fn follow_last(tree: &Tree, directory: &Path, entry: &Path) -> Result<Option<Path>> {
    match tree.is_posix && entry.kind() == Kind::Symlink {
        true => check_link(&tree.share, entry).map(|()| None),
        false => follow(&tree.share, directory, entry),
    }
}

/// Where `entry` of `directory` leads, if it is a symbolic link.
pub(super) fn follow(share: &Share, directory: &Path, entry: &Path) -> Result<Option<Path>> {
    if entry.kind() != Kind::Symlink {
        return Ok(None);
    }
    check_link(share, entry)?;
    let (mut at, mut path) = (directory.clone(), entry.read_link()?);
    for _ in 0..MAX_LINKS {
        match walk(share, &mut at, &path)? {
            Some(rest) if rest.len() < PATH_MAX => path = rest,
            Some(_) => break,
            // `..` leads out of a directory that was moved out of the share meanwhile.
            None if !at.is_beneath(&share.root) => return Err(Status::ACCESS_DENIED.into()),
            None => return Ok(Some(at)),
        }
    }
    Err(Status::OBJECT_NAME_NOT_FOUND.into())
}

/// What a listing of `directory` shows for `name`. It fails for what cannot be opened.
pub(super) fn entry(tree: &Tree, directory: &Path, name: &[u8]) -> Result<Path> {
    let entry = admit(&tree.share, directory.child(name)?, name)?;
    if is_referral(&tree.share, &entry) {
        return Ok(entry);
    }
    Ok(follow_last(tree, directory, &entry)?.unwrap_or(entry))
}

/// How `directory` spells `name`.
pub(super) fn find(
    server: &Server,
    tree: &Tree,
    directory: &Path,
    name: &[u8],
) -> Result<Option<KVec<u8>>> {
    any_case(server, tree, directory, name)?
        .as_ref()
        .map(name_of)
        .transpose()
}

pub(super) fn name_of(entry: &Path) -> Result<KVec<u8>> {
    entry.with_name(to_vec)
}
