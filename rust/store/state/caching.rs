// SPDX-License-Identifier: GPL-2.0

//! Granting and breaking oplocks and leases. `proto::file::opens` decides, and this adds what that
//! cannot know: the share's settings, the kernel's lease, the quotas and the clock.

mod local;
mod recall;

pub use recall::Recall;

use super::{
    breaks::Break,
    io::WRITING,
    node::{Handle, Locked, Node, Opens},
    open::Open,
    persistence::Unsaved,
    store::Store,
};
use crate::{
    error::Result,
    identity::Identity,
    retry::{Attempt, Retry},
    share::ShareOptions,
};
use kapi::vfs::Path;
use kernel::{
    prelude::*,
    rbtree::{Entry, RBTreeNodeReservation},
    sync::{atomic::Relaxed, Arc},
    time::Delta,
};
use proto::{
    access::Access,
    file::{
        caching::{Caching, Contention, Grant, Kind, Notice, OplockLevel},
        opens::{Admission, ClientKey, Lease, OpenKey, Selection, DEFAULT_STREAM},
        ShareAccess,
    },
    smb2::Guid,
    Status,
};

/// As on Windows, and less than the kernel's default `lease-break-time`.
const ACKNOWLEDGMENT_TIME: Delta = Delta::from_secs(35);
/// For a break that failed for lack of memory.
const RETRY_DELAY: Delta = Delta::from_millis(250);

impl Locked<'_> {
    /// Fails if another file has taken its lease key meanwhile.
    pub(crate) fn add_lease(&mut self, lease: Lease) -> Result {
        let (store, Some(key)) = (self.store, lease.key) else {
            return Ok(self.opens.insert_lease(lease)?);
        };
        let mut leases = store.leases.lock(&key);
        let Entry::Vacant(vacant) = leases.entry(key) else {
            return Err(Status::INVALID_PARAMETER.into());
        };
        let reservation = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.opens.insert_lease(lease)?;
        vacant.insert(self.node.clone(), reservation);
        Ok(())
    }

    /// Notes that the lease of `open` can write from now on. If it caches writes already, local
    /// readers have to wait for it, or else it has to stop.
    fn admit_writer(&mut self, open: &Open) {
        let Some(&lease) = self.opens.lease(open.lease_id).filter(|it| !it.has_writer) else {
            return;
        };
        self.opens.update_lease(lease.id, |it| it.has_writer = true);
        if lease.is_guarded && lease.grant.state().contains(Caching::WRITE) {
            let covered = self.raise_kernel_lease(open, true, Caching::ALL);
            if self.recall(open, covered, ACKNOWLEDGMENT_TIME).is_err() {
                self.kernel_lease.recall_later();
            }
        }
    }

    /// The most that the share and the state of the server and the client let `open` cache.
    fn offered(&self, open: &Open) -> Caching {
        let attachment = self.handle(open).ok().and_then(|it| it.attachment.as_ref());
        let is_overdue = attachment.is_some_and(|it| it.table.is_overdue.load(Relaxed));
        let share = &open.tree.share;
        let is_offered = share.options.contains(ShareOptions::OPLOCKS)
            && (share.veto_oplock.0.is_empty()
                || !open.entry().with_name(|it| share.veto_oplock.matches(it)))
            && !self.store.is_draining.load(Relaxed);
        Caching::ALL
            .without(Caching::WRITE.when(is_overdue))
            .when(is_offered)
    }

    /// Gives the lease of `open` what it can have of `requested` without breaking anyone.
    pub(crate) fn promote(&mut self, open: &Open, requested: Caching) {
        if open.access.intersects(WRITING) {
            self.admit_writer(open);
        }
        let Some(&lease) = self.opens.lease(open.lease_id) else {
            return;
        };
        let options = open.tree.share.options;
        let requested = requested.without(Caching::WRITE.when(open.is_directory()));
        let held = lease.grant.state();
        let allowed = self.opens.allowed(&lease);
        let is_clear = allowed.contains(Caching::WRITE) || !self.locks_cover_data(open);
        let mut allowed = allowed.when(is_clear) & self.offered(open);
        let mut trial = lease.grant;
        trial.promote(requested, allowed);
        if trial.state() == held || self.store.quotas.breaks.is_spent() {
            return;
        }
        if lease.is_guarded || !options.contains(ShareOptions::SMB_ONLY) {
            allowed = allowed & self.raise_kernel_lease(open, lease.has_writer, trial.state());
            self.opens.update_lease(lease.id, |it| it.is_guarded = true);
        }
        self.opens.promote(lease.id, requested, allowed);
        self.mark_lease(lease.id);
    }

    /// Leaves the lease of `open`, if it has one, no more than `keep`.
    fn recall(&mut self, open: &Open, keep: Caching, time: Delta) -> Result {
        Ok(self
            .opens
            .revoke(open.lease_id, keep, &Break::sender(time))?)
    }

    /// Checks the share modes for a new open, and breaks what it does not go with.
    pub(crate) fn admit(
        &mut self,
        key: OpenKey,
        wanted: (Access, ShareAccess),
        truncates: bool,
    ) -> Attempt {
        let send = Break::sender(ACKNOWLEDGMENT_TIME);
        match self.opens.admit(key, wanted, truncates, &send)? {
            Admission::Granted => Ok(()),
            Admission::Delayed => Err(Retry::Break(self.progress_mark())),
            Admission::SharingViolation => Err(Status::SHARING_VIOLATION.into()),
        }
    }

    /// Breaks the `affected` leases of `selection`, and returns whether to wait for one.
    fn contend(
        &mut self,
        contention: Contention,
        selection: Selection,
        affected: &dyn Fn(&Opens, &Lease) -> bool,
    ) -> Result<bool> {
        let send = Break::sender(ACKNOWLEDGMENT_TIME);
        Ok(self.opens.contend(contention, selection, affected, &send)?)
    }

    /// Asks the clients of the opens in `selection` that are `in_the_way` of a rename or a deletion
    /// to close them, unless they are under `own_lease`. Once all have answered, returns whether
    /// any such open is left.
    pub(crate) fn evict(
        &mut self,
        selection: Selection,
        own_lease: u64,
        in_the_way: impl Fn(&Handle) -> bool,
    ) -> Attempt<bool> {
        let affected = |opens: &Opens, lease: &Lease| {
            lease.id != own_lease && opens.select(lease.opens()).any(&in_the_way)
        };
        if self.contend(Contention::Unlink, selection, &affected)? {
            return Err(Retry::Break(self.progress_mark()));
        }
        Ok(self.opens.select(selection).any(in_the_way))
    }

    /// Takes the `answer` to a break of the lease of `open`, and returns what the client has kept.
    fn acknowledge(
        &mut self,
        open: &Open,
        lease: Lease,
        answer: impl FnOnce(&mut Grant) -> proto::Result<Option<Notice>>,
    ) -> Result<Caching> {
        let send = Break::sender(ACKNOWLEDGMENT_TIME);
        let kept = self.opens.acknowledge(lease, answer, &send);
        self.mark_lease(lease.id);
        self.announce_lease_progress(open);
        Ok(kept?)
    }
}

/// The data of the stream of `open` is about to change, so others may cache it no longer.
pub(super) fn break_reads(opens: &mut Opens, open: &Open) -> Result {
    Ok(opens.break_reads(open.key(), &Break::sender(ACKNOWLEDGMENT_TIME))?)
}

impl Open {
    /// Breaks the read caching of others, since its data changes.
    #[inline]
    pub(crate) fn break_reads(&self) -> Result {
        if self.node.has_readers.load(Relaxed) {
            break_reads(&mut self.lock_node().opens, self)
        } else {
            Ok(())
        }
    }

    /// Call it after a change to what a listing shows. After a write, closing does it.
    pub(crate) fn entry_changed(&self) {
        self.is_dirty.store(false, Relaxed);
        if let Ok(parent) = self.path.parent() {
            self.store.directory_changed(&parent, self.parent_key);
        }
    }

    /// Takes the answer to a break, and returns what the oplock is now (MS-SMB2 3.3.5.22.1).
    pub fn acknowledge_oplock(&self, level: OplockLevel) -> Result<Caching> {
        let mut node = self.lock_node();
        let lease = node.opens.lease(self.lease_id);
        let oplock = lease.filter(|it| it.grant.kind() == Kind::Oplock);
        let oplock = *oplock.ok_or(Status::INVALID_DEVICE_STATE)?;
        node.acknowledge(self, oplock, |grant| grant.acknowledge_level(level))
    }
}

impl Store {
    pub(crate) fn leased_node(&self, key: &ClientKey) -> Option<Arc<Node>> {
        self.leases.lock(key).get(key).cloned()
    }

    /// Takes the answer to a break from a user who has an open under the lease (MS-SMB2
    /// 3.3.5.22.2). Returns what its reply has to wait for.
    pub fn acknowledge_lease(
        &self,
        user: &Identity,
        client: Guid,
        key: Guid,
        state: Caching,
    ) -> Result<Option<Unsaved>> {
        let key = ClientKey { key, client };
        let node = self
            .leased_node(&key)
            .ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
        let mut node = self.lock(&node);
        let lease = node.opens.lease_by_key(key);
        let lease = *lease.ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
        let own = node
            .opens_in(lease.opens())
            .filter(|open| open.origin.user.is_same_user(user))
            .inspect(|open| open.is_replayable.store(false, Relaxed));
        let open = own.last().ok_or(Status::OBJECT_NAME_NOT_FOUND)?.clone();
        node.acknowledge(&open, lease, |grant| grant.acknowledge(state))?;
        Ok(open.unsaved())
    }

    /// Breaks the leases on a directory whose listing has changed, but for the one named `exempt`.
    pub(crate) fn directory_changed(&self, directory: &Path, exempt: Option<Guid>) {
        let Some(node) = self.node(directory) else {
            return;
        };
        let affected = |_: &Opens, lease: &Lease| lease.lease_key() != exempt;
        let listing = Selection::stream(DEFAULT_STREAM);
        let mut node = self.lock(&node);
        if node
            .contend(Contention::Change, listing, &affected)
            .is_err()
        {
            node.kernel_lease.recall_later();
        }
    }
}
