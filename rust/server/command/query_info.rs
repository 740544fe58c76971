// SPDX-License-Identifier: GPL-2.0

//! QUERY_INFO (MS-SMB2 3.3.5.20).

use super::services::Services;
use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use kapi::task::{boxed, boxed_dyn};
use proto::{
    fscc::{
        self,
        command::{put_needed_size, EaFlags, InfoType, QueryInfo, Response},
        file::{All, Class, Id, StreamList},
        short_name::ShortName,
    },
    names,
    smb2::{Dialect, HEADER_LEN},
    wire::{field, put_counted, to_usize, Sink, U32, U64},
    Status,
};
use store::{
    ops::{acl, ea, metadata, quota, streams, volume},
    Open,
};

pub(super) async fn handle(
    services: &Services,
    request: &mut TreeRequest<'_>,
    reply: &mut Reply,
) -> Result {
    let query = request.body::<QueryInfo>(QueryInfo::STRUCTURE_SIZE)?;
    let open = request.open(query.file_id)?;
    request.check_payload(to_usize(query.output_length.max(query.input_length)))?;
    let limit = to_usize(query.output_length).min(request.max_output());

    let response = Response::begin(reply)?;
    match InfoType::parse(query.info_type)? {
        InfoType::File => put_file(request, &open, query, limit, reply)?,
        InfoType::FileSystem => {
            let class = fscc::volume::Class::parse(query.class)?;
            check_length(limit, class.minimum_length())?;
            let added = fscc::volume::Capabilities(services.config().fs_capabilities);
            volume::describe(&open, class, added)?.put(reply, class)?;
        }
        InfoType::Security => {
            let (start, information) = (reply.position(), query.additional_information.get());
            boxed(|| acl::query(&open, information, reply))?.await?;
            let needed = reply.position().saturating_sub(start);
            if needed > limit {
                reply.truncate(HEADER_LEN);
                reply.set_status(Status::BUFFER_TOO_SMALL);
                return Ok(put_needed_size(reply, needed, request.session.dialect)?);
            }
        }
        InfoType::Quota => {
            let input = field(request.message, query.input_offset, query.input_length)?;
            let wanted = fscc::quota::Query::parse(input)?;
            // Its type is erased so that it is not inlined, and takes no other request's stack.
            boxed_dyn(|| quota::query(&open, wanted, limit, reply))?.await?;
        }
    }
    finish(response, reply, limit)
}

/// Completes the reply to either query. Output beyond `limit` is cut off, and the client told so.
pub(super) fn finish(response: Response, reply: &mut Reply, limit: usize) -> Result {
    if let Some(end) = response.finish(reply, limit)? {
        reply.truncate(end);
        reply.set_status(Status::BUFFER_OVERFLOW);
    }
    Ok(())
}

fn check_length(limit: usize, minimum: usize) -> Result {
    if limit < minimum {
        Err(Status::INFO_LENGTH_MISMATCH.into())
    } else {
        Ok(())
    }
}

fn is_in_dialect(class: Class, dialect: Dialect) -> bool {
    match class {
        Class::Id => dialect.is_smb3(),
        Class::NormalizedName => matches!(dialect, Dialect::SMB300 | Dialect::SMB311),
        _ => true,
    }
}

/// MS-SMB2 3.3.5.20.1.
fn put_file(
    request: &TreeRequest<'_>,
    open: &Open,
    query: &QueryInfo,
    limit: usize,
    reply: &mut Reply,
) -> Result {
    let class = Class::parse(query.class)?;
    if !is_in_dialect(class, request.session.dialect) {
        return Err(Status::NOT_SUPPORTED.into());
    }
    open.require(class.required_access())?;
    check_length(limit, class.minimum_length())?;
    let metadata = || metadata::query(open);
    match class {
        Class::Basic => reply.put_value(&metadata()?.basic())?,
        Class::Standard => {
            reply
                .put_value(&metadata()?.standard(open.is_directory(), open.is_delete_pending()))?;
        }
        Class::Internal => reply.put_value(&U64::new(metadata()?.id.short()))?,
        Class::Ea => reply.put_value(&U32::new(ea::size_of_open(open)?))?,
        Class::Access => reply.put_value(&U32::new((open.access | open.withheld).0))?,
        Class::Position => reply.put_value(&U64::new(open.meta.position()))?,
        Class::Mode => reply.put_value(&U32::new(open.meta.mode().0))?,
        Class::Alignment => reply.put_value(&volume::device(open).buffer_alignment())?,
        Class::Compression => reply.put_value(&metadata()?.compression())?,
        Class::NetworkOpen => metadata()?.put_network_open(reply)?,
        Class::AttributeTag => reply.put_value(&metadata()?.attribute_tag())?,
        Class::Id => reply.put_value(&Id {
            volume_serial_number: volume::serial(open)?.into(),
            file_id: metadata()?.id.long(),
        })?,
        Class::Posix if open.tree.is_posix => metadata()?.put_posix(reply)?,
        Class::Posix => return Err(Status::INVALID_INFO_CLASS.into()),
        Class::All => put_all(open, reply)?,
        Class::AlternateName => put_counted(reply, |reply| put_short_name(open, reply))?,
        Class::NormalizedName => put_counted(reply, |reply| put_name(open, &open.name()?, reply))?,
        Class::Stream => put_streams(open, limit, reply)?,
        Class::FullEa => put_extended_attributes(request, open, query, limit, reply)?,
    }
    Ok(())
}

fn put_all(open: &Open, reply: &mut Reply) -> Result {
    let metadata = metadata::query(open)?;
    reply.put_value(&All {
        basic: metadata.basic(),
        standard: metadata.standard(open.is_directory(), open.is_delete_pending()),
        index_number: metadata.id.short().into(),
        ea_size: ea::size_of_open(open)?.into(),
        access_flags: (open.access | open.withheld).0.into(),
        current_byte_offset: open.meta.position().into(),
        mode: open.meta.mode().0.into(),
        alignment_requirement: volume::device(open).buffer_alignment(),
    })?;
    // Newer Windows leaves the name out, but Linux clients refuse a reply that ends before it.
    let path = match open.name() {
        Err(error) if error.status() == Status::INSUFFICIENT_RESOURCES => return Err(error),
        // A file that was removed, or moved out of the share, has none.
        name => name.unwrap_or_default(),
    };
    put_counted(reply, |reply| {
        reply.put_utf16("\\")?;
        put_name(open, &path, reply)
    })
}

/// Appends `path`, which leads from the share's root to `open`, and the name of its stream.
fn put_name(open: &Open, path: &[u8], reply: &mut Reply) -> Result {
    names::put_path(path, reply)?;
    if let Some(stream) = open.stream() {
        reply.put_utf16(":")?;
        reply.put_utf16(stream.text())?;
    }
    Ok(())
}

fn put_short_name(open: &Open, reply: &mut Reply) -> Result {
    if open.path == open.tree.share.root {
        return Err(Status::OBJECT_NAME_NOT_FOUND.into());
    }
    Ok(open.path.with_name(|name| match ShortName::of(name) {
        Some(short) => reply.put_value(short.text().0),
        None => names::put_wire(name, reply),
    })?)
}

fn put_streams(open: &Open, limit: usize, reply: &mut Reply) -> Result {
    let mut list = StreamList::new(reply, limit);
    let mut fits = true;
    streams::list(open, |name, size, allocation| {
        fits = list.push(reply, name, size, allocation)?;
        Ok(fits)
    })?;
    if !fits {
        reply.set_status(Status::BUFFER_OVERFLOW);
    }
    Ok(())
}

fn put_extended_attributes(
    request: &TreeRequest<'_>,
    open: &Open,
    query: &QueryInfo,
    limit: usize,
    reply: &mut Reply,
) -> Result {
    let query = ea::Query {
        names: field(request.message, query.input_offset, query.input_length)?,
        flags: EaFlags(query.flags.get()),
        index: to_usize(query.additional_information),
        limit,
    };
    if !ea::query(open, &query, reply)? {
        reply.set_status(Status::BUFFER_OVERFLOW);
    }
    Ok(())
}
