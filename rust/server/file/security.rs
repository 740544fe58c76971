// SPDX-License-Identifier: GPL-2.0

//! Who may do what to a file: what its NT ACL allows, within what Unix permits.
//!
//! Call all of this outside the user's credentials; it applies them where they count.

mod edit;
mod ids;
mod inherit;
mod mode;
mod record;
mod token;
mod unix;

pub(crate) use edit::{query, set};
pub(crate) use inherit::{prepare, Inheritance};

use super::Files;
use crate::{
    error::{Error, Result},
    tree::Tree,
    Server,
};
use kapi::vfs::{Path, Permission, Stat};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Mutex, MutexGuard},
};
use proto::{
    access::Access,
    security::{
        posix::{Permissions, ADMINISTER},
        Descriptor, Desired,
    },
    Status,
};
use record::Record;

const LOCKS: usize = 16;

#[pin_data]
pub(crate) struct State {
    /// An NT ACL and the Unix permissions change together under the inode's one of these. It is
    /// taken before any of the VFS's locks.
    #[pin]
    changing: [Mutex<()>; LOCKS],
    #[pin]
    ids: ids::Cache,
}

impl State {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            changing <- pin_init::pin_init_array_from_fn(|_| new_mutex!(())),
            ids <- ids::Cache::new(),
        })
    }

    fn lock(&self, path: &Path) -> Option<MutexGuard<'_, ()>> {
        let bucket = path.inode_key().bucket(LOCKS);
        self.changing.get(bucket).map(Mutex::lock)
    }
}

/// Decodes a descriptor that a client sent.
fn parse_requested<'a>(server: &Server, bytes: &'a [u8]) -> Result<Descriptor<'a>> {
    if Descriptor::has_too_many_entries(bytes) {
        return Err(server.counters.over_limit(Status::INVALID_ACL));
    }
    Ok(Descriptor::parse(bytes)?)
}

/// An existing file or directory. For a stream, the one that has it.
pub(crate) struct Object<'a> {
    pub(crate) path: &'a Path,
    pub(crate) stat: &'a Stat,
    /// The share's root has none.
    pub(crate) parent: Option<&'a Path>,
}

/// The access that an open gets when it asks for `desired` (MS-FSA 2.1.5.1.2.1).
pub(crate) fn grant(
    files: &Files,
    tree: &Tree,
    object: &Object<'_>,
    desired: Access,
) -> Result<Access> {
    let desired = Desired::new(desired);
    Ok(desired.grant(allowed(files, tree, object, desired.wanted())?)?)
}

/// Why a change to `path` was refused: a read-only volume goes first (MS-FSA 2.1.5.1).
pub(crate) fn explain_refusal(tree: &Tree, path: &Path, refusal: Error) -> Error {
    match tree.cred.apply(|| path.permit(Permission::Write)) {
        Err(EROFS) => EROFS.into(),
        _ => refusal,
    }
}

/// The access that the creator of a file gets, whatever the new file's ACL says.
pub(crate) fn grant_to_creator(tree: &Tree, desired: Access) -> Result<Access> {
    let privileges = token::privileges(&tree.identity) & Access::SYSTEM_SECURITY;
    Ok(Desired::new(desired).grant(tree.maximal_access | privileges)?)
}

pub(crate) fn maximal_access(files: &Files, tree: &Tree, object: &Object<'_>) -> Result<Access> {
    allowed(files, tree, object, Access::FILE_ALL)
}

/// Fails unless the user may make a name in `parent`.
pub(crate) fn check_add(files: &Files, tree: &Tree, parent: &Path, is_directory: bool) -> Result {
    open_for_adding(files, tree, parent, &parent.stat()?, is_directory).map(drop)
}

fn open_for_adding(
    files: &Files,
    tree: &Tree,
    parent: &Path,
    stat: &Stat,
    is_directory: bool,
) -> Result<Option<Record>> {
    let right = match is_directory {
        true => Access::ADD_SUBDIRECTORY,
        false => Access::ADD_FILE,
    };
    let (rights, record) = own_rights(files, tree, parent, stat, right)?;
    Desired::new(right)
        .grant(rights & tree.maximal_access)
        .map_err(|refusal| explain_refusal(tree, parent, refusal.into()))?;
    Ok(record)
}

/// Whether access-based enumeration lists the entry.
pub(crate) fn is_visible(files: &Files, tree: &Tree, path: &Path, stat: &Stat) -> bool {
    let read = Access::READ_DATA | Access::READ_EA | Access::READ_ATTRIBUTES;
    own_rights(files, tree, path, stat, read).is_ok_and(|(rights, _)| rights.contains(read))
}

/// Whether the user may learn the names in `directory`.
pub(crate) fn may_list(files: &Files, tree: &Tree, directory: &Path) -> Result<bool> {
    let right = Access::LIST_DIRECTORY;
    let (rights, _) = own_rights(files, tree, directory, &directory.stat()?, right)?;
    Ok(rights.contains(right))
}

/// Those of `wanted` that the user has, by the object's permissions or its parent's.
fn allowed(files: &Files, tree: &Tree, object: &Object<'_>, wanted: Access) -> Result<Access> {
    let wanted = wanted & (tree.maximal_access | Access::SYSTEM_SECURITY);
    let (mut rights, _) = own_rights(files, tree, object.path, object.stat, wanted)?;
    let Some(parent) = object.parent else {
        return Ok(rights);
    };
    let missing = wanted.without(rights);
    let needed = Access::DELETE_CHILD.when(missing.contains(Access::DELETE))
        | Access::LIST_DIRECTORY.when(missing.contains(Access::READ_ATTRIBUTES));
    if !needed.is_empty() {
        let (above, _) = own_rights(files, tree, parent, &parent.stat()?, needed)?;
        rights |= Access::DELETE.when(above.contains(Access::DELETE_CHILD))
            | Access::READ_ATTRIBUTES.when(above.contains(Access::LIST_DIRECTORY));
    }
    // Nothing removes a mount point, but clients open directories with all rights out of habit.
    let is_stuck = rights.contains(Access::DELETE)
        && !object.path.is_mount_root()
        && tree.cred.apply(|| object.path.permit_removal()).is_err();
    Ok(rights.without(Access::DELETE.when(is_stuck)))
}

/// Those of `wanted` that the inode itself gives the user, and its NT ACL.
fn own_rights(
    files: &Files,
    tree: &Tree,
    path: &Path,
    stat: &Stat,
    wanted: Access,
) -> Result<(Access, Option<Record>)> {
    let is_owner = stat.uid == tree.identity.uid;
    // A change writes the NT ACL first, so in this order new permissions never meet an old one.
    let permissions = permitted(tree, path, Permissions::deciding(wanted));
    let record = Record::load(files, tree, path, stat)?;
    // Unix's "everything" opens with all rights. `set` refuses what a non-owner cannot do.
    let unix = permissions.rights(is_owner) | ADMINISTER.when(permissions == Permissions::ALL);
    let rights = record.as_ref().map_or(unix, |record| {
        let limit = unix | Access::DELETE | record.delegable();
        record.allowed(&tree.identity, is_owner) & limit
    });
    Ok((
        (rights | token::privileges(&tree.identity)) & wanted,
        record,
    ))
}

/// Those of `asked` that the kernel gives the user.
fn permitted(tree: &Tree, path: &Path, asked: Permissions) -> Permissions {
    let probe = |bit, permission| {
        Permissions::when(bit, asked.contains(bit) && path.permit(permission).is_ok())
    };
    tree.cred.apply(|| {
        probe(Permissions::READ, Permission::Read)
            | probe(Permissions::WRITE, Permission::Write)
            | probe(Permissions::EXECUTE, Permission::Execute)
    })
}
