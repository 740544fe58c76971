// SPDX-License-Identifier: GPL-2.0

//! Channel sequence numbers, which keep a request from a lost channel from overwriting its replay
//! (MS-SMB2 3.3.5.2.10).

/// The current sequence number of one open, and its counts of outstanding requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelSequence {
    current: u16,
    outstanding: u32,
    outstanding_before: u32,
    /// Those of either kind that change the file.
    changes: u32,
}

/// A request that [`ChannelSequence::begin`] has counted.
#[derive(Clone, Copy, Debug)]
pub struct Counted {
    sequence: u16,
    is_change: bool,
}

impl ChannelSequence {
    pub fn new(current: u16) -> Self {
        Self {
            current,
            ..Self::default()
        }
    }

    /// Counts a request, to be ended with [`Self::finish`]. If it returns `None` the request is
    /// not counted, and must fail if it `is_change`. Before SMB 3, requests have no `sequence`.
    #[inline]
    pub fn begin(
        &mut self,
        sequence: Option<u16>,
        replay: bool,
        is_change: bool,
    ) -> Option<Counted> {
        let replay = replay && sequence.is_some();
        let sequence = sequence.unwrap_or(self.current);
        match sequence.wrapping_sub(self.current) {
            0 => {}
            1..=0x7fff => {
                self.outstanding_before = self.outstanding_before.saturating_add(self.outstanding);
                (self.current, self.outstanding) = (sequence, 0);
            }
            _ => return None,
        }
        if replay && self.outstanding_before != 0 {
            return None;
        }
        self.outstanding = self.outstanding.saturating_add(1);
        self.changes = self.changes.saturating_add(is_change.into());
        Some(Counted {
            sequence,
            is_change,
        })
    }

    #[inline]
    pub fn finish(&mut self, request: Counted) {
        let count = if request.sequence == self.current && self.outstanding != 0 {
            &mut self.outstanding
        } else {
            &mut self.outstanding_before
        };
        *count = count.saturating_sub(1);
        self.changes = self.changes.saturating_sub(request.is_change.into());
    }

    /// Whether a request may yet change the file.
    pub fn has_changes(&self) -> bool {
        self.changes != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_waits_for_the_requests_of_the_old_channel() {
        let mut open = ChannelSequence::new(0xffff);
        let first = open.begin(Some(0xffff), false, true).unwrap();
        assert!(open.begin(Some(0), true, true).is_none());
        open.finish(first);
        assert!(open.begin(Some(0), true, true).is_some());
        assert!(open.begin(Some(0xffff), false, true).is_none());
        assert!(open.begin(Some(0x8000), false, true).is_none());
    }

    #[test]
    fn changes_are_counted_in_every_dialect() {
        let mut open = ChannelSequence::new(7);
        open.begin(None, false, false).unwrap();
        assert!(!open.has_changes());
        let write = open.begin(None, true, true).unwrap();
        assert!(open.has_changes());
        open.finish(write);
        assert!(!open.has_changes());
    }
}
