// SPDX-License-Identifier: GPL-2.0

//! CREATEs that ask for an open which exists: reconnects and replays.

use super::{reserve, Arguments, Name, Opened};
use crate::{
    backend::place::{locate, Place},
    error::Result,
    ops::caller::Caller,
    state::open::Open,
};
use kernel::sync::Arc;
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
    if arguments.contexts.lease.is_some()
        && !is_leaving
        && !names_open(caller, arguments, &open).unwrap_or(false)
    {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut reservation = reserve(caller)?;
    let mut node = store.lock(&open.node);
    let file_id = node.reattach(caller, &mut reservation, &open)?;
    let opened = Opened::new(&node, open.clone(), file_id, Action::Opened)?;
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
    let file_id = match node.handle(&open)?.attachment.clone() {
        Some(attachment) if Arc::ptr_eq(&attachment.table, caller.opens) => attachment.file_id,
        Some(_) => return Err(Status::DUPLICATE_OBJECTID.into()),
        None => node.reattach(caller, &mut reserve(caller)?, &open)?,
    };
    let mut opened = Opened::new(&node, open.clone(), file_id, open.origin.action)?;
    // Like Windows, answer with no more of an oplock than the replay asks for.
    if opened.level != OplockLevel::LEASE {
        opened.level = OplockLevel::of(opened.level.caching() & arguments.oplock.caching());
        opened.durable_timeout_ms = opened
            .durable_timeout_ms
            .filter(|_| opened.level == OplockLevel::BATCH);
    }
    Ok(opened)
}
