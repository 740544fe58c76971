// SPDX-License-Identifier: GPL-2.0

//! The requests with which the helper brings persistent opens back: `records-prepare` and
//! `records-restore`. Both run in its process, where a path means what the administrator meant.

use super::to_errno;
use crate::{audit::TreeAudit, bytes::Bytes, command::Services, identity, share::ShareGrant};
use core::net::IpAddr;
use kapi::{netlink::Request, task::Latch, vfs::Path};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use proto::{
    netlink::{Attributes, PutAttribute},
    uapi::{lost_open, records},
    Status,
};
use store::{
    ops::{create, persistent},
    Connect, Tree,
};

fn stream(attributes: Attributes<'_>) -> Result<KVVec<u8>> {
    let mut stream = KVVec::new();
    for part in attributes.all(records::DATA) {
        stream.extend_from_slice(part, GFP_KERNEL)?;
    }
    Ok(stream)
}

pub(super) fn prepare(services: &Services, request: &Request<'_>) -> Result {
    let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
    let (store, path) = (&services.store, attributes.c_str(records::PATH));
    let path = path.map_err(to_errno)?;
    persistent::provide_directory(store, &Path::directory(path)?)?;
    create::restore_creations(store, path.to_bytes(), &stream(attributes)?).map_err(to_errno)?;
    if attributes.has(records::SERVED) {
        create::finish_restoring(store, path.to_bytes()).map_err(to_errno)?;
    }
    let mut reply = Bytes::new();
    let encoded = reply.uint(records::INSTANCE, store.instance);
    encoded.map_err(to_errno)?;
    request.reply(&reply)
}

pub(super) fn restore(services: &Services, request: &Request<'_>) -> Result {
    let (store, mut reply) = (&services.store, Bytes::new());
    let mut restore = || -> crate::error::Result {
        let attributes = Attributes::parse(request.attributes())?;
        let grant = ShareGrant::parse(attributes.nested(records::SHARE)?)?;
        let user = identity::parse(attributes.nested(records::OWNER)?)?;
        let forced = attributes.optional(records::IDENTITY, Attributes::nested)?;
        let acting = forced.map_or_else(|| Ok(user.clone()), identity::parse)?;
        let peer = (attributes.array::<4>(records::PEER).map(IpAddr::from))
            .or_else(|_| attributes.array::<16>(records::PEER).map(IpAddr::from))?;
        let shares = &services.sessions.shares;
        let usage = shares.enter(&services.audit.counters, &grant)?;
        shares.leave(&usage);
        // No session and no tree connect has the id 0.
        let audit = TreeAudit::new(&services.audit, (0, peer), user.clone(), usage)?;
        audit.configure(grant.audit.clone());
        let share = grant.disk.ok_or(Status::INVALID_PARAMETER)?;
        let connect = Connect {
            id: 0,
            encrypted: false,
            ended: Arc::pin_init(Latch::new(), GFP_KERNEL)?,
            apple: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            auditor: audit.auditor,
        };
        let allowance = store.allowance_of(&share.root)?;
        let tree = Tree::new(connect, allowance, share, grant.maximal_access, acting)?;
        let (stream, is_last_try) = (stream(attributes)?, attributes.has(records::LAST_TRY));
        create::restore(store, &tree, &user, &stream, is_last_try, |id, status| {
            Ok(reply.nest(records::LOST, |nest| {
                nest.uint(lost_open::ID, id)?;
                nest.u32(lost_open::STATUS, status.0)
            })?)
        })
    };
    restore().map_err(|error| match error.status() {
        Status::UNEXPECTED_IO_ERROR | Status::IO_TIMEOUT => EIO,
        Status::SHARING_VIOLATION => EAGAIN,
        status => to_errno(status),
    })?;
    request.reply(&reply)
}
