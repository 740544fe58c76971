// SPDX-License-Identifier: GPL-2.0

//! FILETIME (MS-DTYP 2.3.3).

const TICKS_PER_SECOND: i64 = 10_000_000;
const NANOS_PER_TICK: u32 = 100;
const SECONDS_TO_UNIX_EPOCH: i64 = 11_644_473_600;

/// A time in 100 ns intervals since 1601. In SET_INFO, zero and negative values are commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileTime(pub i64);

impl FileTime {
    /// Converts a Unix time, and clamps it to what a FILETIME can hold.
    pub fn from_unix(seconds: i64, nanos: u32) -> Self {
        let ticks = seconds
            .saturating_add(SECONDS_TO_UNIX_EPOCH)
            .saturating_mul(TICKS_PER_SECOND)
            .saturating_add((nanos / NANOS_PER_TICK).into());
        Self(ticks.max(0))
    }

    /// Seconds since 1970, and nanoseconds.
    pub fn to_unix(self) -> (i64, u32) {
        let seconds = self.0.div_euclid(TICKS_PER_SECOND);
        let ticks = u32::try_from(self.0.rem_euclid(TICKS_PER_SECOND)).unwrap_or(0);
        (
            seconds.saturating_sub(SECONDS_TO_UNIX_EPOCH),
            ticks.saturating_mul(NANOS_PER_TICK),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_both_ways_around_the_unix_epoch() {
        assert_eq!(FileTime::from_unix(0, 0).0, 116_444_736_000_000_000);
        assert_eq!(FileTime::from_unix(-2, 599).to_unix(), (-2, 500));
    }

    #[test]
    fn clamps_times_out_of_range() {
        assert_eq!(FileTime::from_unix(i64::MIN, 0).0, 0);
        assert_eq!(FileTime::from_unix(i64::MAX, 999).0, i64::MAX);
    }
}
