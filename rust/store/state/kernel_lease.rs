// SPDX-License-Identifier: GPL-2.0

//! One kernel lease for each inode, through which local and NFS users break the clients' caches.
//!
//! It is a write lease while a client may have cached writes, and only then does anyone wait.

use kapi::{
    cred::Cred,
    filelock::{self, Level, Recaller},
    fsnotify::{Event, Listener, Mark},
};
use proto::file::{caching::Caching, opens::LeaseUse};

/// The listener that recalls a lease for changes that the kernel's does not cover. A directory's
/// covers its names, but clients also cache the entries' sizes and times.
pub(crate) struct ChangeListener(pub(super) Recaller);

impl Listener for ChangeListener {
    fn event(&self, _event: &Event<'_>) {
        if !Cred::is_applied() {
            self.0.recall();
        }
    }
}

/// A kernel lease, and the mark that reports what it does not cover.
pub(super) struct Delegation {
    pub(super) kernel: filelock::Lease,
    pub(super) mark: Option<Mark>,
}

/// The kernel lease of a node, while a client caches anything of it.
#[derive(Default)]
pub(crate) struct KernelLease(pub(super) Option<Delegation>);

impl KernelLease {
    /// Lets in those whom the clients' leases, which have these `uses`, keep out no more.
    pub(super) fn relax(&mut self, uses: LeaseUse) {
        let Some(Delegation { kernel, .. }) = &mut self.0 else {
            return;
        };
        if !uses.contains(LeaseUse::GUARDED) {
            self.0 = None;
        } else if !uses.contains(LeaseUse::GUARDED_WRITES) && kernel.level() == Level::Write {
            kernel.downgrade();
        }
    }

    /// Whether a local program or an NFS client waits for a client's cached writes.
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|Delegation { kernel, .. }| {
            kernel.level() == Level::Write && kernel.tolerated() != Level::Write
        })
    }

    /// Hands over a lease that someone waits for and no client needs, so that it can end after the
    /// file of its last open. A program that was let in before that could not run.
    pub(crate) fn take_if_awaited(&mut self, uses: LeaseUse) -> Option<Self> {
        (!uses.contains(LeaseUse::GUARDED) && self.is_awaited()).then(|| core::mem::take(self))
    }

    /// Has all caching broken soon. It allocates nothing, so it serves where a break failed.
    pub(crate) fn recall_later(&self) {
        if let Some(Delegation { kernel, .. }) = &self.0 {
            kernel.recaller().recall();
        }
    }
}

pub(super) fn level_for(state: Caching, has_writer: bool) -> Level {
    match state {
        Caching::NONE => Level::Unlocked,
        state if has_writer && state.contains(Caching::WRITE) => Level::Write,
        _ => Level::Read,
    }
}

pub(super) fn caching_under(level: Level) -> Caching {
    match level {
        Level::Unlocked => Caching::NONE,
        Level::Read => Caching::READ | Caching::HANDLE,
        Level::Write => Caching::ALL,
    }
}
