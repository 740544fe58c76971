// SPDX-License-Identifier: GPL-2.0

//! CREATE (MS-SMB2 3.3.5.9).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
    file::{
        self,
        create::{self, Opened, Outcome},
        metadata, Announcement,
    },
    share::FruitOptions,
};
use proto::{
    file::{
        context::{Contexts, Durability, Writer},
        create::{Disposition, Request, Response},
    },
    fscc::{reparse::ReparsePoint, Metadata},
    smb2::HEADER_LEN,
    wire::Sink,
    Status,
};

/// With all of its contexts. Once a file is changed, the reply must not fail for lack of memory.
const LONGEST_REPLY: usize = 1024;

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<Request>(Request::SIZE)?;
    if !matches!(body.parameters(), Ok(it) if it.disposition == Disposition::Open) {
        reply.reserve(LONGEST_REPLY)?;
    }
    let contexts = body.contexts(request.message, request.session.dialect)?;
    let opened = match create::open(request, body, &contexts).await? {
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
    respond(request, reply, &contexts, &opened).inspect_err(|_| file::abandon(&opened.open))?;
    request.set_file(opened.file_id);
    if opened.holder.is_some() {
        reply.hold(Announcement(opened.open));
    }
    Ok(())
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
    if let Some((holder, key)) = opened
        .holder
        .and_then(|holder| Some((holder, holder.lease_key()?)))
    {
        writer.lease(key, &holder.grant, holder.parent_key)?;
    }
    match (contexts.durability, opened.durable_timeout_ms) {
        (Some(Durability::Request), Some(_)) => writer.durable()?,
        (Some(Durability::RequestV2 { .. }), Some(timeout_ms)) => writer.durable_v2(timeout_ms)?,
        _ => {}
    }
    if let Some(known_at) = contexts.maximal_access {
        writer.maximal_access(
            match known_at.is_some_and(|time| time.0 == metadata.times.change.get()) {
                true => Err(Status::NONE_MAPPED),
                false => create::maximal_access(request.tree, &opened.open).map_err(Into::into),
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
