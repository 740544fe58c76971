// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate has from Linux 7.3 on. Only an external build for Linux 7.2 compiles it.

/// The error codes of `kernel::error::code`, and those that it lacks.
pub mod errno {
    pub use kernel::error::code::*;
    use kernel::{bindings, error::Error};

    macro_rules! declare {
        ($($name:ident)*) => {$(
            #[doc = concat!("`-", stringify!($name), "`.")]
            // SAFETY: An `Error` is one `NonZeroI32` that holds a negated errno. Patterns need
            // constants, and its `const` constructor is private.
            pub const $name: Error = unsafe { core::mem::transmute(-(bindings::$name as i32)) };
        )*};
    }

    declare! {
        EAFNOSUPPORT EBADMSG ECANCELED ECONNABORTED ECONNREFUSED ECONNRESET EDQUOT EILSEQ EISCONN
        ELOOP ENAMETOOLONG ENOBUFS ENODATA ENOLCK ENOSYS ENOTCONN ENOTEMPTY EOPNOTSUPP EPROTO
        ESHUTDOWN ESTALE EUCLEAN
    }
}

/// Memory barriers, in the form of `kernel::sync::barrier`.
pub mod barrier {
    pub use kernel::sync::atomic::Full;

    /// Orders all earlier accesses before all later ones.
    #[inline]
    pub fn smp_mb(_: Full) {
        kernel::sync::barrier::smp_mb();
    }
}
