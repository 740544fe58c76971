// SPDX-License-Identifier: GPL-2.0

//! The server service (MS-SRVS): what a client needs for browsing.

use super::{
    ndr::{Ndr, Ndr::*, Reader},
    Caller, Interface, Outputs, Syntax,
};
use crate::{config::Encryption, policy::ShareView};

pub(super) const INTERFACE: Interface = Interface {
    pipe: "srvsvc",
    syntax: Syntax(0x4b324fc8_1670_01d3_1278_5a47bf6ee188, 3),
    takes_guests: true,
    methods: &[
        (15, share_enum),
        (16, share_get_info),
        (21, server_get_info),
        (36, share_enum),
    ],
};

pub const PLATFORM_NT: u32 = 500;
/// The version of Windows whose interfaces these are.
pub const VERSION: [Ndr; 2] = [Long(6), Long(1)];
/// Workstation, server, NT, and NT server that is no domain controller.
const SERVER_TYPE: u32 = 0x9003;
const TYPE_DISK: u32 = 0;
const TYPE_SPECIAL_IPC: u32 = 0x8000_0003;
/// The kinds of client-side caching are in the order of the netlink family's.
const CSC_SHIFT: u32 = 4;
const FLAG_ACCESS_BASED_ENUMERATION: u32 = 0x800;
const FLAG_ENCRYPT_DATA: u32 = 0x8000;
const UNLIMITED: u32 = u32::MAX;

const ERROR_ACCESS_DENIED: u32 = 5;
const ERROR_INVALID_LEVEL: u32 = 124;
const NERR_NET_NAME_NOT_FOUND: u32 = 2310;

/// The union, and the result, of a call that returns one structure by level.
pub fn by_level(level: u32, arms: &[u32], info: Result<Vec<Ndr>, u32>) -> Outputs {
    Some(match info {
        Ok(fields) => vec![Long(level), Struct(fields).pointer(), Long(0)],
        // For a level that the union has no arm for, there is not even a null pointer.
        Err(error) if arms.contains(&level) => vec![Long(level), Null, Long(error)],
        Err(error) => vec![Long(level), Long(error)],
    })
}

pub fn unknown_level() -> Result<Vec<Ndr>, u32> {
    Err(ERROR_INVALID_LEVEL)
}

fn share_info(view: &ShareView, level: u32) -> Result<Vec<Ndr>, u32> {
    let share = view.share;
    let (kind, remark) = if view.is_ipc() {
        (TYPE_SPECIAL_IPC, "Remote IPC".into())
    } else {
        (TYPE_DISK, view.expand(&share.comment))
    };
    let bit = |set: bool, bit| if set { bit } else { 0 };
    let flags = Long(
        bit(share.hide_unreadable, FLAG_ACCESS_BASED_ENUMERATION)
            | (share.offline_files.code() << CSC_SHIFT)
            | bit(share.encryption == Encryption::Required, FLAG_ENCRYPT_DATA),
    );
    let basics = vec![Ndr::string(&view.name), Long(kind), Ndr::string(&remark)];
    Ok(match level {
        0 => basics[..1].into(),
        1 => basics,
        2 => [basics, share_details(view)?].concat(),
        501 => [basics, vec![flags]].concat(),
        502 => [basics, share_details(view)?, vec![Long(0), Null]].concat(),
        1005 => vec![flags],
        _ => return unknown_level(),
    })
}

/// Only users who may connect are told the path.
fn share_details(view: &ShareView) -> Result<Vec<Ndr>, u32> {
    if !view.user.is_authenticated() {
        return Err(ERROR_ACCESS_DENIED);
    }
    let path = view.grant().map_err(|_| ERROR_ACCESS_DENIED)?.path;
    let path = path
        .map(|path| format!("C:{}", path.replace('/', "\\")))
        .unwrap_or_default();
    let limit = Some(view.share.max_connections.0).filter(|&limit| limit != 0);
    Ok(vec![
        Long(0),
        Long(limit.unwrap_or(UNLIMITED)),
        Long(0),
        Ndr::string(&path),
        Null,
    ])
}

/// MS-SRVS 3.1.4.8. All shares go into one answer, whatever length the client prefers.
fn share_enum(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let (level, _) = (request.long()?, request.long()?);
    request.unique(|container| container.long().and(container.pointer()))?;
    let (_, resume) = (request.long()?, request.unique(Reader::long)?);

    let is_known = [0, 1, 2, 501, 502].contains(&level);
    let views = caller.policy.browse(caller.user, caller.peer);
    let infos = views
        .iter()
        .filter(|_| is_known)
        .filter_map(|view| share_info(view, level).ok());
    let entries: Vec<_> = infos.map(Struct).collect();
    let total = Ndr::size(entries.len());
    Some(vec![
        Struct(vec![
            Long(level),
            Long(level),
            Ndr::counted(entries).pointer(),
        ]),
        total,
        resume.map_or(Null, |_| Long(0).pointer()),
        Long(if is_known { 0 } else { ERROR_INVALID_LEVEL }),
    ])
}

/// MS-SRVS 3.1.4.10
fn share_get_info(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let (name, level) = (request.string()?, request.long()?);
    let view = caller.policy.view(caller.user, caller.peer, &name);
    let info = view
        .filter(ShareView::is_disclosed)
        .ok_or(NERR_NET_NAME_NOT_FOUND)
        .and_then(|view| share_info(&view, level));
    by_level(
        level,
        &[0, 1, 2, 501, 502, 503, 1004, 1005, 1006, 1501],
        info,
    )
}

/// MS-SRVS 3.1.4.17
fn server_get_info(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let (level, policy) = (request.long()?, caller.policy);
    let ipc = policy.view(caller.user, caller.peer, crate::config::IPC);
    let comment = ipc
        .map(|view| view.expand(&policy.config.global.server_string))
        .unwrap_or_default();
    let basics = [Long(PLATFORM_NT), Ndr::string(policy.name())];
    let info = match level {
        100 => Ok(basics.into()),
        101 => Ok([basics, VERSION, [Long(SERVER_TYPE), Ndr::string(&comment)]].concat()),
        _ => unknown_level(),
    };
    by_level(level, &[102, 103, 502, 503, 599], info)
}
