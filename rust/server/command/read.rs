// SPDX-License-Identifier: GPL-2.0

//! READ (MS-SMB2 3.3.5.12).

use crate::{
    counters::Counter,
    error::Result,
    exchange::{Phase, Reply, TreeRequest},
};
use kapi::{
    buffer::{Buffer, Payload, Pool},
    task::boxed,
};
use kernel::sync::Arc;
use proto::{
    smb2::{
        data::{check_range, ReadRequest, ReadResponse},
        negotiate::RdmaTransforms,
        placement::{Region, Transform},
        HEADER_LEN,
    },
    uapi::rdma_step_value,
    wire::{to_u64, to_usize, Sink},
    Status,
};
use store::{audit::Operations, Open, Transfer};

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<ReadRequest>(ReadRequest::SIZE)?;
    let (negotiated, len) = (request.connection.negotiated()?, to_usize(body.length));
    let region = body.region(request.message, negotiated.dialect)?;
    if region.is_some() && !request.connection.link.is_rdma() {
        return Err(Status::INVALID_PARAMETER.into());
    }
    reply.invalidate = region.and_then(|region| region.invalidate);
    let open = request.open(body.file_id)?;
    if len > negotiated.max_read {
        return Err(Status::INVALID_PARAMETER.into());
    }
    request.check_charge(len)?;
    check_range(body.offset.get(), len)?;

    let transfer = Transfer::begin(&open, request.connection.id)?;

    // The client's limit on a message may be below what it asks for.
    let wanted = if region.is_some() || len <= request.max_output() {
        len
    } else {
        // Whole pages, so that an unbuffered reader can go on from there.
        request.max_output() & !0xfff
    };
    reply.put_value(&ReadResponse::default())?;
    let (offset, pool) = (body.offset.get(), request.connection.link.pool());
    let fetched = if open.reads_directly(offset, wanted, body.is_unbuffered(negotiated.dialect)) {
        boxed(|| open.read_directly(pool, offset, wanted))?
            .await
            .map_err(|error| open.audit_failure(Operations::READ, error))?
    } else {
        None
    };
    if let Some(data) = &fetched {
        request.count(Counter::ReadDirect, to_u64(data.len()));
    }
    reply.compress = body.wants_compression()
        && negotiated.compression.lz77
        && !request.connection.link.is_rdma();
    let source = Source {
        open: &open,
        pool,
        offset,
        len: wanted,
        fetched,
        transfer,
    };
    let mut placed = None;
    let (count, mut counter, response) = match region {
        Some(_) => prepare_placement(request, source, &mut placed, reply),
        None => inline(request, source, reply),
    }
    .map_err(|error| open.audit_failure(Operations::READ, error))?;
    if request.tree.auditor.selects(Operations::READ) {
        open.audit_once(Operations::READ, Status::SUCCESS);
    }
    let is_too_few = count < to_usize(body.minimum_count);
    if count == wanted && wanted < len {
        request.session.allow_short_read(request.connection)?;
        if is_too_few {
            // END_OF_FILE would be untrue.
            return Err(Status::INVALID_PARAMETER.into());
        }
    }
    if is_too_few || count == 0 && len != 0 {
        return Err(Status::END_OF_FILE.into());
    }
    if let (Some(region), Some(payload)) = (region, placed) {
        let (connection, descriptors) = (request.connection, region.descriptors);
        kapi::trace::rdma_transfer(connection.id, true, count, descriptors.len());
        if connection.link.try_push_copy(descriptors, &payload) {
            request.end_loan();
            counter = Counter::ReadRdmaCopied;
        } else {
            place(request, region, payload).await?;
        }
        request.session.rdma.reach(rdma_step_value::MOVED_DATA);
    }
    request.count(counter, to_u64(count));
    Ok(reply.patch(HEADER_LEN, &response)?)
}

/// The number of bytes, the path that they take, and the reply's body.
type Outcome = Result<(usize, Counter, ReadResponse)>;

/// The data that a request asks for.
struct Source<'a> {
    open: &'a Open,
    pool: &'a Arc<Pool>,
    offset: u64,
    len: usize,
    /// The data, if it was read by direct I/O.
    fetched: Option<Buffer>,
    transfer: Transfer,
}

impl Source<'_> {
    /// The data, which may still change, and whether it got here without a copy.
    #[inline]
    fn lend(self, request: &mut TreeRequest<'_>) -> Result<(Payload, bool)> {
        if self.fetched.is_none() {
            let data = self.open.read_shared(self.pool, self.offset, self.len)?;
            if matches!(data, Payload::Owned(_)) {
                return Ok((data, false));
            }
            if self.transfer.try_lend() {
                request.lend(self.transfer);
                return Ok((data, true));
            }
        }
        self.take()
            .map(|(data, shared)| (Payload::Owned(data), shared))
    }

    fn append_to(self, buffer: &mut Buffer) -> Result<usize> {
        match self.fetched {
            Some(data) => Ok(buffer.append(&data).map(|()| data.len())?),
            None => self.open.read_into(self.offset, self.len, buffer),
        }
    }

    /// Like [`Self::lend`], for data that no longer changes.
    fn take(self) -> Result<(Buffer, bool)> {
        let Some(data) = self.fetched else {
            let mut data = Buffer::with_capacity(self.pool, self.len)?;
            self.append_to(&mut data)?;
            return Ok((data, false));
        };
        Ok((data, true))
    }
}

/// Puts the data into the reply. Cached pages can change until they are sent, so a signature, a
/// cipher, compression and later requests of the compound all need a copy.
#[inline]
fn inline(request: &mut TreeRequest<'_>, source: Source<'_>, reply: &mut Reply) -> Outcome {
    let protected = request.signer().is_some() || request.ciphers().is_some();
    let (count, shared) = if protected || reply.compress || !request.is_last() {
        reply.reserve(source.len)?;
        (source.append_to(reply.buffer())?, false)
    } else {
        let (data, shared) = source.lend(request)?;
        (reply.data.insert(data).len(), shared)
    };
    let counter = if request.connection.link.is_rdma() {
        Counter::ReadRdmaInline
    } else if shared {
        Counter::ReadTcpZeroCopy
    } else {
        Counter::ReadTcpCopied
    };
    Ok((count, counter, ReadResponse::inline(count)?))
}

/// Sets `placed` to the data, as it is to arrive in the client's memory.
#[inline]
fn prepare_placement(
    request: &mut TreeRequest<'_>,
    source: Source<'_>,
    placed: &mut Option<Payload>,
    reply: &mut Reply,
) -> Outcome {
    let negotiated = request.connection.negotiated()?.rdma_transforms;
    let encrypted = request.ciphers().is_some();
    if encrypted && !negotiated.contains(RdmaTransforms::ENCRYPTION) {
        // The data would cross the network in the clear.
        return Err(Status::ACCESS_DENIED.into());
    }
    let protected =
        encrypted || request.signer().is_some() && negotiated.contains(RdmaTransforms::SIGNING);
    let start = reply.position();
    let (payload, shared) = if protected || !request.is_last() {
        let (mut data, shared) = source.take()?;
        if protected && !data.is_empty() {
            request.begin(Phase::Crypto);
            protect(request, &mut data, reply)?;
            request.begin(Phase::Storage);
        }
        (Payload::Owned(data), shared)
    } else {
        source.lend(request)?
    };
    let counter = if shared {
        Counter::ReadRdmaZeroCopy
    } else {
        Counter::ReadRdmaCopied
    };
    let count = placed.insert(payload).len();
    let transform_len = reply.position().saturating_sub(start);
    Ok((count, counter, ReadResponse::placed(count, transform_len)?))
}

/// Writes the data to the client's memory. Runs before the reply is made, so that a transfer that
/// cannot start fails its request alone.
async fn place(request: &mut TreeRequest<'_>, region: Region<'_>, payload: Payload) -> Result {
    request.finish_with_open();
    request.leave_storage().await;
    request.begin(Phase::Network);
    Ok(request
        .connection
        .link
        .push(region.descriptors, payload)
        .await?)
}

/// Encrypts or signs `data`, and appends the transform that says how.
fn protect(request: &TreeRequest<'_>, data: &mut Buffer, reply: &mut Reply) -> Result {
    let all = 0..data.len();
    let storage;
    let (kind, nonce, signature) = if let Some(ciphers) = request.ciphers() {
        storage = ciphers.new_nonce();
        let nonce = ciphers.used(&storage);
        (
            RdmaTransforms::ENCRYPTION,
            nonce,
            ciphers.outgoing.seal(nonce, data, 0..0, all)?,
        )
    } else {
        let (signer, len);
        signer = request.signer().ok_or(Status::INTERNAL_ERROR)?;
        (storage, len) = signer.new_nonce();
        let nonce = storage.get(..len).unwrap_or(&[]);
        (
            RdmaTransforms::SIGNING,
            nonce,
            signer.sign(data, all, nonce)?,
        )
    };
    let signature = &signature;
    Ok(Transform {
        kind,
        signature,
        nonce,
    }
    .encode(reply)?)
}
