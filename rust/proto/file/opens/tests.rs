// SPDX-License-Identifier: GPL-2.0

mod model;

use super::*;
use crate::{
    access::Access,
    file::{
        caching::{Caching, Contention, Grant, Kind, Notice},
        context::DurableRequest,
        ShareAccess,
    },
    summary_tree::tests::{assert_proportional, with_allocations, TestHeap},
};
use model::Model;
use std::cell::RefCell;

/// An open is known by its serial number.
type Table = Opens<u64, (), TestHeap>;
/// The breaks that were started, each with its lease.
type Breaks = Vec<(Lease, Notice)>;

const READ_HANDLE: Caching = Caching::READ.with(Caching::HANDLE);

fn recording<T>(work: impl FnOnce(SendBreak<'_, u64>) -> T) -> (T, Breaks) {
    let breaks = RefCell::new(Breaks::new());
    let outcome = work(&|_, lease, notice| {
        breaks.borrow_mut().push((*lease, notice));
        Ok(())
    });
    (outcome, breaks.take())
}

fn client_key(id: u64) -> ClientKey {
    ClientKey {
        key: u128::from(id).to_le_bytes(),
        client: [1; 16],
    }
}

fn new_lease(key: OpenKey, kind: Kind) -> Lease {
    let client_key = (kind != Kind::Oplock).then(|| client_key(key.lease));
    Lease::new(key, client_key, None, Grant::new(kind, 0))
}

fn draw_access(random: &mut fastrand::Rng) -> Access {
    let data = [
        Access::READ_DATA,
        Access::EXECUTE,
        Access::WRITE_DATA,
        Access::APPEND_DATA,
    ];
    let others = [
        Access::DELETE,
        Access::READ_CONTROL,
        Access::READ_ATTRIBUTES,
    ];
    let rights = data
        .into_iter()
        .chain(others)
        .filter(|_| random.u8(..5) == 0);
    rights.fold(Access::NONE, Access::with)
}

/// The table and the model, which get the same requests.
struct Pair {
    random: fastrand::Rng,
    table: Table,
    model: Model,
    /// The leases as each break that is not over has left them.
    broken: Vec<Lease>,
}

impl Pair {
    fn expect<T: PartialEq + core::fmt::Debug>(
        &mut self,
        (outcome, breaks): (T, Breaks),
        expected: T,
    ) {
        assert_eq!(outcome, expected);
        assert_eq!(breaks, core::mem::take(&mut self.model.breaks));
        self.broken.extend(breaks.iter().map(|it| it.0));
    }

    fn open(&mut self, serial: u64) {
        let random = &mut self.random;
        let joined = random
            .choice(&self.model.leases)
            .filter(|it| it.key.is_some() && random.bool());
        let neighbour = random
            .choice(&self.model.opens)
            .map_or(0, |it| it.key.stream);
        let fresh = ([0, 0, neighbour, serial][random.usize(..4)], serial);
        let (stream, lease) = joined.map_or(fresh, |it| (it.stream, it.id));
        let key = OpenKey {
            stream,
            lease,
            serial,
        };
        let (access, truncates) = (draw_access(random), random.u8(..8) == 0);
        let share = ShareAccess(random.u32(..8) | random.u32(..8) | random.u32(..8));
        let expected = self.model.admit(key, access, share, truncates);
        let outcome = recording(|send| self.table.admit(key, (access, share), truncates, send));
        self.expect(outcome, Ok(expected));
        if expected != Admission::Granted {
            return;
        }
        self.table
            .insert(OpenRecord::new(key, access, share), serial)
            .unwrap();
        self.table.attach(key, ()).unwrap();
        self.model.opens.push(model::Open::new(key, access, share));
        let kind = self
            .random
            .choice([Kind::Oplock, Kind::LeaseV1, Kind::LeaseV2])
            .unwrap();
        if lease == serial && self.random.u8(..5) != 0 {
            let lease = Lease {
                is_guarded: self.random.bool(),
                ..new_lease(key, kind)
            };
            self.table.insert_lease(lease).unwrap();
            self.model.leases.push(lease);
        }
        if let Some(&lease) = self.table.lease(lease) {
            let (requested, allowed) = (
                Caching(self.random.u32(..8) | 1),
                self.table.allowed(&lease),
            );
            assert_eq!(allowed, self.model.allowed(&lease));
            self.table.promote(lease.id, requested, allowed);
            self.model.promote(lease.id, requested, allowed);
        }
        self.table
            .request_durability(key, DurableRequest::Request)
            .unwrap();
        self.model.open(key).is_durable = self.model.caches(lease, Caching::HANDLE);
    }

    fn close(&mut self, key: OpenKey) {
        assert_eq!(self.table.remove(key), self.model.remove(key));
        assert_eq!(self.table.get(key).err(), Some(Status::FILE_CLOSED));
    }

    fn conclude(&mut self, broken: Lease) {
        while let Some(key) = self.model.first_stranded(&broken) {
            assert_eq!(self.table.first_stranded(&broken), Some(&key.serial));
            self.close(key);
        }
        assert_eq!(self.table.first_stranded(&broken), None);
        assert_eq!(self.table.forfeit(&broken), self.model.forfeit(&broken));
    }

    fn step(&mut self, serial: u64) {
        let Some(&open) = self.random.choice(&self.model.opens) else {
            return self.open(serial);
        };
        let key = open.key;
        match self.random.u8(..20) {
            0..3 => self.close(key),
            3 => {
                let expected = self.model.break_reads(key);
                let outcome = recording(|send| self.table.break_reads(key, send));
                self.expect(outcome, expected);
            }
            4 => {
                let waits = self
                    .model
                    .contend(Contention::Unlink, |it| it.id != key.lease);
                let is_other = |_: &Table, it: &Lease| it.id != key.lease;
                let outcome = recording(|send| {
                    self.table
                        .contend(Contention::Unlink, Selection::ALL, &is_other, send)
                });
                self.expect(outcome, Ok(waits));
            }
            5..9 => {
                if let Some(&lease) = self.table.lease_by_key(client_key(key.lease)) {
                    let state = Caching(self.random.u32(..8) & self.random.u32(..8));
                    let expected = self.model.acknowledge(lease.id, state);
                    let outcome = recording(|send| {
                        self.table
                            .acknowledge(lease, |it| it.acknowledge(state), send)
                    });
                    self.expect(outcome, expected);
                }
            }
            9 | 10 if !self.broken.is_empty() => {
                let broken = self
                    .broken
                    .swap_remove(self.random.usize(..self.broken.len()));
                self.conclude(broken);
            }
            11 | 12 => {
                let has_locks = self.random.bool();
                let terms = self.table.durability(key, has_locks);
                assert_eq!(terms.is_some(), self.model.survives(open, has_locks));
                if let Some(terms) = terms {
                    if open.is_attached {
                        self.table.detach(key).unwrap();
                    } else {
                        self.table.attach(key, ()).unwrap();
                    }
                    self.model.open(key).is_attached = !open.is_attached;
                    assert_eq!(
                        self.table.get(key).unwrap().is_absent_since(terms),
                        open.is_attached
                    );
                }
            }
            13 if open.is_attached && self.random.bool() => {
                self.table.request_resiliency(key, 0).unwrap();
                self.model.open(key).is_resilient = true;
            }
            14 => {
                let mut moved = Vec::new();
                self.table
                    .move_stream(key.stream, serial, |&it| moved.push(it));
                moved.sort();
                assert_eq!(moved, self.model.move_stream(key.stream, serial));
            }
            _ => self.open(serial),
        }
    }

    fn compare(&mut self) {
        self.model.leases.sort_by_key(|it| (it.stream, it.id));
        let mut keys: Vec<_> = self.model.opens.iter().map(|it| it.key).collect();
        keys.sort();
        assert!(self
            .table
            .select(Selection::ALL)
            .map(|it| it.record.key)
            .eq(keys.iter().copied()));
        assert_eq!(self.table.len(), keys.len());
        keys.retain(|it| it.stream != DEFAULT_STREAM);
        keys.dedup_by_key(|it| it.stream);
        assert!(self.table.named_streams().map(|it| it.record.key).eq(keys));
        assert_eq!(self.table.lease_uses(), self.model.lease_uses());
        for lease in &self.model.leases {
            assert_eq!(self.table.lease(lease.id), Some(lease));
            let attached = self
                .model
                .opens
                .iter()
                .find(|it| it.key.lease == lease.id && it.is_attached);
            let first = self.table.first_attached(lease.id);
            assert_eq!(first.map(|it| *it.0), attached.map(|it| it.key.serial));
        }
        self.model.assert_that_a_writer_caches_alone();
    }
}

#[test]
fn seeded_sequences_agree_with_lists_of_opens_and_leases() {
    for seed in 0..600 {
        println!("seed {seed}");
        let mut pair = Pair {
            random: fastrand::Rng::with_seed(seed),
            table: Table::default(),
            model: Model::default(),
            broken: Vec::new(),
        };
        for serial in 1..120 {
            pair.step(serial);
            pair.compare();
        }
    }
}

fn key(serial: u64) -> OpenKey {
    OpenKey {
        stream: DEFAULT_STREAM,
        lease: serial,
        serial,
    }
}

/// A file that `count` clients read, and whose handles they cache.
fn readers(count: u64) -> Table {
    let (mut table, wanted) = (Table::default(), (Access::READ_DATA, ShareAccess::READ));
    for key in (1..=count).map(key) {
        let outcome = recording(|send| table.admit(key, wanted, false, send));
        assert_eq!(outcome, (Ok(Admission::Granted), vec![]));
        table
            .insert(OpenRecord::new(key, wanted.0, wanted.1), key.serial)
            .unwrap();
        let lease = new_lease(key, Kind::LeaseV2);
        table.insert_lease(lease).unwrap();
        table.promote(lease.id, READ_HANDLE, table.allowed(&lease));
    }
    table
}

#[test]
fn a_break_that_cannot_be_sent_leaves_its_lease_alone() {
    let (mut table, refusal) = (readers(1), Err(Status::INSUFFICIENT_RESOURCES));
    let before = *table.lease(1).unwrap();
    assert_eq!(table.break_reads(key(2), &|_, _, _| refusal), refusal);
    assert_eq!(table.lease(1), Some(&before));
    assert_eq!(recording(|send| table.break_reads(key(2), send)).1.len(), 1);
}

#[test]
fn a_lease_without_memory_leaves_nothing() {
    for allocations in 0..3 {
        let (mut table, lease) = (readers(1), new_lease(key(2), Kind::LeaseV2));
        table
            .insert(
                OpenRecord::new(key(2), Access::READ_DATA, ShareAccess::ALL),
                2,
            )
            .unwrap();
        assert!(with_allocations(allocations, || table.insert_lease(lease)).is_err());
        assert_eq!(table.lease_streams.get(2), None);
        assert_eq!(table.lease_ids.get(client_key(2)), None);
        assert_eq!(table.remove(key(2)), None);
    }
}

#[test]
fn opening_and_closing_cost_in_proportion() {
    assert_proportional(|count| {
        let mut table = readers(count);
        (1..=count).for_each(|it| assert!(table.remove(key(it)).is_some()));
    });
}

#[test]
fn an_open_that_asks_again_after_each_acknowledgment_costs_in_proportion() {
    assert_proportional(|count| {
        let (mut table, writing) = (readers(count), (Access::WRITE_DATA, ShareAccess::ALL));
        let ask = |table: &mut Table| recording(|send| table.admit(key(0), writing, false, send));
        assert_eq!(ask(&mut table).1.len() as u64, count);
        for id in 1..=count {
            assert_eq!(ask(&mut table), (Ok(Admission::Delayed), vec![]));
            let lease = *table.lease_by_key(client_key(id)).unwrap();
            let outcome = recording(|send| {
                table.acknowledge(lease, |it| it.acknowledge(Caching::READ), send)
            });
            assert_eq!(outcome, (Ok(Caching::READ), vec![]));
        }
        assert_eq!(ask(&mut table).0, Ok(Admission::SharingViolation));
    });
}

#[test]
fn writes_do_not_look_at_leases_that_are_breaking() {
    assert_proportional(|count| {
        let mut table = readers(count);
        let breaks = (0..count).flat_map(|_| recording(|send| table.break_reads(key(0), send)).1);
        let breaks: Breaks = breaks.collect();
        assert_eq!(breaks.len() as u64, count);
        breaks
            .iter()
            .for_each(|(lease, _)| assert!(table.forfeit(lease)));
        assert_eq!(table.lease_uses(), LeaseUse::NONE);
    });
}
