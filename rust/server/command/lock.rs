// SPDX-License-Identifier: GPL-2.0

//! LOCK (MS-SMB2 3.3.5.14).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use proto::{
    file::lock::{Operation, Request},
    smb2::Dialect,
    Status,
};
use store::{ops::lock, Release};

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<Request>(Request::SIZE)?;
    let open = request.open(body.file_id)?;
    let operation = body.operation(request.message)?;
    let is_unlock = matches!(operation, Operation::Unlock(_));
    // The gate lets a LOCK of an expired session through so that it can give up what it holds.
    if !is_unlock && request.session.is_expired() {
        return Err(Status::NETWORK_SESSION_EXPIRED.into());
    }
    let sequence = match request.session.dialect {
        Dialect::SMB202 => 0,
        _ => body.sequence.get(),
    };
    let multichannel = request.connection.negotiated()?.is_multichannel();
    if is_unlock {
        request.leave_storage().await;
        open.drain(Release::Requested).await;
        request.enter_storage().await;
    }
    let outcome = lock::apply(request, &open, operation, sequence, multichannel).await;
    request.settle(&open).await;
    outcome.and_then(|()| reply.put_empty_body())
}
