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
    /// Leaves the current request to the watchdog until [`Self::unpark`]. Without memory for that,
    /// the request only goes without an interim reply.
    #[inline(never)]
    pub(super) fn park(&mut self, allowance: &Arc<Allowance>) {
        if let Some(charge) = self.charge.as_mut().filter(|_| allowance.is_slow()) {
            charge.set_aside();
        }
        let context = &self.context;
        let start_watchdog = || context.spawner.spawn(watch(context.clone()));
        let make = || Parked {
            header: self.element.header,
            is_async: self.element.is_async,
            encrypted_by: self.encrypted_by.clone(),
            output: mem::take(&mut self.output),
            charge: self.charge.take(),
            allowance: allowance.clone(),
            age: Age::New,
        };
        self.parked_at = context.parked.insert(start_watchdog, make).ok();
    }

    /// Does nothing unless the request is parked.
    pub(super) async fn unpark(&mut self) {
        let Some(index) = self.parked_at else {
            return;
        };
        let parked = self.context.parked.remove(index).await;
        if parked.age == Age::Late {
            parked.allowance.remove_late();
        }
        self.parked_at = None;
        self.element.is_async = parked.is_async;
        (self.output, self.charge) = (parked.output, parked.charge);
    }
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
            parked.allowance.add_late();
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
        let mut stand_in = Exchange::new(context.clone(), parked.encrypted_by.clone());
        stand_in.element.header = parked.header;
        mem::swap(&mut stand_in.output, &mut parked.output);
        stand_in.send_interim().await;
        mem::swap(&mut stand_in.output, &mut parked.output);
        parked.is_async = stand_in.element.is_async;
        context.parked.give_back(index, parked);
    }
}
