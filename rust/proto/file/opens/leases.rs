// SPDX-License-Identifier: GPL-2.0

//! Granting, breaking and acknowledging the leases of one file (MS-FSA 2.1.4.12, 2.1.5.18).

use super::{
    lease::{LeaseEntry, LeaseSummary},
    record::Traits,
    ClientKey, Lease, LeaseUse, OpenKey, Opens, Selection,
};
use crate::{
    access::Access,
    file::{
        caching::{Caching, Contention, Grant, Kind, Notice, OplockLevel},
        ShareAccess, Sharing,
    },
    summary_tree::{Entry, Heap, Slot},
    Result, Status,
};
use core::ops::Bound;

/// Starts to deliver a break, given an open of the lease and the lease as it is from now on. If
/// that fails, the lease stays as it was.
pub type SendBreak<'a, O> = &'a dyn Fn(&O, &Lease, Notice) -> Result;

/// Whether a new open goes with those that its file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Granted,
    /// Ask again when a client has answered a break.
    Delayed,
    SharingViolation,
}

impl<O, A, H: Heap> Opens<O, A, H> {
    pub fn lease(&self, id: u64) -> Option<&Lease> {
        let &(_, stream) = self.lease_streams.get(id)?;
        Some(&self.leases.get((stream, id))?.lease)
    }

    pub fn lease_by_key(&self, key: ClientKey) -> Option<&Lease> {
        self.lease(self.lease_ids.get(key)?.1)
    }

    /// What all leases together are used for.
    pub fn lease_uses(&self) -> LeaseUse {
        self.leases.summary().uses
    }

    /// Adds the lease of an open that was inserted.
    pub fn insert_lease(&mut self, lease: Lease) -> Result {
        let traits = self.handles.summarize(lease.opens().keys());
        let entry = Slot::new(LeaseEntry::new(lease, traits))?;
        let stream = Slot::new((lease.id, lease.stream))?;
        if let Some(key) = lease.key {
            self.lease_ids.insert(Slot::new((key, lease.id))?);
        }
        self.lease_streams.insert(stream);
        self.leases.insert(entry);
        Ok(())
    }

    /// Changes a lease, which must keep its id, its stream and its key.
    pub fn update_lease(&mut self, id: u64, change: impl FnOnce(&mut Lease)) {
        if let Some(&(_, stream)) = self.lease_streams.get(id) {
            self.leases.update((stream, id), |entry| {
                change(&mut entry.lease);
                *entry = LeaseEntry::new(entry.lease, entry.traits);
            });
        }
    }

    /// The most that the other opens and leases of its stream let `lease` cache.
    pub fn allowed(&self, lease: &Lease) -> Caching {
        let stream = Selection::stream(lease.stream);
        let before = lease.id.checked_sub(1).map(|id| Selection {
            last: (lease.stream, id),
            ..stream
        });
        let after = lease.id.checked_add(1).map(|id| Selection {
            first: (lease.stream, id),
            ..stream
        });
        let denied = [before, after].into_iter().flatten().map(|others| {
            let opens = self.handles.summarize(others.keys());
            let leases = self.leases.summarize(others.first..=others.last);
            let by_leases = match lease.grant.kind() {
                Kind::Oplock => leases.denies_oplock,
                Kind::LeaseV1 | Kind::LeaseV2 => leases.denies_lease,
            };
            by_leases | Caching::WRITE.when(opens.contains(Traits::BEYOND_ATTRIBUTES))
        });
        denied.fold(Caching::ALL, Caching::without)
    }

    /// Gives the lease `id` the part of `requested` that is `allowed`. One that several opens share
    /// is promoted in full or not at all.
    pub fn promote(&mut self, id: u64, requested: Caching, allowed: Caching) {
        let second = self.lease(id).and_then(|it| self.select(it.opens()).nth(1));
        if second.is_none() || allowed.contains(requested) {
            self.update_lease(id, |lease| lease.grant.promote(requested, allowed));
        }
    }

    /// Stores the new `grant` of `lease`, once `notice` is on its way.
    fn commit(
        &mut self,
        lease: Lease,
        grant: Grant,
        notice: Option<Notice>,
        send: SendBreak<'_, O>,
    ) -> Result {
        let breaks = lease.breaks.wrapping_add(notice.is_some().into());
        let new = Lease {
            grant,
            breaks,
            ..lease
        };
        if let Some(notice) = notice {
            let first = self.select(lease.opens()).next();
            send(&first.ok_or(Status::INTERNAL_ERROR)?.open, &new, notice)?;
        }
        self.update_lease(lease.id, |lease| *lease = new);
        Ok(())
    }

    /// Leaves the lease `id`, if there is one, no more than `keep`.
    pub fn revoke(&mut self, id: u64, keep: Caching, send: SendBreak<'_, O>) -> Result {
        let Some(&lease) = self.lease(id) else {
            return Ok(());
        };
        let mut grant = lease.grant;
        let notice = grant.revoke(keep);
        self.commit(lease, grant, notice, send)
    }

    /// Breaks the `affected` leases that have an open in `selection`, the oldest of a stream first.
    /// Returns whether the contender has to wait for one.
    pub fn contend(
        &mut self,
        contention: Contention,
        selection: Selection,
        affected: &dyn Fn(&Self, &Lease) -> bool,
        send: SendBreak<'_, O>,
    ) -> Result<bool> {
        let Some(kind) = contention.kind() else {
            return Ok(false);
        };
        let applies = |traits: &[Traits]| {
            traits
                .get(kind)
                .is_some_and(|it| it.intersects(selection.traits))
        };
        let loses = |summary: &LeaseSummary| applies(&summary.loses);
        let mut start = Bound::Included(selection.first);
        while let Some(entry) = self.leases.find(start, selection.last, loses) {
            start = Bound::Excluded(entry.key());
            if affected(self, &entry.lease) {
                let (keep, _) = entry.lease.grant.verdict(contention);
                self.revoke(entry.lease.id, keep, send)?;
            }
        }
        let delays = |summary: &LeaseSummary| applies(&summary.delays);
        let mut delaying = self.leases.filter(selection.first..=selection.last, delays);
        Ok(delaying.any(|entry| affected(self, &entry.lease)))
    }

    /// Checks the share modes for a new open, and breaks the leases that it does not go with.
    pub fn admit(
        &mut self,
        key: OpenKey,
        (access, share): (Access, ShareAccess),
        truncates: bool,
        send: SendBreak<'_, O>,
    ) -> Result<Admission> {
        let access = access | Access::WRITE_DATA.when(truncates);
        let sharing = Sharing::new(access, share);
        let is_other = |_: &Self, lease: &Lease| lease.id != key.lease;
        let (mut must_wait, mut is_refused) = (false, false);
        for conflicting in [
            Selection::conflicting(key.stream, sharing),
            Selection::conflicting_elsewhere(key.stream, sharing, truncates),
        ] {
            must_wait |= self.contend(
                Contention::Violation { truncates },
                conflicting,
                &is_other,
                send,
            )?;
            is_refused |= self.select(conflicting).next().is_some();
        }
        if is_refused && !must_wait {
            return Ok(Admission::SharingViolation);
        }
        let (open, stream) = (
            Contention::Open { access, truncates },
            Selection::stream(key.stream),
        );
        if must_wait || self.contend(open, stream, &is_other, send)? {
            Ok(Admission::Delayed)
        } else {
            Ok(Admission::Granted)
        }
    }

    /// The data of the stream of `writer` is about to change, so others may cache it no longer.
    pub fn break_reads(&mut self, writer: OpenKey, send: SendBreak<'_, O>) -> Result {
        // A level II oplock does not even outlast its own open's change.
        let affected =
            |_: &Self, it: &Lease| it.id != writer.lease || it.level() == OplockLevel::II;
        self.contend(
            Contention::Change,
            Selection::stream(writer.stream),
            &affected,
            send,
        )
        .map(drop)
    }

    /// Takes a client's `answer` to a break of `lease`, and returns what the client has kept.
    pub fn acknowledge(
        &mut self,
        lease: Lease,
        answer: impl FnOnce(&mut Grant) -> Result<Option<Notice>>,
        send: SendBreak<'_, O>,
    ) -> Result<Caching> {
        let mut grant = lease.grant;
        let outcome = answer(&mut grant);
        self.commit(lease, grant, outcome.unwrap_or(None), send)?;
        Ok(outcome?.map_or(grant.state(), |notice| notice.from))
    }

    /// The lease that was `broken`, unless another break or a promotion has come since.
    pub fn current(&self, broken: &Lease) -> Option<&Lease> {
        self.lease(broken.id)
            .filter(|it| it.breaks == broken.breaks && it.grant.state() == broken.grant.state())
    }

    /// Whether the break that left the lease as `broken` still waits for its answer.
    pub fn is_unanswered(&self, broken: &Lease) -> bool {
        self.current(broken)
            .is_some_and(|it| it.grant.is_breaking())
    }

    /// Takes all caching from a lease whose break is unanswered, and returns whether it was.
    pub fn forfeit(&mut self, broken: &Lease) -> bool {
        let is_unanswered = self.is_unanswered(broken);
        if is_unanswered {
            self.update_lease(broken.id, |lease| lease.grant.forfeit());
        }
        is_unanswered
    }
}
