// SPDX-License-Identifier: GPL-2.0

//! The rules between opens, on two lists that each question scans.

use super::*;
use crate::file::caching::OplockLevel;

#[derive(Clone, Copy)]
pub(super) struct Open {
    pub(super) key: OpenKey,
    access: Access,
    share: ShareAccess,
    pub(super) is_attached: bool,
    pub(super) is_durable: bool,
    pub(super) is_resilient: bool,
}

const RIGHTS: [(Access, ShareAccess); 5] = [
    (Access::READ_DATA, ShareAccess::READ),
    (Access::EXECUTE, ShareAccess::READ),
    (Access::WRITE_DATA, ShareAccess::WRITE),
    (Access::APPEND_DATA, ShareAccess::WRITE),
    (Access::DELETE, ShareAccess::DELETE),
];

impl Open {
    pub(super) fn new(key: OpenKey, access: Access, share: ShareAccess) -> Self {
        Self {
            key,
            access,
            share,
            is_attached: true,
            is_durable: false,
            is_resilient: false,
        }
    }

    /// Whether it withholds a right that `other` has. Only deletion reaches a named stream.
    fn refuses(&self, other: &Self) -> bool {
        let reaches = |right| {
            self.key.stream == other.key.stream
                || other.key.stream == DEFAULT_STREAM && right == Access::DELETE
        };
        RIGHTS.iter().any(|&(right, _)| self.access.contains(right))
            && RIGHTS.iter().any(|&(right, share)| {
                reaches(right) && other.access.contains(right) && !self.share.contains(share)
            })
    }
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) opens: Vec<Open>,
    pub(super) leases: Vec<Lease>,
    pub(super) breaks: Breaks,
}

impl Model {
    pub(super) fn open(&mut self, key: OpenKey) -> &mut Open {
        self.opens.iter_mut().find(|it| it.key == key).unwrap()
    }

    fn lease(&mut self, id: u64) -> Option<&mut Lease> {
        self.leases.iter_mut().find(|it| it.id == id)
    }

    pub(super) fn caches(&mut self, id: u64, what: Caching) -> bool {
        self.lease(id)
            .is_some_and(|it| it.grant.state().contains(what))
    }

    fn notify(&mut self, id: u64, notice: Option<Notice>) {
        if let Some(notice) = notice {
            let lease = self.lease(id).unwrap();
            lease.breaks += 1;
            let lease = *lease;
            self.breaks.push((lease, notice));
        }
    }

    pub(super) fn contend(
        &mut self,
        contention: Contention,
        affected: impl Fn(&Lease) -> bool,
    ) -> bool {
        let mut must_wait = false;
        for lease in self.leases.clone().into_iter().filter(affected) {
            let (keep, waits) = lease.grant.verdict(contention);
            let notice = self.lease(lease.id).unwrap().grant.revoke(keep);
            self.notify(lease.id, notice);
            must_wait |= waits;
        }
        must_wait
    }

    pub(super) fn admit(
        &mut self,
        key: OpenKey,
        access: Access,
        share: ShareAccess,
        truncates: bool,
    ) -> Admission {
        let access = access | Access::WRITE_DATA.when(truncates);
        let new = Open::new(key, access, share);
        let removes_streams = truncates && key.stream == DEFAULT_STREAM;
        let conflicts = |it: &&Open| {
            it.refuses(&new)
                || new.refuses(it)
                || removes_streams && it.key.stream != DEFAULT_STREAM
        };
        let in_the_way: Vec<_> = self
            .opens
            .iter()
            .filter(conflicts)
            .map(|it| it.key.lease)
            .collect();
        let mut must_wait = false;
        for is_own_stream in [true, false] {
            must_wait |= self.contend(Contention::Violation { truncates }, |it| {
                it.id != key.lease
                    && in_the_way.contains(&it.id)
                    && is_own_stream == (it.stream == key.stream)
            });
        }
        let is_neighbour = |it: &Lease| it.id != key.lease && it.stream == key.stream;
        if !must_wait && !in_the_way.is_empty() {
            Admission::SharingViolation
        } else if must_wait || self.contend(Contention::Open { access, truncates }, is_neighbour) {
            Admission::Delayed
        } else {
            Admission::Granted
        }
    }

    pub(super) fn allowed(&self, lease: &Lease) -> Caching {
        let is_other = |stream, id| stream == lease.stream && id != lease.id;
        let opens = self
            .opens
            .iter()
            .filter(|it| is_other(it.key.stream, it.key.lease));
        let leases = self.leases.iter().filter(|it| is_other(it.stream, it.id));
        let by_opens = opens.map(|it| Grant::allowed_beside_open(it.access));
        let by_leases = leases.map(|it| it.grant.allows(lease.grant.kind()));
        by_opens
            .chain(by_leases)
            .fold(Caching::ALL, |all, one| all & one)
    }

    pub(super) fn promote(&mut self, id: u64, requested: Caching, allowed: Caching) {
        if self.opens.iter().filter(|it| it.key.lease == id).count() == 1
            || allowed.contains(requested)
        {
            self.lease(id).unwrap().grant.promote(requested, allowed);
        }
    }

    pub(super) fn break_reads(&mut self, key: OpenKey) -> Result {
        self.contend(Contention::Change, |it| {
            it.stream == key.stream && (it.id != key.lease || it.level() == OplockLevel::II)
        });
        Ok(())
    }

    pub(super) fn acknowledge(&mut self, id: u64, state: Caching) -> Result<Caching> {
        let notice = self.lease(id).unwrap().grant.acknowledge(state)?;
        self.notify(id, notice);
        Ok(state.when(state.contains(Caching::READ)))
    }

    pub(super) fn remove(&mut self, key: OpenKey) -> Option<Lease> {
        self.opens.retain(|it| it.key != key);
        let index = self.leases.iter().position(|it| it.id == key.lease)?;
        let rest = self.opens.iter().filter(|it| it.key.lease == key.lease);
        let Some(access) = rest.map(|it| it.access).reduce(Access::with) else {
            return Some(self.leases.remove(index));
        };
        self.leases[index].has_writer = access.intersects(Access::WRITE_DATA | Access::APPEND_DATA);
        None
    }

    fn is_unanswered(&mut self, broken: &Lease) -> bool {
        self.lease(broken.id)
            .is_some_and(|it| it.breaks == broken.breaks && it.grant.is_breaking())
    }

    pub(super) fn forfeit(&mut self, broken: &Lease) -> bool {
        let is_unanswered = self.is_unanswered(broken);
        if is_unanswered {
            self.lease(broken.id).unwrap().grant.forfeit();
        }
        is_unanswered
    }

    pub(super) fn first_stranded(&mut self, broken: &Lease) -> Option<OpenKey> {
        let is_lost = self.is_unanswered(broken) || !self.caches(broken.id, Caching::HANDLE);
        let mut own = self
            .opens
            .iter()
            .filter(|it| is_lost && it.key.lease == broken.id);
        own.find(|it| !it.is_attached && !it.is_resilient)
            .map(|it| it.key)
    }

    pub(super) fn survives(&mut self, open: Open, has_locks: bool) -> bool {
        let id = open.key.lease;
        let is_settled = self.lease(id).is_some_and(|it| !it.grant.is_breaking());
        let needed = Caching::HANDLE | Caching::WRITE.when(has_locks);
        open.is_resilient || open.is_durable && is_settled && self.caches(id, needed)
    }

    pub(super) fn move_stream(&mut self, from: u64, to: u64) -> Vec<u64> {
        let leases = self.leases.iter_mut().filter(|it| it.stream == from);
        leases.for_each(|it| it.stream = to);
        let opens = self.opens.iter_mut().filter(|it| it.key.stream == from);
        let moved = opens.map(|it| {
            it.key.stream = to;
            it.key.serial
        });
        moved.collect()
    }

    pub(super) fn lease_uses(&self) -> LeaseUse {
        let caching = self.leases.iter().filter(|it| !it.grant.state().is_empty());
        caching.fold(LeaseUse::NONE, |all, it| {
            let writes = it.grant.state().contains(Caching::WRITE);
            all | LeaseUse::SHARED.when(!writes)
                | LeaseUse::GUARDED.when(it.is_guarded)
                | LeaseUse::GUARDED_WRITES.when(it.is_guarded && it.has_writer && writes)
        })
    }

    /// What all the rules are for: nobody else has the data of a stream whose writes are cached.
    pub(super) fn assert_that_a_writer_caches_alone(&self) {
        for lease in self
            .leases
            .iter()
            .filter(|it| it.grant.state().contains(Caching::WRITE))
        {
            let others = self
                .opens
                .iter()
                .filter(|it| it.key.stream == lease.stream && it.key.lease != lease.id);
            for other in others {
                assert!(RIGHTS
                    .iter()
                    .all(|&(right, _)| !other.access.contains(right)));
            }
        }
    }
}
