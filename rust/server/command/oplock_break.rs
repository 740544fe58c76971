// SPDX-License-Identifier: GPL-2.0

//! The acknowledgment of an oplock or lease break (MS-SMB2 3.3.5.22).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use kernel::sync::Arc;
use proto::{
    file::{
        breaks::{LeaseAcknowledgment, OplockBreak},
        caching::{Caching, OplockLevel},
    },
    wire::Sink,
};
use store::{Release, Store};

pub(super) async fn handle(
    store: &Arc<Store>,
    request: &mut TreeRequest<'_>,
    reply: &mut Reply,
) -> Result {
    // Without memory for the list, a dead channel only lasts longer.
    for channel in &request.session.connections().unwrap_or_default() {
        if channel.id != request.connection.id {
            channel.give_up_if_silent();
        }
    }
    if let Ok(body) = request.body::<LeaseAcknowledgment>(LeaseAcknowledgment::SIZE) {
        let (session, state) = (request.session, Caching(body.state.get()));
        store.drain_lease(session.client_guid, body.key).await?;
        let (user, client) = (session.identity()?, session.client_guid);
        if let Some(unsaved) = store.acknowledge_lease(&user, client, body.key, state)? {
            // A record that allows more than the client keeps does no harm.
            let _ = request.await_records(unsaved, true).await;
        }
        return Ok(reply.put_value(&LeaseAcknowledgment::new(body.key, state))?);
    }
    let body = request.body::<OplockBreak>(OplockBreak::SIZE)?;
    let open = request.open(body.file_id)?;
    open.drain(Release::Acknowledged).await;
    let state = open.acknowledge_oplock(OplockLevel(body.level))?;
    if let Some(unsaved) = open.unsaved() {
        let _ = request.await_records(unsaved, true).await;
    }
    Ok(reply.put_value(&OplockBreak::new(body.file_id, state))?)
}
