// SPDX-License-Identifier: GPL-2.0

use super::*;

const R: Caching = Caching::READ;
const RH: Caching = R.with(Caching::HANDLE);
const RW: Caching = R.with(Caching::WRITE);

fn granted(kind: Kind, state: Caching) -> Grant {
    let mut grant = Grant::new(kind, 0);
    grant.promote(state, Caching::ALL);
    grant
}

/// The server's record of a grant, and what its client believes.
struct Holder {
    grant: Grant,
    believed: Caching,
    unanswered: Option<Notice>,
}

impl Holder {
    fn tell(&mut self, notice: Option<Notice>) {
        let Some(notice) = notice else { return };
        assert_eq!((notice.from, self.unanswered), (self.believed, None));
        assert!(notice.from.contains(notice.to) && notice.from != notice.to);
        if notice.needs_acknowledgment() {
            self.unanswered = Some(notice);
        } else {
            self.believed = notice.to;
        }
    }

    fn answer(&mut self, keep: Caching) {
        if let Some(notice) = self.unanswered.take() {
            self.believed = (notice.to & keep).usable();
            let next = self.grant.acknowledge(self.believed).unwrap();
            self.tell(next);
        }
    }

    /// Whether the contender has to wait.
    fn contend(&mut self, contention: Contention) -> bool {
        let (keep, waits) = self.grant.verdict(contention);
        let notice = self.grant.revoke(keep);
        self.tell(notice);
        assert!(!waits || self.grant.is_breaking(), "it would wait for ever");
        waits
    }
}

fn open(holders: &mut Vec<Holder>, random: &mut fastrand::Rng) {
    let (access, truncates) = (Access::READ_DATA, random.u8(..4) == 0);
    let contend =
        |waits, holder: &mut Holder| holder.contend(Contention::Open { access, truncates }) | waits;
    if holders.iter_mut().fold(false, contend) {
        return;
    }
    let kind = [Kind::Oplock, Kind::LeaseV1, Kind::LeaseV2][random.usize(..3)];
    let allowed = holders.iter().fold(Caching::ALL, |allowed, other| {
        allowed & Grant::allowed_beside_open(access) & other.grant.allows(kind)
    });
    let mut grant = Grant::new(kind, 0);
    grant.promote(Caching(random.u32(..8)), allowed);
    holders.push(Holder {
        grant,
        believed: grant.state(),
        unanswered: None,
    });
}

fn step(holders: &mut Vec<Holder>, random: &mut fastrand::Rng) {
    let index = random.usize(..holders.len().max(1));
    match (random.u8(..6), holders.get_mut(index)) {
        (0, Some(holder)) => holder.answer(Caching(random.u32(..8))),
        (1, Some(holder)) => drop(holder.contend(Contention::Unlink)),
        (2, Some(holder)) => drop(holder.contend(Contention::Violation {
            truncates: random.bool(),
        })),
        (3, Some(_)) => drop(holders.remove(index)),
        _ => open(holders, random),
    }
}

#[test]
fn cached_writes_are_exclusive_and_clients_agree_with_the_server() {
    for seed in 0..2000 {
        let (mut holders, mut random) = (Vec::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..40 {
            step(&mut holders, &mut random);
            for holder in &holders {
                assert_eq!(holder.grant.state(), holder.believed);
                assert_eq!(holder.grant.is_breaking(), holder.unanswered.is_some());
                assert!(!holder.believed.contains(Caching::WRITE) || holders.len() == 1);
            }
        }
    }
}

#[test]
fn a_change_leaves_no_caching_once_all_breaks_are_answered() {
    for seed in 0..2000 {
        let (mut holders, mut random) = (Vec::new(), fastrand::Rng::with_seed(seed));
        (0..random.u8(..20)).for_each(|_| step(&mut holders, &mut random));
        for holder in &mut holders {
            assert!(!holder.contend(Contention::Change));
            (0..3).for_each(|_| holder.answer(Caching::ALL));
            assert_eq!((holder.believed, holder.unanswered), (Caching::NONE, None));
        }
    }
}

#[test]
fn a_series_of_breaks_keeps_one_epoch() {
    let mut lease = granted(Kind::LeaseV2, Caching::ALL);
    let notice = |from, to| Some(Notice { from, to, epoch: 2 });
    assert_eq!(lease.revoke(RH), notice(Caching::ALL, RH));
    assert_eq!(lease.revoke(Caching::NONE), None);
    assert_eq!(lease.acknowledge(RW), Err(Status::REQUEST_NOT_ACCEPTED));
    assert_eq!(lease.acknowledge(RH), Ok(notice(RH, R)));
    assert_eq!(lease.acknowledge(R), Ok(notice(R, Caching::NONE)));
    assert_eq!(lease.acknowledge(Caching::NONE), Err(Status::UNSUCCESSFUL));
}

#[test]
fn a_lease_only_grows_and_not_during_a_break() {
    let mut lease = granted(Kind::LeaseV2, RH);
    lease.promote(RW, Caching::ALL);
    assert_eq!((lease.state(), lease.epoch()), (RH, 1));
    lease.revoke(R);
    lease.promote(Caching::ALL, Caching::ALL);
    assert_eq!(lease.state(), RH);
}

#[test]
fn an_oplock_falls_to_level_two_and_a_wrong_answer_ends_it() {
    let mut oplock = granted(Kind::Oplock, Caching::ALL);
    assert_eq!(oplock.revoke(RW).map(|notice| notice.to), Some(R));
    assert_eq!(
        oplock.acknowledge_level(OplockLevel::BATCH),
        Err(Status::INVALID_OPLOCK_PROTOCOL)
    );
    assert_eq!(
        (oplock.state(), oplock.is_breaking()),
        (Caching::NONE, false)
    );
}
