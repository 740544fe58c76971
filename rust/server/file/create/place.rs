// SPDX-License-Identifier: GPL-2.0

//! Finding the entry that a CREATE names, and making it.

use crate::{
    bytes::to_vec,
    error::Result,
    file::{
        index::Directory,
        resolve::{self, Lookup},
        security::Inheritance,
        setback::{Attempt, Setback},
    },
    share::{Share, ShareOptions},
    tree::Tree,
    Server,
};
use kapi::{
    acl,
    errno::EOPNOTSUPP,
    vfs::{Changes, Path},
};
use kernel::prelude::*;

/// What kernel threads take from the mode of a new file.
const UMASK: u16 = 0o022;
const PERMISSIONS: u16 = 0o777;

pub(in crate::file) struct Found {
    /// The root of the share has none.
    pub(super) parent: Option<Path>,
    pub(in crate::file) path: Path,
    pub(super) link: Option<Path>,
}

impl Found {
    pub(super) fn entry(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.path)
    }
}

pub(super) enum Place {
    Found(Found),
    Missing { parent: Path, name: KVec<u8> },
}

pub(super) fn locate(server: &Server, tree: &Tree, path: &[u8]) -> Result<Place> {
    if path.is_empty() {
        return Ok(Place::Found(Found {
            parent: None,
            path: tree.share.root.clone(),
            link: None,
        }));
    }
    tree.cred.apply(|| {
        let (parent, name) = resolve::parent(server, tree, path)?;
        let entry = match resolve::lookup(server, tree, &parent, name)? {
            Lookup::Found(entry) => entry,
            Lookup::Missing(long) => {
                return Ok(Place::Missing {
                    parent,
                    name: long.map_or_else(|| to_vec(name), Ok)?,
                });
            }
        };
        let (path, link) = match resolve::follow_last(tree, &parent, &entry)? {
            Some(target) => (target, Some(entry)),
            None => (entry, None),
        };
        Ok(Place::Found(Found {
            parent: Some(parent),
            path,
            link,
        }))
    })
}

/// What a new entry gets.
#[derive(Clone, Copy)]
pub(in crate::file) enum Permissions<'a> {
    Mode(u16),
    Inherited(&'a Inheritance),
}

/// The share's masks stand in for a umask. A POSIX client, which `asks` for a mode, has its own.
pub(super) fn mode(share: &Share, is_directory: bool, asked: Option<u16>) -> u16 {
    let (default, forced) = match is_directory {
        true => (0o777 & share.directory_mask, share.force_directory_mode),
        false => (0o666 & share.create_mask, share.force_create_mode),
    };
    let mode = asked.map_or(default, |mode| {
        proto::posix::harmless(mode, is_directory).into()
    });
    u16::try_from((mode | forced) & 0o7777).unwrap_or(0)
}

/// Sets what creating cannot: the owner, and the bits that the umask took.
fn adjust(server: &Server, tree: &Tree, parent: &Path, new: &Path, mode: u16) -> Result {
    let mut changes = Changes::default();
    if tree.share.options.contains(ShareOptions::INHERIT_OWNER) {
        changes.uid = Some(parent.stat()?.uid);
    }
    // A default ACL takes the place of the umask.
    if mode & (UMASK | !PERMISSIONS) != 0
        && acl::get(parent, acl::Kind::Default, |_, _| ())?.is_empty()
    {
        changes.mode = Some(new.stat()?.mode & !PERMISSIONS | mode);
    }
    if changes.uid.is_some() || changes.mode.is_some() {
        match server
            .files
            .privileged
            .apply(|| new.set_attributes(&changes))
        {
            // Some file systems have no owners or modes.
            Ok(()) | Err(EPERM | EOPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub(in crate::file) fn create(
    server: &Server,
    tree: &Tree,
    parent: Path,
    name: &[u8],
    is_directory: bool,
    permissions: Permissions<'_>,
) -> Attempt<Found> {
    let (mode, inheritance) = match permissions {
        Permissions::Mode(mode) => (mode, None),
        Permissions::Inherited(inheritance) => (inheritance.mode(), Some(inheritance)),
    };
    let mut directory = Directory::lock(server, &parent);
    if !tree.is_posix && tree.cred.apply(|| directory.find(name))?.is_some() {
        return Err(Setback::Raced);
    }
    let created = tree.cred.apply(|| match is_directory {
        true => parent.create_directory(name, mode),
        false => parent.create_file(name, mode),
    });
    let (path, change) = match created {
        Err(EEXIST | ENOENT) => return Err(Setback::Raced),
        created => created?,
    };
    directory.record(change, Some(name), false);
    let finished = adjust(server, tree, &parent, &path, mode)
        .and_then(|()| inheritance.map_or(Ok(()), |it| it.apply(&server.files, tree, &path)));
    if let Err(error) = finished {
        // The request fails for the first reason, whether or not this works.
        let _ = server.files.privileged.apply(|| path.remove());
        return Err(error.into());
    }
    drop(directory);
    Ok(Found {
        parent: Some(parent),
        path,
        link: None,
    })
}

/// The entry `name` of `parent`, which the server makes for the user if it is missing.
pub(in crate::file) fn provide(
    server: &Server,
    tree: &Tree,
    parent: &Path,
    name: &[u8],
    is_directory: bool,
    mode: u16,
) -> Result<Path> {
    let find = || {
        tree.cred
            .apply(|| resolve::any_case(server, tree, parent, name))
    };
    if let Some(entry) = find()? {
        return Ok(entry);
    }
    match create(
        server,
        tree,
        parent.clone(),
        name,
        is_directory,
        Permissions::Mode(mode),
    ) {
        Ok(found) => Ok(found.path),
        Err(Setback::Failed(error)) => Err(error),
        Err(_) => find()?.ok_or(proto::Status::SHARING_VIOLATION.into()),
    }
}
