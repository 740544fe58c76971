// SPDX-License-Identifier: GPL-2.0

//! One kernel lease for each inode, which holds up local and NFS users on behalf of all clients.

use super::Holder;
use crate::{file::node::Locked, Server};
use kapi::{
    cred::Cred,
    filelock::{Lease, Level, Recaller},
    fsnotify::{Event, Events, Listener, Mark},
    task::{race, Either},
    vfs::Path,
};
use kernel::{prelude::*, sync::Arc};
use proto::file::caching::Caching;

/// A directory's kernel lease covers its names, but clients also cache the entries' sizes and times.
pub(in crate::file) struct DirectoryListener(Recaller);

impl Listener for DirectoryListener {
    fn event(&self, _event: &Event<'_>) {
        if !Cred::is_applied() {
            self.0.recall();
        }
    }
}

struct Guard {
    lease: Lease,
    _mark: Option<Mark>,
}

#[derive(Default)]
pub(in crate::file) struct Local(Option<Guard>);

fn level_for(state: Caching) -> Level {
    match state {
        Caching::NONE => Level::Unlocked,
        state if state.contains(Caching::WRITE) => Level::Write,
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

impl Locked<'_> {
    fn new_guard(&self, path: &Path) -> Result<Guard> {
        let lease = Lease::new(path, &self.files.recalls)?;
        let mark = path.is_directory().then(|| {
            let listener = Arc::new(DirectoryListener(lease.recaller()), GFP_KERNEL)?;
            self.files
                .leased_directories
                .watch_directory(path, Events::All, listener)
        });
        Ok(Guard {
            _mark: mark.transpose()?,
            lease,
        })
    }

    /// Tries to cover `wanted`, and returns what is covered.
    pub(super) fn raise_local_lease(&mut self, path: &Path, wanted: Caching) -> Caching {
        let (files, node) = (self.files, self.node);
        files.privileged.apply(|| {
            if self.local.0.is_none() {
                self.local.0 = self.new_guard(path).ok();
            }
            self.local
                .0
                .as_mut()
                .map_or(Caching::NONE, |Guard { lease, .. }| {
                    lease.raise(level_for(wanted), &node.own_opens);
                    caching_under(lease.level().min(lease.tolerated()))
                })
        })
    }

    /// Lets in those whom no client's cache keeps out any more.
    pub(in crate::file) fn relax_local_lease(&mut self) {
        if self.local.0.is_none() {
            return;
        }
        let guarded = self.holders.iter().filter(|holder| holder.is_guarded);
        let needed =
            level_for(guarded.fold(Caching::NONE, |all, holder| all | holder.grant.state()));
        match &mut self.local.0 {
            Some(_) if needed == Level::Unlocked => self.local.0 = None,
            Some(Guard { lease, .. }) if needed < lease.level() => {
                // If this fails, it can still be given up altogether.
                lease
                    .downgrade()
                    .unwrap_or_else(|_| lease.recaller().recall());
            }
            _ => {}
        }
    }

    fn answer_recall(&mut self) {
        let Some(Guard { lease, .. }) = &self.local.0 else {
            return;
        };
        let keep = caching_under(lease.tolerated());
        // If no notice can be allocated, the kernel ends the lease when its time is up.
        let _ = self.revoke(|holder: &Holder| holder.is_guarded.then_some((keep, false)));
    }
}

/// Turns the kernel's recalls into breaks until the server stops.
pub(crate) async fn serve_recalls(server: Arc<Server>) {
    let files = &server.files;
    while let Either::Second(inode) = race(server.stopping.wait(), files.recalls.next()).await {
        let Some(node) = files.node_by_key(inode) else {
            continue;
        };
        // In a task of its own, a node that is busy with a slow disk holds up no other.
        let (owner, busy) = (server.clone(), node.clone());
        if server
            .requests
            .spawn(async move { owner.files.lock(&busy).answer_recall() })
            .is_err()
        {
            files.lock(&node).answer_recall();
        }
    }
}
