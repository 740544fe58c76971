// SPDX-License-Identifier: GPL-2.0

//! Hands the opens of an earlier server to the module, as far as their owners may still have them.

use super::{
    database::{malformed, Bytes, Database, StoredOpen},
    owner::Owner,
    Home,
};
use crate::{
    kernel::Kernel,
    netlink::{Attributes, Builder},
    policy::{Policy, UNANSWERED},
    status::Status,
    uapi::{command, lost_open, records},
};
use anyhow::{bail, Context, Result};
use proto::{
    file::persistent::{Change, Record, STREAM_MARK},
    smb2::Guid,
};
use std::{
    collections::{hash_map::Entry, HashMap},
    net::IpAddr,
    rc::Rc,
};

/// The most bytes in one attribute. A request ends with the open that reaches this.
const PART: usize = 60 << 10;
/// Further opens that are lost are only counted.
const MAX_LOGGED: usize = 100;

fn with_group(request: Builder, home: &Home) -> Builder {
    let group = Some(&home.group).filter(|it| !it.is_empty());
    request.each(group, |all, name| all.text(records::GROUP, name))
}

/// The start of a request about the records of `home`.
fn about(home: &Home) -> Builder {
    with_group(Builder::default().text(records::PATH, &home.path), home)
}

fn with_stream(request: Builder, stream: &Bytes) -> Builder {
    request.each(stream.0.chunks(PART), |all, part| {
        all.bytes(records::DATA, part)
    })
}

/// Has the module make the directory for the records of `home`, and tells it of `creations`.
/// Returns the number of its run.
pub fn prepare(kernel: &Kernel, home: &Home, creations: &[Guid]) -> Result<u64> {
    let mut stream = Bytes::default();
    for &guid in creations {
        Change::Creating(guid)
            .encode(&mut stream)
            .map_err(malformed)?;
    }
    let request = with_stream(about(home), &stream);
    let reply = kernel.0.request(command::RECORDS_PREPARE, &request);
    let reply = reply.context("cannot make an immutable directory for its records")?;
    Ok(Attributes(&reply).count(records::INSTANCE))
}

/// Lets the time begin for which the opens of `home` wait for their clients.
pub fn finish(kernel: &Kernel, home: &Home) -> Result<()> {
    let request = about(home).flag(records::SERVED, true);
    let reply = kernel.0.request(command::RECORDS_PREPARE, &request);
    reply.map(drop).context("the module cannot serve it")
}

/// The start of a request for the opens of `owner`, or None if a tree connect would be refused now.
fn terms(policy: &Policy, home: &Home, owner: &Owner) -> Result<Option<Builder>> {
    let view = policy.view(&owner.user, owner.address, &owner.share);
    let view = view.filter(|it| Home::of(&policy.config, it.share).as_ref() == Some(home));
    let grant = match view.map(|it| it.grant()) {
        Some(Err(UNANSWERED)) => bail!("winbind does not say who may have its persistent opens"),
        Some(Ok(grant)) if policy.still_accepts(&owner.user, &[owner.address]) => grant,
        _ => return Ok(None),
    };
    let request = grant.encode_into(records::SHARE, records::IDENTITY);
    let request = with_group(request, home).nest(records::OWNER, owner.user.encode());
    Ok(Some(match owner.address {
        IpAddr::V4(address) => request.bytes(records::PEER, &address.octets()),
        IpAddr::V6(address) => request.bytes(records::PEER, &address.octets()),
    }))
}

/// Restores `opens`, which have one owner, and adds those that cannot come back to `lost`.
fn send(
    kernel: &Kernel,
    terms: &Builder,
    opens: &[StoredOpen],
    lost: &mut HashMap<u64, Status>,
) -> Result<()> {
    let (mut stream, mut opens) = (Bytes::default(), opens.iter().peekable());
    while let Some(open) = opens.next() {
        let (id, offsets, locks) = (open.id, 0..=u64::MAX, open.locks.as_slice());
        let record = Record::parse(&open.record).map_err(malformed)?;
        for change in [Change::Opened(record), Change::Locks { id, offsets, locks }] {
            change.encode(&mut stream).map_err(malformed)?;
        }
        if stream.0.len() >= PART || opens.peek().is_none() {
            let request = with_stream(terms.clone(), &std::mem::take(&mut stream));
            let reply = kernel.0.request(command::RECORDS_RESTORE, &request);
            let reply = reply.context("the module cannot bring its persistent opens back")?;
            for one in Attributes(&reply).nests(records::LOST) {
                lost.insert(
                    one.count(lost_open::ID),
                    Status(one.count(lost_open::STATUS)),
                );
            }
        }
    }
    Ok(())
}

fn log_loss(open: &StoredOpen, status: Status) {
    let reason = match status {
        Status::ACCESS_DENIED => "the user has lost access to it".into(),
        Status::OBJECT_NAME_NOT_FOUND | Status::OBJECT_PATH_NOT_FOUND => "it is gone".into(),
        Status::FILE_DELETED => "it was replaced".into(),
        Status::SHARING_VIOLATION | Status::LOCK_NOT_GRANTED => "someone else has it".into(),
        Status(other) => format!("opening it fails with status {other:#x}"),
    };
    let name = Record::parse(&open.record).map_or(&[][..], |it| it.name);
    let name = String::from_utf8_lossy(name).replace(char::from(STREAM_MARK), ":");
    let Owner { share, user, .. } = &*open.owner;
    log!(
        "[{share}] {} has lost the open of {name:?}: {reason}",
        user.name
    );
}

/// Restores all opens of `home`, and returns those that cannot come back.
/// At the last try, those include the opens of files that give I/O errors.
pub fn all(
    kernel: &Kernel,
    policy: &Policy,
    home: &Home,
    database: &Database,
    is_last_try: bool,
) -> Result<Vec<u64>> {
    let opens = database.opens()?;
    let mut granted = HashMap::new();
    for open in &opens {
        if let Entry::Vacant(new) = granted.entry(Rc::as_ptr(&open.owner)) {
            let terms = terms(policy, home, &open.owner)?;
            new.insert(terms.map(|it| it.flag(records::LAST_TRY, is_last_try)));
        }
    }
    kernel.0.allow_long_requests()?;
    prepare(kernel, home, &database.creations()?)?;
    let mut lost = HashMap::new();
    for run in opens.chunk_by(|first, second| Rc::ptr_eq(&first.owner, &second.owner)) {
        match &granted[&Rc::as_ptr(&run[0].owner)] {
            Some(terms) => send(kernel, terms, run, &mut lost)?,
            None => lost.extend(run.iter().map(|open| (open.id, Status::ACCESS_DENIED))),
        }
    }
    let losses = opens.iter().filter_map(|it| Some((it, *lost.get(&it.id)?)));
    losses
        .take(MAX_LOGGED)
        .for_each(|(open, status)| log_loss(open, status));
    if !opens.is_empty() {
        let (back, all) = (opens.len() - lost.len(), opens.len());
        log!("{}: {back} of {all} persistent opens are back", home.path);
    }
    Ok(lost.into_keys().collect())
}
