// SPDX-License-Identifier: GPL-2.0

//! One kernel lease for each inode, through which local and NFS users break the clients' caches.
//!
//! It is a write lease while a client may have cached writes, and only then does anyone wait.

use super::{Holder, RETRY_DELAY};
use crate::{
    file::{node::Locked, Node, Open},
    share::FruitOptions,
    Server,
};
use kapi::{
    cred::Cred,
    filelock::{Lease, Level, Recaller},
    fsnotify::{Event, Events, Listener, Mark},
    task::{race, timeout, Either},
};
use kernel::{prelude::*, sync::Arc};
use proto::file::caching::Caching;

/// Recalls a lease for the changes that the kernel's does not cover. A directory's covers its
/// names, but clients also cache the entries' sizes and times.
pub(in crate::file) struct ChangeListener(Recaller);

impl Listener for ChangeListener {
    fn event(&self, _event: &Event<'_>) {
        if !Cred::is_applied() {
            self.0.recall();
        }
    }
}

struct Guard {
    lease: Lease,
    mark: Option<Mark>,
}

/// The kernel lease of a node, while a client caches anything of it.
#[derive(Default)]
pub(in crate::file) struct Local(Option<Guard>);

impl Local {
    /// Whether a local program or an NFS client waits for a client's cached writes.
    pub(super) fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|Guard { lease, .. }| {
            lease.level() == Level::Write && lease.tolerated() != Level::Write
        })
    }

    /// Has all caching broken soon. It allocates nothing, so it serves where a break failed.
    pub(super) fn recall_later(&self) {
        if let Some(Guard { lease, .. }) = &self.0 {
            lease.recaller().recall();
        }
    }
}

fn level_for(state: Caching, has_writer: bool) -> Level {
    match state {
        Caching::NONE => Level::Unlocked,
        state if has_writer && state.contains(Caching::WRITE) => Level::Write,
        _ => Level::Read,
    }
}

fn caching_under(level: Level) -> Caching {
    match level {
        Level::Unlocked => Caching::NONE,
        Level::Read => Caching::READ | Caching::HANDLE,
        Level::Write => Caching::ALL,
    }
}

impl Open {
    /// Call it after its file has moved to another directory.
    pub(in crate::file) fn follow_rename(&self) {
        if let Some(Guard { lease, .. }) = &mut self.lock_node().local.0 {
            lease.follow_rename();
        }
    }
}

impl Locked<'_> {
    /// Tries to cover `wanted` for the holder of `open`, and returns what is covered.
    pub(super) fn raise_local_lease(
        &mut self,
        open: &Open,
        has_writer: bool,
        wanted: Caching,
    ) -> Caching {
        let covered = self
            .files
            .privileged
            .apply(|| self.cover(open, has_writer, wanted));
        covered.unwrap_or(Caching::NONE)
    }

    fn cover(&mut self, open: &Open, has_writer: bool, wanted: Caching) -> Result<Caching> {
        let (files, own, path) = (self.files, &self.node.own_opens, &open.path);
        let Guard { lease, mark } = match &mut self.local.0 {
            Some(guard) => guard,
            none => none.insert(Guard {
                lease: Lease::new(path, &files.recalls)?,
                mark: None,
            }),
        };
        lease.raise(level_for(wanted, has_writer), own, &files.open_hook);
        // Time Machine refuses a share without durable handles, and those need handle caching.
        let mark_stands_in = !lease.is_supported()
            && !path.is_directory()
            && open.tree.share.has_fruit(FruitOptions::TIME_MACHINE);
        let needs_mark = mark_stands_in || path.is_directory() && lease.level() != Level::Unlocked;
        if needs_mark && mark.is_none() {
            let listener = Arc::new(ChangeListener(lease.recaller()), GFP_KERNEL)?;
            *mark = Some(
                files
                    .leased_inodes
                    .watch_inode(path, Events::All, listener)?,
            );
        }
        let covered = match lease.level() {
            Level::Unlocked if mark_stands_in => Level::Read,
            // It can cache locks but no writes, so later readers need not break it.
            Level::Read if !has_writer && !path.is_directory() => {
                lease.uncontended(own).max(Level::Read)
            }
            level => level,
        };
        Ok(caching_under(covered.min(lease.tolerated())))
    }

    /// Lets in those whom no client's cache keeps out any more.
    pub(in crate::file) fn relax_local_lease(&mut self) {
        if self.local.0.is_none() {
            return;
        }
        let guarded = self.holders.iter().filter(|holder| holder.is_guarded);
        let levels = guarded.map(|holder| level_for(holder.grant.state(), holder.has_writer));
        match (levels.max().unwrap_or(Level::Unlocked), &mut self.local.0) {
            (Level::Unlocked, guard) => *guard = None,
            (needed, Some(Guard { lease, .. })) if needed < lease.level() => lease.downgrade(),
            _ => {}
        }
    }

    fn answer_recall(&mut self) -> crate::error::Result {
        let Some(Guard { lease, .. }) = &self.local.0 else {
            return Ok(());
        };
        let keep = caching_under(match lease.tolerated() {
            // Any open first waits as a reader, but a writer is counted by then.
            Level::Read => lease.uncontended(&self.node.own_opens).min(Level::Read),
            level => level,
        });
        self.revoke(|holder: &Holder| holder.is_guarded.then_some((keep, false)))
            .map(drop)
    }
}

/// Tries until there is memory for the breaks: a client would otherwise keep a stale cache.
async fn answer_recall(server: Arc<Server>, node: Arc<Node>) {
    while server.files.lock(&node).answer_recall().is_err()
        && timeout(RETRY_DELAY, server.stopping.wait()).await.is_none()
    {}
}

/// Turns the kernel's recalls into breaks until the server stops.
pub(crate) async fn serve_recalls(server: Arc<Server>) {
    let files = &server.files;
    while let Either::Second(inode) = race(server.stopping.wait(), files.recalls.next()).await {
        let Some(node) = files.node_by_key(inode) else {
            continue;
        };
        // In a task of its own, a node that is busy with a slow disk holds up no other.
        let answer = || answer_recall(server.clone(), node.clone());
        if server.requests.spawn(answer()).is_err() {
            answer().await;
        }
    }
}
