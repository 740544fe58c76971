// SPDX-License-Identifier: GPL-2.0

//! WRITE (MS-SMB2 3.3.5.13).

use crate::{
    counters::Counter,
    error::Result,
    exchange::{Phase, Reply, TreeRequest},
};
use kapi::{buffer::Buffer, task::boxed};
use proto::{
    access::Access,
    smb2::{
        data::{check_range, Source, WriteRequest, WriteResponse},
        negotiate::RdmaTransforms,
        placement::{Region, Transform},
    },
    uapi::rdma_step_value,
    wire::{to_u64, Sink},
    Status,
};
use store::{audit::Operations, Open, Transfer};

/// It takes its place in the file system itself, and only once it has its data.
pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<WriteRequest>(WriteRequest::SIZE)?;
    let (negotiated, on_rdma) = (
        request.connection.negotiated()?,
        request.connection.link.is_rdma(),
    );
    let source = body.source(request.message, negotiated.dialect)?;
    if let Source::Remote { region, .. } = &source {
        if !on_rdma {
            return Err(Status::INVALID_PARAMETER.into());
        }
        reply.invalidate = region.invalidate;
    } else {
        request.enter_storage_unless_cancelled().await?;
    }
    let (open, offset, len) = (
        request.open(body.file_id)?,
        body.offset.get(),
        source.data_len(),
    );
    if len > negotiated.max_write {
        return Err(Status::INVALID_PARAMETER.into());
    }
    request.check_charge(len)?;
    check_range(offset, len)?;
    let _transfer = Transfer::begin(&open, request.connection.id)?;

    let (data, counter) = match source {
        Source::Inline(data) if on_rdma => (Data::Inline(data), Counter::WriteRdmaInline),
        Source::Inline(data) => (Data::Inline(data), Counter::WriteTcp),
        Source::Remote {
            region, transform, ..
        } => {
            open.require_any(Access::WRITE_DATA | Access::APPEND_DATA)
                .map_err(|error| open.audit_failure(Operations::WRITE, error))?;
            let pulled = pull(request, region, len, transform).await?;
            (Data::Pulled(pulled), Counter::WriteRdmaPlaced)
        }
    };
    // MS-SMB2 refuses write-through on a buffered handle. Honouring it is what a client wants.
    let through = body.is_write_through();
    if open.writes_directly(offset, len, body.is_unbuffered(negotiated.dialect)) {
        let aligned = match data {
            Data::Pulled(data) if Open::is_aligned_for_writing(offset, &data) => data,
            data => Open::align_for_writing(request.connection.link.pool(), offset, data.bytes())?,
        };
        let count = boxed(|| open.write_directly(offset, aligned, through))?
            .await
            .map_err(|error| open.audit_failure(Operations::WRITE, error))?;
        request.count(Counter::WriteDirect, to_u64(count));
    } else {
        open.write(offset, data.bytes(), through)
            .await
            .map_err(|error| open.audit_failure(Operations::WRITE, error))?;
    }
    if request.tree.auditor.selects(Operations::WRITE) {
        open.audit_once(Operations::WRITE, Status::SUCCESS);
    }
    request.count(counter, to_u64(len));
    Ok(reply.put_value(&WriteResponse::new(len)?)?)
}

/// The data of a WRITE, from inside the request or fetched by RDMA Read.
enum Data<'a> {
    Inline(&'a [u8]),
    Pulled(Buffer),
}

impl Data<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(data) => data,
            Self::Pulled(data) => data,
        }
    }
}

/// Reads the data from the client's memory, and checks it before it can reach the file.
async fn pull(
    request: &mut TreeRequest<'_>,
    region: Region<'_>,
    len: usize,
    transform: Option<Transform<'_>>,
) -> Result<Buffer> {
    let negotiated = request.connection.negotiated()?.rdma_transforms;
    let possible = RdmaTransforms::ENCRYPTION.when(request.ciphers().is_some())
        | RdmaTransforms::SIGNING.when(request.signer().is_some());
    match transform {
        Some(transform) if !(negotiated & possible).contains(transform.kind) => {
            return Err(Status::INVALID_PARAMETER.into());
        }
        // The data would cross the network in the clear.
        None if request.ciphers().is_some() => return Err(Status::ACCESS_DENIED.into()),
        _ => {}
    }
    kapi::trace::rdma_transfer(request.connection.id, false, len, region.descriptors.len());
    request.expect_storage();
    request.begin(Phase::Network);
    let mut data = request
        .connection
        .link
        .pull(region.descriptors, len)
        .await?;
    request.session.rdma.reach(rdma_step_value::MOVED_DATA);
    if let Some(transform) = transform {
        request.begin(Phase::Crypto);
        let verdict = verify(request, &mut data, transform);
        verdict.inspect_err(|_| request.count(Counter::BadSignatures, 1))?;
    }
    request.begin(Phase::Storage);
    request.enter_storage_unless_cancelled().await?;
    Ok(data)
}

fn verify(request: &TreeRequest<'_>, data: &mut Buffer, transform: Transform<'_>) -> Result {
    let (all, nonce) = (0..data.len(), transform.nonce);
    if let Some(ciphers) = request.ciphers() {
        let tag = transform.signature.try_into().ok();
        let opened = tag.and_then(|tag| ciphers.incoming.open(nonce, data, 0..0, all, tag).ok());
        return opened.ok_or(Status::AUTH_TAG_MISMATCH.into());
    }
    let signer = request.signer().ok_or(Status::INVALID_PARAMETER)?;
    match signer.verify(data, all, nonce, transform.signature) {
        Ok(true) => Ok(()),
        _ => Err(Status::INVALID_SIGNATURE.into()),
    }
}
