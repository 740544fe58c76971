// SPDX-License-Identifier: GPL-2.0

//! The cluster groups that this node holds, and which store serves a new connection.
//!
//! Each group has a store and workqueues of its own for as long as it is held. So to let go of it is
//! to stop a small server: when its tasks have ended and its store is dropped, nothing refers to its
//! file system. Its ids, lease keys and create GUIDs cannot meet those of another group either.

use crate::{
    command::Services,
    config::Group,
    intake::Intake,
    workers::{Surroundings, Workers},
};
use core::net::IpAddr;
use kapi::task::Latch;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::{delay::fsleep, Delta, Instant},
};
use proto::uapi::group_state_value;
use store::{
    ops::{close, persistent},
    Recall, Store,
};
use transport::{Event, Host, Link};

const POLL_TIME: Delta = Delta::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Its persistent opens are being brought back.
    Starting,
    Served,
    /// It is to stop, and its clients are sending the writes that they have cached.
    Recalling,
    Closing,
}

/// The parts of a group that refer to its store.
#[derive(Clone)]
struct Parts {
    intake: Intake,
    /// Held while the helper restores opens, and has `true` once no more may come.
    is_closed: Arc<Mutex<bool>>,
}

/// A group, from its start until its store is gone.
struct Held {
    group: Arc<Group>,
    phase: Phase,
    has_served: bool,
    parts: Option<Parts>,
    workers: Option<Workers>,
    released: Arc<Latch>,
}

impl Held {
    fn is(&self, name: &[u8]) -> bool {
        *self.group.name == *name && !self.released.is_set()
    }

    /// A client may have to connect again to send what it has cached.
    fn open_intake(&self) -> Option<&Intake> {
        let parts = self.parts.as_ref().filter(|_| self.has_served);
        parts.map(|it| &it.intake)
    }
}

#[derive(Default)]
struct State {
    held: KVec<Held>,
    is_stopping: bool,
}

impl State {
    fn find(&mut self, name: &[u8]) -> Option<&mut Held> {
        self.held.iter_mut().find(|it| it.is(name))
    }
}

/// The stores of one server: that for the node's own addresses, and those of its groups.
#[pin_data]
pub(crate) struct Groups {
    own: Intake,
    #[pin]
    state: Mutex<State>,
}

impl Groups {
    pub(crate) fn new(own: Intake) -> Result<Arc<Self>> {
        let groups = pin_init!(Self { own, state <- new_mutex!(State::default()) });
        Arc::pin_init(groups, GFP_KERNEL)
    }

    fn hold(&self, group: &Arc<Group>) -> Result<Held> {
        let (own, workers) = (&*self.own.services, Workers::new()?);
        let around = Surroundings {
            connections: &own.connections,
            sessions: &own.sessions,
            upcalls: &own.upcalls,
        };
        let store = workers.start_store(around, &group.name, Some(&own.store))?;
        let released = store.dropped();
        let services = Services {
            store,
            ..own.clone()
        };
        let parts = Parts {
            intake: Intake {
                services: Arc::new(services, GFP_KERNEL)?,
                spawners: workers.spawners.clone(),
                ..self.own.clone()
            },
            is_closed: Arc::pin_init(new_mutex!(false), GFP_KERNEL)?,
        };
        Ok(Held {
            group: group.clone(),
            phase: Phase::Starting,
            has_served: false,
            parts: Some(parts),
            workers: Some(workers),
            released,
        })
    }

    /// Holds the group `name`, unless it is held, and takes its clients if it `is_ready`.
    pub(crate) fn start(&self, name: &[u8], is_ready: bool) -> Result {
        let (config, mut state) = (self.own.services.config(), self.state.lock());
        if state.is_stopping {
            return Err(ESRCH);
        }
        state.held.retain(|it| !it.released.is_set());
        if state.find(name).is_none() && !is_ready {
            let group = config.groups.iter().find(|it| *it.name == *name);
            let held = self.hold(group.ok_or(ENOENT)?)?;
            state.held.push(held, GFP_KERNEL)?;
        }
        let held = state.find(name).ok_or(ENOENT)?;
        match held.phase {
            Phase::Recalling | Phase::Closing => return Err(EBUSY),
            _ if is_ready => (held.phase, held.has_served) = (Phase::Served, true),
            _ => {}
        }
        Ok(())
    }

    /// Begins to let go of the group `name`. It is listed until that is done.
    pub(crate) fn stop(this: &Arc<Self>, name: &[u8]) {
        let (group, parts, workers) = {
            let mut state = this.state.lock();
            let Some(held) = state.find(name) else {
                return;
            };
            let (Some(parts), Some(workers)) = (held.parts.clone(), held.workers.take()) else {
                return;
            };
            held.phase = Phase::Recalling;
            (held.group.clone(), parts, workers)
        };
        let release = Release {
            groups: this.clone(),
            group,
            parts,
            workers: Some(workers),
        };
        // Storage that stalls must not hold up whoever asks. Without a task, it is dropped here.
        let _ = this.own.spawners.bulk.spawn(async move { drop(release) });
    }

    /// Begins to let go of all groups, and takes no more.
    pub(crate) fn stop_all(this: &Arc<Self>) {
        this.state.lock().is_stopping = true;
        let next = || {
            let state = this.state.lock();
            let running = state.held.iter().find(|it| it.workers.is_some());
            running.map(|it| it.group.clone())
        };
        while let Some(group) = next() {
            Self::stop(this, &group.name);
        }
    }

    /// After [`Self::stop_all`], blocks until no group needs its clients or the helper any more.
    pub(crate) fn wait_for_recalls(&self) {
        let is_recalling = |it: &Held| it.phase == Phase::Recalling;
        while self.state.lock().held.iter().any(is_recalling) {
            fsleep(POLL_TIME);
        }
    }

    /// Lets `restore` add opens to the store of the group `name`, or without one to the node's.
    pub(crate) fn restoring(
        &self,
        name: Option<&[u8]>,
        restore: impl FnOnce(&Services) -> Result,
    ) -> Result {
        let Some(name) = name else {
            return restore(&self.own.services);
        };
        let parts = self.state.lock().find(name).and_then(|it| it.parts.clone());
        let parts = parts.ok_or(ENOENT)?;
        let is_closed = parts.is_closed.lock();
        if *is_closed {
            return Err(ENOENT);
        }
        restore(&parts.intake.services)
    }

    /// All stores that take clients, or will.
    pub(crate) fn stores(&self) -> Result<KVec<Arc<Store>>> {
        let (mut stores, state) = (KVec::new(), self.state.lock());
        let held = state.held.iter().filter_map(|it| it.parts.as_ref());
        for intake in Iterator::chain(held.map(|it| &it.intake), [&self.own]) {
            stores.push(intake.services.store.clone(), GFP_KERNEL)?;
        }
        Ok(stores)
    }

    /// The groups that are held, each with its state as netlink has it.
    pub(crate) fn list(&self) -> Result<KVec<(Arc<Group>, u32)>> {
        let (mut list, state) = (KVec::new(), self.state.lock());
        for held in state.held.iter().filter(|it| !it.released.is_set()) {
            let value = match held.phase {
                Phase::Starting => group_state_value::STARTING,
                Phase::Served => group_state_value::SERVED,
                Phase::Recalling | Phase::Closing => group_state_value::STOPPING,
            };
            list.push((held.group.clone(), value), GFP_KERNEL)?;
        }
        Ok(list)
    }
}

/// A group that is to stop. Dropping it does that, in the order in which the server stops.
struct Release {
    groups: Arc<Groups>,
    group: Arc<Group>,
    parts: Parts,
    workers: Option<Workers>,
}

impl Drop for Release {
    fn drop(&mut self) {
        let (services, name) = (&*self.parts.intake.services, &*self.group.name);
        let store = &*services.store;
        Recall::All(store).start();
        Recall::All(store).wait(Instant::now());
        if services.upcalls.helper().is_some() {
            persistent::save_all(store);
        }
        if let Some(held) = self.groups.state.lock().find(name) {
            held.parts = None;
        }
        // A client that will come back must not be told of a request that the stop has cut short.
        services.connections.close_if(|it| it.group_name() == name);
        if let Some(workers) = &self.workers {
            workers.stopping.set();
        }
        // Only now can the server's own stop end a session and leave its persistent opens alone.
        if let Some(held) = self.groups.state.lock().find(name) {
            held.phase = Phase::Closing;
        }
        *self.parts.is_closed.lock() = true;
        self.workers = None;
        close::shut_down(store);
    }
}

impl Host for Groups {
    fn takes(&self, local: IpAddr) -> bool {
        let config = self.own.services.config();
        config.group_at(local).is_none_or(|group| {
            let mut state = self.state.lock();
            let held = state.find(&group.name);
            held.is_some_and(|it| it.open_intake().is_some())
        })
    }

    fn serve(&self, link: Link) -> bool {
        let (config, (local, _)) = (self.own.services.config(), link.addresses());
        let Some(group) = config.group_at(local.ip()).cloned() else {
            return self.own.serve(link, config);
        };
        // Under this lock, so that a stop finds the connection.
        let mut state = self.state.lock();
        match state.find(&group.name).and_then(|it| it.open_intake()) {
            Some(intake) => intake.serve(link, config),
            None => {
                link.shut_down();
                false
            }
        }
    }

    fn record(&self, event: Event, times: u64) {
        self.own.record(event, times);
    }
}
