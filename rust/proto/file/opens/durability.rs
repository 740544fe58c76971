// SPDX-License-Identifier: GPL-2.0

//! Opens that outlive their session: durable, resilient and persistent handles (MS-SMB2 3.3.7.1).

use super::{record::Traits, Durability, Handle, Lease, OpenKey, OpenRecord, Opens, Selection};
use crate::{
    file::{caching::Caching, context::DurableRequest, lock::Sequences},
    summary_tree::Heap,
    Result, Status,
};

const DEFAULT_TIMEOUT_MS: u32 = 60_000;
/// An idle client of Linux learns only from its next ECHO, after a minute, that the server is new.
const DEFAULT_PERSISTENT_TIMEOUT_MS: u32 = 180_000;
const MAX_TIMEOUT_MS: u32 = 300_000;

impl Durability {
    fn new(timeout_ms: u32, is_resilient: bool) -> Self {
        let timeout_ms = match timeout_ms {
            0 => DEFAULT_TIMEOUT_MS,
            _ => timeout_ms.min(MAX_TIMEOUT_MS),
        };
        Self {
            timeout_ms,
            is_resilient,
            is_persistent: false,
            is_restored: false,
            reconnects: 0,
        }
    }

    fn persistent(timeout_ms: u32) -> Self {
        let timeout_ms = match timeout_ms {
            0 => DEFAULT_PERSISTENT_TIMEOUT_MS,
            _ => timeout_ms,
        };
        Self {
            is_persistent: true,
            ..Self::new(timeout_ms, true)
        }
    }
}

impl OpenRecord {
    /// The same as a persistent open that an earlier server has left.
    pub fn restored(self, timeout_ms: u32, lock_sequences: Sequences) -> Self {
        let durability = Durability {
            is_restored: true,
            ..Durability::persistent(timeout_ms)
        };
        Self {
            durability: Some(durability),
            lock_sequences: Some(lock_sequences),
            ..self
        }
    }
}

impl<O, A> Handle<O, A> {
    /// Whether its client has stayed away since it was detached on these `terms`.
    pub fn is_absent_since(&self, terms: Durability) -> bool {
        let reconnects = self.record.durability.map(|it| it.reconnects);
        self.attachment.is_none() && reconnects == Some(terms.reconnects)
    }
}

impl<O, A, H: Heap> Opens<O, A, H> {
    /// Makes a new open durable, if it asks for that and its client caches the handle.
    pub fn request_durability(&mut self, key: OpenKey, request: DurableRequest) -> Result {
        let timeout_ms = match request {
            DurableRequest::Request => 0,
            DurableRequest::RequestV2 { timeout_ms, .. } => timeout_ms,
            DurableRequest::Reconnect { .. } => return Ok(()),
        };
        let caches_handle = self
            .lease(key.lease)
            .is_some_and(|it| it.grant.state().contains(Caching::HANDLE));
        let durability = caches_handle.then(|| Durability::new(timeout_ms, false));
        self.update(key, |handle| handle.record.durability = durability)
    }

    /// Makes an open wait for a reconnect whatever its client caches (MS-SMB2 3.3.5.15.9).
    pub fn request_resiliency(&mut self, key: OpenKey, timeout_ms: u32) -> Result {
        if timeout_ms > MAX_TIMEOUT_MS {
            return Err(Status::INVALID_PARAMETER);
        }
        self.update(key, |Handle { record, .. }| {
            record.durability = Some(Durability {
                reconnects: record.durability.map_or(0, |it| it.reconnects),
                is_persistent: record.durability.is_some_and(|it| it.is_persistent),
                ..Durability::new(timeout_ms, true)
            });
        })
    }

    /// Makes a new open persistent, and returns how long it will wait for its client.
    pub fn make_persistent(&mut self, key: OpenKey, timeout_ms: u32) -> Result<u32> {
        self.update(key, |Handle { record, .. }| {
            let durability = Durability {
                reconnects: record.durability.map_or(0, |it| it.reconnects),
                ..Durability::persistent(timeout_ms)
            };
            record.durability.insert(durability).timeout_ms
        })
    }

    /// Whether others are refused while a persistent open waits for its client. As on Windows,
    /// they are unless a lease makes them wait for a break instead.
    pub fn keeps_others_out(&self, handle: &Handle<O, A>, file_has_locks: bool) -> bool {
        let lease = self.lease(handle.record.key.lease);
        let state = lease.map_or(Caching::NONE, |it| it.grant.state());
        let needed = Caching::HANDLE | Caching::WRITE.when(file_has_locks);
        let terms = handle.record.durability.filter(|it| it.is_persistent);
        handle.attachment.is_none()
            && terms.is_some_and(|it| it.is_restored || !state.contains(needed))
    }

    /// The opens for which [`Self::keeps_others_out`] holds.
    pub fn keeping_others_out(&self, file_has_locks: bool) -> impl Iterator<Item = &Handle<O, A>> {
        let absent = self.select(Selection::ALL.with(Traits::DETACHED_PERSISTENT));
        absent.filter(move |handle| self.keeps_others_out(handle, file_has_locks))
    }

    /// Whether the client of the lease `id` is away, and a persistent open waits for it.
    pub fn awaits_client(&self, id: u64) -> bool {
        let absent = |lease: &Lease| lease.opens().with(Traits::DETACHED_PERSISTENT);
        let first = self.lease(id).and_then(|it| self.select(absent(it)).next());
        first.is_some() && self.first_attached(id).is_none()
    }

    /// The terms of an open, if it can do without its client now.
    pub fn durability(&self, key: OpenKey, has_locks: bool) -> Option<Durability> {
        let durability = self.get(key).ok()?.record.durability?;
        let grant = self.lease(key.lease).map(|lease| lease.grant);
        let state = grant
            .filter(|grant| !grant.is_breaking())
            .map_or(Caching::NONE, |grant| grant.state());
        // With cached writes nobody can meet its locks without a break, which ends it.
        let needed = Caching::HANDLE | Caching::WRITE.when(has_locks);
        (durability.is_resilient || state.contains(needed)).then_some(durability)
    }

    /// Lets a client use an open that is new, or for which it has come back.
    pub fn attach(&mut self, key: OpenKey, attachment: A) -> Result {
        self.update(key, |handle| {
            handle.attachment = Some(attachment);
            if let Some(durability) = &mut handle.record.durability {
                durability.reconnects = durability.reconnects.wrapping_add(1);
                durability.is_restored = false;
            }
        })
    }

    /// Lets an open wait for its client.
    pub fn detach(&mut self, key: OpenKey) -> Result {
        self.update(key, |handle| handle.attachment = None)
    }

    /// The oldest open of the lease `id` through which its client can be told of a break.
    pub fn first_attached(&self, id: u64) -> Option<(&O, &A)> {
        let attached = self.lease(id)?.opens().with(Traits::ATTACHED);
        let handle = self.select(attached).next()?;
        Some((&handle.open, handle.attachment.as_ref()?))
    }

    /// A detached durable open that has to be closed when the break ends that left its lease as
    /// `broken`, since the handle caching that it rests on goes.
    pub fn first_stranded(&self, broken: &Lease) -> Option<&O> {
        let lease = self.lease(broken.id)?;
        let is_lost = self.is_unanswered(broken) || !lease.grant.state().contains(Caching::HANDLE);
        let stranded = lease.opens().with(Traits::DETACHED_DURABLE.when(is_lost));
        Some(&self.select(stranded).next()?.open)
    }
}
