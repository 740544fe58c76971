// SPDX-License-Identifier: GPL-2.0

//! The few values of the remote registry (MS-RRP) by which Windows' management tools tell what kind
//! of machine they talk to. It changes nothing, and a handle carries the number of its key.

use super::{
    lsarpc::{close, handle},
    ndr::{Ndr, Ndr::*, Reader},
    samr::{object, opened},
    Caller, Interface, Outputs, Syntax,
};
use crate::text;

pub(super) const INTERFACE: Interface = Interface {
    pipe: "winreg",
    syntax: Syntax(0x338cd001_2244_31f1_aaaa_900038001003, 1),
    takes_guests: false,
    methods: &[
        (2, open_local_machine),
        (5, close),
        (15, open_key),
        (17, query_value),
        (26, get_version),
    ],
};

/// Keys of HKEY_LOCAL_MACHINE with their values, after that key itself.
const KEYS: [(&str, &[(&str, &str)]); 3] = [
    ("", &[]),
    (
        "SYSTEM\\CurrentControlSet\\Control\\ProductOptions",
        &[("ProductType", "ServerNT")],
    ),
    (
        "SOFTWARE\\Microsoft\\Windows NT\\CurrentVersion",
        &[("CurrentVersion", "6.1"), ("SystemRoot", "C:\\Windows")],
    ),
];
const LOCAL_MACHINE: u32 = 0;
const REG_SZ: u32 = 1;
/// It has no separate keys for 32-bit programs.
const REGISTRY_VERSION: u32 = 5;

const ERROR_FILE_NOT_FOUND: u32 = 2;
const ERROR_MORE_DATA: u32 = 234;

fn open_local_machine(_: &Caller, _: &mut Reader) -> Outputs {
    Some(vec![handle(LOCAL_MACHINE), Long(0)])
}

/// MS-RRP 3.1.5.15
fn open_key(_: &Caller, request: &mut Reader) -> Outputs {
    let (parent, names) = (object(request)?, request.unicode_strings(1)?);
    let key = KEYS.iter().position(|(key, _)| text::same(key, &names[0]));
    let key = key.filter(|_| parent == LOCAL_MACHINE);
    opened(key.map(|index| index as u32), ERROR_FILE_NOT_FOUND)
}

/// MS-RRP 3.1.5.17
fn query_value(_: &Caller, request: &mut Reader) -> Outputs {
    let (key, names) = (object(request)?, request.unicode_strings(1)?);
    let kind = request.unique(Reader::long)?;
    let buffer = request.unique(|it| it.varying().and_then(|length| it.bytes(length as usize)))?;
    let (room, length) = (request.unique(Reader::long)?, request.unique(Reader::long)?);

    let mut values = KEYS.get(key as usize)?.1.iter();
    let value = values.find(|(name, _)| text::same(name, &names[0]));
    let data = value.map_or(Vec::new(), |(_, it)| text::to_utf16(&format!("{it}\0")));
    let (size, fits) = (
        Ndr::size(data.len()),
        data.len() <= room.unwrap_or(0) as usize,
    );
    let status = match value {
        None => ERROR_FILE_NOT_FOUND,
        Some(_) if buffer.is_some() && !fits => ERROR_MORE_DATA,
        Some(_) => 0,
    };
    let sent = if buffer.is_some() && fits {
        data
    } else {
        Vec::new()
    };
    let count = Ndr::size(sent.len());
    let array = Struct(vec![size.clone(), Long(0), count.clone(), Bytes(sent)]);
    let if_asked = |is_asked: bool, value: Ndr| if is_asked { value.pointer() } else { Null };
    Some(vec![
        if_asked(kind.is_some(), Long(REG_SZ)),
        if_asked(buffer.is_some(), array),
        if_asked(room.is_some(), size),
        if_asked(length.is_some(), count),
        Long(status),
    ])
}

fn get_version(_: &Caller, request: &mut Reader) -> Outputs {
    request.handle()?;
    Some(vec![Long(REGISTRY_VERSION), Long(0)])
}
