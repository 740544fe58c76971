// SPDX-License-Identifier: GPL-2.0

//! The server service (MS-SRVS): what a client needs for browsing, and for Computer Management.

mod activity;
mod enumeration;

use super::{
    ndr::{Ndr, Ndr::*, Reader},
    Caller, Interface, Outputs, Syntax,
};
use crate::{
    config::Encryption,
    kernel::{records::ShareUsage, Kernel},
    policy::ShareView,
    text,
};
use enumeration::Enumeration;

pub(super) const INTERFACE: Interface = Interface {
    pipe: "srvsvc",
    syntax: Syntax(0x4b324fc8_1670_01d3_1278_5a47bf6ee188, 3),
    takes_guests: true,
    methods: &[
        (8, activity::connection_enum),
        (9, activity::file_enum),
        (10, activity::file_get_info),
        (11, activity::file_close),
        (12, activity::session_enum),
        (13, activity::session_del),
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
/// MS-SRVS 3.1.4.8 keeps the bits for cluster shares off the wire.
const TYPE_DISK: u32 = 0;
const TYPE_SPECIAL_IPC: u32 = 0x8000_0003;
/// The kinds of client-side caching are in the order of the netlink family's.
const CSC_SHIFT: u32 = 4;
const FLAG_ACCESS_BASED_ENUMERATION: u32 = 0x800;
const FLAG_ENABLE_CA: u32 = 0x4000;
const FLAG_ENCRYPT_DATA: u32 = 0x8000;
const UNLIMITED: u32 = u32::MAX;

const ERROR_ACCESS_DENIED: u32 = 5;
const ERROR_INVALID_LEVEL: u32 = 124;
const ERROR_INVALID_ACL: u32 = 1336;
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

/// A path on this machine, in the form that Windows programs expect of a server.
fn windows_path(path: &str) -> String {
    format!("C:{}", path.replace('/', "\\"))
}

/// What an administrator learns of shares beyond what others do: all of them, and their use.
struct Insight(Vec<ShareUsage>);

impl Insight {
    /// Browsing uses the other levels, and shows an administrator what it shows anybody.
    fn of(caller: &Caller, level: u32) -> Option<Self> {
        let is_given = [2, 502, 503, 1501].contains(&level) && caller.is_administrator();
        let usage = || Kernel::connect().and_then(|kernel| kernel.list());
        is_given.then(|| Self(usage().unwrap_or_default()))
    }

    fn uses(&self, share: &str) -> u32 {
        let found = self.0.iter().find(|it| text::same(&it.name, share));
        found.map_or(0, |it| it.trees)
    }
}

fn share_info(
    caller: &Caller,
    insight: Option<&Insight>,
    view: &ShareView,
    level: u32,
) -> Result<Vec<Ndr>, u32> {
    let share = view.share;
    let (kind, remark) = if view.is_ipc() {
        (TYPE_SPECIAL_IPC, "Remote IPC".into())
    } else {
        (TYPE_DISK, view.expand(&share.comment))
    };
    let bit = |set: bool, bit| if set { bit } else { 0 };
    let is_continuous = !view.is_ipc() && caller.policy.config.records_of(share).is_some();
    let flags = Long(
        bit(share.hide_unreadable, FLAG_ACCESS_BASED_ENUMERATION)
            | (share.offline_files.code() << CSC_SHIFT)
            | bit(is_continuous, FLAG_ENABLE_CA)
            | bit(share.encryption == Encryption::Required, FLAG_ENCRYPT_DATA),
    );
    let basics = vec![Ndr::string(&view.name), Long(kind), Ndr::string(&remark)];
    let details = || share_details(insight, view);
    let acl = || (share.share_acl.descriptor().map(Ndr::buffer)).ok_or(ERROR_INVALID_ACL);
    Ok(match level {
        0 => basics[..1].into(),
        1 => basics,
        2 => [basics, details()?].concat(),
        501 => [basics, vec![flags]].concat(),
        502 => [basics, details()?, vec![acl()?]].concat(),
        503 => [
            basics,
            details()?,
            vec![Ndr::string(caller.policy.name()), acl()?],
        ]
        .concat(),
        1005 => vec![flags],
        1501 => vec![details().and(acl())?],
        _ => return unknown_level(),
    })
}

/// Only administrators and the users who may connect are told the path.
fn share_details(insight: Option<&Insight>, view: &ShareView) -> Result<Vec<Ndr>, u32> {
    if !view.user.is_authenticated() {
        return Err(ERROR_ACCESS_DENIED);
    }
    let path = match insight {
        Some(_) => view.path().unwrap_or_default(),
        None => view.grant().map_err(|_| ERROR_ACCESS_DENIED)?.path,
    };
    let limit = Some(view.share.max_connections.0).filter(|&limit| limit != 0);
    Ok(vec![
        Long(0),
        Long(limit.unwrap_or(UNLIMITED)),
        Long(insight.map_or(0, |it| it.uses(&view.name))),
        Ndr::string(&path.as_deref().map(windows_path).unwrap_or_default()),
        Null,
    ])
}

/// MS-SRVS 3.1.4.8. All shares go into one answer, whatever length the client prefers.
fn share_enum(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let asked = Enumeration::read(request, &[0, 1, 2, 501, 502, 503])?.whole();
    asked.answer(|level| {
        let insight = Insight::of(caller, level);
        let views = match insight {
            Some(_) => caller.policy.all_shares(caller.user, caller.peer),
            None => caller.policy.browse(caller.user, caller.peer),
        };
        let info = |view| share_info(caller, insight.as_ref(), view, level).ok();
        let served = views.iter().filter(|it| it.is_served_in(caller.group));
        Ok(served.filter_map(info).collect())
    })
}

/// MS-SRVS 3.1.4.10
fn share_get_info(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    let (name, level) = (request.string()?, request.long()?);
    let insight = Insight::of(caller, level);
    let view = caller.policy.view(caller.user, caller.peer, &name);
    let info = view
        .filter(|view| view.is_served_in(caller.group))
        .filter(|view| insight.is_some() || view.is_disclosed())
        .ok_or(NERR_NET_NAME_NOT_FOUND)
        .and_then(|view| share_info(caller, insight.as_ref(), &view, level));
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
    let described = [
        basics.clone(),
        VERSION,
        [Long(SERVER_TYPE), Ndr::string(&comment)],
    ]
    .concat();
    let info = match level {
        100 => Ok(basics.into()),
        101 => Ok(described),
        102 if !caller.user.is_authenticated() => Err(ERROR_ACCESS_DENIED),
        102 => {
            let global = &policy.config.global;
            let limits = [global.max_sessions.0, global.dead_minutes.0];
            let limits = limits.map(|it| Long(if it == 0 { UNLIMITED } else { it }));
            // It is not hidden, and has no announcements or licenses.
            let rest = vec![Long(0), Long(0), Long(0), Long(0), Ndr::string("C:\\")];
            Ok([described, limits.into(), rest].concat())
        }
        _ => unknown_level(),
    };
    by_level(level, &[102, 103, 502, 503, 599], info)
}
