// SPDX-License-Identifier: GPL-2.0

//! Change notification (MS-FSA 2.1.4.1, 2.1.5.11).
//!
//! fsnotify reports names and data, whoever changes them. It cannot tell one attribute from
//! another, so the server ignores the events for those that it sets itself, and reports them here.

use super::{
    open::Open,
    store::Store,
    watch::{
        batch::Change,
        queue::{Settings, Watch},
        CLOSED, IDLE, WATCHED,
    },
};
use crate::error::Result;
use kapi::{fsnotify::Link, vfs::Path};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};
use proto::{
    notify::{Action, Filter},
    Status,
};

/// The watch of a directory's open. Only the first request's settings count (MS-SMB2 3.3.1.3).
pub fn watch(open: &Open, settings: Settings) -> Result<&Watch> {
    let (watches, slot) = (&open.store.notify, &open.notify);
    if slot.watch.as_ref().is_none() {
        let mut registry = watches.registry.lock();
        let is_open = slot.stage.cmpxchg(IDLE, WATCHED, Full) != Err(CLOSED);
        if is_open && slot.watch.as_ref().is_none() {
            let watch = Watch::new(open.path.inode_key(), settings, watches.budget.clone());
            let watch = Arc::pin_init(watch, GFP_KERNEL)?;
            registry.add(&watches.table, &open.path, &watch)?;
            slot.watch.populate(watch);
        }
    }
    let watch = slot.watch.as_ref().ok_or(Status::FILE_CLOSED)?;
    if open.is_delete_pending() || open.path.is_unlinked() {
        watch.end(Status::DELETE_PENDING);
    }
    Ok(watch)
}

/// Call it when an open is closed, before its file is deleted.
pub(crate) fn closed(store: &Store, open: &Open) {
    let slot = &open.notify;
    if slot.was_renamed.load(Relaxed) && !open.is_directory() && !open.is_delete_pending() {
        modified(store, open, Filter::ATTRIBUTES);
    }
    if slot.stage.xchg(CLOSED, Full) == WATCHED {
        let mut registry = store.notify.registry.lock();
        if let Some(watch) = slot.watch.as_ref() {
            registry.remove(&store.notify.table, &open.path, watch);
            watch.end(Status::NOTIFY_CLEANUP);
        }
    }
}

/// A rename marks a file for archiving, which is reported when it is closed (MS-FSA 2.1.5.5).
pub(crate) fn renamed(open: &Open) {
    open.notify.was_renamed.store(true, Relaxed);
}

/// Fails the requests on a directory, so that their clients close it and it can go.
pub(crate) fn delete_pending(store: &Store, directory: &Path) {
    store.notify.table.end(directory.inode_key());
}

/// Reports that the server changed what `filter` names.
pub(crate) fn modified(store: &Store, open: &Open, filter: Filter) {
    let of_stream = Filter::STREAM_SIZE | Filter::STREAM_WRITE;
    report_stream(store, open, Action::MODIFIED_STREAM, filter & of_stream);
    report(
        store,
        open,
        Action::MODIFIED,
        filter.without(of_stream),
        &[],
    );
}

pub(crate) fn stream_added(store: &Store, open: &Open) {
    report_stream(store, open, Action::ADDED_STREAM, Filter::STREAM_NAME);
}

pub(crate) fn stream_removed(store: &Store, open: &Open) {
    report_stream(store, open, Action::REMOVED_STREAM, Filter::STREAM_NAME);
}

fn report_stream(store: &Store, open: &Open, action: Action, filter: Filter) {
    if let Some(stream) = open.stream() {
        report(store, open, action, filter, stream.text().as_bytes());
    }
}

fn report(store: &Store, open: &Open, action: Action, filter: Filter, stream: &[u8]) {
    let table = &store.notify.table;
    if !filter.is_empty() && !table.is_empty() {
        Link::with_path(&open.path, |link| {
            let change = Change {
                stream,
                ..Change::new(action, link.name)
            };
            table.report(link, filter, &[change]);
        });
    }
}

impl Open {
    /// Tells those who watch its directory.
    pub(crate) fn modified(&self, filter: Filter) {
        modified(&self.store, self, filter);
    }
}
