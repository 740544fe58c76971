// SPDX-License-Identifier: GPL-2.0

//! The registrations, and what each is still to be told (MS-SWN 3.1.1.3).

use crate::{identity::Identity, sid::Sid};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    mem,
    net::IpAddr,
    time::{Duration, Instant},
};

const MAX_REGISTRATIONS: usize = 4096;
pub const MAX_FOR_USER: usize = 1024;
pub const MAX_FOR_ADDRESS: usize = 256;
/// As on Windows.
pub const UNUSED_TIME: Duration = Duration::from_secs(30);
/// How long a client has to connect again, before it is sent to another witness.
pub const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// The UUID of a context handle.
pub type Key = [u8; 16];

/// What a client has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub version: u8,
    pub net_name: String,
    pub share: Option<String>,
    pub address: IpAddr,
    pub client_name: String,
    /// In seconds. Version 1 has none, and 0 stands for none.
    pub keep_alive: Option<u32>,
}

/// One line of `rsmbctl witness`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub group: String,
    pub user: String,
    pub domain: String,
    pub peer: IpAddr,
    #[serde(flatten)]
    pub request: Request,
    /// Whether an AsyncNotify is under way.
    pub waiting: bool,
}

/// Who makes a call.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub user: &'a Identity,
    pub peer: IpAddr,
    pub connection: u64,
}

struct Registration {
    summary: Summary,
    owner: Option<Sid>,
    /// The one that used it last, and with which it ends.
    connection: u64,
    last_use: Instant,
    /// Whether the group is available, by the client's knowledge once it has had `changes`.
    is_available: bool,
    /// At most a loss and the recovery from it.
    changes: Vec<bool>,
    /// Since when the group is on this node, which could not tell of its own crash.
    arrival: Option<Instant>,
}

impl Registration {
    fn is_unused(&self, now: Instant) -> bool {
        !self.summary.waiting && now > self.last_use + UNUSED_TIME
    }
}

/// How a group's place has changed.
#[derive(Clone, Copy)]
pub struct Change {
    /// Whether the node that served it does so no more.
    pub is_lost: bool,
    pub is_available: bool,
    pub is_here: bool,
}

/// Why a client cannot wait for a registration.
pub enum Unusable {
    NotFound,
    Busy,
}

/// The state of an AsyncNotify.
pub enum Wait {
    /// Nothing has happened. It is to be looked at again by then.
    Until(Option<Instant>),
    /// The net name, and its states in their order.
    Changed(String, Vec<bool>),
    TimedOut,
    Gone,
}

/// All registrations on this node.
#[derive(Default)]
pub struct Registry(HashMap<Key, Registration>);

impl Registry {
    /// Fails with the name of the limit that has been reached.
    pub fn add(
        &mut self,
        key: Key,
        caller: Caller,
        request: Request,
        (group, standing): (String, Change),
        now: Instant,
    ) -> Result<(), &'static str> {
        self.0.retain(|_, it| !it.is_unused(now));
        let (owner, peer) = (caller.user.sids.first().cloned(), caller.peer);
        let all = || self.0.values();
        if all().filter(|it| it.summary.peer == peer).count() >= MAX_FOR_ADDRESS {
            return Err("its address");
        } else if all().filter(|it| it.owner == owner).count() >= MAX_FOR_USER {
            return Err("its user");
        } else if self.0.len() >= MAX_REGISTRATIONS {
            return Err("this node");
        }
        let summary = Summary {
            group,
            user: caller.user.name.clone(),
            domain: caller.user.domain.clone(),
            peer,
            request,
            waiting: false,
        };
        let registration = Registration {
            summary,
            owner,
            connection: caller.connection,
            last_use: now,
            is_available: standing.is_available,
            changes: Vec::new(),
            arrival: standing.is_here.then_some(now),
        };
        self.0.insert(key, registration);
        Ok(())
    }

    /// To any other user, it does not exist.
    fn find(&mut self, key: &Key, caller: Caller, now: Instant) -> Option<&mut Registration> {
        let found = self.0.get_mut(key);
        found.filter(|it| it.owner.as_ref() == caller.user.sids.first() && !it.is_unused(now))
    }

    /// Returns the connection that may be waiting for it.
    pub fn remove(&mut self, key: &Key, caller: Caller, now: Instant) -> Option<u64> {
        self.find(key, caller, now)?;
        Some(self.0.remove(key)?.connection)
    }

    pub fn begin_wait(&mut self, key: &Key, caller: Caller, now: Instant) -> Result<(), Unusable> {
        let found = self.find(key, caller, now).ok_or(Unusable::NotFound)?;
        if mem::replace(&mut found.summary.waiting, true) {
            return Err(Unusable::Busy);
        }
        (found.connection, found.last_use) = (caller.connection, now);
        Ok(())
    }

    pub fn end_wait(&mut self, key: &Key, now: Instant) {
        if let Some(found) = self.0.get_mut(key) {
            (found.summary.waiting, found.last_use) = (false, now);
        }
    }

    /// Any outcome but [`Wait::Until`] ends the wait.
    pub fn poll(&mut self, key: &Key, has_other_witness: bool, now: Instant) -> Wait {
        let Some(found) = self.0.get_mut(key) else {
            return Wait::Gone;
        };
        let request = &found.summary.request;
        let keep_alive = request.keep_alive.filter(|&it| it != 0);
        let keep_alive = keep_alive.map(|it| Duration::from_secs(it.into()));
        let timeout = keep_alive.and_then(|it| found.last_use.checked_add(it));
        let arrival = found.arrival.filter(|_| has_other_witness);
        let handover = arrival.map(|it| it + HANDOVER_TIME);
        let outcome = if !found.changes.is_empty() {
            Wait::Changed(request.net_name.clone(), mem::take(&mut found.changes))
        } else if handover.is_some_and(|it| now >= it) {
            self.0.remove(key);
            Wait::Gone
        } else if timeout.is_some_and(|it| now >= it) {
            Wait::TimedOut
        } else {
            return Wait::Until(timeout.into_iter().chain(handover).min());
        };
        self.end_wait(key, now);
        outcome
    }

    /// MS-SWN 3.1.6.1
    pub fn announce(&mut self, group: &str, change: Change, now: Instant) {
        for it in self.0.values_mut().filter(|it| it.summary.group == group) {
            if change.is_lost && mem::take(&mut it.is_available) {
                it.changes = vec![false];
            }
            if change.is_available && !mem::replace(&mut it.is_available, true) {
                it.changes.push(true);
            }
            it.arrival = change.is_here.then_some(now);
        }
    }

    pub fn retain_groups(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|_, it| is_kept(&it.summary.group));
    }

    /// MS-SWN 3.1.6.5
    pub fn disconnect(&mut self, connection: u64) {
        self.0.retain(|_, it| it.connection != connection);
    }

    pub fn summaries(&self, now: Instant) -> Vec<Summary> {
        let live = self.0.values().filter(|it| !it.is_unused(now));
        let mut all: Vec<_> = live.map(|it| it.summary.clone()).collect();
        all.sort_by(|a, b| (&a.group, a.peer, &a.user).cmp(&(&b.group, b.peer, &b.user)));
        all
    }
}
