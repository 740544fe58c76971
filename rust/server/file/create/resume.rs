// SPDX-License-Identifier: GPL-2.0

//! CREATEs that ask for an open which exists: reconnects and replays.

use super::{
    place::{locate, Place},
    requested_name, reserve, Name, Opened,
};
use crate::{
    error::Result,
    exchange::TreeRequest,
    file::{lease::Holder, sharded::ClientKey, Open},
};
use kernel::sync::Arc;
use proto::{
    file::{
        caching::OplockLevel,
        context::Contexts,
        create::{Action, Request},
        CreateOptions,
    },
    names,
    smb2::Guid,
    Status,
};

/// Whether the request has the lease of `holder`, or neither has one.
fn has_same_lease(
    request: &TreeRequest<'_>,
    contexts: &Contexts<'_>,
    holder: Option<&Holder>,
) -> bool {
    let client = request.session.client_guid;
    holder.and_then(|holder| holder.key)
        == contexts.lease.map(|lease| ClientKey {
            key: lease.key,
            client,
        })
}

fn names_open(request: &TreeRequest<'_>, body: &Request, open: &Open) -> Result<bool> {
    let name = Name::parse(&open.server, &open.tree, requested_name(request, body)?)?;
    let stream = open.stream();
    let streams =
        [name.stream.as_ref(), stream.as_deref()].map(|it| it.map_or("", |name| name.text()));
    let place = locate(request.server, &open.tree, &name.path)?;
    Ok(
        matches!(place, Place::Found(found) if found.entry().is_same_entry(open.entry()))
            && names::equal(streams[0].as_bytes(), streams[1].as_bytes()),
    )
}

/// MS-SMB2 3.3.5.9.7 and 3.3.5.9.12.
pub(super) fn reconnect(
    request: &TreeRequest<'_>,
    body: &Request,
    contexts: &Contexts<'_>,
    id: u64,
    create_guid: Option<Guid>,
) -> Result<Opened> {
    let files = &request.server.files;
    let has_guid = |open: &Arc<Open>| {
        create_guid.is_none_or(|guid| guid == open.origin.create_guid.unwrap_or_default())
    };
    let open = files
        .open_by_id(id)
        .filter(has_guid)
        .ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
    if !has_same_lease(
        request,
        contexts,
        open.node.state.lock().holder(open.holder),
    ) {
        return Err(Status::OBJECT_NAME_NOT_FOUND.into());
    }
    let is_leaving =
        open.is_delete_pending() || open.options.contains(CreateOptions::DELETE_ON_CLOSE);
    if contexts.lease.is_some() && !is_leaving && !names_open(request, body, &open).unwrap_or(false)
    {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let mut reservation = reserve(request)?;
    let mut node = files.lock(&open.node);
    let file_id = node.reattach(request, &mut reservation, &open)?;
    let opened = Opened::new(&mut node, open.clone(), file_id, Action::Opened)?;
    Ok(Opened {
        durable_timeout_ms: None,
        ..opened
    })
}

/// MS-SMB2 3.3.5.9. If the session was lost with the first reply, the replay reconnects.
pub(super) fn replay(
    request: &TreeRequest<'_>,
    body: &Request,
    contexts: &Contexts<'_>,
    open: Arc<Open>,
) -> Result<Opened> {
    let is_owner = open.origin.user.is_same_user(&*request.session.identity()?);
    let mut node = request.server.files.lock(&open.node);
    if !is_owner || !has_same_lease(request, contexts, node.holder(open.holder)) {
        return Err(Status::ACCESS_DENIED.into());
    }
    let file_id = match node.handle(&open)?.attachment.clone() {
        Some(attachment) if attachment.session.id == request.session.id => attachment.file_id,
        Some(_) => return Err(Status::DUPLICATE_OBJECTID.into()),
        None => node.reattach(request, &mut reserve(request)?, &open)?,
    };
    let mut opened = Opened::new(&mut node, open.clone(), file_id, open.origin.action)?;
    // Like Windows, answer with no more of an oplock than the replay asks for.
    if opened.level != OplockLevel::LEASE {
        opened.level = OplockLevel::of(opened.level.caching() & body.oplock_level().caching());
        opened.durable_timeout_ms = opened
            .durable_timeout_ms
            .filter(|_| opened.level == OplockLevel::BATCH);
    }
    Ok(opened)
}
