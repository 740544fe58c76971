// SPDX-License-Identifier: GPL-2.0

//! CLOSE (MS-SMB2 3.3.5.10).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use proto::{
    file::close::{Request, Response},
    wire::Sink,
};
use store::{
    ops::{close, listing, metadata},
    Release,
};

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<Request>(Request::SIZE)?;
    let open = request.open(body.file_id)?;
    // No failure may come between refusing further transfers and closing.
    reply.reserve(size_of::<Response>())?;
    open.stop_transfers();
    request.leave_storage().await;
    open.drain(Release::Requested).await;
    request.enter_storage().await;
    // A file that cannot be described is closed all the same.
    let metadata = body
        .wants_summary()
        .then(|| metadata::query(&open).ok())
        .flatten();
    reply.put_value(&Response::new(metadata.map(|metadata| metadata.summary())))?;
    let removal = close::close(request, &open).await?;
    let stable = open.stabilize_close(removal.as_ref());
    let mut outcome = listing::check_complete(&open).and(stable);
    // A deletion that stays pending is in the records of the opens that it waits for.
    let is_recorded = open.is_persistent() || open.is_delete_pending();
    let unsaved = open.unsaved().filter(|_| is_recorded);
    // Freeing a deleted file can block, and breaks that began before would overtake the reply.
    request.finish_with_open();
    drop(open);
    if let Some(unsaved) = unsaved {
        outcome = outcome.and(request.await_records(unsaved, true).await);
    }
    drop(removal);
    outcome
}
