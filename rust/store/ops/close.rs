// SPDX-License-Identifier: GPL-2.0

//! Closing opens (MS-SMB2 3.3.4.17, MS-FSA 2.1.5.5).
//!
//! Requests in flight keep their reference, and the file stays open until the last is done.

use super::{audit::status_of, delete::Removed};
use crate::{
    audit::Operations,
    error::Result,
    retry::with_retries,
    services::Waiter,
    sharded::OpenId,
    state::{
        node::{Handle, Locked},
        notify,
        open::Open,
        replay,
        store::Store,
    },
};
use kapi::{
    task::{race, sleep, Spawner},
    vfs::Path,
};
use kernel::{
    sync::{atomic::Relaxed, Arc},
    time::Delta,
};
use proto::{
    file::{opens::Durability, CreateOptions},
    Status,
};

/// An entry that a close has removed. Dropping this breaks the leases of its directory.
pub struct Removal {
    store: Arc<Store>,
    removed: Removed,
}

impl Removal {
    pub(crate) fn directory(&self) -> &Path {
        &self.removed.directory
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        let Removed { directory, exempt } = &self.removed;
        self.store.directory_changed(directory, *exempt);
    }
}

/// The result of a close, which may have removed an entry.
type Closed = Result<Option<Removal>>;

impl Locked<'_> {
    /// Takes the open out of every table, and gives up all that it holds.
    pub(crate) fn unregister(&mut self, open: &Open) {
        if let Some(attachment) = self.handle(open).ok().and_then(|it| it.attachment.as_ref()) {
            attachment.table.remove(attachment.file_id);
        }
        let id = OpenId(open.id);
        self.store.opens.lock(&id).remove(&id);
        replay::forget(self.store, open);
        open.closed.set();
        open.mark();
        self.release_locks_of(open);
        if let Some(key) = self.opens.remove(open.key()).and_then(|lease| lease.key) {
            self.store.leases.lock(&key).remove(&key);
        }
        self.announce_lease_progress(open);
    }
}

/// Closes `open` if its handle meets `condition`, and logs what fails, since no client will hear of
/// it. Any error but `FILE_CLOSED` leaves the open closed all the same.
pub(crate) fn close_if(open: &Arc<Open>, condition: impl Fn(&Handle) -> bool) -> Result {
    if open.is_persistent() && open.store.backend.stopping.is_set() {
        // It stays until the others are closed, so that none of those deletes its file.
        let mut node = open.lock_node();
        node.opens.detach(open.key())?;
        node.announce_lease_progress(open);
        return Ok(());
    }
    flush_and_finish(open, condition)
        .and_then(|removal| open.stabilize_close(removal.as_ref()))
        .inspect_err(|&error| {
            if error.status() != Status::FILE_CLOSED {
                open.log_failure("store or delete, on closing it,", error);
            }
        })
}

/// The flush comes first, so that whoever opens the file next finds the data in its storage.
fn flush_and_finish(open: &Arc<Open>, condition: impl Fn(&Handle) -> bool) -> Closed {
    // FUSE may tell of a failure only once, so an open that stays must not be flushed.
    if !condition(open.lock_node().handle(open)?) {
        return Err(Status::FILE_CLOSED.into());
    }
    let flushed = open.flush_for_close();
    let deletes = open.options.contains(CreateOptions::DELETE_ON_CLOSE);
    let audit = open.begin_audit(Operations::CLOSE);
    let closed = finish(open, deletes, condition).and_then(|removal| flushed.map(|()| removal));
    let status = status_of(&closed);
    if let Some(audit) = audit.filter(|_| status != Status::FILE_CLOSED) {
        audit.finish(status);
    }
    closed
}

/// Closes an open whose CREATE fails after all, and so deletes nothing for it.
pub fn abandon(open: &Arc<Open>) {
    let _ = finish(open, false, |_| true);
}

fn finish(open: &Arc<Open>, deletes: bool, condition: impl FnOnce(&Handle) -> bool) -> Closed {
    let store = &open.store;
    let mut node = store.lock(&open.node);
    if !condition(node.handle(open)?) {
        return Err(Status::FILE_CLOSED.into());
    }
    let marked = deletes.then(|| node.set_delete_pending(open));
    if let Some(Err(error)) = marked {
        open.audit(Operations::DELETE, error.status());
    }
    let marked = match marked {
        Some(Err(error)) if error.status() != Status::DIRECTORY_NOT_EMPTY => Err(error),
        _ => Ok(()),
    };
    notify::closed(store, open);
    node.unregister(open);
    if deletes && open.is_delete_pending() {
        // Whoever wants to wait for the answers asks again.
        let _ = node.evict_from_link(open);
    }
    let removal = node.remove_abandoned(open);
    // An open that has made its file delete-pending may stay in memory for long.
    if node.deleters.is_empty() {
        let uses = node.opens.lease_uses();
        if let Some(lease) = node.kernel_lease.take_if_awaited(uses) {
            *open.last_kernel_lease.lock() = lease;
        }
    }
    drop(node);
    open.pace_close();
    if !matches!(removal, Ok(Some(_))) && open.is_dirty.load(Relaxed) {
        open.entry_changed();
    }
    let announced = |removed| Removal {
        store: store.clone(),
        removed,
    };
    marked.and(removal.map(|removed| removed.map(announced)))
}

/// Closes an open for which nobody awaits a result.
pub(crate) fn discard(open: &Arc<Open>) {
    open.abort_transfers();
    let _ = close_if(open, |_| true);
}

/// CLOSE. An error says that data was not stored or the file not deleted; the open is closed all
/// the same. If the file is delete-pending, it also waits until it is gone or others really hold it
/// open.
pub async fn close(waiter: &mut dyn Waiter, open: &Arc<Open>) -> Closed {
    let mut removal = flush_and_finish(open, |_| true)?;
    if !open.is_delete_pending() {
        return Ok(removal);
    }
    let attempt = || {
        let outcome = open.lock_node().await_removal(open);
        // Other clients must not keep a stale listing while this waits for a break.
        outcome.inspect_err(|_| removal = None)
    };
    match with_retries(waiter, attempt).await {
        // The open is closed and the deletion goes on, whether or not the client waits for it.
        Err(error) if error.status() == Status::CANCELLED => Ok(None),
        outcome => outcome.map(|()| removal),
    }
}

/// Closes what is left when no task runs any more. Persistent opens go on in their records, so
/// nothing is deleted for them.
pub fn shut_down(store: &Store) {
    store.for_each_open(discard);
    store.for_each_open(|open| {
        open.lock_node().deleters.clear();
        abandon(open);
    });
    let journals = core::mem::take(&mut *store.journals.lock());
    journals.iter().for_each(|journal| journal.clear());
}

/// Keeps an open whose session has ended. If it returns false, the caller closes it.
pub(crate) fn preserve(open: &Arc<Open>) -> bool {
    let (store, mut node) = (&open.store, open.lock_node());
    let Some(durability) = node.durability(open) else {
        return false;
    };
    let quota = &store.quotas.disconnected;
    if !durability.is_persistent && quota.take().is_err() {
        return false;
    }
    if store
        .spawner
        .spawn(scavenge(open.clone(), durability))
        .is_err()
    {
        quota.give_back((!durability.is_persistent).into());
        return false;
    }
    let _ = node.opens.detach(open.key());
    node.announce_lease_progress(open);
    true
}

/// Keeps the persistent open that `restore` brings back. Nothing may fail after that, since to close
/// the open would remove its record.
pub(crate) fn preserve_restored(restore: impl FnOnce() -> Result<Arc<Open>>) -> Result {
    let memory = Spawner::allocate()?;
    let open = restore()?;
    let mut node = open.lock_node();
    if let Some(durability) = node.durability(&open) {
        // This fails only after the stop, which waits for restores.
        let _ = (open.store.spawner).spawn_in(memory, scavenge(open.clone(), durability));
        let _ = node.opens.detach(open.key());
        node.announce_lease_progress(&open);
    }
    Ok(())
}

/// Closes `open` unless its client is back in time (MS-SMB2 3.3.6.2, 3.3.6.4).
async fn scavenge(open: Arc<Open>, durability: Durability) {
    let is_absent = |handle: &Handle| handle.is_absent_since(durability);
    let is_back = || (!open.lock_node().handle(&open).is_ok_and(is_absent)).then_some(());
    let ended = race(open.closed.wait(), open.reconnected.until(is_back));
    let limit = Delta::from_millis(durability.timeout_ms.into());
    let expired = async {
        let journal = open.node.journal.as_ref();
        if let Some(journal) = journal.filter(|_| durability.is_persistent) {
            journal.served().await;
        }
        sleep(limit).await;
    };
    race(expired, race(ended, open.store.backend.stopping.wait())).await;
    let allowance = open.tree.allowance.clone();
    let _place = allowance.enter().await;
    let _ = close_if(&open, is_absent);
    let quota = &open.store.quotas.disconnected;
    quota.give_back((!durability.is_persistent).into());
    // The last reference releases the file, which can block.
    drop(open);
}
