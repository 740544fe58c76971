// SPDX-License-Identifier: GPL-2.0

//! Facts about the machine: its clock, memory, processors and random numbers.

bindings!("system");

/// Seconds since 1970, and nanoseconds.
pub fn wall_clock() -> (i64, u32) {
    let mut now = bindings::timespec64::default();
    // SAFETY: `now` is valid for writes.
    unsafe { bindings::ktime_get_real_ts64(&mut now) };
    (now.tv_sec, now.tv_nsec as u32)
}

/// The size of the machine's memory in bytes.
pub fn total_memory() -> usize {
    // SAFETY: It only reads a counter.
    unsafe { bindings::totalram_pages() }.saturating_mul(kernel::page::PAGE_SIZE)
}

/// The number of processors that are online.
pub fn online_cpus() -> u32 {
    // SAFETY: It only reads a counter.
    unsafe { bindings::num_online_cpus() }
}

/// A processor that is online, or was.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cpu(u32);

impl Cpu {
    /// The one that runs the caller, who may have moved on by the time this returns.
    #[inline]
    pub fn current() -> Self {
        // SAFETY: It only reads a variable of this CPU.
        Self(unsafe { bindings::current_cpu() })
    }

    /// The next one after `self` that can help the current one: it is in the same NUMA node, and not
    /// isolated. It is the current one only if there is no other.
    pub fn next_helper(self) -> Self {
        // SAFETY: It only reads CPU masks.
        Self(unsafe { bindings::next_helper_cpu(self.0) })
    }

    #[inline]
    pub(crate) fn number(self) -> usize {
        self.0 as usize
    }
}

/// Bytes from the kernel's cryptographic generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: `bytes` is valid for `N` bytes of writes.
    unsafe { bindings::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}

/// Whether a log line that remote peers can cause may be printed now. Does not sleep.
pub fn may_log() -> bool {
    // SAFETY: The rate limit's state is static and has its own lock.
    unsafe { bindings::ratelimit() }
}
