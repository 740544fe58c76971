// SPDX-License-Identifier: GPL-2.0

//! Sweeps, which remove the backing files to which no stream points.
//!
//! A sweep picks candidates among the files of one store, and walks the share for pointers to them.
//! A file is a candidate once the server has dropped a pointer to it. Local programs drop pointers
//! unseen, so once a day all old files are candidates too.

use super::{
    backing_dir,
    entries::Entries,
    large::{digest, keys_of, RELEASED},
};
use crate::backend::{
    context::Backend,
    directory::owner_of,
    sweep_queue::{is_search_due, Request, DAY},
};
use kapi::{
    cred::Cred,
    errno::{ECANCELED, ELOOP, ESTALE},
    system::wall_clock,
    task::{race, sleep, yield_now},
    vfs::{Kind, Path, Permission, Stat, PATH_MAX},
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    time::{Delta, Instant, Monotonic},
};
use proto::xattr::large::{Digest, STORE_NAME, SWEPT_XATTR};

/// The age at which a file may be an orphan. A restore may bring a store long before the files that
/// point to it.
const ORPHAN_AGE: i64 = 7 * DAY;
/// After a sweep, the server rests this many times as long.
const REST: i64 = 9;
const REST_STEP_MS: i64 = 2000;
/// The most candidates in one round of walks.
const MAX_CANDIDATES: usize = 1 << 17;
/// A file that is moved during a walk can be missed, so walks go on until two find the directories
/// unchanged. A busy tree may never hold still, and then this many must all miss a pointer.
const MAX_WALKS: usize = 4;
const MAX_DEPTH: usize = PATH_MAX / 2;

/// The backing files to which no pointer has been found so far.
type Candidates = RBTree<Digest, ()>;

/// A function that visits each open file without a name, with the credentials of one of its opens.
type UnlinkedFiles<'a> = &'a (dyn Fn(&mut dyn FnMut(&Path, &Cred) -> Result) -> Result + Sync);

/// Removes the files that `path` points to from the candidates.
fn keep_referenced(candidates: &mut Candidates, path: &Path, cred: &Cred) -> Result {
    let keys = match cred.apply(|| keys_of(path)) {
        Err(EACCES) => owner_of(&path.stat()?)?.apply(|| keys_of(path)),
        keys => keys,
    };
    for key in keys? {
        candidates.remove(&digest(key));
    }
    Ok(())
}

/// Whether a directory can have pointers to `store`. A snapshot has its own store.
fn may_have_pointers(directory: &Path, store: &Path, cred: &Cred) -> Result<bool> {
    if directory != store && store.is_beneath(directory) {
        return Ok(true);
    }
    if !directory.supports_user_xattrs() || directory.with_name(|name| name == STORE_NAME) {
        return Ok(false);
    }
    Ok(directory.stat()?.device == store.stat()?.device
        || cred.apply(|| directory.permit(Permission::Write)) != Err(EROFS))
}

fn is_roots_alone(stat: &Stat) -> bool {
    stat.uid == 0 && stat.mode & 0o077 == 0
}

/// One walk through a tree.
struct Walk {
    /// The directories that it is in.
    open: KVec<Entries>,
    store: Path,
    /// The sum of the change times of the directories that it has left.
    checksum: u64,
}

impl Walk {
    fn enter(&mut self, directory: &Path) -> Result {
        if self.open.len() == MAX_DEPTH {
            return Err(ELOOP);
        }
        match Entries::new(directory) {
            // No user can have files in what is root's alone, like lost+found, and NFS hides it.
            Err(EACCES) if is_roots_alone(&directory.stat()?) && !self.open.is_empty() => Ok(()),
            entries => Ok(self.open.push(entries?, GFP_KERNEL)?),
        }
    }

    fn step(&mut self, candidates: &mut Candidates) -> Result {
        let entries = self.open.last_mut().ok_or(EINVAL)?;
        let Some(entry) = entries.next()? else {
            let left = self.open.pop().ok_or(EINVAL)?;
            let (seconds, nanos) = left.directory().stat()?.changed;
            let time = (seconds.unsigned_abs() << 32) | u64::from(nanos);
            self.checksum = self.checksum.wrapping_add(time);
            return keep_referenced(candidates, left.directory(), &left.owner);
        };
        let visited = match entry.kind() {
            Kind::File => keep_referenced(candidates, &entry, &entries.owner),
            Kind::Directory if may_have_pointers(&entry, &self.store, &entries.owner)? => {
                self.enter(&entry)
            }
            _ => Ok(()),
        };
        match visited {
            Err(ENOENT | ESTALE) => Ok(()),
            visited => visited,
        }
    }
}

async fn pause(backend: &Backend) -> Result {
    yield_now().await;
    if backend.stopping.is_set() {
        return Err(ECANCELED);
    }
    Ok(())
}

/// Walks the tree once, and returns the walk's checksum.
async fn walk(backend: &Backend, request: &Request, candidates: &mut Candidates) -> Result<u64> {
    let Request { store, root, .. } = request;
    let top = if store.is_beneath(root) {
        root.clone()
    } else {
        store.parent()?
    };
    let mut walk = Walk {
        open: KVec::new(),
        store: store.clone(),
        checksum: 0,
    };
    walk.enter(&top)?;
    while !walk.open.is_empty() && !candidates.is_empty() {
        walk.step(candidates)?;
        pause(backend).await?;
    }
    Ok(walk.checksum)
}

/// Spares the streams of files that have lost their names but are still open.
fn keep_unlinked(unlinked: UnlinkedFiles<'_>, candidates: &mut Candidates) -> Result {
    unlinked(
        &mut |path, cred| match keep_referenced(candidates, path, cred) {
            Err(ENOENT | ESTALE) => Ok(()),
            outcome => outcome,
        },
    )
}

async fn remove_unused(
    backend: &Backend,
    unlinked: UnlinkedFiles<'_>,
    request: &Request,
    files: &Entries,
    mut candidates: Candidates,
) -> Result {
    let (store, mut previous) = (files.directory(), None);
    for _ in 0..MAX_WALKS {
        let checksum = Some(walk(backend, request, &mut candidates).await?);
        if core::mem::replace(&mut previous, checksum) == checksum {
            break;
        }
    }
    keep_unlinked(unlinked, &mut candidates)?;
    for digest in candidates.keys() {
        match files.owner.apply(|| store.child(&digest.file_name())) {
            Err(ENOENT) => {}
            file => backing_dir::unlink(&file?)?,
        }
        pause(backend).await?;
    }
    Ok(())
}

async fn sweep(backend: &Backend, unlinked: UnlinkedFiles<'_>, request: &Request) -> Result {
    let store = &request.store;
    let (now, searches) = (wall_clock().0, is_search_due(store));
    let mut files = Entries::new(store)?;
    let (mut candidates, mut count) = (Candidates::new(), 0usize);
    while let Some(file) = files.next()? {
        let stat = file.stat()?;
        let is_candidate = stat.mode & RELEASED != 0
            || (searches && now.saturating_sub(stat.changed.0) > ORPHAN_AGE);
        let digest = file.with_name(Digest::from_file_name);
        if let Some(digest) = digest.filter(|_| is_candidate && stat.kind == Kind::File) {
            candidates.try_create_and_insert(digest, (), GFP_KERNEL)?;
            count = count.saturating_add(1);
        }
        // NFS would only rename a file that is removed while it is held.
        drop(file);
        if count == MAX_CANDIDATES {
            count = 0;
            remove_unused(
                backend,
                unlinked,
                request,
                &files,
                core::mem::take(&mut candidates),
            )
            .await?;
        }
        pause(backend).await?;
    }
    if count != 0 {
        remove_unused(backend, unlinked, request, &files, candidates).await?;
    }
    if searches {
        let note_time = || store.set_xattr(SWEPT_XATTR, &now.to_le_bytes());
        files.owner.apply(note_time)?;
    }
    Ok(())
}

/// Sleeps, and meanwhile drops the requests of clients that have left, so that their shares can be
/// unmounted.
async fn rest(backend: &Backend, mut millis: i64) {
    while millis > 0 && !backend.stopping.is_set() {
        let step = millis.min(REST_STEP_MS);
        race(sleep(Delta::from_millis(step)), backend.stopping.wait()).await;
        millis = millis.saturating_sub(step);
        if millis > 0 {
            let mut requests = backend.sweeps.requests.lock();
            requests.retain(|request| !request.ended.is_set());
        }
    }
}

/// Runs the sweeps, one at a time, until the server stops.
pub(crate) async fn serve_sweeps(backend: &Backend, unlinked: UnlinkedFiles<'_>) {
    let sweeps = &backend.sweeps;
    while !backend.stopping.is_set() {
        let is_due = || (!sweeps.requests.lock().is_empty()).then_some(());
        race(sweeps.arrivals.until(is_due), backend.stopping.wait()).await;
        let start = Instant::<Monotonic>::now();
        if let Some(request) = sweeps.take() {
            match sweep(backend, unlinked, &request).await {
                Err(error) if error != ECANCELED && kapi::system::may_log() => {
                    pr_warn!("the space of deleted streams is not freed yet: {error:?}\n");
                }
                _ => {}
            }
        }
        rest(backend, start.elapsed().as_millis().saturating_mul(REST)).await;
    }
}
