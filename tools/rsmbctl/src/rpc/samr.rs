// SPDX-License-Identifier: GPL-2.0

//! The lookups of the security account manager (MS-SAMR). It changes nothing.
//!
//! A handle carries the RID or the domain that it stands for, and grants nothing by itself.

use super::{
    lsarpc::{close, handle, sid_array},
    ndr::{Ndr, Ndr::*, Reader},
    Caller, Interface, Outputs, Syntax,
};
use crate::{
    policy::{
        names::{self, Trustee, BUILTIN, UNKNOWN},
        USERS_RID,
    },
    sid::{self, Sid},
    status::Status,
    text, unix,
};

pub(super) const INTERFACE: Interface = Interface {
    pipe: "samr",
    syntax: Syntax(0x12345778_1234_abcd_ef00_0123456789ac, 1),
    takes_guests: false,
    methods: &[
        (0, connect),
        (1, close),
        (3, query_security),
        (5, lookup_domain),
        (6, enumerate_domains),
        (7, open_domain),
        (13, enumerate_users),
        (16, alias_membership),
        (17, lookup_names),
        (18, lookup_ids),
        (34, open_user),
        (36, query_user),
        (39, groups_for_user),
        (47, query_user),
        (57, connect),
        (62, connect),
        (64, connect_5),
    ],
};

const NO_SUCH_USER: u32 = 0xc000_0064;
const NO_SUCH_DOMAIN: u32 = 0xc000_00df;
const ACCOUNT_DOMAIN: u32 = 0;
const USER_ALL_INFORMATION: u16 = 21;
/// USER_ALL_USERNAME, FULLNAME, USERID, PRIMARYGROUPID and USERACCOUNTCONTROL.
const USER_FIELDS: u32 = 0x10_000f;
const USER_ACCOUNT_DISABLED: u32 = 1;
/// A normal account whose password does not expire.
const USER_NORMAL_ACCOUNT: u32 = 0x210;
/// Mandatory, enabled by default, and enabled.
const GROUP_ATTRIBUTES: u32 = 7;
/// Self-relative, with one entry: Authenticated Users have USER_READ and USER_EXECUTE less
/// USER_CHANGE_PASSWORD.
const DESCRIPTOR: [u32; 12] = [
    0x8004_0001,
    0,
    0,
    0,
    20,
    0x001c_0002,
    1,
    0x0014_0000,
    0x0002_031b,
    0x0101,
    0x0500_0000,
    11,
];

pub(super) fn object(request: &mut Reader) -> Option<u32> {
    Reader::new(&request.handle()?[4..]).long()
}

/// In the order of the numbers that their handles carry.
fn domains<'a>(caller: &'a Caller) -> [(&'a str, Sid); 2] {
    [
        (caller.policy.name(), caller.policy.accounts.machine_sid),
        (BUILTIN, sid::BUILTIN),
    ]
}

fn domain<'a>(caller: &'a Caller, request: &mut Reader) -> Option<(&'a str, Sid)> {
    domains(caller).into_iter().nth(object(request)? as usize)
}

pub(super) fn opened(object: Option<u32>, otherwise: u32) -> Outputs {
    Some(match object {
        Some(object) => vec![handle(object), Long(0)],
        None => vec![Struct(vec![Long(0); 5]), Long(otherwise)],
    })
}

fn enumeration<'a>(entries: impl Iterator<Item = (u32, &'a str)>) -> Outputs {
    let entries: Vec<_> = entries
        .map(|(rid, name)| Struct(vec![Long(rid), Ndr::unicode(name)]))
        .collect();
    let count = Ndr::size(entries.len());
    Some(vec![
        count.clone(),
        Ndr::counted(entries).pointer(),
        count,
        Long(0),
    ])
}

fn connect(_: &Caller, _: &mut Reader) -> Outputs {
    Some(vec![handle(0), Long(0)])
}

fn connect_5(_: &Caller, _: &mut Reader) -> Outputs {
    let revision = Struct(vec![Long(1), Long(3), Long(0)]);
    Some(vec![Long(1), revision, handle(0), Long(0)])
}

fn query_security(_: &Caller, request: &mut Reader) -> Outputs {
    request.handle()?;
    let size = Ndr::size(size_of_val(&DESCRIPTOR));
    let bytes = Struct(vec![size.clone(), Struct(DESCRIPTOR.map(Long).into())]);
    Some(vec![Struct(vec![size, bytes.pointer()]).pointer(), Long(0)])
}

fn lookup_domain(caller: &Caller, request: &mut Reader) -> Outputs {
    let wanted = request.handle().and(request.unicode_strings(1))?;
    Some(
        match domains(caller)
            .iter()
            .find(|(name, _)| text::same(name, &wanted[0]))
        {
            Some((_, sid)) => vec![Ndr::sid(sid), Long(0)],
            None => vec![Null, Long(NO_SUCH_DOMAIN)],
        },
    )
}

fn enumerate_domains(caller: &Caller, _: &mut Reader) -> Outputs {
    enumeration((0..).zip(domains(caller).map(|(name, _)| name)))
}

fn open_domain(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, _, wanted) = (request.handle()?, request.long()?, request.sid()?);
    let index = domains(caller).iter().position(|(_, sid)| *sid == wanted);
    opened(index.map(|index| index as u32), NO_SUCH_DOMAIN)
}

fn enumerate_users(caller: &Caller, request: &mut Reader) -> Outputs {
    let has_users = object(request)? == ACCOUNT_DOMAIN;
    let users = caller.policy.accounts.users.iter().filter(|_| has_users);
    enumeration(users.map(|account| (account.rid, account.name.as_str())))
}

/// Every account is in BUILTIN\Users, unless that was imported with members of its own.
fn alias_membership(caller: &Caller, request: &mut Reader) -> Outputs {
    let ((_, domain), accounts) = (domain(caller, request)?, &caller.policy.accounts);
    let given = sid_array(request)?;
    let is_account = |sid: &Sid| {
        sid.rid_in(&accounts.machine_sid)
            .and_then(|rid| accounts.by_rid(rid))
            .is_some()
    };
    let users = Some(sid::BUILTIN_USERS)
        .filter(|users| accounts.group(users).is_none() && given.iter().any(is_account));
    let imported = accounts.groups.iter();
    let imported = imported.filter(|group| group.members.iter().any(|sid| given.contains(sid)));
    let aliases = imported.map(|group| &group.sid).chain(&users);
    let rids = aliases.filter_map(|sid| sid.rid_in(&domain));
    Some(vec![Ndr::counted(rids.map(Long).collect()), Long(0)])
}

fn translations(
    found: &[Option<Trustee>],
    unknown: Ndr,
    translate: impl Fn(&Trustee) -> Ndr,
) -> Outputs {
    let values = found
        .iter()
        .map(|one| one.as_ref().map_or(unknown.clone(), &translate));
    let kinds = found
        .iter()
        .map(|one| Long(one.as_ref().map_or(UNKNOWN, |one| one.kind).into()));
    Some(vec![
        Ndr::counted(values.collect()),
        Ndr::counted(kinds.collect()),
        Long(names::outcome(found)),
    ])
}

fn lookup_names(caller: &Caller, request: &mut Reader) -> Outputs {
    let ((domain, _), _, count) = (
        domain(caller, request)?,
        request.long()?,
        request.varying()?,
    );
    let find = |name: &String| names::by_name(caller.policy, &format!("{domain}\\{name}"));
    let found: Vec<_> = request.unicode_strings(count)?.iter().map(find).collect();
    translations(&found, Long(0), |trustee| Long(trustee.domain_and_rid().1))
}

fn lookup_ids(caller: &Caller, request: &mut Reader) -> Outputs {
    let ((_, domain), _, count) = (
        domain(caller, request)?,
        request.long()?,
        request.varying()?,
    );
    let find = |_| {
        Some(names::by_sid(
            caller.policy,
            &domain.with_rid(request.long()?)?,
        ))
    };
    let found: Vec<_> = (0..count).map(find).collect::<Option<_>>()?;
    translations(&found, Ndr::unicode(""), |trustee| {
        Ndr::unicode(&trustee.name)
    })
}

fn open_user(caller: &Caller, request: &mut Reader) -> Outputs {
    let (domain, _, rid) = (object(request)?, request.long()?, request.long()?);
    let exists = domain == ACCOUNT_DOMAIN && caller.policy.accounts.by_rid(rid).is_some();
    opened(exists.then_some(rid), NO_SUCH_USER)
}

/// SAMPR_USER_ALL_INFORMATION, with no more than USER_FIELDS filled in.
fn query_user(caller: &Caller, request: &mut Reader) -> Outputs {
    let (rid, class) = (object(request)?, request.short()?);
    let account = match caller.policy.accounts.by_rid(rid) {
        None => return Some(vec![Null, Long(NO_SUCH_USER)]),
        Some(_) if class != USER_ALL_INFORMATION => {
            return Some(vec![Null, Long(Status::INVALID_INFO_CLASS.0)])
        }
        Some(account) => account,
    };
    let gecos = unix::user(&account.name)
        .map(|user| user.gecos)
        .unwrap_or_default();
    let gecos = gecos.to_string_lossy();
    let control = USER_NORMAL_ACCOUNT
        | if account.disabled {
            USER_ACCOUNT_DISABLED
        } else {
            0
        };
    let empty = |count| Struct(vec![Struct(vec![Long(0), Null]); count]);
    let all = Struct(vec![
        empty(6), // Times.
        Ndr::unicode(&account.name),
        Ndr::unicode(gecos.split(',').next().unwrap_or_default()),
        empty(12), // Paths, comments, hashes, private data and the security descriptor.
        Struct([rid, USERS_RID, control, USER_FIELDS].map(Long).into()),
        empty(1),           // Logon hours.
        Bytes(vec![0; 12]), // Counters, locale and flags.
    ]);
    Some(vec![Struct(vec![Short(class), all]).pointer(), Long(0)])
}

fn groups_for_user(caller: &Caller, request: &mut Reader) -> Outputs {
    let membership = Struct(vec![Long(USERS_RID), Long(GROUP_ATTRIBUTES)]);
    Some(match caller.policy.accounts.by_rid(object(request)?) {
        Some(_) => vec![Ndr::counted(vec![membership]).pointer(), Long(0)],
        None => vec![Null, Long(NO_SUCH_USER)],
    })
}
