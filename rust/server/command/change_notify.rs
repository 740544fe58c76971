// SPDX-License-Identifier: GPL-2.0

//! CHANGE_NOTIFY (MS-SMB2 3.3.5.19).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use proto::{
    access::Access,
    notify::{Filter, Request, Response, WATCH_TREE},
    wire::{narrow, to_usize, Sink},
    Status,
};
use store::{
    ops::changes::{self, Outcome, Settings},
    Open,
};

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<Request>(32)?;
    let open = request.open(body.file_id)?;
    let capacity = to_usize(body.output_buffer_length);
    request.check_payload(capacity)?;
    if !open.is_directory() {
        return Err(Status::INVALID_PARAMETER.into());
    }
    open.require(Access::LIST_DIRECTORY)?;
    let settings = Settings {
        owner: request.session.id,
        filter: Filter(body.completion_filter.get()),
        is_recursive: body.flags.get() & WATCH_TREE != 0,
        capacity,
    };
    let capacity = capacity.min(request.max_output());
    let watch = changes::watch(&open, settings).map_err(|error| match error.status() {
        status @ Status::INSUFFICIENT_RESOURCES => request.connection.over_limit(status),
        _ => error,
    });
    let turn = watch?.enqueue()?;
    loop {
        let outcome = match turn.poll() {
            Some(outcome) => outcome,
            // It would hold up the rest of its compound without end (MS-SMB2 3.3.5.2.7).
            None if !request.is_last() => turn.withdraw().ok_or(Status::INTERNAL_ERROR)?,
            None => match request.wait(turn.wait()).await {
                Ok(outcome @ Outcome::Ended(_)) => outcome,
                Ok(changes) => {
                    // Who may be told of a change depends on the files' permissions.
                    request.enter_storage().await;
                    changes
                }
                Err(cancelled) => turn.withdraw().ok_or(cancelled)?,
            },
        };
        if respond(&open, &outcome, capacity, reply)? {
            return Ok(());
        }
        turn.resume();
    }
}

/// Writes the reply, unless there is nothing that this client may be told.
fn respond(open: &Open, outcome: &Outcome, capacity: usize, reply: &mut Reply) -> Result<bool> {
    let start = reply.position();
    reply.put_value(&Response::default())?;
    let buffer = reply.position();
    let status = match outcome {
        Outcome::Ended(status) if status.is_error() => return Err((*status).into()),
        Outcome::Ended(status) => *status,
        Outcome::Changes(batch) => match changes::encode(open, batch, reply) {
            Ok(()) if reply.position() == buffer => {
                reply.truncate(start);
                return Ok(false);
            }
            Ok(()) if reply.position().saturating_sub(buffer) <= capacity => Status::SUCCESS,
            _ => Status::NOTIFY_ENUM_DIR,
        },
    };
    if status != Status::SUCCESS {
        reply.truncate(buffer);
        reply.set_status(status);
    }
    let len = reply.position().saturating_sub(buffer);
    let response = Response {
        structure_size: 9.into(),
        output_buffer_offset: narrow::<u16, _>(buffer)?.into(),
        output_buffer_length: narrow::<u32, _>(len)?.into(),
    };
    reply.patch(start, &response)?;
    // The structure's size counts one byte of the buffer.
    reply.put_zeros(usize::from(len == 0))?;
    Ok(true)
}
