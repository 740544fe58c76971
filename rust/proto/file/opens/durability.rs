// SPDX-License-Identifier: GPL-2.0

//! Opens that outlive their session: durable and resilient handles (MS-SMB2 3.3.7.1).

use super::{record::Traits, Durability, Handle, Lease, OpenKey, Opens};
use crate::{
    file::{caching::Caching, context::DurableRequest},
    summary_tree::Heap,
    Result, Status,
};

const DEFAULT_TIMEOUT_MS: u32 = 60_000;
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
            reconnects: 0,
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
                ..Durability::new(timeout_ms, true)
            });
        })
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
