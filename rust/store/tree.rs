// SPDX-License-Identifier: GPL-2.0

//! One user's access to a share: the credentials, the token and the settings that apply.

use crate::{
    allowance::Allowance,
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
use proto::{access::Access, apple};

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
}

/// One user's access to a disk share. An open has a view of it, which may be that of a POSIX client
/// or of a snapshot.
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
    /// The credentials of `identity`, for the VFS.
    pub cred: Cred,
    privileged: Cred,
    /// Whether the share, beyond the session, demands encryption.
    pub(crate) encrypted: bool,
    /// Set before the opens are closed, so that a CREATE in flight can see that it lost.
    pub(crate) ended: Arc<Latch>,
    /// Whether the client has POSIX semantics.
    pub is_posix: bool,
    /// Whether the root is that of a snapshot.
    pub is_snapshot: bool,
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
        let tree = Self {
            id: connect.id,
            share,
            allowance,
            maximal_access,
            cred: Cred::new(identity.uid, identity.gid, &identity.groups)?,
            privileged: Cred::privileged(identity.uid, identity.gid, &identity.groups)?,
            identity,
            encrypted: connect.encrypted,
            ended: connect.ended,
            is_posix: false,
            is_snapshot: false,
            apple: connect.apple,
            posix: SetOnce::new(),
        };
        Ok(Arc::new(tree, GFP_KERNEL)?)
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
            privileged: self.privileged.clone(),
            ended: self.ended.clone(),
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
