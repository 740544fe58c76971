// SPDX-License-Identifier: GPL-2.0

//! CREATE (MS-SMB2 3.3.5.9).

use super::{audit, services::Services, snapshot};
use crate::{
    bytes::Bytes,
    error::Result,
    exchange::{Reply, TreeRequest},
    upcall::Upcalls,
};
use kapi::task::boxed;
use kernel::{prelude::GFP_KERNEL, sync::Arc};
use proto::{
    file::{
        context::{Contexts, DurableRequest, Writer},
        create::{Disposition, Request, Response},
    },
    fscc::{reparse::ReparsePoint, Metadata},
    names::path::{below_dfs_root, is_quota_index},
    smb2::{negotiate::Capabilities, HeaderFlags, HEADER_LEN},
    wire::Sink,
    Status,
};
use store::{
    ops::{
        caller::Caller,
        close,
        create::{self, Arguments, Opened, Outcome, Start},
        metadata,
    },
    share::{FruitOptions, ShareOptions},
    BreakDeferral, Open, Tree, Unsaved,
};

/// The longest reply, with all of its contexts. It is reserved first, since it must not fail for
/// lack of memory once a file is changed.
const LONGEST_REPLY: usize = 1024;

pub(super) async fn handle(
    services: &Services,
    request: &mut TreeRequest<'_>,
    reply: &mut Reply,
) -> Result {
    let body = request.body::<Request>(Request::SIZE)?;
    if !matches!(body.parameters(), Ok(it) if it.disposition == Disposition::Open) {
        reply.reserve(LONGEST_REPLY)?;
    }
    let contexts = body.contexts(request.message, request.session.dialect)?;
    let opened = match open(services, request, body, &contexts).await? {
        Outcome::Opened(opened) => opened,
        Outcome::Stopped { point, unparsed } => {
            return Err(reply.explain(Status::STOPPED_ON_SYMLINK, |reply| {
                ReparsePoint::parse(&point)?.put_symlink_error(
                    reply,
                    unparsed,
                    request.session.dialect,
                )
            }));
        }
    };
    respond(request, reply, &contexts, &opened).inspect_err(|_| close::abandon(&opened.open))?;
    if let Some(unsaved) = opened.open.unsaved() {
        await_records(request, &opened.open, unsaved, contexts.durability).await?;
    }
    request.set_file(opened.file_id);
    if opened.lease.is_some() {
        reply.hold(BreakDeferral(opened.open));
    }
    Ok(())
}

/// Waits for the records of the file of `open`, and takes back a new open that gets none.
async fn await_records(
    request: &mut TreeRequest<'_>,
    open: &Arc<Open>,
    unsaved: Unsaved,
    durability: Option<DurableRequest>,
) -> Result {
    let is_reconnect = matches!(durability, Some(DurableRequest::Reconnect { .. }));
    let outcome = request.await_records(unsaved, true).await;
    // A client that has lost its connection can replay the request.
    if !open.is_persistent() || is_reconnect || request.connection.closed.is_set() {
        return Ok(());
    }
    outcome.inspect_err(|_| close::abandon(open))
}

/// Whose the open is, if the client asks for a persistent one and can have it.
fn record_owner(request: &TreeRequest<'_>, contexts: &Contexts<'_>) -> Result<Option<Arc<Bytes>>> {
    let (share, connection) = (&request.tree.share, request.connection);
    let is_asked = matches!(contexts.durability, Some(DurableRequest::RequestV2 { .. }));
    if !(is_asked && contexts.is_persistent && share.records.is_some()) {
        return Ok(None);
    }
    let offered = connection.negotiated()?.capabilities;
    if !offered.contains(Capabilities::PERSISTENT_HANDLES) {
        return Ok(None);
    }
    let user = request.session.identity()?;
    let owner = Upcalls::about(&user, connection.peer.ip(), &share.name)?;
    Ok(Some(Arc::new(owner, GFP_KERNEL)?))
}

async fn open(
    services: &Services,
    request: &mut TreeRequest<'_>,
    body: &Request,
    contexts: &Contexts<'_>,
) -> Result<Outcome> {
    let (session, tree) = (request.session, request.tree);
    let (config, connection) = (services.config(), request.connection);
    if let Some(DurableRequest::Reconnect { id, .. }) = contexts.durability {
        boxed(|| store::ops::durable::await_lost_changes(request, &services.store, id))?.await?;
    }
    let caller = Caller {
        store: &services.store,
        tree,
        user: session.identity()?,
        opens: &session.opens,
        max_opens: config.max_open_files,
        meter: &connection.counters,
        channel_sequence: request.header.channel_sequence(),
        may_lease: config.leases,
        may_be_durable: config.durable_handles,
        record_owner: record_owner(request, contexts)?,
    };
    let is_dfs = request.header.flags().contains(HeaderFlags::DFS_OPERATIONS)
        && tree.share.options.contains(ShareOptions::DFS_ROOT);
    let name = body.name(request.message).map_err(Into::into);
    let arguments = Arguments {
        name: if is_dfs {
            name.map(below_dfs_root)
        } else {
            name
        },
        parameters: body.parameters().map_err(Into::into),
        oplock: body.oplock_level(),
        contexts,
        is_replay: request.header.is_replay(),
    };
    let outcome = open_as(&services.upcalls, request, &caller, &arguments).await;
    if tree.auditor.selects(audit::OF_CREATE) {
        audit::create(request, &arguments, &outcome);
    }
    outcome
}

async fn open_as(
    upcalls: &Upcalls,
    request: &mut TreeRequest<'_>,
    caller: &Caller<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome> {
    let new = match create::start(caller, arguments)? {
        Start::Resumed(opened) => return Ok(Outcome::Opened(opened)),
        Start::New(new) => new,
    };
    let view = view(upcalls, request, arguments).await?;
    new.open(caller, &view, arguments, request).await
}

/// The tree connect, or the view of it that the request's contexts or its name ask for.
async fn view(
    upcalls: &Upcalls,
    request: &TreeRequest<'_>,
    arguments: &Arguments<'_>,
) -> Result<Arc<Tree>> {
    let contexts = arguments.contexts;
    if contexts.posix.is_none() && arguments.name.is_ok_and(is_quota_index) {
        return request.tree.quota_index_view();
    }
    let mut tree = request.tree.clone();
    if contexts.posix.is_some() && request.connection.negotiated()?.posix {
        if !tree.share.options.contains(ShareOptions::POSIX_EXTENSIONS) {
            return Err(Status::NOT_SUPPORTED.into());
        }
        tree = tree.posix_view()?;
    }
    match contexts.timewarp {
        Some(time) => boxed(|| snapshot::view(upcalls, request, &tree, time))?.await,
        None => Ok(tree),
    }
}

fn respond(
    request: &TreeRequest<'_>,
    reply: &mut Reply,
    contexts: &Contexts<'_>,
    opened: &Opened,
) -> Result {
    let apple = contexts.apple.zip(request.tree.share.fruit.as_ref());
    let apple = apple.filter(|(_, fruit)| fruit.options.contains(FruitOptions::AAPL));
    if let Some((query, fruit)) = apple {
        request.tree.set_apple(fruit.offer(query.client));
    }
    let metadata = opened
        .metadata
        .map_or_else(|| metadata::query(&opened.open), Ok)?;
    let response = Response::new(
        opened.level,
        opened.action,
        metadata.summary(),
        opened.file_id,
    );
    reply.put_value(&response)?;
    let writer = &mut Writer::new(reply);
    put_contexts(request, writer, contexts, opened, &metadata)?;
    if let Some((query, fruit)) = apple {
        let server = proto::apple::Server {
            capabilities: fruit.offer(query.client),
            full_sync: fruit.options.contains(FruitOptions::TIME_MACHINE),
            model: core::str::from_utf8(&fruit.model).unwrap_or_default(),
        };
        writer.apple(query, &server)?;
    }
    let end = reply.position();
    Ok(reply.patch(HEADER_LEN, &response.ending_at(end)?)?)
}

fn put_contexts(
    request: &TreeRequest<'_>,
    writer: &mut Writer<'_, Reply>,
    contexts: &Contexts<'_>,
    opened: &Opened,
    metadata: &Metadata,
) -> Result {
    if let Some((lease, key)) = opened
        .lease
        .and_then(|lease| Some((lease, lease.lease_key()?)))
    {
        writer.lease(key, &lease.grant, lease.parent_key)?;
    }
    match (contexts.durability, opened.durable_timeout_ms) {
        (Some(DurableRequest::Request), Some(_)) => writer.durable()?,
        (Some(DurableRequest::RequestV2 { .. }), Some(timeout_ms)) => {
            writer.durable_v2(timeout_ms, opened.open.is_persistent())?
        }
        _ => {}
    }
    if let Some(known_at) = contexts.maximal_access {
        writer.maximal_access(
            if known_at.is_some_and(|time| time.0 == metadata.times.change.get()) {
                Err(Status::NONE_MAPPED)
            } else {
                create::maximal_access(request.tree, &opened.open).map_err(Into::into)
            },
        )?;
    }
    if opened.open.tree.is_posix {
        writer.posix(metadata)?;
    }
    if contexts.disk_id {
        writer.disk_id(metadata.id.short(), metadata.id.volume)?;
    }
    Ok(())
}
