// SPDX-License-Identifier: GPL-2.0

//! The name of a device, as a value.

use kernel::{fmt, prelude::*};

/// A device's name: fewer than `N` bytes, padded with zeros. They need not be UTF-8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name<const N: usize>([u8; N]);

impl<const N: usize> Name<N> {
    /// A rename may run meanwhile. The result is then a mix, and a notification follows.
    ///
    /// # Safety
    ///
    /// `name` is valid for reads of `N` bytes.
    pub(crate) unsafe fn read(name: *const c_char) -> Self {
        let mut bytes = [0; N];
        for (index, byte) in bytes.iter_mut().enumerate().take(N - 1) {
            // SAFETY: By the caller's guarantee. This is C's `READ_ONCE`.
            *byte = unsafe { name.add(index).read_volatile() };
            if *byte == 0 {
                break;
            }
        }
        Self(bytes)
    }

    /// Without the padding.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or(&[])
    }
}

/// Escapes all but printable ASCII.
impl<const N: usize> fmt::Display for Name<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(kernel::str::BStr::from_bytes(self.as_bytes()), formatter)
    }
}
