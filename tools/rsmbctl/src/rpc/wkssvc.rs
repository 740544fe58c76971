// SPDX-License-Identifier: GPL-2.0

//! The workstation service (MS-WKST), which Explorer asks for the name and the workgroup.

use super::{
    ndr::{Ndr, Ndr::Long, Reader},
    srvsvc::{by_level, unknown_level, PLATFORM_NT, VERSION},
    Caller, Interface, Outputs, Syntax,
};

pub(super) const INTERFACE: Interface = Interface {
    pipe: "wkssvc",
    syntax: Syntax(0x6bffd098_a112_3610_9833_46c3f87e345a, 1),
    takes_guests: true,
    methods: &[(0, get_info)],
};

/// MS-WKST 3.2.4.1
fn get_info(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let (level, global) = (request.long()?, &caller.policy.config.global);
    let names = [&global.netbios_name, &global.workgroup].map(|name| Ndr::string(name));
    let basics = [&[Long(PLATFORM_NT)][..], &names, &VERSION].concat();
    let info = match level {
        100 => Ok(basics),
        101 => Ok([basics, vec![Ndr::string("")]].concat()),
        _ => unknown_level(),
    };
    by_level(level, &[102, 502, 1013, 1018, 1046], info)
}
