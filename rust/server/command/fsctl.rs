// SPDX-License-Identifier: GPL-2.0

//! The IOCTL codes that act on a disk file (MS-SMB2 3.3.5.15, MS-FSA 2.1.5.10).

use super::{services::Services, snapshot};
use crate::{
    config::Config,
    error::Result,
    exchange::{Reply, TreeRequest},
};
use kapi::task::{boxed, Semaphore};
use kernel::sync::Arc;
use proto::{
    access::Access,
    apple,
    fscc::{
        control::{self, CopyRange, CopyResponse, Extent, ObjectIds, ResumeKey, ResumeKeyResponse},
        integrity,
        offload::{Read, Source, Write, WriteOutput},
        regions,
        volume::{object_id, Capabilities},
    },
    smb2::{ioctl::Ioctl, Dialect},
    wire::{narrow, view, Sink, U32},
    Status,
};
use store::{
    audit::Operations,
    ops::{
        audit::status_of, compression, copy, durable, metadata, offload, reparse, sparse,
        valid_data, volume,
    },
    Open,
};
use zerocopy::{Immutable, IntoBytes};

/// The part of the reply that a control fills.
struct Output<'a> {
    reply: &'a mut Reply,
    room: usize,
}

impl Output<'_> {
    fn require(&self, len: usize) -> Result {
        if len <= self.room {
            Ok(())
        } else {
            Err(Status::INVALID_PARAMETER.into())
        }
    }

    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> Result {
        self.require(size_of_val(value))?;
        self.room = self.room.saturating_sub(size_of_val(value));
        Ok(self.reply.put_value(value)?)
    }
}

/// Appends at most `max_output` bytes to `reply`.
pub(super) async fn handle(
    services: &Services,
    request: &TreeRequest<'_>,
    open: &Arc<Open>,
    code: u32,
    input: &[u8],
    max_output: usize,
    reply: &mut Reply,
) -> Result {
    let access = control::sufficient_access(code);
    if !access.is_empty() {
        open.require_any(access)?;
    }
    let output = &mut Output {
        reply,
        room: max_output,
    };
    match code {
        control::SRV_REQUEST_RESUME_KEY => output.put(&ResumeKeyResponse::new(open.file_id()?)),
        control::SRV_COPYCHUNK | control::SRV_COPYCHUNK_WRITE => {
            copy_chunks(request, open, code, input, output).await
        }
        control::DUPLICATE_EXTENTS_TO_FILE | control::DUPLICATE_EXTENTS_TO_FILE_EX => {
            duplicate_extents(services, request, open, code, input).await
        }
        control::GET_INTEGRITY_INFORMATION => {
            require_cloning(services, open)?;
            output.put(&integrity::Information::new(volume::cluster_size(open)?))
        }
        control::SET_INTEGRITY_INFORMATION | control::SET_INTEGRITY_INFORMATION_EX => {
            require_cloning(services, open)?;
            Ok(integrity::set(code, input)?)
        }
        control::OFFLOAD_READ => offload_read(open, input, output),
        control::OFFLOAD_WRITE => boxed(|| offload_write(open, input, output))?.await,
        control::SET_SPARSE => {
            sparse::set(open, input.first() != Some(&0)).and_then(|()| open.stabilize())
        }
        control::SET_ZERO_DATA => sparse::zero(open, control::parse_zero_data(input)?).await,
        control::QUERY_ALLOCATED_RANGES => query_allocated_ranges(open, input, output),
        control::QUERY_FILE_REGIONS => {
            let regions = regions::query(input, output.room, valid_data::length(open)?)?;
            regions.map_or(Ok(()), |regions| output.put(&regions))
        }
        control::FILE_LEVEL_TRIM => trim(open, input, output).await,
        control::GET_COMPRESSION => {
            output.put(&control::compression_format(compression::is_enabled(open)?))
        }
        control::SET_COMPRESSION => {
            compression::set(open, control::parse_compression(input)?)?;
            open.stabilize()
        }
        control::GET_OBJECT_ID | control::CREATE_OR_GET_OBJECT_ID => output.put(&object_ids(open)?),
        control::GET_REPARSE_POINT => get_reparse_point(open, output),
        control::SET_REPARSE_POINT => reparse::set(open, input).and_then(|()| open.stabilize()),
        control::DELETE_REPARSE_POINT => {
            reparse::delete(open, input).and_then(|()| open.stabilize())
        }
        control::SRV_ENUMERATE_SNAPSHOTS => {
            let tokens = boxed(|| snapshot::list(&services.upcalls, request))?.await?;
            Ok(control::put_snapshots(&tokens, output.room, output.reply)?)
        }
        control::LMR_REQUEST_RESILIENCY => {
            request_resiliency(&services.config(), request, open, input)
        }
        _ => Err(Status::INVALID_DEVICE_REQUEST.into()),
    }
}

/// The turns of which `ioctl` needs one, if it copies to `target` from another file system.
pub(super) fn copy_turns(
    request: &TreeRequest<'_>,
    target: &Open,
    ioctl: &Ioctl<'_>,
) -> Result<Option<Arc<Semaphore>>> {
    // The source is not kept during the wait, since releasing it can block in its file system.
    match source_of(request, target, ioctl) {
        Some(source) => Ok(request.tree.allowance.copy_turns(&source.tree.allowance)?),
        None => Ok(None),
    }
}

/// The open that a control copies from. What is wrong with a request is left to [`handle`].
fn source_of(request: &TreeRequest<'_>, target: &Open, ioctl: &Ioctl<'_>) -> Option<Arc<Open>> {
    match ioctl.code {
        control::SRV_COPYCHUNK | control::SRV_COPYCHUNK_WRITE => {
            let (key, _) = control::parse_copy(ioctl.input).ok()?;
            find_source(request, &key).ok()
        }
        control::DUPLICATE_EXTENTS_TO_FILE | control::DUPLICATE_EXTENTS_TO_FILE_EX => {
            let (source, _) = CopyRange::parse_duplicate(ioctl.code, ioctl.input).ok()?;
            request.session.opens.get(source, None).ok()
        }
        control::OFFLOAD_WRITE => {
            let write = Write::parse(ioctl.input, ioctl.max_output, &volume::device(target));
            match write.ok()?.source {
                Source::Token { id, .. } => offload::source_of(target, &id),
                Source::Zeros | Source::Foreign => None,
            }
        }
        _ => None,
    }
}

/// MS-SMB2 3.3.5.15.9.
fn request_resiliency(
    config: &Config,
    request: &TreeRequest<'_>,
    open: &Open,
    input: &[u8],
) -> Result {
    if request.session.dialect == Dialect::SMB202 {
        return Err(Status::INVALID_DEVICE_REQUEST.into());
    }
    if !config.durable_handles {
        return Err(Status::NOT_SUPPORTED.into());
    }
    let [timeout_ms, _reserved] = view::<[U32; 2]>(input)?.map(U32::get);
    durable::request_resiliency(open, timeout_ms)
}

/// The object id of a file, which is its file id. Every file has one from its creation.
fn object_ids(open: &Open) -> Result<ObjectIds> {
    let id = metadata::query(open)?.id.long();
    Ok(ObjectIds {
        object_id: id,
        birth_volume_id: object_id(volume::serial(open)?),
        birth_object_id: id,
        ..ObjectIds::default()
    })
}

fn get_reparse_point(open: &Open, output: &mut Output<'_>) -> Result {
    reparse::get(open, |point, bytes| {
        if output.room < point.header_length() {
            return Err(Status::BUFFER_TOO_SMALL.into());
        }
        if output.room < bytes.len() {
            output.reply.set_status(Status::BUFFER_OVERFLOW);
        }
        output.put(bytes.get(..output.room).unwrap_or(bytes))
    })
}

fn query_allocated_ranges(open: &Open, input: &[u8], output: &mut Output<'_>) -> Result {
    let is_hopeless = output.room < size_of::<Extent>();
    sparse::allocated_ranges(open, view::<Extent>(input)?.range()?, |range| {
        if is_hopeless {
            return Err(Status::BUFFER_TOO_SMALL.into());
        }
        if output.room < size_of::<Extent>() {
            output.reply.set_status(Status::BUFFER_OVERFLOW);
            return Ok(false);
        }
        output.put(&Extent::new(range)?).map(|()| true)
    })
}

async fn trim(open: &Open, input: &[u8], output: &mut Output<'_>) -> Result {
    let extents = control::parse_trim(input)?;
    if output.room != 0 {
        output.put(&U32::new(narrow(extents.len())?))?;
    }
    // A bad range must not leave those before it trimmed.
    extents
        .iter()
        .try_for_each(|extent| extent.range().map(drop))?;
    for extent in extents {
        sparse::trim(open, extent.range()?).await?;
        // A later range may fail.
        open.audit_once(Operations::WRITE, Status::SUCCESS);
    }
    Ok(())
}

fn find_source(request: &TreeRequest<'_>, key: &ResumeKey) -> Result<Arc<Open>> {
    let source = request.session.opens.get(key.open, None).ok();
    Ok(source
        .filter(|_| key.reserved == 0)
        .ok_or(Status::OBJECT_NAME_NOT_FOUND)?)
}

/// Copies chunks (MS-SMB2 3.3.5.15.6). Once the request is understood, even an error comes with a
/// response.
async fn copy_chunks(
    request: &TreeRequest<'_>,
    target: &Open,
    code: u32,
    input: &[u8],
    output: &mut Output<'_>,
) -> Result {
    let (key, chunks) = control::parse_copy(input)?;
    let source = find_source(request, &key)?;
    output.require(size_of::<CopyResponse>())?;
    let Some(chunks) = chunks else {
        output.reply.set_status(Status::INVALID_PARAMETER);
        return output.put(&CopyResponse::LIMITS);
    };
    source.require_any(Access::READ_DATA | Access::EXECUTE)?;
    target.require_any(Access::WRITE_DATA | Access::APPEND_DATA)?;
    target.require(Access::READ_DATA.when(code == control::SRV_COPYCHUNK))?;

    if chunks.is_empty() && target.tree.apple().contains(apple::Capabilities::COPYFILE) {
        let size = boxed(|| copy::whole(&source, target))?.await;
        target.audit_copy(&source, status_of(&size));
        return output.put(&CopyResponse::whole(size?));
    }
    let mut response = CopyResponse::default();
    let copy_all = async {
        for chunk in chunks {
            let range = chunk.copy_range(target.size()?)?;
            copy::chunk(request.connection.link.pool(), &source, target, &range).await?;
            target.audit_copy(&source, Status::SUCCESS);
            response.count(chunk);
        }
        Result::Ok(())
    };
    if let Err(error) = copy_all.await {
        target.audit_copy(&source, error.status());
        output.reply.set_status(error.status());
    }
    output.put(&response)
}

/// MS-FSA 2.1.5.10.20.
fn offload_read(open: &Arc<Open>, input: &[u8], output: &mut Output<'_>) -> Result {
    let read = Read::parse(input, output.room, &volume::device(open))?;
    offload::read(open, &read)?.map_or(Ok(()), |token| output.put(&token))
}

/// MS-FSA 2.1.5.10.21.
async fn offload_write(target: &Open, input: &[u8], output: &mut Output<'_>) -> Result {
    let Write { range, source } = Write::parse(input, output.room, &volume::device(target))?;
    let written = match source {
        _ if range.is_empty() => 0,
        Source::Zeros => {
            let written = offload::write_zeros(target, range).await?;
            target.audit_once(Operations::WRITE, Status::SUCCESS);
            written
        }
        Source::Token { id, offset } => {
            let source = offload::redeem(target, &id)?;
            let outcome = offload::write(target, range, &source, offset).await;
            target.audit_copy(&source.open, status_of(&outcome));
            outcome?
        }
        Source::Foreign => return Err(Status::INVALID_TOKEN.into()),
    };
    output.put(&WriteOutput::new(written))
}

/// Fails unless the volume of `open` offers block cloning.
fn require_cloning(services: &Services, open: &Open) -> Result {
    let added = Capabilities(services.config().fs_capabilities);
    if volume::capabilities(open, added).contains(Capabilities::BLOCK_REFCOUNTING) {
        Ok(())
    } else {
        Err(Status::INVALID_DEVICE_REQUEST.into())
    }
}

/// MS-SMB2 3.3.5.15.17.
async fn duplicate_extents(
    services: &Services,
    request: &TreeRequest<'_>,
    target: &Open,
    code: u32,
    input: &[u8],
) -> Result {
    let (source, range) = CopyRange::parse_duplicate(code, input)?;
    let source = request
        .session
        .opens
        .get(source, None)
        .or(Err(Status::INVALID_HANDLE))?;
    require_cloning(services, target)?;
    let outcome = copy::duplicate(&source, target, range).await;
    target.audit_copy(&source, status_of(&outcome));
    outcome
}
