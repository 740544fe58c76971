// SPDX-License-Identifier: GPL-2.0

//! The disk quotas of users and groups, as `quotactl` reads them. No permission is checked.

bindings!("quota");

use super::Path;
use kernel::{error::to_result, prelude::*};

/// Whose quotas are meant.
#[derive(Clone, Copy)]
pub enum Owners {
    /// Those of users.
    Users,
    /// Those of groups.
    Groups,
}

/// The space that one user or group has taken and may take, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Quota {
    /// With what is reserved for cached writes.
    pub used: u64,
    /// It may be exceeded for a time.
    pub soft_limit: Option<u64>,
    /// It is never exceeded.
    pub hard_limit: Option<u64>,
}

impl Quota {
    fn new(raw: &bindings::qc_dqblk) -> Self {
        let limit = |bytes: u64| (bytes != 0).then_some(bytes);
        Self {
            used: raw.d_space,
            soft_limit: limit(raw.d_spc_softlimit),
            hard_limit: limit(raw.d_spc_hardlimit),
        }
    }
}

/// One file system's quotas of one kind. Until it is dropped, the file system cannot be frozen or
/// remounted, nor its quotas turned off. Ids are those that the mount shows.
///
/// # Invariants
///
/// `superblock` is that of `path`, and has quota operations for `kind`. This thread holds its
/// `s_umount` for reading.
pub struct Quotas<'a> {
    path: &'a Path,
    superblock: *mut bindings::super_block,
    kind: c_int,
    is_enforced: bool,
}

impl Path {
    /// The quotas of its file system, if that counts the space of these owners.
    pub fn quotas(&self, owners: Owners) -> Result<Option<Quotas<'_>>> {
        let kind = match owners {
            Owners::Users => bindings::quota_type_USRQUOTA,
            Owners::Groups => bindings::quota_type_GRPQUOTA,
        } as c_int;
        // SAFETY: The inode holds its superblock, whose operations are set before it is mounted.
        let (superblock, get_state) = unsafe {
            let superblock = (*self.inode()).i_sb;
            let has_kind = (*superblock).s_quota_types & 1 << kind != 0;
            let operations = (*superblock).s_qcop.as_ref().filter(|_| has_kind);
            (superblock, operations.and_then(|it| it.get_state))
        };
        let Some(get_state) = get_state else {
            return Ok(None);
        };
        // SAFETY: As above. It only reads flags, and is asked again under the lock.
        if unsafe {
            !(*superblock).dq_op.is_null() && !bindings::sb_has_quota_active(superblock, kind)
        } {
            return Ok(None);
        }
        // SAFETY: The mount keeps the superblock active.
        unsafe { bindings::down_read(&raw mut (*superblock).s_umount) };
        // INVARIANT: The operations were found, and the lock taken, just now.
        let mut quotas = Quotas {
            path: self,
            superblock,
            kind,
            is_enforced: false,
        };
        let mut state = bindings::qc_state::default();
        // SAFETY: `s_umount` is held, and `state` is valid for writes.
        to_result(unsafe { get_state(superblock, &mut state) })?;
        let flags = state.s_state[kind as usize].flags;
        quotas.is_enforced = flags & bindings::QCI_LIMITS_ENFORCED != 0;
        Ok((flags & bindings::QCI_ACCT_ENABLED != 0).then_some(quotas))
    }
}

impl Quotas<'_> {
    /// Whether the limits hold. Otherwise space is only counted.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// The VFS's own quota code may write in order to read an entry.
    fn check_readable(&self) -> Result {
        // SAFETY: By the invariant. The lock keeps a freeze or a remount from beginning.
        let is_unwritable = unsafe {
            !(*self.superblock).dq_op.is_null()
                && (bindings::sb_is_frozen(self.superblock) || bindings::sb_rdonly(self.superblock))
        };
        if is_unwritable {
            return Err(EBUSY);
        }
        Ok(())
    }

    /// What the file system has under its own `id`.
    fn stored(&self, id: u32) -> Result<Quota> {
        self.check_readable()?;
        let mut raw = bindings::qc_dqblk::default();
        // SAFETY: By the invariant, and `raw` is valid for writes.
        match to_result(unsafe { bindings::get_dqblk(self.superblock, self.kind, id, &mut raw) }) {
            Err(ENOENT) => Ok(Quota::default()),
            result => result.map(|()| Quota::new(&raw)),
        }
    }

    /// XFS keeps default limits as those of id 0, to which they do not apply.
    fn has_defaults(&self) -> bool {
        self.path.file_system_magic() == bindings::XFS_SUPER_MAGIC
    }

    /// The limits of those who have none of their own.
    pub fn defaults(&self) -> Result<Quota> {
        if !self.has_defaults() {
            return Ok(Quota::default());
        }
        self.stored(0).map(|it| Quota { used: 0, ..it })
    }

    fn in_force(&self, id: u32, stored: Quota) -> Result<Quota> {
        if id == 0 && self.has_defaults() {
            return Ok(Quota {
                used: stored.used,
                ..Quota::default()
            });
        }
        let defaults = self.defaults()?;
        Ok(Quota {
            used: stored.used,
            soft_limit: stored.soft_limit.or(defaults.soft_limit),
            hard_limit: stored.hard_limit.or(defaults.hard_limit),
        })
    }

    /// The place of `id` in the order of [`Self::first_from`].
    pub fn position(&self, id: u32) -> u32 {
        // SAFETY: The path holds the mount and the superblock.
        unsafe { bindings::quota_id_from_mount(self.path.idmap(), self.superblock, self.kind, id) }
    }

    /// The quota of `id`. It fails with `EBUSY` if the file system is frozen and needs to write.
    pub fn get(&self, id: u32) -> Result<Quota> {
        let id = self.position(id);
        self.in_force(id, self.stored(id)?)
    }

    /// The first entry at or after `position`: its position, its id if the mount has one for it,
    /// and its quota. It fails like [`Self::get`].
    pub fn first_from(&self, mut position: u32) -> Result<Option<(u32, Option<u32>, Quota)>> {
        self.check_readable()?;
        let (superblock, mut raw) = (self.superblock, bindings::qc_dqblk::default());
        // SAFETY: By the invariant, and both are valid for writes.
        let found =
            unsafe { bindings::get_nextdqblk(superblock, self.kind, &mut position, &mut raw) };
        match to_result(found) {
            Err(ENOENT) => return Ok(None),
            result => result?,
        }
        // SAFETY: The path holds the mount and the superblock.
        let id = unsafe {
            bindings::quota_id_on_mount(self.path.idmap(), superblock, self.kind, position)
        };
        let quota = self.in_force(position, Quota::new(&raw))?;
        Ok(Some((position, (id != u32::MAX).then_some(id), quota)))
    }
}

impl Drop for Quotas<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant. The pointer keeps `self` on the thread that took the lock.
        unsafe { bindings::up_read(&raw mut (*self.superblock).s_umount) };
    }
}
