// SPDX-License-Identifier: GPL-2.0

//! Recording what is done to files, under their paths on this machine.

use crate::{
    audit::{Auditor, Event, Operations},
    bytes::Bytes,
    error::{Error, Result},
    state::open::Open,
    tree::Tree,
};
use kapi::vfs::{Path, PATH_MAX};
use kernel::sync::Arc;
use proto::{
    names::{self, path},
    wire::{Sink, Utf16},
    Status,
};

/// The path of a file and the name of its stream, in the form of an [`Event`].
#[derive(Default)]
pub struct Location(Bytes);

impl Location {
    /// It is empty without memory, which must not fail the operation.
    fn build(put: impl FnOnce(&mut Bytes) -> Result) -> Self {
        let mut bytes = Bytes::new();
        put(&mut bytes).map_or_else(|_| Self::default(), |()| Self(bytes))
    }

    pub(crate) fn of(path: &Path) -> Self {
        Self::build(|sink| put_absolute(path, sink))
    }

    /// What `operations` of `open` act on. Only a rename and a deletion stop at a symbolic link.
    pub fn of_open(open: &Open, operations: Operations) -> Self {
        let stream = open.stream();
        let of_entry =
            stream.is_none() && operations.intersects(Operations::RENAME | Operations::DELETE);
        Self::build(|sink| {
            put_absolute(if of_entry { open.entry() } else { &open.path }, sink)?;
            if let Some(stream) = stream {
                sink.put(&[0])?;
                sink.put(stream.text().as_bytes())?;
            }
            Ok(())
        })
    }

    /// What a client means by `name`, whether or not that exists.
    pub fn requested(tree: &Tree, name: Utf16<'_>, is_posix: bool) -> Self {
        Self::build(|sink| put_requested(&tree.share.root, name, is_posix, sink))
    }

    /// The same for the new name of `open`, which may be that of another stream of its file.
    pub fn destination(open: &Open, name: Utf16<'_>) -> Self {
        let (tree, is_stream) = (&open.tree, name.units().next() == Some(b':'.into()));
        let base = if is_stream && !tree.is_posix {
            &open.path
        } else {
            &tree.share.root
        };
        Self::build(|sink| put_requested(base, name, tree.is_posix, sink))
    }

    /// For an [`Event`].
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Appends the path of `path` to an empty `sink`. Renames can make one of any length, so of a long
/// one only the end is kept.
fn put_absolute(path: &Path, sink: &mut Bytes) -> Result {
    let mut entry = path.clone();
    // The names come last first, so each is reversed, and then all of them together.
    while let Some(parent) = entry.parent().ok().filter(|parent| *parent != entry) {
        if sink.len() > PATH_MAX {
            sink.put(b"...")?;
            break;
        }
        let start = sink.len();
        entry.with_name(|name| sink.put(name))?;
        sink.0.get_mut(start..).unwrap_or_default().reverse();
        sink.put(b"/")?;
        entry = parent;
    }
    if sink.is_empty() {
        sink.put(b"/")?;
    }
    sink.0.reverse();
    Ok(())
}

/// Appends the path that `name` leads to from `base`, or `name` as it was sent if it is malformed.
fn put_requested(base: &Path, name: Utf16<'_>, is_posix: bool, sink: &mut Bytes) -> Result {
    let mut below = Bytes::new();
    let parsed = if is_posix {
        path::parse_posix(name, &mut below)
    } else {
        path::parse(name, &mut below)
    };
    if parsed.is_err() {
        below.0.clear();
        names::put_disk(
            Utf16(name.0.get(..path::MAX_PATH).unwrap_or(name.0)),
            &mut below,
        )?;
        // A NUL would begin the name of a stream.
        below
            .0
            .iter_mut()
            .filter(|byte| **byte == 0)
            .for_each(|byte| *byte = b'?');
    }
    match below.len().checked_sub(PATH_MAX) {
        Some(excess @ 1..) => {
            sink.put(b"...")?;
            sink.put(below.get(excess..).unwrap_or_default())?;
        }
        _ => {
            put_absolute(base, sink)?;
            if !below.is_empty() && !sink.ends_with(b"/") {
                sink.put(b"/")?;
            }
            sink.put(&below)?;
        }
    }
    if let Some(stream) = parsed.ok().and_then(|it| it.stream) {
        sink.put(&[0])?;
        names::put_disk(stream, sink)?;
    }
    Ok(())
}

/// The status with which `outcome` is recorded.
pub fn status_of<T>(outcome: &Result<T>) -> Status {
    outcome
        .as_ref()
        .map_or_else(|error| error.status(), |_| Status::SUCCESS)
}

/// A record whose path was taken before its operation, which may change or remove that.
pub struct Pending {
    auditor: Arc<Auditor>,
    operations: Operations,
    open: u64,
    path: Location,
}

impl Pending {
    /// Makes the record, if it is selected with this result.
    pub fn finish(self, status: Status) {
        self.finish_with(status, Location::default);
    }

    /// The same for an operation with a second path.
    pub fn finish_with(self, status: Status, other_path: impl FnOnce() -> Location) {
        if self.auditor.with_status(status).intersects(self.operations) {
            self.auditor.record(Event {
                open: Some(self.open),
                path: self.path.bytes(),
                other_path: other_path().bytes(),
                ..Event::new(self.operations, status)
            });
        }
    }
}

impl Open {
    /// The auditor of the tree connect that has it, or had it last, if that is `wanted`.
    fn auditor(&self, wanted: impl FnOnce(&Auditor) -> bool) -> Option<Arc<Auditor>> {
        let reconnected_to = self.audit.reconnected_to.lock();
        let auditor = reconnected_to.as_ref().unwrap_or(&self.tree.auditor);
        wanted(auditor).then(|| auditor.clone())
    }

    fn pending(&self, auditor: Arc<Auditor>, operations: Operations, path: Location) -> Pending {
        Pending {
            auditor,
            operations,
            open: self.id,
            path,
        }
    }

    /// Begins a record for each of `operations`, unless none is selected.
    pub fn begin_audit(&self, operations: Operations) -> Option<Pending> {
        let auditor = self.auditor(|it| it.selects(operations))?;
        Some(self.pending(auditor, operations, Location::of_open(self, operations)))
    }

    /// Begins the record of the deletion of another entry, which it replaces or takes along.
    pub(crate) fn begin_audit_of_removal(&self, entry: &Path) -> Option<Pending> {
        let auditor = self.auditor(|it| it.selects(Operations::DELETE))?;
        Some(self.pending(auditor, Operations::DELETE, Location::of(entry)))
    }

    /// Records `operation` if it is selected with this result, and `is_new` agrees.
    fn audit_if(
        &self,
        operation: Operations,
        status: Status,
        is_new: impl FnOnce() -> bool,
        other_path: impl FnOnce() -> Location,
    ) {
        let auditor = self.auditor(|it| it.with_status(status).contains(operation));
        if let Some(auditor) = auditor.filter(|_| is_new()) {
            let path = Location::of_open(self, operation);
            self.pending(auditor, operation, path)
                .finish_with(status, other_path);
        }
    }

    /// Records an operation that leaves its path as it is.
    #[inline(never)]
    pub fn audit(&self, operation: Operations, status: Status) {
        self.audit_if(operation, status, || true, Location::default);
    }

    /// Records only its first success and its first failure, since requests come by the million.
    #[cold]
    #[inline(never)]
    pub fn audit_once(&self, operation: Operations, status: Status) {
        if !self.audit.was_recorded(operation, status) {
            let is_new = || self.audit.claim(operation, status);
            self.audit_if(operation, status, is_new, Location::default);
        }
    }

    /// Like [`Self::audit_once`], and returns `error`.
    #[cold]
    #[inline(never)]
    pub fn audit_failure(&self, operation: Operations, error: Error) -> Error {
        self.audit_once(operation, error.status());
        error
    }

    /// Records a write, or a copy from `source`, that has failed once data may have moved. Returns
    /// `error`.
    #[cold]
    #[inline(never)]
    pub(crate) fn audit_partial(&self, source: Option<&Open>, error: Error) -> Error {
        let operation = source.map_or(Operations::WRITE, |_| Operations::COPY);
        let auditor = self.auditor(|it| it.selects(operation));
        let is_new = || self.audit.claim_partial(source.map(|it| it.id));
        if let Some(auditor) = auditor.filter(|_| is_new()) {
            // The request's own failure is not to be recorded as well.
            self.audit.claim(operation, error.status());
            let source = source.map(|it| Location::of_open(it, Operations::READ));
            auditor.record(Event {
                is_partial: true,
                open: Some(self.id),
                path: Location::of_open(self, operation).bytes(),
                other_path: source.unwrap_or_default().bytes(),
                ..Event::new(operation, error.status())
            });
        }
        error
    }

    /// Records a server-side copy to it, once for a run from one source.
    pub fn audit_copy(&self, source: &Open, status: Status) {
        let is_new = || {
            if status == Status::SUCCESS {
                self.audit.claim_source(source.id)
            } else {
                self.audit.claim(Operations::COPY, status)
            }
        };
        self.audit_if(Operations::COPY, status, is_new, || {
            Location::of_open(source, Operations::READ)
        });
    }
}
