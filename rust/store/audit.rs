// SPDX-License-Identifier: GPL-2.0

//! What is told to the audit log, and which operations of a tree connect are.

use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLock,
    },
};
use proto::{
    access::Access,
    file::create::{Action, Disposition},
    uapi::audit_operation_value as value,
    Status,
};

proto::flags! {
    /// The operations that can be recorded.
    pub struct Operations: u32 {
        LOGON = value::LOGON,
        CONNECT = value::CONNECT,
        DISCONNECT = value::DISCONNECT,
        OPEN = value::OPEN,
        CLOSE = value::CLOSE,
        MAKE_DIRECTORY = value::MAKE_DIRECTORY,
        LIST = value::LIST,
        READ = value::READ,
        WRITE = value::WRITE,
        COPY = value::COPY,
        TRUNCATE = value::TRUNCATE,
        RENAME = value::RENAME,
        LINK = value::LINK,
        DELETE = value::DELETE,
        SET_ACL = value::SET_ACL,
        SET_TIMES = value::SET_TIMES,
        SET_ATTRIBUTES = value::SET_ATTRIBUTES,
        SET_EA = value::SET_EA,
        SET_REPARSE_POINT = value::SET_REPARSE_POINT,
    }
}

/// The operations that are recorded when they succeed, and when they fail.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Selection {
    pub success: Operations,
    pub failure: Operations,
}

impl Selection {
    /// Those that are recorded when they end with `status`.
    pub fn with_status(self, status: Status) -> Operations {
        if status == Status::SUCCESS {
            self.success
        } else {
            self.failure
        }
    }
}

/// What a CREATE asked for, and what it did.
#[derive(Clone, Copy)]
pub struct Creation {
    /// What was granted, or else what was asked for.
    pub access: Access,
    /// Whether it opened a directory, or else asked for one.
    pub is_directory: bool,
    /// What it was to do with and without a file.
    pub disposition: Disposition,
    /// `None` if it failed.
    pub action: Option<Action>,
}

/// One operation and its result. The netlink specification has the form of the paths.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// Exactly one.
    pub operation: Operations,
    /// Its result.
    pub status: Status,
    /// It failed once data may have moved, so both lists select it.
    pub is_partial: bool,
    /// The id of the open, if there is one.
    pub open: Option<u64>,
    /// What it acted on. Empty if that is no file, or there was no memory to find out.
    pub path: &'a [u8],
    /// The new name, the place in the recycle bin, or the source of a copy.
    pub other_path: &'a [u8],
    /// Only for an open.
    pub creation: Option<Creation>,
}

impl Event<'_> {
    /// An event that is about no file.
    pub fn new(operation: Operations, status: Status) -> Self {
        Self {
            operation,
            status,
            is_partial: false,
            open: None,
            path: &[],
            other_path: &[],
            creation: None,
        }
    }
}

/// Makes the records of one tree connect.
pub trait Recorder: Send + Sync {
    /// Queues a record or counts it as dropped. It is called under any of the store's locks.
    fn record(&self, event: &Event<'_>);
}

/// A tree connect's way to the audit log. A reload changes it for the opens that exist too.
pub struct Auditor {
    /// What is recorded with either result, so that a READ or WRITE tests one word.
    selected: Atomic<u32>,
    success: Atomic<u32>,
    failure: Atomic<u32>,
    recorder: Arc<dyn Recorder>,
}

impl Auditor {
    /// One that records nothing yet.
    pub fn new(recorder: Arc<dyn Recorder>) -> Self {
        Self {
            selected: Atomic::new(0),
            success: Atomic::new(0),
            failure: Atomic::new(0),
            recorder,
        }
    }

    /// Changes what is recorded. One caller at a time.
    pub fn select(&self, Selection { success, failure }: Selection) {
        self.success.store(success.0, Relaxed);
        self.failure.store(failure.0, Relaxed);
        self.selected.store((success | failure).0, Relaxed);
    }

    /// Whether any of `operations` may be recorded.
    #[inline]
    pub fn selects(&self, operations: Operations) -> bool {
        Operations(self.selected.load(Relaxed)).intersects(operations)
    }

    pub(crate) fn with_status(&self, status: Status) -> Operations {
        let selection = Selection {
            success: Operations(self.success.load(Relaxed)),
            failure: Operations(self.failure.load(Relaxed)),
        };
        selection.with_status(status)
    }

    /// Makes a record of `event` for each of its operations that is selected.
    pub fn record(&self, event: Event<'_>) {
        let also = self.with_status(Status::SUCCESS).when(event.is_partial);
        let selected = event.operation & (self.with_status(event.status) | also);
        let each = (0..u32::BITS).map(|bit| Operations(1u32.wrapping_shl(bit)));
        for operation in each.filter(|&it| selected.contains(it)) {
            self.recorder.record(&Event { operation, ..event });
        }
    }
}

/// What an open keeps for the audit log.
#[pin_data]
pub(crate) struct OpenAudit {
    /// That of the tree connect to which it was last reconnected.
    #[pin]
    pub(crate) reconnected_to: SpinLock<Option<Arc<Auditor>>>,
    /// The operations that are recorded only once, and have been with either result.
    succeeded: Atomic<u32>,
    failed: Atomic<u32>,
    /// The id of the open from which it last got a copy.
    last_source: Atomic<u64>,
    /// The same for a partial copy.
    last_partial_source: Atomic<u64>,
    /// Not zero once a partial write is recorded.
    has_partial_write: Atomic<u32>,
}

impl OpenAudit {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            reconnected_to <- new_spinlock!(None),
            succeeded: Atomic::new(0),
            failed: Atomic::new(0),
            last_source: Atomic::new(0),
            last_partial_source: Atomic::new(0),
            has_partial_write: Atomic::new(0),
        })
    }

    fn recorded(&self, status: Status) -> &Atomic<u32> {
        if status == Status::SUCCESS {
            &self.succeeded
        } else {
            &self.failed
        }
    }

    pub(crate) fn was_recorded(&self, operation: Operations, status: Status) -> bool {
        Operations(self.recorded(status).load(Relaxed)).contains(operation)
    }

    /// Notes that `operation` is recorded with such a result. Returns whether that is new.
    pub(crate) fn claim(&self, operation: Operations, status: Status) -> bool {
        let recorded = self.recorded(status);
        let mut before = recorded.load(Relaxed);
        while !Operations(before).contains(operation) {
            match recorded.cmpxchg(before, before | operation.0, Relaxed) {
                Ok(_) => return true,
                Err(now) => before = now,
            }
        }
        false
    }

    /// Notes that data comes from the open `source`. Returns whether the last came from another.
    pub(crate) fn claim_source(&self, source: u64) -> bool {
        self.last_source.xchg(source, Relaxed) != source
    }

    /// Notes a partial copy from the open `source`, or else a partial write. Returns whether that
    /// is new, which an earlier refusal has no bearing on.
    pub(crate) fn claim_partial(&self, source: Option<u64>) -> bool {
        match source {
            Some(source) => self.last_partial_source.xchg(source, Relaxed) != source,
            None => self.has_partial_write.xchg(1, Relaxed) == 0,
        }
    }

    /// Makes its records those of another tree connect, whose client may be at another address.
    pub(crate) fn reconnect(&self, auditor: &Arc<Auditor>) {
        let _previous = self.reconnected_to.lock().replace(auditor.clone());
        self.succeeded.store(0, Relaxed);
        self.failed.store(0, Relaxed);
        self.last_source.store(0, Relaxed);
        self.last_partial_source.store(0, Relaxed);
        self.has_partial_write.store(0, Relaxed);
    }
}
