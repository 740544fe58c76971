// SPDX-License-Identifier: GPL-2.0

//! Keeping a node's kernel lease in step with its clients' leases, and answering its recalls.

use super::RETRY_DELAY;
use crate::{
    share::FruitOptions,
    state::{
        kernel_lease::{caching_under, level_for, ChangeListener, Delegation},
        node::{Locked, Node},
        open::Open,
        store::Store,
    },
};
use kapi::{
    filelock::{self, Level},
    fsnotify::Events,
    task::{race, timeout, Either},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    access::Access,
    file::{
        caching::{Caching, Contention},
        opens::Selection,
    },
};

impl Open {
    /// Call it after its file has moved to another directory.
    pub(crate) fn follow_rename(&self) {
        if let Some(Delegation { kernel, .. }) = &mut self.lock_node().kernel_lease.0 {
            kernel.follow_rename();
        }
    }
}

impl Locked<'_> {
    /// Tries to cover `wanted` for the lease of `open`, and returns what is covered.
    pub(super) fn raise_kernel_lease(
        &mut self,
        open: &Open,
        has_writer: bool,
        wanted: Caching,
    ) -> Caching {
        let node = self.node;
        let _no_close = node.closing_file.lock();
        let covered = self
            .store
            .backend
            .privileged
            .apply(|| self.cover(open, has_writer, wanted));
        covered.unwrap_or(Caching::NONE)
    }

    fn cover(&mut self, open: &Open, has_writer: bool, wanted: Caching) -> Result<Caching> {
        let (store, own, path) = (self.store, &self.node.own_opens, &open.path);
        let Delegation { kernel, mark } = match &mut self.kernel_lease.0 {
            Some(guard) => guard,
            none => none.insert(Delegation {
                kernel: filelock::Lease::new(path, &store.recalls)?,
                mark: None,
            }),
        };
        kernel.raise(level_for(wanted, has_writer), own, &store.open_hook);
        // Time Machine refuses a share without durable handles, and those need handle caching.
        let mark_stands_in = !kernel.is_supported()
            && !path.is_directory()
            && open.tree.share.has_fruit(FruitOptions::TIME_MACHINE);
        let needs_mark = mark_stands_in || path.is_directory() && kernel.level() != Level::Unlocked;
        if needs_mark && mark.is_none() {
            let listener = Arc::new(ChangeListener(kernel.recaller()), GFP_KERNEL)?;
            *mark = Some(
                store
                    .leased_inodes
                    .watch_inode(path, Events::All, listener)?,
            );
        }
        let covered = match kernel.level() {
            Level::Unlocked if mark_stands_in => Level::Read,
            // It can cache locks but no writes, so later readers need not break it.
            Level::Read if !has_writer && !path.is_directory() => {
                kernel.uncontended(own).max(Level::Read)
            }
            level => level,
        };
        Ok(caching_under(covered.min(kernel.tolerated())))
    }

    fn answer_recall(&mut self) -> crate::error::Result {
        let Some(Delegation { kernel, .. }) = &self.kernel_lease.0 else {
            return Ok(());
        };
        let tolerated = match kernel.tolerated() {
            // Any open first waits as a reader, but a writer is counted by then.
            Level::Read => kernel.uncontended(&self.node.own_opens).min(Level::Read),
            level => level,
        };
        let contention = match tolerated {
            Level::Write => return Ok(()),
            Level::Read => Contention::Open {
                access: Access::READ_DATA,
                truncates: false,
            },
            Level::Unlocked => Contention::Change,
        };
        self.contend(contention, Selection::ALL, &|_, lease| lease.is_guarded)
            .map(drop)
    }
}

/// Tries until there is memory for the breaks: a client would otherwise keep a stale cache.
async fn answer_recall(store: Arc<Store>, node: Arc<Node>) {
    while store.lock(&node).answer_recall().is_err()
        && timeout(RETRY_DELAY, store.backend.stopping.wait())
            .await
            .is_none()
    {}
}

impl Store {
    /// Turns the kernel's recalls into breaks until the server stops.
    pub async fn serve_recalls(self: Arc<Self>) {
        while let Either::Second(inode) =
            race(self.backend.stopping.wait(), self.recalls.next()).await
        {
            let Some(node) = self.node_by_key(inode) else {
                continue;
            };
            // In a task of its own, a node that is busy with a slow disk holds up no other.
            let answer = || answer_recall(self.clone(), node.clone());
            if self.spawner.spawn(answer()).is_err() {
                answer().await;
            }
        }
    }
}
