// SPDX-License-Identifier: GPL-2.0

//! The SQLite database of one shared directory. Documentation/on-disk.rst describes it.

#[cfg(test)]
mod tests;

use super::{directory::Directory, owner::Owner};
use crate::{netlink::Attributes, sid::Sid};
use anyhow::{anyhow, bail, ensure, Context, Result};
use chrono::Utc;
use md5::{Digest, Md5};
use proto::{
    file::{
        lock::Element,
        persistent::{Change, Record},
    },
    smb2::Guid,
    wire::Sink,
};
use rusqlite::{config::DbConfig, params, Connection, ErrorCode, OpenFlags, OptionalExtension};
use std::{collections::HashMap, ops::RangeInclusive, rc::Rc};

const NAME: &str = "opens.db";
const LOG_NAME: &str = "opens.db-wal";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rsmb");
const VERSION: i32 = 1;
/// No client replays a CREATE after this many seconds.
const CREATION_TIME: i64 = 600;
const MAX_CREATIONS: u32 = 4096;

/// The lock that lasts spares the shared memory of WAL mode.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 256;
";
const SCHEMA: &str = "
    CREATE TABLE server (machine_sid TEXT NOT NULL, instance INTEGER);
    CREATE TABLE owners (digest BLOB PRIMARY KEY, owner TEXT NOT NULL);
    CREATE TABLE opens (
        id INTEGER PRIMARY KEY, owner BLOB NOT NULL, record BLOB NOT NULL, checksum BLOB NOT NULL);
    CREATE INDEX opens_by_owner ON opens (owner);
    CREATE TABLE locks (
        open INTEGER NOT NULL, start BLOB NOT NULL, length BLOB NOT NULL, exclusive INTEGER NOT NULL);
    CREATE INDEX locks_by_start ON locks (open, start);
    CREATE TABLE creations (guid BLOB PRIMARY KEY, time INTEGER NOT NULL);
    CREATE INDEX creations_by_time ON creations (time);
    CREATE TRIGGER closed AFTER DELETE ON opens BEGIN
        DELETE FROM locks WHERE open = old.id;
        DELETE FROM owners WHERE digest = old.owner
            AND NOT EXISTS (SELECT 1 FROM opens WHERE owner = old.owner);
    END;
    INSERT INTO server VALUES ('', NULL);
";

/// It finds damage, and keeps no secret.
type Checksum = [u8; 16];

fn checksum(owner: &Checksum, record: &[u8]) -> Checksum {
    Md5::new_with_prefix(owner)
        .chain_update(record)
        .finalize()
        .into()
}

/// Bytes that `proto`'s encoders append to.
#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Sink for Bytes {
    fn put(&mut self, bytes: &[u8]) -> proto::Result {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn written(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

pub fn malformed(_: proto::Status) -> anyhow::Error {
    anyhow!("a record is malformed")
}

/// One open as it was stored, and found whole.
pub struct StoredOpen {
    pub id: u64,
    /// Equal owners are one.
    pub owner: Rc<Owner>,
    pub record: Vec<u8>,
    /// The exclusive ones are first, since an open can stack only shared ones on its own.
    pub locks: Vec<Element>,
}

/// An open database.
pub struct Database {
    connection: Connection,
    directory: Directory,
}

pub fn is_full(error: &anyhow::Error) -> bool {
    code_of(error) == Some(ErrorCode::DiskFull)
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

/// Says what to do about `error`, unless that comes from the disk or the machine.
fn explain(directory: &Directory, error: anyhow::Error) -> anyhow::Error {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    let path = directory.path.display();
    match code_of(&error) {
        None | Some(DatabaseCorrupt | NotADatabase | Unknown) => anyhow!(
            "the records in {path} cannot be used: {error:#}; to serve the share without their \
             opens, empty that directory"
        ),
        _ => error.context(format!("cannot use the records in {path}")),
    }
}

fn run(connection: &Connection, sql: &str, values: impl rusqlite::Params) -> Result<()> {
    connection.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

fn has_opens(connection: &Connection) -> Result<bool> {
    let mut query = connection.prepare_cached("SELECT 1 FROM opens")?;
    Ok(query.exists([])?)
}

/// Makes the tables of a new database, and checks whose an old one is.
fn set_up(connection: &mut Connection, machine: &Sid) -> Result<()> {
    // The log keeps its space for the next time.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch(SETTINGS)?;
    let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let is_new = number("schema_version")? == 0;
    match (number("application_id")?, number("user_version")?) {
        (0, 0) if is_new => {}
        (APPLICATION_ID, VERSION) => {}
        (APPLICATION_ID, other) => {
            bail!("they have version {other}, and this rsmbctl knows {VERSION}")
        }
        _ => bail!("{NAME} is another program's database"),
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction()?;
    if is_new {
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    let stored: String =
        transaction.query_row("SELECT machine_sid FROM server", [], |it| it.get(0))?;
    if stored != machine.to_string() {
        ensure!(
            !has_opens(&transaction)?,
            "they are those of the server {stored}, and accounts.json makes this one {machine}"
        );
        run(
            &transaction,
            "UPDATE server SET machine_sid = ?",
            [machine.to_string()],
        )?;
    }
    Ok(transaction.commit()?)
}

fn put_open(connection: &Connection, owner: &Checksum, record: &Record) -> Result<()> {
    let (id, mut bytes) = (record.terms.id.get() as i64, Bytes::default());
    record.encode(&mut bytes).map_err(malformed)?;
    let sql = "INSERT INTO opens VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (id) DO UPDATE SET owner = ?2, record = ?3, checksum = ?4";
    run(
        connection,
        sql,
        params![id, owner, bytes.0, checksum(owner, &bytes.0)],
    )
}

/// `None` for an open whose record was removed by hand.
fn owner_of(connection: &Connection, id: u64) -> Result<Option<Checksum>> {
    let mut query = connection.prepare_cached("SELECT owner FROM opens WHERE id = ?")?;
    Ok(query.query_row([id as i64], |row| row.get(0)).optional()?)
}

fn put_locks(
    connection: &Connection,
    id: u64,
    offsets: RangeInclusive<u64>,
    locks: &[Element],
) -> Result<()> {
    let (first, last) = (offsets.start().to_be_bytes(), offsets.end().to_be_bytes());
    let sql = "DELETE FROM locks WHERE open = ? AND start BETWEEN ? AND ?";
    run(connection, sql, params![id as i64, first, last])?;
    locks.iter().try_for_each(|lock| {
        let (start, length) = (lock.offset().to_be_bytes(), lock.length().to_be_bytes());
        let values = params![id as i64, start, length, lock.is_exclusive()];
        run(connection, "INSERT INTO locks VALUES (?, ?, ?, ?)", values)
    })
}

fn remove_open(connection: &Connection, id: u64) -> Result<()> {
    run(connection, "DELETE FROM opens WHERE id = ?", [id as i64])
}

fn apply(connection: &Connection, changes: &[u8]) -> Result<()> {
    let mut owner = None;
    for change in Change::all(changes) {
        match change.map_err(malformed)? {
            Change::Owner(attributes) => {
                let text = serde_json::to_string(&Owner::read(Attributes(attributes))?)?;
                owner = Some((Checksum::from(Md5::digest(&text)), text));
            }
            Change::Opened(record) => {
                let (digest, text) = owner.as_ref().context("an open has no owner")?;
                let sql = "INSERT OR IGNORE INTO owners VALUES (?, ?)";
                run(connection, sql, params![digest, text])?;
                put_open(connection, digest, &record)?;
                let sql = "DELETE FROM creations WHERE guid = ?";
                run(connection, sql, [record.terms.create_guid])?;
            }
            Change::Changed(record) => {
                if let Some(digest) = owner_of(connection, record.terms.id.get())? {
                    put_open(connection, &digest, &record)?;
                }
            }
            Change::Locks { id, offsets, locks } => {
                if owner_of(connection, id)?.is_some() {
                    put_locks(connection, id, offsets, locks)?;
                }
            }
            Change::Closed(id) => remove_open(connection, id)?,
            Change::Creating(guid) => {
                let now = Utc::now().timestamp();
                let sql = "DELETE FROM creations WHERE time < ?";
                run(connection, sql, [now - CREATION_TIME])?;
                let sql = "INSERT OR REPLACE INTO creations VALUES (?, ?)";
                run(connection, sql, params![guid, now])?;
            }
        }
    }
    Ok(())
}

fn owners(connection: &Connection) -> Result<HashMap<Checksum, Rc<Owner>>> {
    let mut query = connection.prepare("SELECT owner FROM owners")?;
    let owners = query.query_and_then([], |row| {
        let text: String = row.get(0)?;
        Ok((
            Md5::digest(&text).into(),
            Rc::new(serde_json::from_str(&text)?),
        ))
    })?;
    owners.collect()
}

fn locks(connection: &Connection) -> Result<HashMap<i64, Vec<Element>>> {
    let sql = "SELECT open, start, length, exclusive FROM locks ORDER BY exclusive DESC, start";
    let (mut query, mut locks) = (connection.prepare(sql)?, HashMap::<_, Vec<_>>::new());
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let number = |index: usize| row.get(index).map(u64::from_be_bytes);
        let lock = Element::new(number(1)?, number(2)?, row.get(3)?);
        locks.entry(row.get(0)?).or_default().push(lock);
    }
    Ok(locks)
}

fn opens(connection: &Connection) -> Result<Vec<StoredOpen>> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "the database is damaged ({verdict})");
    let (owners, mut locks) = (owners(connection)?, locks(connection)?);
    // The low 48 bits of an id count the opens.
    let sql = "SELECT id, owner, record, checksum FROM opens ORDER BY id & 0xffffffffffff";
    let mut query = connection.prepare(sql)?;
    let opens = query.query_and_then([], |row| {
        let (id, digest, record): (i64, Checksum, Vec<u8>) =
            (row.get(0)?, row.get(1)?, row.get(2)?);
        let (locks, id) = (locks.remove(&id).unwrap_or_default(), id as u64);
        let is_whole = row.get::<_, Checksum>(3)? == checksum(&digest, &record)
            && Record::parse(&record).is_ok_and(|Record { terms, .. }| {
                terms.id.get() == id && terms.lock_count.get() as usize == locks.len()
            });
        let owner = owners.get(&digest).filter(|_| is_whole).cloned();
        Ok(StoredOpen {
            id,
            owner: owner.with_context(|| format!("the record of open {id} is damaged"))?,
            record,
            locks,
        })
    })?;
    opens.collect()
}

impl Database {
    pub fn exists(directory: &Directory) -> Result<bool> {
        directory.has(NAME)
    }

    /// Opens or makes the database of the server whose SID is `machine`.
    pub fn open(mut directory: Directory, machine: &Sid) -> Result<Self> {
        directory.provide(NAME)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let connect = || {
            let mut connection = Connection::open_with_flags(directory.path.join(NAME), flags)?;
            set_up(&mut connection, machine).map(|()| connection)
        };
        let connection = connect().map_err(|error| explain(&directory, error))?;
        directory.watch(NAME)?;
        directory.watch(LOG_NAME)?;
        directory.keep_room();
        Ok(Self {
            connection,
            directory,
        })
    }

    pub fn is_at(&self, share: &str) -> bool {
        self.directory.is_at(share)
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        read(&self.connection).map_err(|error| explain(&self.directory, error))
    }

    /// Returns when all that `write` has done is on the disk.
    fn write(&mut self, write: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let transaction = self.connection.transaction()?;
        write(&transaction)?;
        transaction.commit()?;
        self.directory.keep_room();
        Ok(())
    }

    /// The run of the module that has its opens.
    pub fn instance(&self) -> Result<Option<u64>> {
        self.read(|connection| {
            let get = |row: &rusqlite::Row| row.get::<_, Option<i64>>(0);
            let instance = connection.query_row("SELECT instance FROM server", [], get)?;
            Ok(instance.map(|it| it as u64))
        })
    }

    pub fn has_opens(&self) -> Result<bool> {
        self.read(has_opens)
    }

    /// All opens, the oldest first. It fails if any is damaged.
    pub fn opens(&self) -> Result<Vec<StoredOpen>> {
        self.read(opens)
    }

    /// The create GUIDs of the latest requests that were about to make a file, and got no open.
    pub fn creations(&self) -> Result<Vec<Guid>> {
        self.read(|connection| {
            let sql = "SELECT guid FROM creations ORDER BY time DESC LIMIT ?";
            let mut query = connection.prepare(sql)?;
            let guids = query.query_and_then([MAX_CREATIONS], |row| Ok(row.get(0)?))?;
            guids.collect()
        })
    }

    /// Notes that `instance` has all opens now, but for those that are `lost`.
    pub fn adopt(&mut self, instance: u64, lost: &[u64]) -> Result<()> {
        self.write(|connection| {
            lost.iter()
                .try_for_each(|&id| remove_open(connection, id))?;
            run(
                connection,
                "UPDATE server SET instance = ?",
                [instance as i64],
            )
        })
    }

    /// Applies a stream of changes from the module, wholly or not at all.
    pub fn apply(&mut self, changes: &[u8]) -> Result<()> {
        self.write(|connection| apply(connection, changes))
    }
}
