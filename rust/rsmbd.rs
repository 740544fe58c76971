// SPDX-License-Identifier: GPL-2.0

//! An SMB 2/3 file server with SMB Direct.

#![forbid(unsafe_code)]

use kernel::prelude::*;

kapi::module! {
    type: Rsmbd,
    name: "rsmbd",
    authors: ["The rsmbd developers"],
    description: "SMB 2/3 file server with SMB Direct",
    license: "GPL",
    alias: ["net-pf-16-proto-16-family-rsmbd"],
}

/// Loading only registers the netlink family; the helper starts the server. Unloading takes the
/// family away first, so that nothing can start it again, and then stops it.
struct Rsmbd {
    _control: server::Control,
}

impl kernel::Module for Rsmbd {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let _control = server::Control::register(module)?;
        Ok(Self { _control })
    }
}
