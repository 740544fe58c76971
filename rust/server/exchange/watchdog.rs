// SPDX-License-Identifier: GPL-2.0

//! The task that acts for a connection's requests while their storage holds them up.
//!
//! A late request gets an interim reply (MS-SMB2 3.3.4.2), so that the client does not give up the
//! connection. Its memory moves to a budget of its own, so that other shares' requests get in.

use super::{
    context::Context,
    parked::{Age, Parked},
    Exchange,
};
use core::mem;
use kapi::task::{boxed, timeout};
use kernel::{sync::Arc, time::Delta};
use store::Allowance;

/// A request is late in the second round that finds it.
const ROUND: Delta = Delta::from_secs(1);

impl Exchange {
    /// Moves its memory to the budget for stalled requests, if `allowance` has such requests.
    pub(super) fn set_aside_if_slow(&mut self, allowance: &Allowance) {
        if let Some(charge) = self.charge.as_mut().filter(|_| allowance.is_slow()) {
            charge.set_aside();
        }
    }

    /// Leaves the current request to the watchdog until [`Self::unpark`]. Without memory for that,
    /// the request only goes without an interim reply.
    #[inline(never)]
    pub(super) fn park(&mut self, allowance: &Arc<Allowance>) {
        self.set_aside_if_slow(allowance);
        let context = &self.context;
        let fill = |parked: &mut Parked| {
            (parked.header, parked.is_async) = (self.element.header, self.element.is_async);
            (parked.encrypted_by, parked.age) = (self.encrypted_by.clone(), Age::New);
            mem::swap(&mut parked.charge, &mut self.charge);
            if !self.output.is_empty() {
                mem::swap(&mut parked.output, &mut self.output);
            }
            if !parked
                .allowance
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, allowance))
            {
                parked.allowance = Some(allowance.clone());
            }
        };
        self.parked_at = context.parked.insert(|| start_watchdog(context), fill).ok();
    }

    /// Does nothing unless the request is parked.
    pub(super) async fn unpark(&mut self) {
        while let Some(index) = self.try_unpark() {
            self.context.parked.returned(index).await;
        }
    }

    /// Returns the request's index if it is still parked.
    fn try_unpark(&mut self) -> Option<usize> {
        let empty = |parked: &mut Parked| {
            if let (Age::Late, Some(allowance)) = (parked.age, &parked.allowance) {
                allowance.remove_late();
            }
            (self.element.is_async, parked.encrypted_by) = (parked.is_async, None);
            mem::swap(&mut parked.charge, &mut self.charge);
            if !parked.output.is_empty() {
                mem::swap(&mut parked.output, &mut self.output);
            }
        };
        if self
            .context
            .parked
            .try_remove(self.parked_at?, empty)
            .is_some()
        {
            self.parked_at = None;
        }
        self.parked_at
    }
}

#[cold]
fn start_watchdog(context: &Arc<Context>) -> kernel::error::Result {
    context.spawner.spawn(watch(context.clone()))
}

/// Runs while the connection has parked requests.
async fn watch(context: Arc<Context>) {
    loop {
        let is_open = timeout(ROUND, context.connection().closed.wait())
            .await
            .is_none();
        if !context.parked.inspect(is_open, |it| age(it, is_open)) {
            return;
        }
        // Without memory, the replies are sent in a later round.
        if let Ok(replies) = boxed(|| send_interim_replies(&context)) {
            replies.await;
        }
    }
}

/// The requests of a closed connection are late at once, since no other round follows.
fn age(parked: &mut Parked, is_open: bool) {
    match parked.age {
        Age::New if is_open => parked.age = Age::Seen,
        Age::New | Age::Seen => {
            parked.age = Age::Late;
            parked.allowance.iter().for_each(|it| it.add_late());
            if let Some(charge) = &mut parked.charge {
                charge.set_aside();
            }
        }
        Age::Late => {}
    }
}

async fn send_interim_replies(context: &Arc<Context>) {
    let mut next = 0;
    loop {
        let Some((index, mut parked)) = context.parked.lend_unannounced(next) else {
            return;
        };
        next = index.saturating_add(1);
        let mut stand_in = Exchange::new(context.clone());
        stand_in.encrypted_by = parked.encrypted_by.clone();
        stand_in.element.header = parked.header;
        mem::swap(&mut stand_in.output, &mut parked.output);
        stand_in.send_interim().await;
        mem::swap(&mut stand_in.output, &mut parked.output);
        parked.is_async = stand_in.element.is_async;
        context.parked.give_back(index, parked);
    }
}
