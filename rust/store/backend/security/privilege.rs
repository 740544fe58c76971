// SPDX-License-Identifier: GPL-2.0

//! What a user may do whatever a file's permissions say: as root, or by a privilege.
//!
//! The callers limit all rights to those of the share.

use crate::tree::Tree;
use kapi::vfs::{Kind, Path};
use proto::{
    access::Access,
    security::{posix::ADMINISTER, Privileges},
};

/// The permissions of a device node, a socket or a FIFO guard something that is not in the share.
const OF_SPECIAL_FILE: Access = Access::FILE_READ
    .without(Access::READ_DATA)
    .with(Access::DELETE);

/// Whether the user is root, who may change any owner and any ACL, as on the server itself.
pub(crate) fn is_root(tree: &Tree) -> bool {
    tree.identity.uid == 0
}

/// Whether a file of `owner` loses its set-id bits and capabilities when the user decides who may
/// run it.
pub(crate) fn must_disarm(tree: &Tree, path: &Path, owner: u32) -> bool {
    path.kind() == Kind::File && tree.identity.uid != owner && !is_root(tree)
}

/// Whether the backup privilege is all that is in force. It passes a closed directory, which is all
/// that protects some files, only to read.
pub(super) fn only_backs_up(tree: &Tree) -> bool {
    tree.in_force == Privileges::BACKUP
}

fn confine(rights: Access, path: &Path) -> Access {
    if path.kind() == Kind::Special {
        rights & OF_SPECIAL_FILE
    } else {
        rights
    }
}

/// The rights to `path` that every open in this view of the tree can have.
pub(crate) fn rights(tree: &Tree, path: &Path) -> Access {
    (ADMINISTER | Access::READ_CONTROL | Access::SYSTEM_SECURITY).when(is_root(tree))
        | confine(tree.in_force.rights(), path)
}

/// The further rights that an open gets if it names them, and not by `MAXIMUM_ALLOWED`.
pub(crate) fn rights_on_request(tree: &Tree, path: &Path) -> Access {
    confine(tree.share.privileges.rights_on_request(), path)
}

/// Whether an open of a new file can have `ACCESS_SYSTEM_SECURITY`.
pub(super) fn may_read_sacl(tree: &Tree) -> bool {
    let rights = tree.in_force.rights() | tree.share.privileges.rights_on_request();
    is_root(tree) || rights.contains(Access::SYSTEM_SECURITY)
}

/// Whether the user may set a SACL. The backup privilege only reads one.
pub(crate) fn may_set_sacl(tree: &Tree) -> bool {
    let is_privileged = tree.share.privileges.contains(Privileges::SECURITY)
        || tree.in_force.contains(Privileges::RESTORE);
    is_root(tree) || (is_privileged && tree.maximal_access.contains(Access::WRITE_DAC))
}

fn has_for_owners(tree: &Tree, any: Privileges) -> bool {
    let is_privileged = tree.share.privileges.intersects(any);
    is_root(tree) || (is_privileged && tree.maximal_access.contains(Access::WRITE_OWNER))
}

/// Whether the user may name anybody as an owner. As on Windows, that needs no backup intent.
pub(super) fn may_give_away(tree: &Tree) -> bool {
    has_for_owners(tree, Privileges::RESTORE)
}

/// Whether a file's Unix owner loses it when the user names an owner that has no uid.
pub(crate) fn may_dispossess(tree: &Tree) -> bool {
    has_for_owners(tree, Privileges::RESTORE | Privileges::TAKE_OWNERSHIP)
}
