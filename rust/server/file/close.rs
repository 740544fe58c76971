// SPDX-License-Identifier: GPL-2.0

//! Closing opens (MS-SMB2 3.3.4.17, MS-FSA 2.1.5.5).
//!
//! Requests in flight keep their reference, and the file stays open until the last is done.

use super::{
    durable,
    node::{Handle, Locked},
    notify, replay,
    setback::persevere,
    sharded::OpenId,
    Open,
};
use crate::{
    error::Result,
    exchange::TreeRequest,
    session::{End, Session},
    Server,
};
use kernel::sync::{atomic::Relaxed, Arc};
use proto::{file::CreateOptions, Status};

impl Locked<'_> {
    /// Takes the open out of every table, and gives up all that it holds.
    pub(super) fn unregister(&mut self, open: &Open) {
        let position = self
            .handles
            .iter()
            .position(|handle| handle.open.id == open.id);
        let handle = position.and_then(|position| self.handles.remove(position).ok());
        if let Some(attachment) = handle.and_then(|handle| handle.attachment) {
            attachment.session.opens.remove(attachment.file_id);
        }
        let id = OpenId(open.id);
        self.files.opens.lock(&id).remove(&id);
        replay::forget(self.files, open);
        open.closed.set();
        self.release_locks_of(open);
        self.release_holder(open.holder);
        self.announce_progress();
    }
}

/// Closes `open` if its handle meets `condition`, and logs what fails, since no client will hear of
/// it. Any error but `FILE_CLOSED` leaves the open closed all the same.
pub(super) fn close_if(open: &Arc<Open>, condition: impl Fn(&Handle) -> bool) -> Result {
    flush_and_finish(open, condition).inspect_err(|&error| {
        if error.status() != Status::FILE_CLOSED {
            open.log_failure("store or delete, on closing it,", error);
        }
    })
}

/// The flush comes first, so that whoever opens the file next finds the data in its storage.
fn flush_and_finish(open: &Arc<Open>, condition: impl Fn(&Handle) -> bool) -> Result {
    // FUSE may tell of a failure only once, so an open that stays must not be flushed.
    if !condition(open.lock_node().handle(open)?) {
        return Err(Status::FILE_CLOSED.into());
    }
    let flushed = open.flush_for_close();
    let deletes = open.options.contains(CreateOptions::DELETE_ON_CLOSE);
    finish(open, deletes, condition).and(flushed)
}

/// Closes an open whose CREATE fails after all, and so deletes nothing for it.
pub(crate) fn abandon(open: &Arc<Open>) {
    let _ = finish(open, false, |_| true);
}

fn finish(open: &Arc<Open>, deletes: bool, condition: impl FnOnce(&Handle) -> bool) -> Result {
    let files = &open.server.files;
    let mut node = files.lock(&open.node);
    if !condition(node.handle(open)?) {
        return Err(Status::FILE_CLOSED.into());
    }
    let doomed = match deletes.then(|| node.doom(open)) {
        Some(Err(error)) if error.status() != Status::DIRECTORY_NOT_EMPTY => Err(error),
        _ => Ok(()),
    };
    notify::closed(files, open);
    node.unregister(open);
    if deletes && open.is_delete_pending() {
        // Whoever wants to wait for the answers asks again.
        let _ = node.evict_from_link(open);
    }
    let removal = node.remove_abandoned(open);
    drop(node);
    open.pace_close();
    match &removal {
        Ok(Some(removed)) => files.directory_changed(&removed.directory, removed.exempt),
        _ if open.is_dirty.load(Relaxed) => open.entry_changed(),
        _ => {}
    }
    doomed.and(removal).map(drop)
}

/// Closes an open for which nobody awaits a result.
pub(super) fn discard(open: &Arc<Open>) {
    open.abort_transfers();
    let _ = close_if(open, |_| true);
}

/// CLOSE. An error says that data was not stored or the file not deleted; the open is closed all
/// the same. If the file is delete-pending, it also waits until it is gone or others really hold
/// it open.
pub(crate) async fn close(request: &mut TreeRequest<'_>, open: &Arc<Open>) -> Result {
    flush_and_finish(open, |_| true)?;
    if !open.is_delete_pending() {
        return Ok(());
    }
    match persevere(request, || open.lock_node().await_removal(open)).await {
        // The open is closed and the deletion goes on, whether or not the client waits for it.
        Err(error) if error.status() == Status::CANCELLED => Ok(()),
        outcome => outcome,
    }
}

pub(crate) fn close_tree(session: &Session, tree: u32) {
    session.opens.drain(Some(tree), |open| discard(&open));
}

/// Durable and resilient opens outlive all but a session that the server ends (MS-SMB2 3.3.7.1).
pub(crate) fn close_session(server: &Arc<Server>, session: &Session, reason: End) {
    let may_survive = reason != End::Closed && !server.stopping.is_set();
    session.opens.drain(None, |open| {
        if !(may_survive && durable::preserve(&open)) {
            discard(&open);
        }
    });
}

/// Closes what is left when no task runs any more.
pub(crate) fn shut_down(server: &Arc<Server>) {
    server.files.for_each_open(discard);
}

/// Returns whether there was such an open.
pub(crate) fn close_by_id(server: &Arc<Server>, id: u64) -> bool {
    server
        .files
        .open_by_id(id)
        .map(|open| discard(&open))
        .is_some()
}
