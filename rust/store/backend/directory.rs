// SPDX-License-Identifier: GPL-2.0

//! The directories that the server itself keeps in a share, for large streams and the recycle bin.

use crate::{share::Share, tree::Tree};
use kapi::{
    cred::Cred,
    vfs::{Changes, Path, Permission, Stat, PATH_MAX},
};
use kernel::prelude::*;

/// The mode of a directory to which all add their own entries.
pub(crate) const PUBLIC: u16 = 0o1777;

/// Credentials with the ids of a file's owner and the file capabilities. Unlike root's, they count
/// on NFS too.
pub(crate) fn owner_of(stat: &Stat) -> Result<Cred> {
    Cred::privileged(stat.uid, stat.gid, &[])
}

pub(crate) fn set_mode(path: &Path, mode: u16) -> Result {
    let changes = Changes {
        mode: Some(mode),
        ..Changes::default()
    };
    owner_of(&path.stat()?)?.apply(|| path.set_attributes(&changes))
}

/// `path` and the directories above it, across mounts and beyond the share.
pub(crate) fn ancestors(path: &Path) -> impl Iterator<Item = Path> {
    let above = |path: &Path| path.parent().ok().filter(|parent| parent != path);
    core::iter::successors(Some(path.clone()), above).take(PATH_MAX)
}

impl Share {
    /// `directory` and those above it, as far as they are in the share, and on its mount and
    /// subvolume. The last is the top of all to which its entries can be renamed.
    pub(crate) fn directories_on_volume(&self, directory: &Path) -> Result<KVVec<Path>> {
        let (device, mut found) = (directory.stat()?.device, KVVec::new());
        for path in ancestors(directory) {
            if !path.is_on_mount_of(directory) || path.stat()?.device != device {
                break;
            }
            let is_root = path == self.root;
            found.push(path, GFP_KERNEL)?;
            if is_root {
                break;
            }
        }
        Ok(found)
    }
}

/// Makes a directory for the entries of all users. It is root's, with `mode`, where the server can
/// add those for them. Where it cannot, as on NFS, the directory is [`PUBLIC`].
pub(crate) fn create_shared(tree: &Tree, parent: &Path, name: &[u8], mode: u16) -> Result<Path> {
    let create = || parent.create_directory(name, mode);
    let (directory, _) = match Cred::privileged(0, 0, &[])?.apply(create) {
        Err(EACCES | EPERM) => match owner_of(&parent.stat()?)?.apply(create) {
            Err(EACCES | EPERM) => tree.cred.apply(create),
            created => created,
        },
        created => created,
    }?;
    let is_usable = directory.stat()?.uid == 0
        && tree
            .privileged(|| directory.permit(Permission::Modify))
            .is_ok();
    match set_mode(&directory, if is_usable { mode } else { PUBLIC }) {
        // Some file systems have no modes.
        Ok(()) | Err(EPERM) => Ok(directory),
        Err(error) => Err(error),
    }
}
