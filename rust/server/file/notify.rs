// SPDX-License-Identifier: GPL-2.0

//! Change notification (MS-FSA 2.1.4.1, 2.1.5.11).
//!
//! fsnotify reports names and data, whoever changes them. It cannot tell one attribute from
//! another, so the server ignores the events for those that it sets itself, and reports them here.
//!
//! Lock order: the registry, a shard of the table, a watch's state.

mod batch;
mod registry;
mod table;
mod visibility;
mod watch;

pub(crate) use visibility::encode;
pub(crate) use watch::{Outcome, Settings, Watch};

use super::{Files, Open};
use crate::error::Result;
use batch::{Budget, Change};
use kapi::{fsnotify::Link, vfs::Path};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex, SetOnce,
    },
};
use proto::{
    notify::{Action, Filter},
    Status,
};
use registry::Registry;
use table::Table;

/// All watched directories.
#[pin_data]
pub(crate) struct Watches {
    table: Arc<Table>,
    budget: Arc<Budget>,
    #[pin]
    registry: Mutex<Registry>,
}

impl Watches {
    pub(crate) fn new() -> impl PinInit<Self, kernel::error::Error> {
        try_pin_init!(Self {
            table: Arc::pin_init(Table::new(), GFP_KERNEL)?,
            budget: Arc::new(Budget::new(), GFP_KERNEL)?,
            registry <- new_mutex!(Registry::new()?),
        })
    }
}

const IDLE: u32 = 0;
const WATCHED: u32 = 1;
const CLOSED: u32 = 2;

/// An open's part in change notification.
pub(crate) struct Slot {
    /// Lets the close of an open that never watched take no lock.
    stage: Atomic<u32>,
    /// Set under the registry's lock.
    watch: SetOnce<Arc<Watch>>,
    was_renamed: Atomic<bool>,
}

impl Default for Slot {
    fn default() -> Self {
        Self {
            stage: Atomic::new(IDLE),
            watch: SetOnce::new(),
            was_renamed: Atomic::new(false),
        }
    }
}

/// The watch of a directory's open. Only the first request's settings count (MS-SMB2 3.3.1.3).
pub(crate) fn watch<'a>(files: &Files, open: &'a Open, settings: Settings) -> Result<&'a Watch> {
    let (watches, slot) = (&files.notify, &open.notify);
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
pub(crate) fn closed(files: &Files, open: &Open) {
    let slot = &open.notify;
    if slot.was_renamed.load(Relaxed) && !open.is_directory() && !open.is_delete_pending() {
        modified(files, open, Filter::ATTRIBUTES);
    }
    if slot.stage.xchg(CLOSED, Full) == WATCHED {
        let mut registry = files.notify.registry.lock();
        if let Some(watch) = slot.watch.as_ref() {
            registry.remove(&files.notify.table, &open.path, watch);
            watch.end(Status::NOTIFY_CLEANUP);
        }
    }
}

/// A rename marks a file for archiving, which is reported when it is closed (MS-FSA 2.1.5.5).
pub(crate) fn renamed(open: &Open) {
    open.notify.was_renamed.store(true, Relaxed);
}

/// Fails the requests on a directory, so that their clients close it and it can go.
pub(crate) fn delete_pending(files: &Files, directory: &Path) {
    files.notify.table.end(directory.inode_key());
}

/// Reports that the server changed what `filter` names.
pub(crate) fn modified(files: &Files, open: &Open, filter: Filter) {
    let of_stream = Filter::STREAM_SIZE | Filter::STREAM_WRITE;
    report_stream(files, open, Action::MODIFIED_STREAM, filter & of_stream);
    report(
        files,
        open,
        Action::MODIFIED,
        filter.without(of_stream),
        &[],
    );
}

pub(crate) fn stream_added(files: &Files, open: &Open) {
    report_stream(files, open, Action::ADDED_STREAM, Filter::STREAM_NAME);
}

pub(crate) fn stream_removed(files: &Files, open: &Open) {
    report_stream(files, open, Action::REMOVED_STREAM, Filter::STREAM_NAME);
}

fn report_stream(files: &Files, open: &Open, action: Action, filter: Filter) {
    if let Some(stream) = open.stream() {
        report(files, open, action, filter, stream.text().as_bytes());
    }
}

fn report(files: &Files, open: &Open, action: Action, filter: Filter, stream: &[u8]) {
    let table = &files.notify.table;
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
