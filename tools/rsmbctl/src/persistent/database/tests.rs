// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::{identity::Identity, netlink::Builder, persistent::directory, uapi::upcall};
use proto::file::persistent::Terms;
use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{symlink, DirBuilderExt, PermissionsExt},
    path::PathBuf,
};
use tempfile::TempDir;

const MACHINE: &str = "S-1-5-21-1-2-3";

struct Share(TempDir);

impl Share {
    fn new() -> Self {
        let share = Self(TempDir::new().unwrap());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(share.records())
            .unwrap();
        share
    }

    /// With the opens 1 of alice, which has two locks, and 2 of bob.
    fn in_use() -> Self {
        let share = Self::new();
        let locks = [Element::new(u64::MAX, 1, false), Element::new(5, 9, true)];
        let changes = [opened("alice", 1, &locks), opened("bob", 2, &[])];
        share.open().unwrap().apply(&changes.concat()).unwrap();
        share
    }

    fn records(&self) -> PathBuf {
        self.0.path().join(".rsmbd-handles/db")
    }

    fn open_as(&self, machine: &str) -> Result<Database> {
        let directory = Directory::open(self.0.path())?;
        Database::open(directory, &machine.parse()?)
    }

    fn open(&self) -> Result<Database> {
        self.open_as(MACHINE)
    }

    fn edit(&self, sql: &str) {
        let connection = Connection::open(self.records().join(NAME)).unwrap();
        connection.execute_batch(sql).unwrap();
    }

    fn holdings(&self) -> Result<Vec<(u64, String, Vec<Element>)>> {
        let opens = self.open()?.opens()?.into_iter();
        Ok(opens
            .map(|it| (it.id, it.owner.user.name.clone(), it.locks))
            .collect())
    }

    fn refusal(&self) -> String {
        format!("{:#}", self.holdings().unwrap_err())
    }
}

fn stream(changes: &[Change]) -> Vec<u8> {
    let mut bytes = Bytes::default();
    changes.iter().for_each(|it| it.encode(&mut bytes).unwrap());
    bytes.0
}

fn opened(user: &str, id: u64, locks: &[Element]) -> Vec<u8> {
    let user = Identity {
        name: user.into(),
        ..Identity::default()
    };
    let owner = Builder::default()
        .nest(upcall::IDENTITY, user.encode())
        .bytes(upcall::PEER, &[192, 0, 2, 1])
        .text(upcall::NAME, "share");
    let terms = Terms {
        id: id.into(),
        create_guid: [id as u8; 16],
        lock_count: (locks.len() as u32).into(),
        ..Terms::default()
    };
    let (terms, name, next_name, offsets) = (&terms, &b"file"[..], None, 0..=u64::MAX);
    stream(&[
        Change::Owner(owner.encoded().unwrap()),
        Change::Opened(Record {
            terms,
            name,
            deletions: &[],
            next_name,
        }),
        Change::Locks { id, offsets, locks },
    ])
}

#[test]
fn changes_that_come_twice_take_effect_once() {
    let (share, stacked) = (Share::new(), [false, true, false]);
    let changes = [
        stream(&[Change::Creating([1; 16]), Change::Creating([9; 16])]),
        opened("alice", 1, &stacked.map(|it| Element::new(3, 4, it))),
        opened("bob", 2, &[Element::new(0, 1, true)]),
        stream(&[Change::Closed(2)]),
    ];
    for _ in 0..2 {
        share.open().unwrap().apply(&changes.concat()).unwrap();
        let locks = [true, false, false].map(|it| Element::new(3, 4, it)).into();
        assert_eq!(share.holdings().unwrap(), [(1, "alice".into(), locks)]);
    }
    let database = share.open().unwrap();
    assert_eq!(database.creations().unwrap(), [[9; 16]]);
    assert_eq!(owners(&database.connection).unwrap().len(), 1);
    assert_eq!(locks(&database.connection).unwrap().len(), 1);
}

#[test]
fn a_stream_that_is_cut_short_changes_nothing() {
    let share = Share::in_use();
    let changes = stream(&[Change::Closed(1), Change::Closed(2)]);
    assert!(share
        .open()
        .unwrap()
        .apply(&changes[..changes.len() - 1])
        .is_err());
    assert_eq!(share.holdings().unwrap().len(), 2);
}

#[test]
fn damage_is_refused() {
    for sql in [
        "UPDATE opens SET owner = (SELECT owner FROM opens WHERE id = 2)",
        "UPDATE owners SET owner = replace(owner, 'alice', 'carol')",
        "UPDATE opens SET id = 7 WHERE id = 2",
        "UPDATE opens SET record = zeroblob(250)",
        "DELETE FROM locks WHERE exclusive",
        "DROP TABLE locks",
    ] {
        let share = Share::in_use();
        share.edit(sql);
        assert!(share.refusal().contains("empty that directory"), "{sql}");
    }
}

#[test]
fn no_damaged_byte_gives_an_open_to_another_user() {
    let (share, mut random) = (Share::in_use(), fastrand::Rng::with_seed(1));
    share.edit("PRAGMA wal_checkpoint(TRUNCATE)");
    let intact = fs::read(share.records().join(NAME)).unwrap();
    let used: Vec<_> = (0..intact.len()).filter(|&at| intact[at] != 0).collect();
    let mut refusals = 0;
    for _ in 0..200 {
        let mut bytes = intact.clone();
        bytes[used[random.usize(..used.len())]] ^= 1 << random.u8(..8);
        let _ = fs::remove_file(share.records().join(LOG_NAME));
        fs::write(share.records().join(NAME), bytes).unwrap();
        let holdings = share.holdings().inspect_err(|_| refusals += 1);
        for (id, user, _) in holdings.unwrap_or_default() {
            assert!(matches!((id, user.as_str()), (1, "alice") | (2, "bob")));
        }
    }
    assert!(refusals > 0);
}

#[test]
fn what_is_not_ours_is_refused() {
    let share = Share::in_use();
    let foreign = share.open_as("S-1-5-21-7-8-9").err().unwrap().to_string();
    assert!(foreign.contains(&format!("those of the server {MACHINE}")));
    share.edit("PRAGMA user_version = 2");
    assert!(share.refusal().contains("they have version 2"));
    share.edit("PRAGMA application_id = 5");
    assert!(share.refusal().contains("another program's"));
    let _ = fs::remove_file(share.records().join(LOG_NAME));
    fs::write(share.records().join(NAME), [7; 5000]).unwrap();
    assert!(share.refusal().contains("not a database"));
}

#[test]
fn another_server_takes_over_a_database_without_opens() {
    let share = Share::in_use();
    share.open().unwrap().adopt(u64::MAX, &[1, 2]).unwrap();
    let database = share.open_as("S-1-5-21-7-8-9").unwrap();
    assert_eq!(database.instance().unwrap(), Some(u64::MAX));
}

#[test]
fn a_directory_that_others_can_reach_is_refused() {
    let share = Share::in_use();
    let first = share.open().unwrap();
    assert!(share.refusal().contains("in use by another server"));
    drop(first);
    fs::set_permissions(share.records(), Permissions::from_mode(0o770)).unwrap();
    assert!(share.refusal().contains("not root's alone"));
    let other = Share::in_use();
    fs::remove_dir_all(share.records()).unwrap();
    symlink(other.records(), share.records()).unwrap();
    assert!(share.refusal().contains("cannot open the directory"));
}

#[test]
fn a_directory_that_can_be_moved_is_refused() {
    assert!(directory::check_pinned(Share::in_use().0.path()).is_err());
}
