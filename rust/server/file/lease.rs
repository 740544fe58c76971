// SPDX-License-Identifier: GPL-2.0

//! Granting and breaking oplocks and leases. `proto::file::caching` has the rules.

mod break_task;
mod local;
mod recall;

pub(crate) use local::serve_recalls;
pub(super) use local::{ChangeListener, Local};
pub(crate) use recall::Recall;

use super::{
    io::WRITING,
    node::{Handle, Locked, State},
    open::DEFAULT_STREAM,
    setback::{Attempt, Setback},
    sharded::ClientKey,
    Files, Node, Open,
};
use crate::{error::Result, identity::Identity, share::ShareOptions};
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

/// An oplock or a lease. It lasts as long as one of its opens.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    /// That of its first open.
    pub(super) id: u64,
    pub(super) stream: u64,
    /// An oplock has none.
    pub(super) key: Option<ClientKey>,
    pub(crate) parent_key: Option<Guid>,
    pub(crate) grant: Grant,
    /// Counts its breaks, so that a timer ends only its own.
    serial: u32,
    /// The kernel lease stands in for it, since not only SMB reaches the file.
    is_guarded: bool,
    /// One of its opens may write.
    has_writer: bool,
}

impl Holder {
    pub(super) fn new(open: &Open, key: Option<ClientKey>, grant: Grant) -> Self {
        Self {
            id: open.holder,
            stream: open.stream_id(),
            key,
            parent_key: open.parent_key,
            grant,
            serial: 0,
            is_guarded: false,
            has_writer: false,
        }
    }

    fn may_cache_writes(&self) -> bool {
        self.has_writer && self.grant.state().contains(Caching::WRITE)
    }

    /// Whether others can have the stream open for writing beside it.
    pub(super) fn is_shared(&self) -> bool {
        let state = self.grant.state();
        !state.is_empty() && !state.contains(Caching::WRITE)
    }

    pub(crate) fn lease_key(&self) -> Option<Guid> {
        self.key.map(|key| key.key)
    }

    pub(crate) fn level(&self) -> OplockLevel {
        self.key
            .map_or(OplockLevel::of(self.grant.state()), |_| OplockLevel::LEASE)
    }
}

impl State {
    pub(super) fn holder(&self, id: u64) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.id == id)
    }

    fn holder_mut(&mut self, id: u64) -> Option<&mut Holder> {
        self.holders.iter_mut().find(|holder| holder.id == id)
    }

    pub(super) fn lease(&self, key: &ClientKey) -> Option<&Holder> {
        self.holders
            .iter()
            .find(|holder| holder.key.as_ref() == Some(key))
    }

    /// The most that other opens and the byte-range locks let `holder` cache.
    fn allowed(&self, holder: &Holder, open: &Open) -> Caching {
        let others = self
            .opens()
            .filter(|other| other.stream_id() == holder.stream && other.holder != holder.id);
        let grants = self
            .holders
            .iter()
            .filter(|other| other.stream == holder.stream && other.id != holder.id);
        let kind = holder.grant.kind();
        let by_opens = others.map(|other| Grant::allowed_beside_open(other.access));
        let by_grants = grants.map(|other| other.grant.allows(kind));
        let allowed = Iterator::chain(by_opens, by_grants).fold(Caching::ALL, |all, one| all & one);
        allowed.when(allowed.contains(Caching::WRITE) || !self.locks.cover_data(open))
    }
}

impl Locked<'_> {
    /// Fails if another file has taken its lease key meanwhile.
    pub(super) fn add_holder(&mut self, holder: Holder) -> Result {
        self.holders.reserve(1, GFP_KERNEL)?;
        if let Some(key) = holder.key {
            let mut leases = self.files.leases.lock(&key);
            let Entry::Vacant(vacant) = leases.entry(key) else {
                return Err(Status::INVALID_PARAMETER.into());
            };
            vacant.insert(self.node.clone(), RBTreeNodeReservation::new(GFP_KERNEL)?);
        }
        Ok(self.holders.push(holder, GFP_KERNEL)?)
    }

    /// Ends the holder `id` if no open has it any more.
    pub(super) fn release_holder(&mut self, id: u64) {
        let Some(position) = self.holders.iter().position(|holder| holder.id == id) else {
            return;
        };
        let own = self.opens().filter(|open| open.holder == id);
        let access = own.map(|open| open.access).reduce(|all, one| all | one);
        if let Some((access, holder)) = access.zip(self.holders.get_mut(position)) {
            holder.has_writer = access.intersects(WRITING);
        } else if let Some(key) = self.holders.remove(position).ok().and_then(|it| it.key) {
            self.files.leases.lock(&key).remove(&key);
        }
    }

    /// Notes that the holder of `open` can write from now on. If it caches writes already, local
    /// readers have to wait for it, or else it has to stop.
    fn admit_writer(&mut self, open: &Open) {
        let Some(holder) = self.holder_mut(open.holder).filter(|it| !it.has_writer) else {
            return;
        };
        holder.has_writer = true;
        if holder.is_guarded && holder.may_cache_writes() {
            let covered = self.raise_local_lease(open, true, Caching::ALL);
            if self.recall(open, covered, ACKNOWLEDGMENT_TIME).is_err() {
                self.local.recall_later();
            }
        }
    }

    /// The most that the share and the state of the server and the client let `open` cache.
    fn offered(&mut self, open: &Open) -> Caching {
        let attachment = self.handle(open).ok().and_then(|it| it.attachment.as_ref());
        let is_overdue = attachment.is_some_and(|it| it.session.is_overdue.load(Relaxed));
        let is_offered = open.tree.share.options.contains(ShareOptions::OPLOCKS)
            && !self.files.is_draining.load(Relaxed);
        Caching::ALL
            .without(Caching::WRITE.when(is_overdue))
            .when(is_offered)
    }

    /// Gives the holder of `open` what it can have of `requested` without breaking anyone.
    pub(super) fn promote(&mut self, open: &Open, requested: Caching) {
        if open.access.intersects(WRITING) {
            self.admit_writer(open);
        }
        let Some(mut holder) = self.holder(open.holder).copied() else {
            return;
        };
        let options = open.tree.share.options;
        let requested = requested.without(Caching::WRITE.when(open.is_directory()));
        let held = holder.grant.state();
        let mut allowed = self.allowed(&holder, open) & self.offered(open);
        let mut trial = holder.grant;
        trial.promote(requested, allowed);
        if trial.state() == held || self.files.quotas.breaks.is_spent() {
            return;
        }
        if holder.is_guarded || !options.contains(ShareOptions::SMB_ONLY) {
            allowed = allowed & self.raise_local_lease(open, holder.has_writer, trial.state());
            holder.is_guarded = true;
        }
        // MS-FSA 2.1.5.18: a lease that other opens share is promoted in full or not at all.
        let has_other_opens = self
            .opens()
            .any(|other| other.holder == holder.id && other.id != open.id);
        if !has_other_opens || allowed.contains(requested) {
            holder.grant.promote(requested, allowed);
        }
        if let Some(stored) = self.holder_mut(holder.id) {
            *stored = holder;
        }
    }

    /// Stores the new `grant` of the holder at `index`, and has `notice` delivered, which the
    /// client has `time` to acknowledge.
    fn commit(
        &mut self,
        index: usize,
        grant: Grant,
        notice: Option<Notice>,
        time: Delta,
    ) -> Result {
        let mut holder = *self.holders.get(index).ok_or(Status::INTERNAL_ERROR)?;
        holder.grant = grant;
        if let Some(notice) = notice {
            holder.serial = holder.serial.wrapping_add(1);
            break_task::dispatch(self, &holder, notice, time)?;
        }
        *self.holders.get_mut(index).ok_or(Status::INTERNAL_ERROR)? = holder;
        Ok(())
    }

    /// Leaves each holder what `decide` lets it keep. Returns whether `decide` asked to wait.
    fn revoke(&mut self, decide: impl Fn(&Holder) -> Option<(Caching, bool)>) -> Result<bool> {
        let mut must_wait = false;
        for index in 0..self.holders.len() {
            let Some(holder) = self.holders.get(index) else {
                break;
            };
            let Some((keep, waits)) = decide(holder) else {
                continue;
            };
            let mut grant = holder.grant;
            let notice = grant.revoke(keep);
            self.commit(index, grant, notice, ACKNOWLEDGMENT_TIME)?;
            must_wait |= waits;
        }
        Ok(must_wait)
    }

    /// Leaves the holder of `open`, if it has one, no more than `keep`.
    fn recall(&mut self, open: &Open, keep: Caching, time: Delta) -> Result {
        let mut holders = self.holders.iter().enumerate();
        let Some((index, holder)) = holders.find(|(_, holder)| holder.id == open.holder) else {
            return Ok(());
        };
        let mut grant = holder.grant;
        let notice = grant.revoke(keep);
        self.commit(index, grant, notice, time)
    }

    /// Breaks the holders that are `affected`, and fails while it must wait for one.
    pub(super) fn contend(
        &mut self,
        contention: Contention,
        affected: impl Fn(&Holder) -> bool,
    ) -> Attempt {
        match self.revoke(|holder| affected(holder).then(|| holder.grant.verdict(contention)))? {
            true => Err(Setback::Break(self.ticket())),
            false => Ok(()),
        }
    }

    /// Asks the holders of the opens that are `in_the_way`, but for `own_holder`, to close them.
    /// Once all have answered, returns whether any such open is left.
    pub(super) fn evict(
        &mut self,
        contention: Contention,
        own_holder: u64,
        in_the_way: impl Fn(&Handle) -> bool,
    ) -> Attempt<bool> {
        let mut holders = KVVec::new();
        for handle in self.handles.iter().filter(|handle| in_the_way(handle)) {
            holders.push(handle.open.holder, GFP_KERNEL)?;
        }
        holders.sort_unstable();
        self.contend(contention, |holder| {
            holder.id != own_holder && holders.binary_search(&holder.id).is_ok()
        })?;
        Ok(!holders.is_empty())
    }

    /// The data of the stream of `open` is about to change, so others may cache it no longer.
    pub(super) fn break_reads(&mut self, open: &Open) -> Result {
        // A level II oplock does not even outlast its own open's change.
        let is_exempt =
            |holder: &Holder| holder.id == open.holder && holder.level() != OplockLevel::II;
        let affected = |holder: &Holder| holder.stream == open.stream_id() && !is_exempt(holder);
        self.revoke(|holder| affected(holder).then(|| holder.grant.verdict(Contention::Change)))
            .map(drop)
    }

    fn acknowledge(
        &mut self,
        is_meant: impl Fn(&Holder) -> bool,
        apply: impl FnOnce(&mut Grant) -> proto::Result<Option<Notice>>,
    ) -> Option<Result<Caching>> {
        let (index, holder) = self
            .holders
            .iter()
            .enumerate()
            .find(|(_, holder)| is_meant(holder))?;
        let mut grant = holder.grant;
        let outcome = apply(&mut grant);
        let notice = outcome.unwrap_or(None);
        let committed = self.commit(index, grant, notice, ACKNOWLEDGMENT_TIME);
        self.announce_progress();
        let kept = notice.map_or(grant.state(), |notice| notice.from);
        Some(committed.and(outcome.map(|_| kept).map_err(Into::into)))
    }
}

/// Surrounds a change to a stream, and at its end breaks what was granted meanwhile.
#[must_use]
pub(crate) struct Writing<'a>(&'a Open);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        // Either this sees the grant, or its holder reads the change.
        kapi::system::full_barrier();
        if self.0.break_reads().is_err() {
            self.0.lock_node().local.recall_later();
        }
    }
}

impl Open {
    fn break_reads(&self) -> Result {
        match self.node.has_readers.load(Relaxed) {
            true => self.lock_node().break_reads(self),
            false => Ok(()),
        }
    }

    /// For any change to the data, the size or the allocation.
    pub(crate) fn before_write(&self) -> Result<Writing<'_>> {
        self.is_dirty.store(true, Relaxed);
        self.node.was_written.store(true, Relaxed);
        self.break_reads().map(|()| Writing(self))
    }

    /// Call it after a change to what a listing shows. After a write, closing does it.
    pub(crate) fn entry_changed(&self) {
        self.is_dirty.store(false, Relaxed);
        if let Ok(parent) = self.path.parent() {
            self.server
                .files
                .directory_changed(&parent, self.parent_key);
        }
    }

    /// MS-SMB2 3.3.5.22.1. Returns what the oplock is now.
    pub(crate) fn acknowledge_oplock(&self, level: OplockLevel) -> Result<Caching> {
        let is_own =
            |holder: &Holder| holder.id == self.holder && holder.grant.kind() == Kind::Oplock;
        let outcome = self
            .lock_node()
            .acknowledge(is_own, |grant| grant.acknowledge_level(level));
        outcome.ok_or(Status::INVALID_OPLOCK_PROTOCOL)?
    }
}

impl Files {
    pub(super) fn leased_node(&self, key: &ClientKey) -> Option<Arc<Node>> {
        self.leases.lock(key).get(key).cloned()
    }

    /// MS-SMB2 3.3.5.22.2. Only a user who has an open under the lease may answer for it.
    pub(crate) fn acknowledge_lease(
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
        let id = node.lease(&key).map(|holder| holder.id);
        let own =
            |open: &&Arc<Open>| Some(open.holder) == id && open.origin.user.is_same_user(user);
        node.opens()
            .filter(own)
            .for_each(|open| open.is_replayable.store(false, Relaxed));
        let id = node.opens().find(own).map(|open| open.holder);
        let outcome = node.acknowledge(
            |holder| Some(holder.id) == id,
            |grant| grant.acknowledge(state),
        );
        outcome.ok_or(Status::OBJECT_NAME_NOT_FOUND)?.map(drop)
    }

    /// Breaks the leases on a directory whose listing has changed, but for the one named `exempt`.
    pub(super) fn directory_changed(&self, directory: &Path, exempt: Option<Guid>) {
        let Some(node) = self.node(directory) else {
            return;
        };
        let affected =
            |holder: &Holder| holder.stream == DEFAULT_STREAM && holder.lease_key() != exempt;
        let mut node = self.lock(&node);
        if node.contend(Contention::Change, affected).is_err() {
            node.local.recall_later();
        }
    }
}
