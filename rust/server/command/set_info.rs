// SPDX-License-Identifier: GPL-2.0

//! SET_INFO (MS-SMB2 3.3.5.21).

use super::audit;
use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use kapi::task::boxed;
use kernel::sync::Arc;
use proto::{
    fscc::{
        change::{Change, Mode, Target},
        command::{InfoType, SetInfo},
        volume,
    },
    wire::{field, Sink},
    Status,
};
use store::{
    audit::Operations,
    ops::{acl, audit::status_of, delete, ea, persistent, rename, size, times, valid_data},
    Open,
};

pub(super) async fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let set = request.body::<SetInfo>(SetInfo::STRUCTURE_SIZE)?;
    let open = request.open(set.file_id)?;
    let input = field(request.message, set.buffer_offset, set.buffer_length)?;
    request.check_payload(input.len())?;
    if input.is_empty() {
        return Err(Status::INVALID_PARAMETER.into());
    }
    match InfoType::parse(set.info_type)? {
        InfoType::File => {
            let change = Change::parse(set.class, input)?;
            let outcome = set_file(request, &open, change).await;
            audit::change(&open, &change, outcome);
            outcome?;
        }
        InfoType::FileSystem => return Err(volume::Class::refuse_change(set.class).into()),
        InfoType::Security => {
            let information = set.additional_information.get();
            let outcome = boxed(|| acl::set(request, &open, information, input))?.await;
            open.audit(Operations::SET_ACL, status_of(&outcome));
            outcome?;
            open.stabilize()?;
        }
        InfoType::Quota => return Err(Status::NOT_SUPPORTED.into()),
    }
    request.settle(&open).await;
    Ok(reply.put_value(&SetInfo::RESPONSE)?)
}

/// MS-SMB2 3.3.5.21.1.
async fn set_file(request: &mut TreeRequest<'_>, open: &Arc<Open>, change: Change<'_>) -> Result {
    if open.tree.is_snapshot && matches!(change, Change::Rename(_) | Change::Link(_)) {
        return Err(Status::NOT_SAME_DEVICE.into());
    }
    open.require(change.required_access())?;
    match change {
        Change::Basic(basic) => times::set_basic(open, &basic).map(|()| open.save_settings()),
        Change::Rename(to) => return boxed(|| rename(request, open, to))?.await,
        Change::Link(to) => boxed(|| rename::link(request, open, to.name, to.replace))?.await,
        Change::Disposition { delete } => {
            delete::set_disposition(request, open, delete).await?;
            // It is in the records of the file's persistent opens, whoever has asked.
            return match open.unsaved() {
                Some(unsaved) => request.await_records(unsaved, false).await,
                None => Ok(()),
            };
        }
        Change::Position(position) => {
            return open.meta.seek(position, &store::ops::volume::device(open))
        }
        Change::FullEa(list) => ea::set(open, list),
        Change::Mode(mode) => {
            let promised = Mode::WRITE_THROUGH.when(open.tree.share.records.is_some());
            return (open.meta.set_mode(mode | promised)).map(|()| open.save_settings());
        }
        Change::Allocation(allocation) => size::set_allocation(open, allocation).await,
        Change::EndOfFile(size) => size::set_end_of_file(open, size).await,
        Change::ValidDataLength(length) => valid_data::set_length(open, length).await,
    }?;
    open.stabilize()
}

async fn rename(request: &mut TreeRequest<'_>, open: &Arc<Open>, to: Target<'_>) -> Result {
    let turn = persistent::rename_turn(request, open).await?;
    let renamed = async {
        if turn.is_some() {
            rename::announce(open, to.name)?;
        }
        if let Some(unsaved) = open.unsaved().filter(|_| turn.is_some()) {
            request.await_records(unsaved, true).await?;
        }
        rename::rename(request, open, to.name, to.replace).await
    };
    let renamed = renamed.await;
    renamed.and(persistent::finish_rename(open, turn))
}
