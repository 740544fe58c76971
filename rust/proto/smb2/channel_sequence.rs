// SPDX-License-Identifier: GPL-2.0

//! Channel sequence numbers, which keep a request from a lost channel from overwriting its replay
//! (MS-SMB2 3.3.5.2.10).

/// The current sequence number of one open, and its counts of outstanding requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChannelSequence {
    current: u16,
    outstanding: u32,
    outstanding_before: u32,
}

impl ChannelSequence {
    pub fn new(current: u16) -> Self {
        Self {
            current,
            ..Self::default()
        }
    }

    /// Counts a request, to be ended with [`Self::finish`]. If it returns `false` the request is
    /// not counted, and must fail if it would change the file.
    #[inline]
    pub fn begin(&mut self, sequence: u16, replay: bool) -> bool {
        match sequence.wrapping_sub(self.current) {
            0 => {}
            1..=0x7fff => {
                self.outstanding_before = self.outstanding_before.saturating_add(self.outstanding);
                (self.current, self.outstanding) = (sequence, 0);
            }
            _ => return false,
        }
        let admitted = !replay || self.outstanding_before == 0;
        self.outstanding = self.outstanding.saturating_add(admitted.into());
        admitted
    }

    #[inline]
    pub fn finish(&mut self, sequence: u16) {
        let count = if sequence == self.current && self.outstanding != 0 {
            &mut self.outstanding
        } else {
            &mut self.outstanding_before
        };
        *count = count.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_waits_for_the_requests_of_the_old_channel() {
        let mut open = ChannelSequence::new(0xffff);
        assert!(open.begin(0xffff, false));
        assert!(!open.begin(0, true));
        open.finish(0xffff);
        assert!(open.begin(0, true));
        assert!(!open.begin(0xffff, false));
        assert!(!open.begin(0x8000, false));
    }
}
