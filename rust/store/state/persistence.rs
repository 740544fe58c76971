// SPDX-License-Identifier: GPL-2.0

//! What persistent opens add to a node: changes that are to be saved, and a file that is kept for
//! a client who is away (MS-SMB2 3.3.5.9).

pub(crate) use super::objects::Renaming;

use super::{
    journal::{self, Entry},
    node::{Locked, State},
    objects::Open,
};
use crate::{backend::units::file_time, bytes::Bytes, error::Result};
use kapi::vfs::Stat;
use kernel::sync::{
    atomic::{Acquire, Relaxed, Release},
    Arc,
};
use proto::{file::persistent::FileIdentity, smb2::Guid};

pub(crate) type Journal = journal::Journal<Arc<Open>>;

/// `None` without a birth time, since a later file can have the same name and inode number.
pub(crate) fn file_identity(stat: &Stat) -> Option<FileIdentity> {
    Some(FileIdentity {
        inode: stat.inode.into(),
        born: file_time(stat.born?).0.into(),
    })
}

/// A round of a journal, which a reply has to wait for.
pub struct Unsaved {
    pub(crate) journal: Arc<Journal>,
    pub(crate) round: u64,
}

impl Unsaved {
    /// Resolves when it is on the disk or, if it `may_fail`, when that cannot be written.
    pub async fn wait(&self, may_fail: bool) -> Result {
        self.journal.outcome(self.round, may_fail).await
    }
}

impl Open {
    /// Whether it has a record, and so outlives the server.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.is_persistent.load(Relaxed)
    }

    /// The changes to the persistent opens of its file that are not on the disk yet.
    #[inline]
    pub fn unsaved(&self) -> Option<Unsaved> {
        let journal = self.node.journal.as_ref()?;
        let round = self.node.unsaved_round.load(Acquire);
        (!journal.is_finished(round)).then(|| Unsaved {
            journal: journal.clone(),
            round,
        })
    }

    /// Has its record written again, if it has one. Its node is locked.
    pub(crate) fn mark_with(&self, change: impl FnOnce(&mut Entry<Arc<Open>>)) {
        if let Some(journal) = self.node.journal.as_ref().filter(|_| self.is_persistent()) {
            let round = journal.mark((self.node.key, self.id), change);
            self.node.unsaved_round.store(round, Release);
        }
    }

    pub(crate) fn mark(&self) {
        self.mark_with(|_| ());
    }

    /// Like [`Self::mark`], after a change to the locks that start at `offsets`.
    pub(crate) fn mark_locks(&self, offsets: impl Iterator<Item = u64>) {
        self.mark_with(|entry| {
            for offset in offsets {
                let (first, last) = entry.locks.unwrap_or((offset, offset));
                entry.locks = Some((first.min(offset), last.max(offset)));
            }
            // A POSIX lock splits and trims those around it.
            if self.tree.is_posix {
                entry.locks = Some((0, u64::MAX));
            }
        });
    }
}

impl State {
    /// The clients for whom the file is kept, while they are away.
    pub(crate) fn awaited_clients(&self) -> impl Iterator<Item = Guid> + '_ {
        let keeping = self.opens.keeping_others_out(!self.locks.is_empty());
        keeping.map(|handle| handle.open.origin.client)
    }
}

impl Locked<'_> {
    /// Has the records of all opens under the lease `id` written again.
    pub(crate) fn mark_lease(&self, id: u64) {
        if let Some(lease) = self
            .node
            .journal
            .as_ref()
            .and_then(|_| self.opens.lease(id))
        {
            self.opens_in(lease.opens()).for_each(|open| open.mark());
        }
    }

    /// Puts `open` into `journal`. Returns false if the file has its records in another, as when
    /// two shares have hard links to it.
    pub(crate) fn enroll(
        &self,
        journal: &Arc<Journal>,
        open: &Arc<Open>,
        file: FileIdentity,
        owner: Option<Arc<Bytes>>,
    ) -> Result<bool> {
        self.node.journal.populate(journal.clone());
        let own = self.node.journal.as_ref();
        if !own.is_some_and(|own| Arc::ptr_eq(own, journal)) {
            return Ok(false);
        }
        let entry = Entry {
            open: open.clone(),
            file,
            // A client that guesses the id can lock before it has the reply.
            locks: (owner.is_some() && self.locks.count(open.id) != 0).then_some((0, u64::MAX)),
            owner,
            rename: None,
        };
        journal.add((self.node.key, open.id), entry)?;
        open.is_persistent.store(true, Relaxed);
        Ok(true)
    }
}
