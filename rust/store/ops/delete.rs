// SPDX-License-Identifier: GPL-2.0

//! Delete-pending links and streams, which go with their last open (MS-FSA 2.1.5.5, 2.1.5.15.3).

use super::{
    audit::{status_of, Location},
    streams,
};
use crate::{
    audit::Operations,
    backend::{
        dos,
        place::unlink,
        recycle::{self, Kept},
        stream, unlisted,
    },
    error::{Error, Result},
    retry::{with_retries, Attempt, Backoff, Retry},
    services::Waiter,
    state::{
        node::{Locked, State},
        notify,
        open::Open,
        store::Store,
    },
    tree::Tree,
};
use kapi::{
    errno::ENOTEMPTY,
    task::{race, sleep},
    vfs::{File, Mode, Path},
};
use kernel::{
    prelude::*,
    sync::{atomic::Release, Arc},
};
use proto::{
    access::Access,
    file::opens::{Selection, DEFAULT_STREAM},
    fscc::Attributes,
    smb2::Guid,
    xattr::large::STORE_NAME,
    Status,
};

/// An entry that was removed.
pub(crate) struct Removed {
    pub(crate) directory: Path,
    /// The directory lease whose client knows of it.
    pub(crate) exempt: Option<Guid>,
}

/// Whether deleting what `deleter` refers to deletes what `other` refers to.
fn covers(deleter: &Open, other: &Open) -> bool {
    match deleter.stream_id() {
        DEFAULT_STREAM => deleter.entry().is_same_entry(other.entry()),
        stream => stream == other.stream_id(),
    }
}

/// The opens among which are all that `deleter` covers.
fn candidates(deleter: &Open) -> Selection {
    match deleter.stream_id() {
        DEFAULT_STREAM => Selection::ALL,
        stream => Selection::stream(stream),
    }
}

fn is_same_target(first: &Open, second: &Open) -> bool {
    covers(first, second) && covers(second, first)
}

pub(crate) fn require_empty(open: &Open) -> Result {
    let mut is_empty = true;
    open.privileged(|| {
        File::open(&open.path, Mode::Read)?.read_directory(|entry| {
            is_empty = matches!(entry.name, b"." | b".." | STORE_NAME)
                || open.tree.share.hides_sidecar(entry.name);
            is_empty
        })
    })?;
    if is_empty || unlisted::can_remove_all(&open.store.backend, &open.tree, &open.path)? {
        return Ok(());
    }
    Err(Status::DIRECTORY_NOT_EMPTY.into())
}

/// Removes an unlisted entry of the directory that `deleter` deletes.
fn take_along(deleter: &Open, entry: &Path) -> Result {
    let audit = deleter.begin_audit_of_removal(entry);
    let removed = unlink(&deleter.store.backend, &deleter.tree, entry)
        .map(drop)
        .map_err(Into::into);
    if let Some(audit) = audit {
        audit.finish(status_of(&removed));
    }
    removed
}

/// Removes the entry of `deleter`, with the streams and resource forks that go with it.
fn remove_entry(deleter: &Open) -> Attempt {
    let (store, tree, entry) = (&deleter.store, &deleter.tree, deleter.entry());
    let host = stream::Host {
        path: entry,
        ..deleter.host()
    };
    let (sidecar, keys) = (host.find_sidecar()?, host.keys_of_last_link());
    match unlink(&store.backend, tree, entry) {
        Err(ENOTEMPTY) => {
            require_empty(deleter)?;
            host.remove_hidden_entries()?;
            unlisted::remove_all(&store.backend, tree, entry, |it| take_along(deleter, it))?;
            unlink(&store.backend, tree, entry)?;
        }
        Ok(_) | Err(ENOENT) => {}
        Err(error) => return Err(error.into()),
    }
    host.release(&keys);
    match sidecar.map(|sidecar| unlink(&store.backend, tree, &sidecar)) {
        // Another attempt would not find the fork, since its file is gone.
        Some(Err(error)) if error != ENOENT => Err(Retry::Failed(error.into())),
        _ => Ok(()),
    }
}

/// Breaks the leases of a directory of the recycle bin, in a task that holds no file's lock.
fn bin_changed(store: &Arc<Store>, directory: &Path) {
    if store.node(directory).is_some() {
        let (own, directory) = (store.clone(), directory.clone());
        // Without it, clients only see the bin as it was for longer.
        let _ = store
            .spawner
            .spawn(async move { own.directory_changed(&directory, None) });
    }
}

/// Moves the entry to the recycle bin or removes it. Returns its directory, unless it was gone.
fn dispose(deleter: &Open) -> Attempt<Option<Path>> {
    let (tree, entry) = (&deleter.tree, deleter.entry());
    if entry.is_unlinked() {
        return Ok(None);
    }
    let directory = entry.parent()?;
    let audit = deleter.begin_audit(Operations::DELETE);
    let changed = |directory: &Path| bin_changed(&deleter.store, directory);
    let kept = tree
        .cred
        .apply(|| recycle::keep(&deleter.store.backend, tree, entry, &changed))?;
    if kept == Kept::OverNamesake {
        // The entry now has the path that the namesake had.
        if let Some(replaced) = deleter.begin_audit_of_removal(entry) {
            replaced.finish(Status::SUCCESS);
        }
    }
    let kept = kept != Kept::No;
    let outcome = if kept {
        Ok(())
    } else {
        tree.cred.apply(|| remove_entry(deleter))
    };
    // The file may be gone although its resource fork is not.
    if let Some(audit) = audit.filter(|_| outcome.is_ok() || entry.is_unlinked()) {
        let in_bin = || kept.then(|| Location::of(entry)).unwrap_or_default();
        audit.finish_with(Status::SUCCESS, in_bin);
    }
    outcome.map(|()| Some(directory))
}

/// The error of a deletion that is given up, which is recorded.
fn give_up(deleter: &Open, retry: Retry) -> Error {
    let error = retry.into_error();
    deleter.audit(Operations::DELETE, error.status());
    error
}

/// Finishes a deletion that has to wait for an NFS client or a local lease. The link stays
/// delete-pending meanwhile, so nobody opens a file that is about to go. `closer` is the id of the
/// open whose CLOSE waits for the result.
async fn remove_later(deleter: Arc<Open>, closer: u64) {
    let (store, mut backoff) = (&deleter.store, Backoff::default());
    loop {
        race(sleep(backoff.next_delay()), store.backend.stopping.wait()).await;
        let mut node = deleter.lock_node();
        let outcome = match dispose(&deleter) {
            Err(Retry::Recall) if !backoff.is_exhausted() && !store.backend.stopping.is_set() => {
                continue
            }
            outcome => outcome.map_err(|retry| give_up(&deleter, retry)),
        };
        node.deleters.retain(|other| other.id != deleter.id);
        node.failed_removal = outcome.as_ref().err().map(|&error| (closer, error));
        node.announce_progress();
        drop(node);
        match outcome {
            Ok(Some(directory)) => store.directory_changed(&directory, None),
            Ok(None) => {}
            Err(error) => deleter.log_failure("delete", error),
        }
        return;
    }
}

impl State {
    /// Whether the link `entry`, or the stream with this id, is delete-pending.
    pub(crate) fn is_delete_pending(&self, entry: &Path, stream: u64) -> bool {
        self.deleters
            .iter()
            .any(|deleter| match deleter.stream_id() {
                DEFAULT_STREAM => deleter.entry().is_same_entry(entry),
                own => own == stream,
            })
    }

    /// The opens that have made what `open` refers to delete-pending.
    pub(crate) fn deleters_of<'a>(&'a self, open: &'a Open) -> impl Iterator<Item = &'a Arc<Open>> {
        self.deleters.iter().filter(|deleter| covers(deleter, open))
    }

    fn publish_delete_pending(&self) {
        for open in self.opens_in(Selection::ALL) {
            let is_pending = self.is_delete_pending(open.entry(), open.stream_id());
            // A record also says who has asked, and for what.
            if open.delete_pending.xchg(is_pending, Release) || is_pending {
                open.mark();
            }
        }
    }
}

impl Locked<'_> {
    pub(crate) fn set_delete_pending(&mut self, open: &Arc<Open>) -> Result {
        let removes_directory = open.is_directory() && open.link.is_none();
        if removes_directory {
            require_empty(open)?;
        }
        if !self.deleters.iter().any(|deleter| {
            is_same_target(deleter, open) && (deleter.tree.is_posix || !open.tree.is_posix)
        }) {
            self.deleters.push(open.clone(), GFP_KERNEL)?;
            self.publish_delete_pending();
        }
        if removes_directory {
            notify::delete_pending(self.store, &open.path);
        }
        Ok(())
    }

    fn clear_delete_pending(&mut self, open: &Open) {
        self.deleters
            .retain(|deleter| !is_same_target(deleter, open));
        self.publish_delete_pending();
    }

    /// Asks other clients to close the handles that they only cache to what `open` refers to.
    pub(crate) fn evict_from_link(&mut self, open: &Open) -> Attempt {
        self.evict(candidates(open), open.lease_id, |other| {
            covers(open, &other.open)
        })
        .map(drop)
    }

    /// Asks for a retry until what `closed` made delete-pending is gone, or someone keeps it open.
    /// It fails if the postponed deletion did.
    pub(crate) fn await_removal(&mut self, closed: &Open) -> Attempt {
        if let Some((_, error)) = self.failed_removal.take_if(|(id, _)| *id == closed.id) {
            return Err(error.into());
        }
        self.evict_from_link(closed)?;
        match self.abandoned(closed) {
            Some(_) => Err(Retry::Break(self.progress_mark())),
            None => Ok(()),
        }
    }

    /// The delete-pending link or stream whose last open was `closed`. A POSIX unlink waits for no
    /// other open.
    fn abandoned(&self, closed: &Open) -> Option<Arc<Open>> {
        let is_open = |deleter: &Open| {
            if deleter.tree.is_posix {
                self.handle(deleter).is_ok()
            } else {
                self.opens_in(candidates(deleter))
                    .any(|open| covers(deleter, open))
            }
        };
        self.deleters
            .iter()
            .find(|deleter| covers(deleter, closed) && !is_open(deleter))
            .cloned()
    }

    /// Deletes the stream and the link that only `closed` kept.
    pub(crate) fn remove_abandoned(&mut self, closed: &Open) -> Result<Option<Removed>> {
        let (mut outcome, mut postponed) = (Ok(None), None);
        while let Some(deleter) = self.abandoned(closed) {
            self.deleters.retain(|other| other.id != deleter.id);
            self.publish_delete_pending();
            let exempt = closed
                .parent_key
                .filter(|_| closed.parent_key == deleter.parent_key);
            if let Some(name) = deleter.stream() {
                let removed = streams::remove(&deleter, &name);
                deleter.audit(Operations::DELETE, status_of(&removed));
                removed
                    .iter()
                    .for_each(|()| notify::stream_removed(self.store, &deleter));
                outcome = removed.and(outcome);
                continue;
            }
            match dispose(&deleter) {
                Ok(Some(directory)) => outcome = Ok(Some(Removed { directory, exempt })),
                Ok(None) => {}
                Err(Retry::Recall) => postponed = Some(deleter),
                Err(retry) => outcome = Err(give_up(&deleter, retry)),
            }
        }
        if let Some(deleter) = postponed {
            self.deleters.reserve(1, GFP_KERNEL)?;
            let task = remove_later(deleter.clone(), closed.id);
            closed.store.spawner.spawn(task)?;
            self.deleters.push(deleter, GFP_KERNEL)?;
        }
        outcome
    }
}

/// Fails for what can never be deleted. `entry` is `None` for a named stream.
pub(crate) fn require_deletable(
    tree: &Tree,
    entry: Option<&Path>,
    attributes: Attributes,
) -> Result {
    let is_fixed = entry.is_some_and(|entry| *entry == tree.share.root || entry.is_mount_root());
    if is_fixed || attributes.contains(Attributes::READONLY) {
        Err(Status::CANNOT_DELETE.into())
    } else {
        Ok(())
    }
}

/// Fails if `entry` cannot be deleted, because of its resource fork or for lack of a recycle bin.
/// Few programs look at the result of CLOSE. Call it once the user is known to have the right.
pub(crate) fn prepare(store: &Arc<Store>, tree: &Tree, entry: &Path) -> Result {
    if entry.is_unlinked() {
        return Ok(());
    }
    let host = stream::Host {
        backend: &store.backend,
        tree,
        path: entry,
    };
    if let Some(sidecar) = host.find_sidecar()? {
        tree.cred.apply(|| sidecar.permit_removal())?;
    }
    recycle::prepare(&store.backend, tree, entry, &|it| bin_changed(store, it))
}

/// Makes the link or the stream of `open` delete-pending, or takes that back.
pub async fn set_disposition(waiter: &mut dyn Waiter, open: &Arc<Open>, delete: bool) -> Result {
    open.require(Access::DELETE)?;
    if !delete {
        open.lock_node().clear_delete_pending(open);
        return Ok(());
    }
    let attributes = dos::binding_attributes(&open.tree, &open.path, &open.path.stat()?)?;
    let entry = (open.stream_id() == DEFAULT_STREAM).then(|| open.entry());
    // The attributes of a link's target do not protect the link.
    let is_link = entry.is_some() && open.link.is_some();
    require_deletable(&open.tree, entry, attributes.when(!is_link))?;
    entry.map_or(Ok(()), |entry| prepare(&open.store, &open.tree, entry))?;
    with_retries(waiter, || {
        let mut node = open.lock_node();
        node.handle(open)?;
        node.evict_from_link(open)?;
        Ok(node.set_delete_pending(open)?)
    })
    .await
}
