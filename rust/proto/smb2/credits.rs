// SPDX-License-Identifier: GPL-2.0

//! The window of message ids that a client may use (MS-SMB2 3.3.1.1, 3.3.1.2).

/// The payload that one credit pays for.
pub const CREDIT_SIZE: usize = 64 * 1024;
pub const MAX_CREDITS: u16 = 8192;
const WORDS: usize = MAX_CREDITS as usize / 64;

/// Whether `charge` pays for `payload` bytes (MS-SMB2 3.3.5.2.5).
#[inline]
pub fn pays_for(charge: u16, payload: usize) -> bool {
    payload <= usize::from(charge.max(1)).saturating_mul(CREDIT_SIZE)
}

/// The most credits with which a client that sizes its requests by them asks for at most `payload`
/// bytes at once. Such a client keeps some back, so that it can still reopen its files.
pub fn ration(payload: usize) -> u16 {
    const KEPT_BACK: u16 = 8;
    u16::try_from(payload / CREDIT_SIZE).map_or(u16::MAX, |it| it.saturating_add(KEPT_BACK))
}

/// The message ids of one connection. Ids from `low` up to `high` were granted. `low` is unused,
/// unless the window is empty; `used` marks the later ones that are not, by id modulo
/// [`MAX_CREDITS`].
pub struct Window {
    low: u64,
    high: u64,
    used: [u64; WORDS],
    /// How many marks are set.
    marked: u16,
}

impl Default for Window {
    /// Holds id 0, for the NEGOTIATE.
    #[inline]
    fn default() -> Self {
        Self {
            low: 0,
            high: 1,
            used: [0; WORDS],
            marked: 0,
        }
    }
}

impl Window {
    /// Sets the mark of `id`, and returns the old one.
    fn mark(&mut self, id: u64, used: bool) -> bool {
        let Some(word) = self.used.get_mut((id / 64) as usize % WORDS) else {
            return true;
        };
        let bit = 1 << (id % 64);
        let was_used = *word & bit != 0;
        *word = if used { *word | bit } else { *word & !bit };
        self.marked = self
            .marked
            .saturating_add(used.into())
            .saturating_sub(was_used.into());
        was_used
    }

    /// Takes `count` ids from `first` on. After `false` the connection must end.
    #[must_use]
    #[inline]
    pub fn consume(&mut self, first: u64, count: u16) -> bool {
        let end = first.saturating_add(count.into());
        // Most ids come in order, and need no marks.
        if first == self.low && self.marked == 0 && end <= self.high {
            self.low = end;
            return true;
        }
        self.consume_out_of_order(first, end)
    }

    fn consume_out_of_order(&mut self, first: u64, end: u64) -> bool {
        if first < self.low || end > self.high || (first..end).any(|id| self.mark(id, true)) {
            return false;
        }
        while self.low < self.high && self.mark(self.low, false) {
            self.low = self.low.saturating_add(1);
        }
        true
    }

    /// Grants up to `requested` credits, so that the window spans at most `limit` ids. A client
    /// that has none left always gets one.
    #[inline]
    pub fn grant(&mut self, requested: u16, limit: u16) -> u16 {
        let span = u16::try_from(self.high.saturating_sub(self.low)).unwrap_or(u16::MAX);
        let room = limit.min(MAX_CREDITS).saturating_sub(span);
        let granted = requested.min(room).max((span == 0).into());
        self.high = self.high.saturating_add(granted.into());
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn a_client_is_never_left_without_credit() {
        let mut window = Window::default();
        assert!(window.consume(0, 1));
        assert_eq!(window.grant(0, 0), 1);
        assert_eq!(window.grant(0, 10), 0);
    }

    #[test]
    fn a_skipped_id_holds_the_window_back() {
        let mut window = Window::default();
        assert_eq!(window.grant(u16::MAX, u16::MAX), MAX_CREDITS - 1);
        assert!(window.consume(1, MAX_CREDITS - 1));
        assert_eq!(window.grant(1, MAX_CREDITS), 0);
        assert!(window.consume(0, 1));
        assert_eq!(window.grant(u16::MAX, MAX_CREDITS), MAX_CREDITS);
    }

    #[test]
    fn a_ration_pays_only_for_whole_units_that_fit() {
        assert_eq!(ration(2 * CREDIT_SIZE - 1), 9);
        assert_eq!(ration(173_730), 10);
        assert_eq!(ration(usize::MAX), u16::MAX);
    }

    #[test]
    fn charges_cover_whole_units() {
        assert!(pays_for(0, CREDIT_SIZE) && pays_for(2, 2 * CREDIT_SIZE));
        assert!(!pays_for(0, CREDIT_SIZE + 1) && !pays_for(1, CREDIT_SIZE + 1));
    }

    #[test]
    fn accepts_exactly_the_granted_ids_once() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut window, mut granted, mut next) = (Window::default(), BTreeSet::from([0]), 1);
            for _ in 0..4000 {
                let lowest = *granted.first().unwrap();
                let (first, count) = (lowest + random.u64(..3), random.u16(1..20));
                let mut ids = first..first + u64::from(count);
                if ids.clone().all(|id| granted.contains(&id)) {
                    assert!(window.consume(first, count));
                    assert!(ids.all(|id| granted.remove(&id)));
                } else {
                    assert!(!Window { ..window }.consume(first, count));
                    assert!(window.consume(lowest, 1) && granted.remove(&lowest));
                    assert!(!Window { ..window }.consume(lowest, 1));
                }
                let more = u64::from(window.grant(random.u16(..40), MAX_CREDITS));
                granted.extend(next..next + more);
                next += more;
            }
            assert!(!window.consume(u64::MAX, 1));
        }
    }
}
