// SPDX-License-Identifier: GPL-2.0

//! Macros for flag types and wire structures. The kernel's own macro for flags would tie this crate
//! to the `kernel` crate.

/// Defines a set of named bits. Unnamed bits are kept, since they come from the wire.
#[macro_export]
macro_rules! flags {
    ($(#[$meta:meta])* $vis:vis struct $name:ident: $bits:ty {
        $($(#[$flag_meta:meta])* $flag:ident = $value:expr,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $vis struct $name($vis $bits);

        #[allow(dead_code, missing_docs)]
        impl $name {
            $vis const NONE: Self = Self(0);
            $($(#[$flag_meta])* $vis const $flag: Self = Self($value);)*

            #[inline]
            $vis const fn is_empty(self) -> bool {
                self.0 == 0
            }

            #[inline]
            $vis const fn contains(self, all: Self) -> bool {
                self.0 & all.0 == all.0
            }

            #[inline]
            $vis const fn intersects(self, any: Self) -> bool {
                self.0 & any.0 != 0
            }

            #[inline]
            $vis const fn with(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            #[inline]
            $vis const fn without(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }

            /// These flags if `condition` holds, else none.
            #[inline]
            $vis const fn when(self, condition: bool) -> Self {
                if condition { self } else { Self::NONE }
            }
        }

        impl core::ops::BitOr for $name {
            type Output = Self;

            #[inline]
            fn bitor(self, other: Self) -> Self {
                self.with(other)
            }
        }

        impl core::ops::BitOrAssign for $name {
            #[inline]
            fn bitor_assign(&mut self, other: Self) {
                self.0 |= other.0;
            }
        }

        impl core::ops::BitAnd for $name {
            type Output = Self;

            #[inline]
            fn bitand(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }
        }
    };
}

/// Defines a packed structure that converts from and to its bytes.
#[macro_export]
macro_rules! wire_struct {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(
            Clone,
            Copy,
            Debug,
            Default,
            PartialEq,
            Eq,
            zerocopy_derive::FromBytes,
            zerocopy_derive::Immutable,
            zerocopy_derive::IntoBytes,
            zerocopy_derive::KnownLayout,
            zerocopy_derive::Unaligned,
        )]
        #[repr(C)]
        $vis struct $name { $($fields)* }
    )*};
}
