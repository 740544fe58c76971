// SPDX-License-Identifier: GPL-2.0

//! CREATEs that ask for an open which exists: reconnects and replays.

use super::{reserve, Arguments, Name, Opened};
use crate::{
    backend::place::{locate, Place},
    error::Result,
    ops::caller::Caller,
    state::{node::Locked, open::Open, table::Reservation},
};
use kernel::sync::{atomic::Relaxed, Arc};
use proto::{
    file::{
        caching::OplockLevel,
        context::Contexts,
        create::Action,
        opens::{ClientKey, Lease},
        CreateOptions,
    },
    names,
    smb2::Guid,
    Status,
};

/// Whether the client names `lease`, or neither has one.
fn has_same_lease(caller: &Caller<'_>, contexts: &Contexts<'_>, lease: Option<&Lease>) -> bool {
    let client = caller.opens.client_guid;
    lease.and_then(|lease| lease.key)
        == contexts.lease.map(|it| ClientKey {
            key: it.key,
            client,
        })
}

fn names_open(caller: &Caller<'_>, arguments: &Arguments<'_>, open: &Open) -> Result<bool> {
    let name = Name::parse(&open.store, &open.tree, arguments.name?)?;
    let stream = open.stream();
    let streams =
        [name.stream.as_ref(), stream.as_deref()].map(|it| it.map_or("", |name| name.text()));
    let place = locate(&caller.store.backend, &open.tree, &name.path)?;
    Ok(
        matches!(place, Place::Found(found) if found.entry().is_same_entry(open.entry()))
            && names::equal(streams[0].as_bytes(), streams[1].as_bytes()),
    )
}

/// Gives a disconnected open back to its client, which knows its lease to be at `epoch`.
fn hand_back(
    node: &mut Locked<'_>,
    caller: &Caller<'_>,
    reservation: &mut Reservation<'_>,
    open: &Arc<Open>,
    epoch: Option<u16>,
) -> Result<Opened> {
    let (is_first, has_locks) = (
        node.opens.awaits_client(open.lease_id),
        !node.locks.is_empty(),
    );
    let kept_others_out = node.opens.keeps_others_out(node.handle(open)?, has_locks);
    let file_id = node.reattach(caller, reservation, open)?;
    if let Some(epoch) = epoch.filter(|_| is_first && kept_others_out) {
        let state = |node: &Locked<'_>| node.opens.lease(open.lease_id).map(|it| it.grant.state());
        let before = state(node);
        let resume = |lease: &mut Lease| lease.grant.resume(epoch, has_locks);
        node.opens.update_lease(open.lease_id, resume);
        if state(node) != before {
            node.mark_lease(open.lease_id);
        }
    }
    let mut opened = Opened::new(node, open.clone(), file_id, Action::Opened)?;
    if let Some(lease) = opened.lease.as_mut().filter(|_| is_first) {
        lease.grant = lease.grant.before_break();
    }
    Ok(opened)
}

/// MS-SMB2 3.3.5.9.7 and 3.3.5.9.12.
pub(super) fn reconnect(
    caller: &Caller<'_>,
    arguments: &Arguments<'_>,
    id: u64,
    create_guid: Option<Guid>,
) -> Result<Opened> {
    let store = caller.store;
    let has_guid = |open: &Arc<Open>| {
        create_guid.is_none_or(|guid| guid == open.origin.create_guid.unwrap_or_default())
    };
    let open = store
        .open_by_id(id)
        .filter(has_guid)
        .filter(|open| arguments.contexts.is_persistent || !open.is_persistent())
        .ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
    if !has_same_lease(
        caller,
        arguments.contexts,
        open.node.state.lock().opens.lease(open.lease_id),
    ) {
        return Err(Status::OBJECT_NAME_NOT_FOUND.into());
    }
    let is_leaving =
        open.is_delete_pending() || open.options.contains(CreateOptions::DELETE_ON_CLOSE);
    // The client of a persistent open may have missed the reply to a rename.
    if arguments.contexts.lease.is_some()
        && !is_leaving
        && !open.is_persistent()
        && !names_open(caller, arguments, &open).unwrap_or(false)
    {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut reservation = reserve(caller)?;
    let mut node = store.lock(&open.node);
    let epoch = arguments.contexts.lease.map(|it| it.epoch);
    let opened = hand_back(&mut node, caller, &mut reservation, &open, epoch)?;
    Ok(Opened {
        durable_timeout_ms: None,
        ..opened
    })
}

/// MS-SMB2 3.3.5.9. If the session was lost with the first reply, the replay reconnects.
pub(super) fn replay(
    caller: &Caller<'_>,
    arguments: &Arguments<'_>,
    open: Arc<Open>,
) -> Result<Opened> {
    let is_owner = open.origin.user.is_same_user(&caller.user);
    let mut node = caller.store.lock(&open.node);
    if !is_owner || !has_same_lease(caller, arguments.contexts, node.opens.lease(open.lease_id)) {
        return Err(Status::ACCESS_DENIED.into());
    }
    if open.is_persistent() && !arguments.contexts.is_persistent {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let was_used = open.is_persistent() && !open.is_replayable.load(Relaxed);
    let handle = node.handle(&open)?;
    let is_alike = arguments.parameters.is_ok_and(|it| {
        it.share == handle.record.sharing.allows
            && it.options | CreateOptions::WRITE_THROUGH == open.options
    });
    let mut opened = match handle.attachment.clone() {
        Some(_) if was_used => return Err(Status::FILE_NOT_AVAILABLE.into()),
        Some(attachment) if Arc::ptr_eq(&attachment.table, caller.opens) => {
            Opened::new(&node, open.clone(), attachment.file_id, Action::Opened)?
        }
        Some(_) => return Err(Status::DUPLICATE_OBJECTID.into()),
        None if was_used && !is_alike => return Err(Status::CONTEXT_MISMATCH.into()),
        None => {
            let opened = hand_back(&mut node, caller, &mut reserve(caller)?, &open, None)?;
            open.is_replayable.store(true, Relaxed);
            opened
        }
    };
    opened.action = open.origin.action;
    // Like Windows, answer with no more of an oplock than the replay asks for.
    if opened.level != OplockLevel::LEASE {
        opened.level = OplockLevel::of(opened.level.caching() & arguments.oplock.caching());
        opened.durable_timeout_ms = opened
            .durable_timeout_ms
            .filter(|_| opened.level == OplockLevel::BATCH || open.is_persistent());
    }
    Ok(opened)
}
