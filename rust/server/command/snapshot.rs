// SPDX-License-Identifier: GPL-2.0

//! Previous versions: a share as it is in a snapshot, which the helper finds.

use crate::{
    error::Result,
    exchange::TreeRequest,
    upcall::{Answer, Upcalls},
};
use kernel::{prelude::*, sync::Arc};
use proto::{filetime::FileTime, Status};
use store::{share::ShareOptions, Tree};

async fn ask(
    upcalls: &Upcalls,
    request: &TreeRequest<'_>,
    seconds: Option<u64>,
) -> Result<Option<KBox<Answer>>> {
    let share = &request.tree.share;
    if !share.options.contains(ShareOptions::SNAPSHOTS) {
        return Ok(None);
    }
    let (user, peer) = (request.session.identity()?, request.connection.peer.ip());
    upcalls
        .snapshot(&user, peer, &share.name, seconds)
        .await
        .map(Some)
}

/// The @GMT tokens of the share's snapshots.
pub(super) async fn list(upcalls: &Upcalls, request: &TreeRequest<'_>) -> Result<KVec<u8>> {
    let answer = ask(upcalls, request, None).await?;
    Ok(answer
        .map(|mut answer| core::mem::take(&mut answer.data))
        .unwrap_or_default())
}

/// The tree as it was at `time`. Only opens hold the snapshot, so one that is not in use can be
/// unmounted or deleted.
pub(super) async fn view(
    upcalls: &Upcalls,
    request: &TreeRequest<'_>,
    tree: &Tree,
    time: FileTime,
) -> Result<Arc<Tree>> {
    let seconds = u64::try_from(time.to_unix().0).map_err(|_| Status::OBJECT_NAME_NOT_FOUND)?;
    let root = ask(upcalls, request, Some(seconds))
        .await?
        .and_then(|mut answer| answer.root.take());
    match root.ok_or(Status::OBJECT_NAME_NOT_FOUND)? {
        // The share was no directory at that time.
        Err(error) if error.status() == Status::NOT_A_DIRECTORY => {
            Err(Status::OBJECT_NAME_NOT_FOUND.into())
        }
        root => tree.snapshot_view(root?),
    }
}
