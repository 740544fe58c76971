// SPDX-License-Identifier: GPL-2.0

//! One user's access to a share: the credentials, the token and the settings that apply.

use crate::{
    allowance::Allowance,
    audit::Auditor,
    error::Result,
    identity::Identity,
    share::{Share, ShareOptions},
};
use kapi::{cred::Cred, task::Latch, vfs::Path};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SetOnce,
    },
};
use proto::{
    access::Access,
    apple,
    file::persistent::{Flags, Terms},
    security::Privileges,
    Status,
};

/// What a [`Tree`] has from its tree connect, and keeps when the share's settings change.
pub struct Connect {
    /// The id of the tree connect.
    pub id: u32,
    /// Whether the share demands encryption.
    pub encrypted: bool,
    /// Set before the opens are closed.
    pub ended: Arc<Latch>,
    /// The capabilities of Apple's that the client has agreed on, for all of its trees.
    pub apple: Arc<Atomic<u64>>,
    /// Its way to the audit log.
    pub auditor: Arc<Auditor>,
}

/// One user's access to a disk share. An open has a view of it, which may be that of a POSIX client,
/// of a snapshot or of a backup program.
pub struct Tree {
    /// The id of its tree connect.
    pub id: u32,
    /// The directory and its settings.
    pub share: Share,
    /// That of the file system with the share's directory.
    pub allowance: Arc<Allowance>,
    /// The most that the share lets the user do.
    pub(crate) maximal_access: Access,
    /// Whom files are accessed as: the session's user, unless the share forces another.
    pub(crate) identity: Arc<Identity>,
    /// The credentials of `identity`, for the VFS. They get past the Unix permissions as far as the
    /// privileges in force do.
    pub cred: Cred,
    /// The same without any privilege, for finding out what those permissions give.
    pub(crate) plain_cred: Cred,
    /// What `cred` becomes under the backup privilege, if the user has that.
    backup_cred: Option<Cred>,
    /// The same for the restore privilege.
    restore_cred: Option<Cred>,
    /// Those of the user's privileges whose rights every open of this view gets.
    pub(crate) in_force: Privileges,
    privileged: Cred,
    /// Whether the share, beyond the session, demands encryption.
    pub(crate) encrypted: bool,
    /// Set before the opens are closed, so that a CREATE in flight can see that it lost.
    pub(crate) ended: Arc<Latch>,
    /// That of its tree connect.
    pub auditor: Arc<Auditor>,
    /// Whether the client has POSIX semantics.
    pub is_posix: bool,
    /// Whether the root is that of a snapshot.
    pub is_snapshot: bool,
    /// Whether an open of its root stands for the index of quotas, which is not on disk.
    pub(crate) is_quota_index: bool,
    /// The session's.
    apple: Arc<Atomic<u64>>,
    posix: SetOnce<Arc<Tree>>,
}

impl Tree {
    /// The access of `identity` to `share`.
    pub fn new(
        connect: Connect,
        allowance: Arc<Allowance>,
        share: Share,
        maximal_access: Access,
        identity: Arc<Identity>,
    ) -> Result<Arc<Self>> {
        let (uid, gid, groups) = (identity.uid, identity.gid, &identity.groups);
        let has = |any| share.privileges.intersects(any);
        let backup_cred = has(Privileges::BACKUP).then(|| Cred::reading_all(uid, gid, groups));
        let restore_cred = has(Privileges::RESTORE | Privileges::ADMIN_USER)
            .then(|| Cred::writing_all(uid, gid, groups));
        let (plain_cred, for_good) = (
            Cred::new(uid, gid, groups)?,
            share.privileges & Privileges::ADMIN_USER,
        );
        let mut tree = Self {
            id: connect.id,
            share,
            allowance,
            maximal_access,
            cred: plain_cred.clone(),
            plain_cred,
            backup_cred: backup_cred.transpose()?,
            restore_cred: restore_cred.transpose()?,
            in_force: Privileges::NONE,
            privileged: Cred::privileged(uid, gid, groups)?,
            identity,
            encrypted: connect.encrypted,
            ended: connect.ended,
            auditor: connect.auditor,
            is_posix: false,
            is_snapshot: false,
            is_quota_index: false,
            apple: connect.apple,
            posix: SetOnce::new(),
        };
        tree.put_in_force(for_good);
        Ok(Arc::new(tree, GFP_KERNEL)?)
    }

    fn put_in_force(&mut self, privileges: Privileges) {
        self.in_force |= privileges;
        let has = |any| self.in_force.intersects(any);
        let cred = if has(Privileges::RESTORE | Privileges::ADMIN_USER) {
            self.restore_cred.as_ref()
        } else {
            self.backup_cred
                .as_ref()
                .filter(|_| has(Privileges::BACKUP))
        };
        self.cred = cred.unwrap_or(&self.plain_cred).clone();
    }

    /// Runs `work` past the file permissions, after the user's access was checked. It keeps the
    /// user's ids, since an NFS server goes by those and may take root for nobody.
    pub(crate) fn privileged<T>(&self, work: impl FnOnce() -> T) -> T {
        self.privileged.apply(work)
    }

    fn view(&self, change: impl FnOnce(&mut Self)) -> Result<Arc<Self>> {
        let mut view = Self {
            share: self.share.clone(),
            allowance: self.allowance.clone(),
            identity: self.identity.clone(),
            cred: self.cred.clone(),
            plain_cred: self.plain_cred.clone(),
            backup_cred: self.backup_cred.clone(),
            restore_cred: self.restore_cred.clone(),
            privileged: self.privileged.clone(),
            ended: self.ended.clone(),
            auditor: self.auditor.clone(),
            apple: self.apple.clone(),
            posix: SetOnce::new(),
            ..*self
        };
        change(&mut view);
        Ok(Arc::new(view, GFP_KERNEL)?)
    }

    /// The same tree with POSIX semantics.
    pub fn posix_view(&self) -> Result<Arc<Self>> {
        if let Some(view) = self.posix.as_ref() {
            return Ok(view.clone());
        }
        let view = self.view(|view| view.is_posix = true)?;
        self.posix.populate(view.clone());
        Ok(view)
    }

    /// The same tree in the snapshot whose directory is `root`.
    pub fn snapshot_view(&self, root: Path) -> Result<Arc<Self>> {
        self.view(|view| (view.share.root, view.is_snapshot) = (root, true))
    }

    /// The same tree with those of `invoked` in force that the user has, unless there are none.
    pub(crate) fn backup_view(&self, invoked: Privileges) -> Result<Option<Arc<Self>>> {
        let held = invoked & self.share.privileges;
        (!held.is_empty())
            .then(|| self.view(|view| view.put_in_force(held)))
            .transpose()
    }

    /// The same tree, for an open of the index of quotas.
    pub fn quota_index_view(&self) -> Result<Arc<Self>> {
        self.view(|view| view.is_quota_index = true)
    }

    /// The same tree, as the client of the persistent open with these `terms` had it.
    pub(crate) fn restored_view(&self, terms: &Terms) -> Result<Arc<Self>> {
        let invoked = Privileges::BACKUP.when(terms.has(Flags::BACKUP_PRIVILEGE))
            | Privileges::RESTORE.when(terms.has(Flags::RESTORE_PRIVILEGE));
        if !self.share.privileges.contains(invoked) {
            return Err(Status::ACCESS_DENIED.into());
        }
        let apple = Arc::new(Atomic::new(terms.apple.get()), GFP_KERNEL)?;
        self.view(|view| {
            view.put_in_force(invoked);
            view.apple = apple;
            view.is_posix = terms.has(Flags::POSIX);
            view.encrypted = terms.has(Flags::ENCRYPTED);
        })
    }

    /// The same share, for the deletion that `identity` asked for with `privileges` in force.
    pub(crate) fn deleter_view(
        &self,
        identity: Arc<Identity>,
        privileges: Privileges,
    ) -> Result<Arc<Self>> {
        let (uid, gid, groups) = (identity.uid, identity.gid, &identity.groups);
        let creds = (
            Cred::new(uid, gid, groups)?,
            Some(Cred::reading_all(uid, gid, groups)?),
            Some(Cred::writing_all(uid, gid, groups)?),
            Cred::privileged(uid, gid, groups)?,
        );
        self.view(|view| {
            (
                view.plain_cred,
                view.backup_cred,
                view.restore_cred,
                view.privileged,
            ) = creds;
            (view.identity, view.in_force, view.is_posix) = (identity, Privileges::NONE, false);
            view.put_in_force(privileges);
        })
    }

    /// Whether an open that was made under `old` gives nothing that this withholds.
    pub fn allows_all_of(&self, old: &Self) -> bool {
        self.share.allows_all_of(&old.share)
            && self.maximal_access.contains(old.maximal_access)
            && self.identity.has_all_of(&old.identity)
    }

    /// The most that the share allows, if files are accessed with the token of `user`.
    pub fn access_as(&self, user: &Identity) -> Option<Access> {
        (self.identity.has_same_token(user)).then_some(self.maximal_access)
    }

    /// The same tree, granting no access to a new open.
    pub fn withdrawn_view(&self) -> Result<Arc<Self>> {
        self.view(|view| view.maximal_access = Access::NONE)
    }

    /// What holds for a Mac on this share. It is empty for other clients.
    pub fn apple(&self) -> apple::Capabilities {
        let agreed = apple::Capabilities(self.apple.load(Relaxed));
        self.share
            .fruit
            .as_ref()
            .map_or(apple::Capabilities::NONE, |fruit| {
                fruit.offer(agreed) & agreed
            })
    }

    /// Whether names that differ in case are different files.
    pub(crate) fn minds_case(&self) -> bool {
        self.is_posix || self.share.options.contains(ShareOptions::CASE_SENSITIVE)
    }

    pub(crate) fn is_apple(&self) -> bool {
        !self.apple().is_empty()
    }

    /// Makes the session, with all of its tree connects, a Mac's.
    pub fn set_apple(&self, agreed: apple::Capabilities) {
        self.apple.store(agreed.0, Relaxed);
    }
}
