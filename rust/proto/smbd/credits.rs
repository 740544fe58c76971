// SPDX-License-Identifier: GPL-2.0

//! Credits and keepalive of one connection (MS-SMBD 3.1.5.1, 3.1.5.8, 3.1.5.9 and 3.1.6.2).
//!
//! A receive buffer is posted when it is granted, and held from the arrival of its data until the
//! upper layer has taken that. A busy upper layer thus slows the peer down. Some buffers are spare:
//! they are granted only where the protocol would stall without, so that a peer whose requests
//! wait can still grant credits for the replies.

use super::{transfer::MAX_CREDITS, FlowControl, Fragment};
use crate::{Result, Status};

/// The period of [`Credits::tick`], and the time that a peer has to answer a keepalive.
pub const TICK_SECONDS: i64 = 5;
const IDLE_TICKS: u8 = 24;

/// The receive buffers that allow [`MAX_CREDITS`] beside the spare ones.
pub(super) const MAX_BUFFERS: u16 = 288;

/// The send and receive credits of one connection, and its keepalive timer.
#[derive(Clone, Debug)]
pub struct Credits {
    /// The receives that the peer has posted for the server.
    own: u16,
    /// The receives that the server has posted for the peer.
    peer: u16,
    held: u16,
    buffers: u16,
    /// The buffers that are not spare.
    regular: u16,
    /// The credits that the peer is to have.
    window: u16,
    /// Data was taken since the last grant, so more is likely to come.
    streaming: bool,
    answer_due: bool,
    probe_due: bool,
    idle_ticks: u8,
}

impl Credits {
    /// Starts the listening side, and also returns what the Negotiate Response grants.
    pub fn new(requested: u16, buffers: u16) -> (Self, u16) {
        let mut credits = Self {
            own: 0,
            peer: 0,
            held: 0,
            buffers,
            regular: buffers.saturating_sub(buffers / 9),
            window: 0,
            streaming: false,
            answer_due: false,
            probe_due: false,
            idle_ticks: 0,
        };
        credits.set_window(requested);
        let granted = credits.window.min(requested);
        credits.peer = granted;
        (credits, granted)
    }

    /// For the connecting side, to which the Negotiate Response has granted `own` credits.
    pub fn connecting(requested: u16, buffers: u16, own: u16) -> Self {
        let (credits, _) = Self::new(requested, buffers);
        Self {
            own,
            peer: 0,
            ..credits
        }
    }

    /// Counts a received fragment. If it has data, its buffer is held until [`Self::release`].
    #[inline]
    pub fn receive(&mut self, fragment: &Fragment<'_>) -> Result {
        self.peer = self.peer.checked_sub(1).ok_or(Status::INVALID_PARAMETER)?;
        self.held = self.held.saturating_add((!fragment.data.is_empty()).into());
        self.own = self.own.saturating_add(fragment.flow.granted);
        self.set_window(fragment.credits_requested);
        self.answer_due |= fragment.flow.probe;
        (self.probe_due, self.idle_ticks) = (false, 0);
        Ok(())
    }

    #[inline]
    pub fn release(&mut self) {
        self.held = self.held.saturating_sub(1);
        self.streaming = true;
    }

    /// Spends a credit on the next message, unless that has to wait.
    #[inline]
    pub fn spend(&mut self) -> Option<FlowControl> {
        let left = self.own.checked_sub(1)?;
        let mut granted = self.grantable();
        if granted == 0 && (left == 0 || self.probe_due && self.peer < 2) {
            granted = (self.in_use() < self.buffers).into();
        }
        if left == 0 && granted == 0 {
            return None;
        }
        self.own = left;
        self.peer = self.peer.saturating_add(granted);
        self.streaming &= granted == 0;
        self.answer_due = false;
        let probe = core::mem::take(&mut self.probe_due);
        Some(FlowControl { granted, probe })
    }

    /// Whether a message should go out now even if there is no data for it.
    ///
    /// Replies carry most grants. An empty message is sent for one only when the peer runs low, or
    /// two idle peers would grant each other credits for ever.
    #[inline]
    pub fn wants_message(&self) -> bool {
        let low = if self.streaming {
            self.window / 2
        } else {
            self.window / 4
        };
        self.answer_due || self.probe_due || self.peer <= low && self.grantable() != 0
    }

    /// Advances the keepalive timer, and fails once the peer has not answered a keepalive.
    pub fn tick(&mut self) -> Result {
        // The first tick ends a period in which the peer was heard.
        self.probe_due = self.idle_ticks == IDLE_TICKS;
        if self.idle_ticks > IDLE_TICKS {
            return Err(Status::CONNECTION_DISCONNECTED);
        }
        self.idle_ticks = self.idle_ticks.saturating_add(1);
        Ok(())
    }

    #[inline]
    fn in_use(&self) -> u16 {
        self.peer.saturating_add(self.held)
    }

    /// With only one credit, every grant would need another in return.
    #[inline]
    fn set_window(&mut self, requested: u16) {
        self.window = requested.clamp(2, MAX_CREDITS).min(self.regular);
    }

    /// The credits to grant now. They come in batches, since posting receives rings a doorbell.
    #[inline]
    fn grantable(&self) -> u16 {
        let free = self.regular.saturating_sub(self.in_use());
        let missing = self.window.saturating_sub(self.peer).min(free);
        if missing < self.window / 8 {
            return 0;
        }
        missing
    }
}

#[cfg(test)]
mod tests;
