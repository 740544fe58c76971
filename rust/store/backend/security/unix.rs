// SPDX-License-Identifier: GPL-2.0

//! An inode's owner, group, mode and POSIX ACLs.

use crate::{bytes::Bytes, error::Result};
use kapi::{
    acl,
    errno::EOPNOTSUPP,
    vfs::{self, Changes, Path, Stat},
};
use kernel::prelude::*;
use proto::{
    security::{
        exact,
        ntacl::{self, Fingerprint, Writer},
        posix::{self, Entry, Inode, Permissions, Rule, Tag},
    },
    Status,
};

pub(super) const PERMISSION_BITS: u32 = 0o777;
const SET_ID_BITS: u32 = 0o6000;

/// The status for a descriptor that cannot be stored, and that Unix permissions alone cannot
/// enforce.
pub(crate) const NOT_ENFORCED: Status = Status::NOT_SUPPORTED;

/// The Unix permissions of one inode.
#[derive(PartialEq)]
pub(crate) struct Unix {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    mode: u32,
    access: KVec<Entry>,
    default: KVec<Entry>,
}

impl Unix {
    pub(super) fn read(path: &Path, stat: &Stat) -> Result<Self> {
        let (file_type, default) = match stat.kind {
            vfs::Kind::Directory => (
                posix::S_IFDIR,
                acl::get(path, acl::Kind::Default, to_entry)?,
            ),
            _ => (posix::S_IFREG, KVec::new()),
        };
        Ok(Self {
            uid: stat.uid,
            gid: stat.gid,
            mode: file_type | u32::from(stat.mode),
            access: acl::get(path, acl::Kind::Access, to_entry)?,
            default,
        })
    }

    pub(super) fn inode(&self) -> Inode<'_> {
        Inode {
            uid: self.uid,
            gid: self.gid,
            mode: self.mode,
            access: &self.access,
            default: &self.default,
        }
    }

    pub(super) fn fingerprint(&self, writer: Writer) -> Result<Fingerprint> {
        let mut bytes = Bytes::default();
        ntacl::put_fingerprint(&self.inode(), writer, &mut bytes)?;
        Ok(kapi::crypto::sha256(&bytes))
    }

    /// The same inode under this owner and group, with permissions that mirror `rules` if given.
    pub(crate) fn changed(&self, uid: u32, gid: u32, rules: Option<&[Rule]>) -> Result<Self> {
        let inode = Inode {
            uid,
            gid,
            ..self.inode()
        };
        let (mut access, mut default, mut mode) = (KVec::new(), KVec::new(), self.mode);
        let push = |list: &mut KVec<Entry>, entry| {
            list.push(entry, GFP_KERNEL).map_err(|_| Status::NO_MEMORY)
        };
        if let Some(rules) = rules {
            posix::mirror_access(rules, &inode, |entry| push(&mut access, entry))?;
            if inode.is_directory() {
                posix::mirror_default(rules, |entry| push(&mut default, entry))?;
            }
            mode = mode & !PERMISSION_BITS | posix::mode_of(&access);
            if access == posix::mode_entries(mode) {
                access.clear();
            }
        } else {
            access.extend_from_slice(&self.access, GFP_KERNEL)?;
            default.extend_from_slice(&self.default, GFP_KERNEL)?;
        }
        Ok(Self {
            uid,
            gid,
            mode,
            access,
            default,
        })
    }

    /// Whether the default ACL is the mirror of `rules`.
    pub(super) fn has_default_of(&self, rules: &[Rule]) -> Result<bool> {
        Ok(self.changed(self.uid, self.gid, Some(rules))?.default == self.default)
    }

    /// The same inode under this owner and group, with permissions that enforce `rules` with no
    /// stored DACL. `shown` describes the present ones, and is empty for a new inode.
    pub(crate) fn enforcing(
        &self,
        uid: u32,
        gid: u32,
        rules: &[Rule],
        shown: &[Rule],
    ) -> Result<Self> {
        let (mut new, mut same) = (
            self.changed(uid, gid, Some(rules))?,
            self.changed(uid, gid, None)?,
        );
        // The share's masks cut what a default ACL passes on, so it can only stay or go.
        if !shown.is_empty() && exact::pass_on_the_same(rules, shown) {
            new.default = core::mem::take(&mut same.default);
        } else if self.inode().is_directory() && rules.iter().any(Rule::is_inheritable) {
            return Err(NOT_ENFORCED.into());
        }
        if (uid, gid) == (self.uid, self.gid)
            && !shown.is_empty()
            && exact::have_same_effect(rules, shown)
        {
            (new.mode, new.access) = (same.mode, same.access);
        } else if !exact::is_enforced(rules, &new.inode()) {
            return Err(NOT_ENFORCED.into());
        }
        Ok(new)
    }

    /// Whether both let the same users do the same. The set-id bits do not count.
    pub(super) fn permits_as(&self, other: &Self) -> bool {
        (
            self.uid,
            self.gid,
            self.mode & PERMISSION_BITS,
            &self.access,
        ) == (
            other.uid,
            other.gid,
            other.mode & PERMISSION_BITS,
            &other.access,
        )
    }

    /// Whether the mode cannot say it all.
    pub(super) fn needs_acl(&self) -> bool {
        !self.access.is_empty()
    }

    pub(crate) fn clear_set_id(&mut self) {
        self.mode &= !SET_ID_BITS;
    }

    /// Takes the set-id bits and the capabilities from a file of `owner` that is about to get these
    /// permissions. It needs privileges.
    pub(super) fn disarm(&self, path: &Path, owner: u32) -> Result {
        // That cannot be undone, so an ACL of the same size that lets nobody in tries the room.
        let closed = |entry: &Entry| match from_entry(entry) {
            (tag @ (acl::Tag::Mask | acl::Tag::Other), _) => (tag, 0),
            other => other,
        };
        if self.needs_acl() {
            match acl::set(path, acl::Kind::Access, &self.access, closed) {
                Err(EOPNOTSUPP) => {}
                result => result?,
            }
        }
        // Any change of the owner does it, even to the same one.
        Ok(path.set_attributes(&Changes {
            uid: Some(owner),
            ..Changes::default()
        })?)
    }

    /// Makes these the permissions of an inode that has `old`. It needs privileges.
    pub(super) fn write(&self, path: &Path, old: &Self) -> Result {
        if self.default != old.default {
            match acl::set(path, acl::Kind::Default, &self.default, from_entry) {
                Err(EOPNOTSUPP) => {}
                result => result?,
            }
        }
        if self.access != old.access || self.mode != old.mode {
            self.write_access(path)?;
        }
        let owners = Changes {
            uid: Some(self.uid).filter(|&uid| uid != old.uid),
            gid: Some(self.gid).filter(|&gid| gid != old.gid),
            ..Changes::default()
        };
        if owners.uid.or(owners.gid).is_some() {
            path.set_attributes(&owners)?;
        }
        Ok(())
    }

    fn write_access(&self, path: &Path) -> Result {
        let plain = posix::mode_entries(self.mode);
        let entries: &[Entry] = if self.access.is_empty() {
            &plain
        } else {
            &self.access
        };
        match acl::set(path, acl::Kind::Access, entries, from_entry) {
            Err(EOPNOTSUPP) => {}
            result => return Ok(result?),
        }
        // Without ACLs the group's bits are not a mask, and must not carry what others were given.
        let unmasked = entries.iter().filter(|entry| entry.tag != Tag::Mask);
        let mode = self.mode & !PERMISSION_BITS | posix::mode_of(unmasked);
        Ok(path.set_attributes(&Changes {
            mode: Some(mode as u16),
            ..Changes::default()
        })?)
    }
}

fn to_entry(tag: acl::Tag, bits: u16) -> Entry {
    let tag = match tag {
        acl::Tag::Owner => Tag::Owner,
        acl::Tag::User(uid) => Tag::User(uid),
        acl::Tag::OwningGroup => Tag::OwningGroup,
        acl::Tag::Group(gid) => Tag::Group(gid),
        acl::Tag::Mask => Tag::Mask,
        acl::Tag::Other => Tag::Other,
    };
    Entry {
        tag,
        permissions: Permissions(bits),
    }
}

fn from_entry(entry: &Entry) -> (acl::Tag, u16) {
    let tag = match entry.tag {
        Tag::Owner => acl::Tag::Owner,
        Tag::User(uid) => acl::Tag::User(uid),
        Tag::OwningGroup => acl::Tag::OwningGroup,
        Tag::Group(gid) => acl::Tag::Group(gid),
        Tag::Mask => acl::Tag::Mask,
        Tag::Other => acl::Tag::Other,
    };
    (tag, entry.permissions.0)
}
