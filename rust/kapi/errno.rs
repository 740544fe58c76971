// SPDX-License-Identifier: GPL-2.0

//! The error codes that the `kernel` crate of Linux 7.2 lacks. Import them by name.

use kernel::error::Error;

const fn negated(errno: u32) -> Error {
    assert!(errno != 0 && errno <= kernel::bindings::MAX_ERRNO);
    // SAFETY: An `Error` is one `NonZeroI32` that holds a negated errno, and is no larger.
    unsafe { core::mem::transmute::<i32, Error>(-(errno as i32)) }
}

macro_rules! declare {
    ($($name:ident)*) => {$(
        #[doc = concat!("`-", stringify!($name), "`.")]
        pub const $name: Error = negated(kernel::bindings::$name);
    )*};
}

declare! {
    EAFNOSUPPORT EBADMSG ECANCELED ECONNABORTED ECONNREFUSED ECONNRESET EDQUOT EILSEQ EISCONN ELOOP
    ENAMETOOLONG ENOBUFS ENODATA ENOLCK ENOSYS ENOTCONN ENOTEMPTY EOPNOTSUPP EPROTO ESHUTDOWN ESTALE
    EUCLEAN
}
