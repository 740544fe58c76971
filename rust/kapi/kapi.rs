// SPDX-License-Identifier: GPL-2.0

//! Safe Rust over the kernel's C interfaces that the `kernel` crate does not cover.
//!
//! All of rsmbd's `unsafe` is here, and nothing here knows of SMB. Unless they say otherwise,
//! functions and destructors may sleep.

/// Declares a private `bindings` module: `kernel::bindings`, and over it what bindgen made of
/// `c/<name>.c` with the arguments in `c/<name>.bindgen`.
macro_rules! bindings {
    ($name:literal) => {
        #[allow(
            clippy::all,
            clippy::as_underscore,
            clippy::cast_lossless,
            clippy::ptr_as_ptr,
            clippy::ref_as_ptr,
            clippy::undocumented_unsafe_blocks,
            dead_code,
            improper_ctypes,
            non_camel_case_types,
            non_snake_case,
            non_upper_case_globals,
            unreachable_pub,
            unsafe_op_in_unsafe_fn,
            unused_imports
        )]
        mod bindings {
            pub use kernel::bindings::*;
            include!(concat!(env!("RSMBD_BINDINGS"), "/", $name, "_generated.rs"));
        }
    };
}

pub mod acl;
pub mod buffer;
pub mod cred;
pub mod crypto;
pub mod filelock;
pub mod fsnotify;
pub mod module;
pub mod net;
pub mod netdev;
pub mod netlink;
#[cfg(CONFIG_RSMBD_SMBDIRECT)]
pub mod rdma;
pub mod system;
pub mod task;
pub mod trace;
pub mod vfs;

#[cfg(LINUX_7_2)]
mod compat;
#[cfg(LINUX_7_2)]
pub use compat::{barrier, errno};
#[cfg(not(LINUX_7_2))]
pub use kernel::{error::code as errno, sync::barrier};

const __LOG_PREFIX: &[u8] = b"rsmbd\0";
