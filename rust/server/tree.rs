// SPDX-License-Identifier: GPL-2.0

//! Tree connects (MS-SMB2 3.3.1.9).

use crate::{audit::TreeAudit, error::Result, pipe::Pipes, share::Usage};
use kapi::task::Latch;
use kernel::{
    sync::{atomic::Atomic, Arc, SetOnce},
    time::{Instant, Monotonic},
};
use proto::access::Access;
use store::{share::Share, Connect, Identity, Store, Tree};

/// What is the same for a disk share and for IPC$.
pub(crate) struct TreeConnect {
    pub(crate) id: u32,
    pub(crate) usage: Arc<Usage>,
    pub(crate) fingerprint: Atomic<u64>,
    pub(crate) started: Instant<Monotonic>,
    /// When it began to refuse new opens, since the administrator is ending it.
    pub(crate) withdrawn: SetOnce<Instant<Monotonic>>,
    pub(crate) encrypted: bool,
    pub(crate) ended: Arc<Latch>,
    pub(crate) audit: TreeAudit,
}

impl TreeConnect {
    /// Its access to a disk share. `apple` is the session's.
    pub(crate) fn tree(
        &self,
        store: &Store,
        apple: &Arc<Atomic<u64>>,
        share: Share,
        maximal_access: Access,
        user: Arc<Identity>,
    ) -> Result<Arc<Tree>> {
        let connect = Connect {
            id: self.id,
            encrypted: self.encrypted,
            ended: self.ended.clone(),
            apple: apple.clone(),
            auditor: self.audit.auditor.clone(),
        };
        let allowance = store.allowance_of(&share.root)?;
        Tree::new(connect, allowance, share, maximal_access, user)
    }
}

/// What a tree connect leads to.
#[derive(Clone)]
pub(crate) enum Target {
    Disk(Arc<Tree>),
    Pipes(Arc<Pipes>),
}
