// SPDX-License-Identifier: GPL-2.0

//! Slows down an address whose logons fail.
//!
//! Delaying failures alone would not do: a guesser would try many at once, and take a prompt answer
//! as the right one. So the verdicts for an address, good or bad, wait for its earlier failures.

use crate::expiring::{lock, Expiring};
use std::{
    net::IpAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// Less than the time after which clients give up.
const MAX_BACKLOG: Duration = Duration::from_secs(10);
const MEMORY: Duration = Duration::from_secs(60);

/// The recent failures of one address.
struct Record {
    delay: Duration,
    busy_until: Instant,
}

/// The delays of all addresses whose logons have failed lately.
pub struct Throttle(Mutex<Expiring<IpAddr, Record>>);

impl Throttle {
    pub fn new() -> Self {
        Self(Mutex::new(Expiring::new(MEMORY)))
    }

    /// How long the verdict has to wait; None if too many are waiting, and it must not be told at all.
    pub fn delay(&self, peer: IpAddr, failed: bool, now: Instant) -> Option<Duration> {
        let records = lock(&self.0);
        let known = records
            .take(peer)
            .filter(|record| now < record.busy_until + MEMORY);
        if known.is_none() && !failed {
            return Some(Duration::ZERO);
        }
        let mut record = known.unwrap_or(Record {
            delay: FIRST_DELAY,
            busy_until: now,
        });
        let turn = record.busy_until.max(now);
        let has_room = turn - now < MAX_BACKLOG;
        if failed && has_room {
            record.busy_until = turn + record.delay;
            record.delay = MAX_DELAY.min(record.delay * 2);
        }
        let delay = record.busy_until - now;
        records.put(peer, peer, record);
        has_room.then_some(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_queue_up_and_others_do_not() {
        let (throttle, now) = (Throttle::new(), Instant::now());
        let wait = |host, failed, at| {
            let delay = throttle.delay([10, 0, 0, host].into(), failed, at)?;
            Some(delay.as_millis())
        };
        let waits: Vec<_> = (0..7).map(|_| wait(1, true, now).unwrap()).collect();
        assert_eq!(waits, [100, 300, 700, 1500, 3100, 5100, 7100]);
        assert_eq!(
            (wait(1, false, now), wait(2, false, now)),
            (Some(7100), Some(0))
        );
        assert_eq!(
            (wait(1, true, now), wait(1, true, now)),
            (Some(9100), Some(11100))
        );
        assert_eq!((wait(1, true, now), wait(1, false, now)), (None, None));
        assert_eq!(wait(1, true, now + MEMORY * 2), Some(100));
    }
}
