// SPDX-License-Identifier: GPL-2.0

//! One open's queue of changes, and the requests that wait for them (MS-FSA 2.1.5.11.1).

use super::batch::{Batch, Budget, Change};
use crate::{bytes::release_room, error::Result};
use core::future::Future;
use kapi::{task::WaitQueue, vfs::InodeKey};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{notify::Filter, Status};

/// What a watch is for.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Whose limit the watch counts against.
    pub owner: u64,
    /// The kinds of change that it reports.
    pub filter: Filter,
    /// Whether it covers the directories below.
    pub is_recursive: bool,
    /// How much to keep while no request waits.
    pub capacity: usize,
}

/// The watch of one open on its directory.
#[pin_data]
pub struct Watch {
    pub(super) directory: InodeKey,
    pub(super) settings: Settings,
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: WaitQueue,
}

/// The changes and the requests that wait in one watch.
struct State {
    queued: Batch,
    /// Oldest first.
    requests: KVVec<Request>,
    next_id: u64,
    /// How requests end from now on.
    end: Option<Status>,
}

/// A request that waits for changes.
struct Request {
    id: u64,
    stage: Stage,
}

/// How far a request has come.
enum Stage {
    Waiting,
    Served(Batch),
    /// It has taken its changes, and must get no more.
    Replying,
}

/// What a request gets from a watch.
pub enum Outcome {
    /// These have happened.
    Changes(Batch),
    /// The watch is over, for this reason.
    Ended(Status),
}

impl State {
    /// Hands the queue to the oldest request that waits, and says whether there was one.
    fn serve(&mut self) -> bool {
        let mut stages = self.requests.iter_mut().map(|request| &mut request.stage);
        match stages.find(|stage| matches!(stage, Stage::Waiting)) {
            Some(stage) if !self.queued.is_empty() => {
                *stage = Stage::Served(self.queued.take());
                true
            }
            _ => false,
        }
    }

    fn stage(&mut self, id: u64) -> Option<&mut Stage> {
        let index = self
            .requests
            .binary_search_by_key(&id, |request| request.id);
        Some(&mut self.requests.get_mut(index.ok()?)?.stage)
    }
}

impl Watch {
    pub(crate) fn new(
        directory: InodeKey,
        settings: Settings,
        budget: Arc<Budget>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            directory,
            settings,
            state <- new_mutex!(State {
                queued: Batch::new(budget),
                requests: KVVec::new(),
                next_id: 0,
                end: None,
            }),
            changed <- WaitQueue::new(),
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.serve() {
            self.changed.wake_all();
        }
        result
    }

    /// Queues changes in the subdirectory `directory`; without that, that something has changed.
    pub(super) fn report(&self, directory: Option<&[u8]>, changes: &[Change<'_>]) {
        self.update(|state| {
            let Some(directory) = directory else {
                return state.queued.overflow();
            };
            for &change in changes {
                let change = Change {
                    directory,
                    ..change
                };
                state.queued.push(change, self.settings.capacity);
            }
        });
    }

    pub(crate) fn end(&self, status: Status) {
        self.state.lock().end = Some(status);
        self.changed.wake_all();
    }

    /// Puts a request in line.
    pub fn enqueue(&self) -> Result<Turn<'_>> {
        let id = self.update(|state| {
            let id = state.next_id;
            state.next_id = id.wrapping_add(1);
            let request = Request {
                id,
                stage: Stage::Waiting,
            };
            state.requests.push(request, GFP_KERNEL).map(|()| id)
        })?;
        Ok(Turn { watch: self, id })
    }
}

/// A request's place in line.
pub struct Turn<'a> {
    watch: &'a Watch,
    id: u64,
}

impl Turn<'_> {
    /// The outcome, if there is one by now. The request then gets no more until [`Self::resume`].
    pub fn poll(&self) -> Option<Outcome> {
        self.take(false)
    }

    /// Like [`Self::poll`], but the request gets no more in any case.
    pub fn withdraw(&self) -> Option<Outcome> {
        self.take(true)
    }

    fn take(&self, is_final: bool) -> Option<Outcome> {
        let mut state = self.watch.state.lock();
        let end = state.end.map(Outcome::Ended);
        let stage = state.stage(self.id)?;
        match core::mem::replace(stage, Stage::Replying) {
            Stage::Served(batch) => Some(Outcome::Changes(batch)),
            _ if is_final || end.is_some() => end,
            other => {
                *stage = other;
                None
            }
        }
    }

    /// Resolves with the outcome.
    pub fn wait(&self) -> impl Future<Output = Outcome> + Send + '_ {
        self.watch.changed.until(|| self.poll())
    }

    /// Waits on in the same place, since the changes were not for this user to see.
    pub fn resume(&self) {
        self.watch
            .update(|state| state.stage(self.id).map(|stage| *stage = Stage::Waiting));
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.watch.state.lock();
        state.requests.retain(|request| request.id != self.id);
        release_room(&mut state.requests);
    }
}
