// SPDX-License-Identifier: GPL-2.0

//! The server, its connections and its sessions as netlink attributes.

use crate::{
    bytes::Bytes, connections::Connections, counters::Counters, error::Result, instance::Instance,
    session::Sessions, share::ActiveShares,
};
use kernel::{
    prelude::GFP_KERNEL,
    sync::{atomic::Relaxed, Arc},
    time::{Instant, Monotonic},
};
use proto::{
    file::caching::OplockLevel,
    netlink::{self, PutAttribute},
    smb2::negotiate::RdmaTransforms,
    uapi::{self, counter},
};
use store::{ops::describe::holdings, Store};
use transport::put_endpoint;

/// The key of the object that was described, or `None` after the last.
type Described<K = u64> = Result<Option<K>>;

fn put_counters(sink: &mut Bytes, kind: u16, counters: &Counters) -> proto::Result {
    counters.iter().try_for_each(|(name, value)| {
        sink.nest(kind, |nest| {
            nest.text(counter::NAME, name.as_bytes())?;
            nest.uint(counter::VALUE, value)
        })
    })
}

fn seconds_since(start: Instant<Monotonic>) -> u64 {
    start.elapsed().as_millis().unsigned_abs() / 1000
}

pub(super) fn server(instance: Option<&Instance>) -> Result<Bytes> {
    use uapi::server::*;

    let mut sink = Bytes::new();
    sink.text(VERSION, netlink::VERSION.as_bytes())?;
    sink.flag(SMB_DIRECT_BUILT, cfg!(CONFIG_RSMBD_SMBDIRECT))?;
    sink.flag(RUNNING, instance.is_some())?;
    let Some(Instance {
        server, network, ..
    }) = instance
    else {
        return Ok(sink);
    };
    if let Some((_, pid)) = server.services.upcalls.helper() {
        sink.u32(HELPER_PID, pid)?;
    }
    for address in network.iter().flat_map(|it| it.tcp_listeners()) {
        put_endpoint(&mut sink, LISTENER, address, false)?;
    }
    for address in server.services.addresses.rdma_listeners()? {
        put_endpoint(&mut sink, LISTENER, address, true)?;
    }
    put_counters(&mut sink, COUNTER, &server.connections.totals())?;
    Ok(sink)
}

pub(super) fn connection(connections: &Connections, first_id: u64, sink: &mut Bytes) -> Described {
    use uapi::connection::*;

    let Some(connection) = connections.first_from(first_id) else {
        return Ok(None);
    };
    let rdma = connection.link.is_rdma();
    sink.uint(ID, connection.id)?;
    put_endpoint(sink, PEER, connection.peer, rdma)?;
    put_endpoint(sink, LOCAL, connection.local, rdma)?;
    if let Some(group) = &connection.group {
        sink.text(GROUP, &group.name)?;
    }
    if let Ok(negotiated) = connection.negotiated() {
        let uses = |transform| rdma && negotiated.rdma_transforms.contains(transform);
        sink.bytes(CLIENT_GUID, &negotiated.client_guid)?;
        sink.u16(DIALECT, negotiated.dialect.0)?;
        sink.u16(SIGNING_ALGORITHM, negotiated.signing.id())?;
        sink.u16(CIPHER, negotiated.cipher.map_or(0, |cipher| cipher.id()))?;
        sink.flag(RDMA_SIGNING, uses(RdmaTransforms::SIGNING))?;
        sink.flag(RDMA_ENCRYPTION, uses(RdmaTransforms::ENCRYPTION))?;
    }
    put_counters(sink, COUNTER, &connection.counters)?;
    Ok(Some(connection.id))
}

pub(super) fn session(sessions: &Sessions, first_id: u64, sink: &mut Bytes) -> Described {
    use uapi::session::*;

    let Some((session, identity)) = sessions.first_logged_on_from(first_id) else {
        return Ok(None);
    };
    sink.uint(ID, session.id)?;
    sink.nest(IDENTITY, |nest| crate::identity::encode(&identity, nest))?;
    sink.flag(SIGNED, session.signing_required())?;
    sink.flag(ENCRYPTED, session.is_encrypted())?;
    let age = seconds_since(session.started);
    let mut idle = age;
    for connection in session.connections()? {
        sink.uint(CONNECTION, connection.id)?;
        idle = idle.min(connection.idle_time().unsigned_abs());
    }
    sink.uint(AGE, age)?;
    sink.uint(IDLE, idle)?;
    sink.u32(RDMA_STEP, session.rdma.step())?;
    sink.flag(RDMA_OFFERED, session.rdma.was_offered())?;
    Ok(Some(session.id))
}

/// A key is the session's id, and the tree's in the low 32 bits.
pub(super) fn tree(sessions: &Sessions, first_key: u128, sink: &mut Bytes) -> Described<u128> {
    use uapi::tree::*;

    let mut from = u64::try_from(first_key >> u32::BITS)
        .ok()
        .zip(Some(first_key as u32));
    while let Some((first_session, first_tree)) = from {
        let Some((session, _)) = sessions.first_logged_on_from(first_session) else {
            break;
        };
        let first_tree = if session.id == first_session {
            first_tree
        } else {
            0
        };
        if let Some(connect) = session.first_tree_from(first_tree) {
            sink.u32(ID, connect.id)?;
            sink.uint(SESSION, session.id)?;
            sink.text(SHARE, &connect.usage.name)?;
            sink.uint(FINGERPRINT, connect.fingerprint.load(Relaxed))?;
            sink.uint(AGE, seconds_since(connect.started))?;
            let key = u128::from(session.id) << u32::BITS | u128::from(connect.id);
            return Ok(Some(key));
        }
        from = session.id.checked_add(1).zip(Some(0));
    }
    Ok(None)
}

pub(super) fn share(shares: &ActiveShares, first_id: u64, sink: &mut Bytes) -> Described {
    use uapi::usage::*;

    let Some((usage, trees)) = shares.first_from(first_id) else {
        return Ok(None);
    };
    sink.text(NAME, &usage.name)?;
    sink.u32(TREES, proto::wire::narrow(trees)?)?;
    put_counters(sink, COUNTER, &usage.counters)?;
    Ok(Some(usage.id))
}

pub(super) fn open(stores: &[Arc<Store>], first_id: u64, sink: &mut Bytes) -> Described {
    use uapi::open::*;
    let firsts = stores.iter().filter_map(|it| it.open_from(first_id));
    let Some(open) = firsts.min_by_key(|it| it.id) else {
        return Ok(None);
    };
    sink.uint(ID, open.id)?;
    sink.text(SHARE, &open.tree.share.name)?;
    // A file that was moved out of its share has no name there.
    let mut path = open.name().unwrap_or_default();
    if let Some(stream) = open.stream() {
        path.push(b':', GFP_KERNEL)?;
        path.extend_from_slice(stream.text().as_bytes(), GFP_KERNEL)?;
    }
    sink.text(PATH, &path)?;
    sink.u32(ACCESS, open.access.0)?;
    sink.flag(PERSISTENT, open.is_persistent())?;
    let Some(held) = holdings(&open) else {
        sink.flag(STALLED, true)?;
        return Ok(Some(open.id));
    };
    let level = held.lease.map_or(OplockLevel::NONE, |lease| lease.level());
    sink.u32(OPLOCK_LEVEL, level.0.into())?;
    if let Some(lease) = held.lease.filter(|_| level == OplockLevel::LEASE) {
        sink.u32(LEASE_STATE, lease.grant.state().0)?;
    }
    sink.u32(LOCKS, proto::wire::narrow(held.locks)?)?;
    held.share_access
        .map_or(Ok(()), |it| sink.u32(SHARE_ACCESS, it.0))?;
    sink.flag(DURABLE, held.is_durable)?;
    held.owner.map_or(Ok(()), |id| sink.uint(SESSION, id))?;
    Ok(Some(open.id))
}
