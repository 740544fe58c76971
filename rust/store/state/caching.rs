// SPDX-License-Identifier: GPL-2.0

//! Granting and breaking oplocks and leases. `proto::file::caching` has the rules.

mod local;
mod recall;

pub use recall::Recall;

use super::{
    breaks::Break,
    io::WRITING,
    lease::Lease,
    node::{Handle, Locked, Node, State},
    open::{Open, DEFAULT_STREAM},
    store::Store,
};
use crate::{
    error::Result,
    identity::Identity,
    retry::{Attempt, Retry},
    sharded::ClientKey,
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
    file::caching::{Caching, Contention, Grant, Kind, Notice, OplockLevel},
    smb2::Guid,
    Status,
};

/// As on Windows, and less than the kernel's default `lease-break-time`.
const ACKNOWLEDGMENT_TIME: Delta = Delta::from_secs(35);
/// For a break that failed for lack of memory.
const RETRY_DELAY: Delta = Delta::from_millis(250);

impl State {
    pub(crate) fn lease(&self, id: u64) -> Option<&Lease> {
        self.leases.iter().find(|lease| lease.id == id)
    }

    pub(crate) fn lease_mut(&mut self, id: u64) -> Option<&mut Lease> {
        self.leases.iter_mut().find(|lease| lease.id == id)
    }

    pub(crate) fn lease_by_key(&self, key: &ClientKey) -> Option<&Lease> {
        self.leases
            .iter()
            .find(|lease| lease.key.as_ref() == Some(key))
    }

    /// The most that other opens and the byte-range locks let `lease` cache.
    fn allowed(&self, lease: &Lease, open: &Open) -> Caching {
        let others = self
            .opens()
            .filter(|other| other.stream_id() == lease.stream && other.lease_id != lease.id);
        let grants = self
            .leases
            .iter()
            .filter(|other| other.stream == lease.stream && other.id != lease.id);
        let kind = lease.grant.kind();
        let by_opens = others.map(|other| Grant::allowed_beside_open(other.access));
        let by_grants = grants.map(|other| other.grant.allows(kind));
        let allowed = Iterator::chain(by_opens, by_grants).fold(Caching::ALL, |all, one| all & one);
        allowed.when(allowed.contains(Caching::WRITE) || !self.locks_cover_data(open))
    }
}

impl Locked<'_> {
    /// Fails if another file has taken its lease key meanwhile.
    pub(crate) fn add_lease(&mut self, lease: Lease) -> Result {
        self.leases.reserve(1, GFP_KERNEL)?;
        if let Some(key) = lease.key {
            let mut leases = self.store.leases.lock(&key);
            let Entry::Vacant(vacant) = leases.entry(key) else {
                return Err(Status::INVALID_PARAMETER.into());
            };
            vacant.insert(self.node.clone(), RBTreeNodeReservation::new(GFP_KERNEL)?);
        }
        Ok(self.leases.push(lease, GFP_KERNEL)?)
    }

    /// Ends the lease `id` if no open has it any more.
    pub(crate) fn release_lease(&mut self, id: u64) {
        let Some(position) = self.leases.iter().position(|lease| lease.id == id) else {
            return;
        };
        let own = self.opens().filter(|open| open.lease_id == id);
        let access = own.map(|open| open.access).reduce(|all, one| all | one);
        if let Some((access, lease)) = access.zip(self.leases.get_mut(position)) {
            lease.has_writer = access.intersects(WRITING);
        } else if let Some(key) = self.leases.remove(position).ok().and_then(|it| it.key) {
            self.store.leases.lock(&key).remove(&key);
        }
    }

    /// Notes that the lease of `open` can write from now on. If it caches writes already, local
    /// readers have to wait for it, or else it has to stop.
    fn admit_writer(&mut self, open: &Open) {
        let Some(lease) = self.lease_mut(open.lease_id).filter(|it| !it.has_writer) else {
            return;
        };
        lease.has_writer = true;
        if lease.is_guarded && lease.may_cache_writes() {
            let covered = self.raise_local_lease(open, true, Caching::ALL);
            if self.recall(open, covered, ACKNOWLEDGMENT_TIME).is_err() {
                self.local.recall_later();
            }
        }
    }

    /// The most that the share and the state of the server and the client let `open` cache.
    fn offered(&mut self, open: &Open) -> Caching {
        let attachment = self.handle(open).ok().and_then(|it| it.attachment.as_ref());
        let is_overdue = attachment.is_some_and(|it| it.table.is_overdue.load(Relaxed));
        let is_offered = open.tree.share.options.contains(ShareOptions::OPLOCKS)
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
        let Some(mut lease) = self.lease(open.lease_id).copied() else {
            return;
        };
        let options = open.tree.share.options;
        let requested = requested.without(Caching::WRITE.when(open.is_directory()));
        let held = lease.grant.state();
        let mut allowed = self.allowed(&lease, open) & self.offered(open);
        let mut trial = lease.grant;
        trial.promote(requested, allowed);
        if trial.state() == held || self.store.quotas.breaks.is_spent() {
            return;
        }
        if lease.is_guarded || !options.contains(ShareOptions::SMB_ONLY) {
            allowed = allowed & self.raise_local_lease(open, lease.has_writer, trial.state());
            lease.is_guarded = true;
        }
        // MS-FSA 2.1.5.18: a lease that other opens share is promoted in full or not at all.
        let has_other_opens = self
            .opens()
            .any(|other| other.lease_id == lease.id && other.id != open.id);
        if !has_other_opens || allowed.contains(requested) {
            lease.grant.promote(requested, allowed);
        }
        if let Some(stored) = self.lease_mut(lease.id) {
            *stored = lease;
        }
    }

    /// Stores the new `grant` of the lease at `index`, and has `notice` delivered, which the
    /// client has `time` to acknowledge.
    fn commit(
        &mut self,
        index: usize,
        grant: Grant,
        notice: Option<Notice>,
        time: Delta,
    ) -> Result {
        let mut lease = *self.leases.get(index).ok_or(Status::INTERNAL_ERROR)?;
        lease.grant = grant;
        if let Some(notice) = notice {
            lease.serial = lease.serial.wrapping_add(1);
            self.store
                .clients
                .send_break(Break::new(self, &lease, notice, time)?)?;
        }
        *self.leases.get_mut(index).ok_or(Status::INTERNAL_ERROR)? = lease;
        Ok(())
    }

    /// Leaves each lease what `decide` lets it keep. Returns whether `decide` asked to wait.
    fn revoke(&mut self, decide: impl Fn(&Lease) -> Option<(Caching, bool)>) -> Result<bool> {
        let mut must_wait = false;
        for index in 0..self.leases.len() {
            let Some(lease) = self.leases.get(index) else {
                break;
            };
            let Some((keep, waits)) = decide(lease) else {
                continue;
            };
            let mut grant = lease.grant;
            let notice = grant.revoke(keep);
            self.commit(index, grant, notice, ACKNOWLEDGMENT_TIME)?;
            must_wait |= waits;
        }
        Ok(must_wait)
    }

    /// Leaves the lease of `open`, if it has one, no more than `keep`.
    fn recall(&mut self, open: &Open, keep: Caching, time: Delta) -> Result {
        let mut leases = self.leases.iter().enumerate();
        let Some((index, lease)) = leases.find(|(_, lease)| lease.id == open.lease_id) else {
            return Ok(());
        };
        let mut grant = lease.grant;
        let notice = grant.revoke(keep);
        self.commit(index, grant, notice, time)
    }

    /// Breaks the leases that are `affected`, and fails while it must wait for one.
    pub(crate) fn contend(
        &mut self,
        contention: Contention,
        affected: impl Fn(&Lease) -> bool,
    ) -> Attempt {
        if self.revoke(|lease| affected(lease).then(|| lease.grant.verdict(contention)))? {
            Err(Retry::Break(self.ticket()))
        } else {
            Ok(())
        }
    }

    /// Asks the clients of the opens that are `in_the_way`, but for those under `own_lease`, to
    /// close them. Once all have answered, returns whether any such open is left.
    pub(crate) fn evict(
        &mut self,
        contention: Contention,
        own_lease: u64,
        in_the_way: impl Fn(&Handle) -> bool,
    ) -> Attempt<bool> {
        let mut leases = KVVec::new();
        for handle in self.handles.iter().filter(|handle| in_the_way(handle)) {
            leases.push(handle.open.lease_id, GFP_KERNEL)?;
        }
        leases.sort_unstable();
        self.contend(contention, |lease| {
            lease.id != own_lease && leases.binary_search(&lease.id).is_ok()
        })?;
        Ok(!leases.is_empty())
    }

    /// The data of the stream of `open` is about to change, so others may cache it no longer.
    pub(crate) fn break_reads(&mut self, open: &Open) -> Result {
        // A level II oplock does not even outlast its own open's change.
        let is_exempt =
            |lease: &Lease| lease.id == open.lease_id && lease.level() != OplockLevel::II;
        let affected = |lease: &Lease| lease.stream == open.stream_id() && !is_exempt(lease);
        self.revoke(|lease| affected(lease).then(|| lease.grant.verdict(Contention::Change)))
            .map(drop)
    }

    fn acknowledge(
        &mut self,
        is_meant: impl Fn(&Lease) -> bool,
        apply: impl FnOnce(&mut Grant) -> proto::Result<Option<Notice>>,
    ) -> Option<Result<Caching>> {
        let (index, lease) = self
            .leases
            .iter()
            .enumerate()
            .find(|(_, lease)| is_meant(lease))?;
        let mut grant = lease.grant;
        let outcome = apply(&mut grant);
        let notice = outcome.unwrap_or(None);
        let committed = self.commit(index, grant, notice, ACKNOWLEDGMENT_TIME);
        self.announce_progress();
        let kept = notice.map_or(grant.state(), |notice| notice.from);
        Some(committed.and(outcome.map(|_| kept).map_err(Into::into)))
    }
}

impl Open {
    /// Breaks the read caching of others, since its data changes.
    #[inline]
    pub(crate) fn break_reads(&self) -> Result {
        if self.node.has_readers.load(Relaxed) {
            self.lock_node().break_reads(self)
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
        let is_own =
            |lease: &Lease| lease.id == self.lease_id && lease.grant.kind() == Kind::Oplock;
        let outcome = self
            .lock_node()
            .acknowledge(is_own, |grant| grant.acknowledge_level(level));
        outcome.ok_or(Status::INVALID_OPLOCK_PROTOCOL)?
    }
}

impl Store {
    pub(crate) fn leased_node(&self, key: &ClientKey) -> Option<Arc<Node>> {
        self.leases.lock(key).get(key).cloned()
    }

    /// Takes the answer to a break from a user who has an open under the lease (MS-SMB2
    /// 3.3.5.22.2).
    pub fn acknowledge_lease(
        &self,
        user: &Identity,
        client: Guid,
        key: Guid,
        state: Caching,
    ) -> Result {
        let key = ClientKey { key, client };
        let node = self
            .leased_node(&key)
            .ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
        let mut node = self.lock(&node);
        let id = node.lease_by_key(&key).map(|lease| lease.id);
        let own =
            |open: &&Arc<Open>| Some(open.lease_id) == id && open.origin.user.is_same_user(user);
        node.opens()
            .filter(own)
            .for_each(|open| open.is_replayable.store(false, Relaxed));
        let id = node.opens().find(own).map(|open| open.lease_id);
        let outcome = node.acknowledge(
            |lease| Some(lease.id) == id,
            |grant| grant.acknowledge(state),
        );
        outcome.ok_or(Status::OBJECT_NAME_NOT_FOUND)?.map(drop)
    }

    /// Breaks the leases on a directory whose listing has changed, but for the one named `exempt`.
    pub(crate) fn directory_changed(&self, directory: &Path, exempt: Option<Guid>) {
        let Some(node) = self.node(directory) else {
            return;
        };
        let affected =
            |lease: &Lease| lease.stream == DEFAULT_STREAM && lease.lease_key() != exempt;
        let mut node = self.lock(&node);
        if node.contend(Contention::Change, affected).is_err() {
            node.local.recall_later();
        }
    }
}

impl Lease {
    pub(crate) fn new(open: &Open, key: Option<ClientKey>, grant: Grant) -> Self {
        Self {
            id: open.lease_id,
            stream: open.stream_id(),
            key,
            parent_key: open.parent_key,
            grant,
            serial: 0,
            is_guarded: false,
            has_writer: false,
        }
    }
}
