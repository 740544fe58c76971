// SPDX-License-Identifier: GPL-2.0

//! How long, and on what condition, an open waits for its client to reconnect.

use proto::file::context::DurableRequest;

const DEFAULT_TIMEOUT_MS: u32 = 60_000;

pub(crate) const MAX_TIMEOUT_MS: u32 = 300_000;

/// The terms on which a durable or resilient open waits for its client.
#[derive(Clone, Copy)]
pub(crate) struct Durability {
    pub(crate) timeout_ms: u32,
    /// A durable open lasts only while its client caches the handle; a resilient one regardless.
    pub(crate) is_resilient: bool,
    /// Counts the reconnects, so that a timer ends only its own absence.
    pub(crate) reconnects: u32,
}

impl Durability {
    pub(crate) fn new(timeout_ms: u32, is_resilient: bool) -> Self {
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

    pub(crate) fn durable(request: DurableRequest) -> Option<Self> {
        match request {
            DurableRequest::Request => Some(Self::new(0, false)),
            DurableRequest::RequestV2 { timeout_ms, .. } => Some(Self::new(timeout_ms, false)),
            DurableRequest::Reconnect { .. } => None,
        }
    }
}
