// SPDX-License-Identifier: GPL-2.0

//! Tree connects (MS-SMB2 3.3.1.9).

use crate::{
    error::Result,
    identity::Identity,
    pipe::Pipes,
    session::Session,
    share::{Share, Usage},
};
use kapi::{cred::Cred, task::Latch, vfs::Path};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SetOnce,
    },
    time::{Instant, Monotonic},
};
use proto::{access::Access, apple};

/// One user's access to a disk share. An open has a view of it, which may be that of a POSIX client
/// or of a snapshot.
pub(crate) struct Tree {
    pub(crate) id: u32,
    pub(crate) share: Share,
    pub(crate) maximal_access: Access,
    /// Whom files are accessed as: the session's user, unless the share forces another.
    pub(crate) identity: Arc<Identity>,
    pub(crate) cred: Cred,
    privileged: Cred,
    /// Whether the share, beyond the session, demands encryption.
    pub(crate) encrypted: bool,
    /// Set before the opens are closed, so that a CREATE in flight can see that it lost.
    pub(crate) ended: Arc<Latch>,
    pub(crate) is_posix: bool,
    pub(crate) is_snapshot: bool,
    /// The session's.
    apple: Arc<Atomic<u64>>,
    posix: SetOnce<Arc<Tree>>,
}

impl Tree {
    pub(crate) fn new(
        session: &Session,
        connect: &TreeConnect,
        share: Share,
        maximal_access: Access,
        identity: Arc<Identity>,
    ) -> Result<Arc<Self>> {
        let tree = Self {
            id: connect.id,
            share,
            maximal_access,
            cred: Cred::new(identity.uid, identity.gid, &identity.groups)?,
            privileged: Cred::privileged(identity.uid, identity.gid, &identity.groups)?,
            identity,
            encrypted: connect.encrypted,
            ended: connect.ended.clone(),
            is_posix: false,
            is_snapshot: false,
            apple: session.apple.clone(),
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

    pub(crate) fn posix_view(&self) -> Result<Arc<Self>> {
        if let Some(view) = self.posix.as_ref() {
            return Ok(view.clone());
        }
        let view = self.view(|view| view.is_posix = true)?;
        self.posix.populate(view.clone());
        Ok(view)
    }

    pub(crate) fn snapshot_view(&self, root: Path) -> Result<Arc<Self>> {
        self.view(|view| (view.share.root, view.is_snapshot) = (root, true))
    }

    /// Whether an open that was made under `old` gives nothing that this withholds.
    pub(crate) fn allows_all_of(&self, old: &Self) -> bool {
        self.share.allows_all_of(&old.share)
            && self.maximal_access.contains(old.maximal_access)
            && self.identity.has_all_of(&old.identity)
    }

    /// It grants no access to a new open.
    pub(crate) fn withdrawn_view(&self) -> Result<Arc<Self>> {
        self.view(|view| view.maximal_access = Access::NONE)
    }

    /// What holds for a Mac on this share. It is empty for other clients.
    pub(crate) fn apple(&self) -> apple::Capabilities {
        let agreed = apple::Capabilities(self.apple.load(Relaxed));
        self.share
            .fruit
            .as_ref()
            .map_or(apple::Capabilities::NONE, |fruit| {
                fruit.offer(agreed) & agreed
            })
    }

    pub(crate) fn is_apple(&self) -> bool {
        !self.apple().is_empty()
    }

    /// Makes the session, with all of its tree connects, a Mac's.
    pub(crate) fn set_apple(&self, agreed: apple::Capabilities) {
        self.apple.store(agreed.0, Relaxed);
    }
}

/// What is the same for a disk share and for IPC$.
pub(crate) struct TreeConnect {
    pub(crate) id: u32,
    pub(crate) usage: Arc<Usage>,
    pub(crate) fingerprint: Atomic<u64>,
    /// When it began to refuse new opens, since the administrator is ending it.
    pub(crate) withdrawn: SetOnce<Instant<Monotonic>>,
    pub(crate) encrypted: bool,
    pub(crate) ended: Arc<Latch>,
}

#[derive(Clone)]
pub(crate) enum Target {
    Disk(Arc<Tree>),
    Pipes(Arc<Pipes>),
}
