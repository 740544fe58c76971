// SPDX-License-Identifier: GPL-2.0

//! The lookups of the local security authority (MS-LSAT).
//!
//! Nothing here changes anything or depends on a handle, so handles are not tracked.

use super::{
    ndr::{Ndr, Ndr::*, Reader, HANDLE_SIZE},
    Caller, Interface, Outputs, Syntax,
};
use crate::{
    policy::names::{self, Trustee, UNKNOWN},
    principal::Principal,
    sid::Sid,
    status::Status,
};

pub(super) const INTERFACE: Interface = Interface {
    pipe: "lsarpc",
    syntax: Syntax(0x12345778_1234_abcd_ef00_0123456789ab, 0),
    takes_guests: false,
    methods: &[
        (0, close),
        (6, open_policy),
        (7, query_policy),
        (14, lookup_names::<1>),
        (15, lookup_sids::<1>),
        (44, open_policy),
        (45, get_user_name),
        (57, lookup_sids::<2>),
        (58, lookup_names::<2>),
        (68, lookup_names::<3>),
    ],
};

/// The object picker asks here whether the server is in a domain (MS-DSSP).
pub(super) const DSSETUP: Interface = Interface {
    pipe: "lsarpc",
    syntax: Syntax(0x3919286a_b10c_11d0_9ba8_00c04fd92ef5, 0),
    takes_guests: true,
    methods: &[(0, primary_domain)],
};

const POLICY_PRIMARY_DOMAIN: u16 = 3;
const POLICY_ACCOUNT_DOMAIN: u16 = 5;
const ROLE_STANDALONE_SERVER: u16 = 2;
const ROLE_MEMBER_SERVER: u16 = 3;
const ERROR_INVALID_PARAMETER: u32 = 87;
const NO_INDEX: u32 = u32::MAX;

pub(super) fn close(_: &Caller, request: &mut Reader) -> Outputs {
    request.handle()?;
    Some(vec![Bytes(vec![0; HANDLE_SIZE]), Long(0)])
}

/// A context handle that stands for `object`.
pub fn handle(object: u32) -> Ndr {
    Struct(vec![Long(0), Long(object), Bytes(b"rsmbd handle".into())])
}

fn open_policy(_: &Caller, _: &mut Reader) -> Outputs {
    Some(vec![handle(0), Long(0)])
}

fn query_policy(caller: &Caller, request: &mut Reader) -> Outputs {
    let (policy, class) = (caller.policy, request.handle().and(request.short())?);
    let domain = match class {
        POLICY_PRIMARY_DOMAIN => {
            let workgroup = &policy.config.global.workgroup;
            let sid = match policy.winbind().map(|it| it.domain_sid(workgroup)) {
                None => Null,
                Some(Ok(sid)) => Ndr::sid(&sid),
                Some(Err(_)) => return Some(vec![Null, Long(Status::NO_LOGON_SERVERS.0)]),
            };
            [Ndr::unicode(workgroup), sid]
        }
        POLICY_ACCOUNT_DOMAIN => [
            Ndr::unicode(policy.name()),
            Ndr::sid(&policy.accounts.machine_sid),
        ],
        _ => return Some(vec![Null, Long(Status::INVALID_PARAMETER.0)]),
    };
    Some(vec![
        Struct(vec![Short(class), Struct(domain.into())]).pointer(),
        Long(0),
    ])
}

fn get_user_name(caller: &Caller, request: &mut Reader) -> Outputs {
    request.unique(Reader::string)?;
    request.unique(|name| name.unicode_strings(1))?;
    // The Unix name, together with the realm, could be another person's.
    let user = caller.user;
    let in_domain = Principal::split(&user.account).or(Principal::split(&user.principal));
    let name = in_domain.map_or(&*user.name, |(name, _)| name);
    let [user, domain] = [name, &caller.user.domain].map(|name| Ndr::unicode(name).pointer());
    Some(vec![
        user,
        if request.pointer()? {
            domain.pointer()
        } else {
            Null
        },
        Long(0),
    ])
}

/// The outputs of every lookup. `entry` is given a trustee and the index of its domain.
fn translations(
    found: &[Option<Trustee>],
    entry: impl Fn(Option<&Trustee>, Ndr) -> Vec<Ndr>,
) -> Outputs {
    let mut domains = Vec::<(&str, Sid)>::new();
    let mut entries = Vec::new();
    for trustee in found {
        let index = trustee.as_ref().map_or(NO_INDEX, |trustee| {
            let domain = (trustee.domain.as_str(), trustee.domain_and_rid().0);
            let known = domains.iter().position(|known| *known == domain);
            known.unwrap_or_else(|| {
                domains.push(domain);
                domains.len() - 1
            }) as u32
        });
        entries.push(Struct(entry(trustee.as_ref(), Long(index))));
    }
    let trusts = domains
        .iter()
        .map(|(name, sid)| Struct(vec![Ndr::unicode(name), Ndr::sid(sid)]));
    Some(vec![
        Struct(vec![
            Ndr::counted(trusts.collect()),
            Ndr::size(domains.len()),
        ])
        .pointer(),
        Ndr::counted(entries),
        Ndr::size(found.iter().flatten().count()),
        Long(names::outcome(found)),
    ])
}

fn kind(trustee: Option<&Trustee>) -> Ndr {
    Short(trustee.map_or(UNKNOWN, |trustee| trustee.kind))
}

/// LSAPR_SID_ENUM_BUFFER, which the account manager uses too.
pub fn sid_array(request: &mut Reader) -> Option<Vec<Sid>> {
    request.long()?;
    let count = request.unique(Reader::long)?.unwrap_or(0);
    (0..count).try_for_each(|_| request.pointer()?.then_some(()))?;
    (0..count).map(|_| request.sid()).collect()
}

/// MS-LSAT 3.1.4.10 and 3.1.4.11
fn lookup_sids<const VERSION: u8>(caller: &Caller, request: &mut Reader) -> Outputs {
    request.handle()?;
    let found: Vec<_> = sid_array(request)?
        .iter()
        .map(|sid| names::by_sid(caller.policy, sid))
        .collect();
    translations(&found, |trustee, domain| {
        let name = Ndr::unicode(trustee.map_or("", |trustee| &trustee.name));
        [kind(trustee), name, domain]
            .into_iter()
            .chain((VERSION > 1).then_some(Long(0)))
            .collect()
    })
}

/// MS-LSAT 3.1.4.6 to 3.1.4.8
fn lookup_names<const VERSION: u8>(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, _, count) = (request.handle()?, request.long()?, request.long()?);
    let wanted = request.unicode_strings(count)?;
    let found: Vec<_> = wanted
        .iter()
        .map(|name| names::by_any_name(caller.policy, name))
        .collect();
    translations(&found, |trustee, domain| {
        let id = match VERSION {
            3 => trustee.map_or(Null, |trustee| Ndr::sid(&trustee.sid)),
            _ => Long(trustee.map_or(0, |trustee| trustee.domain_and_rid().1)),
        };
        [kind(trustee), id, domain]
            .into_iter()
            .chain((VERSION > 1).then_some(Long(0)))
            .collect()
    })
}

fn primary_domain(caller: &Caller, request: &mut Reader) -> Outputs {
    if request.short()? != 1 {
        return Some(vec![Null, Long(ERROR_INVALID_PARAMETER)]);
    }
    let global = &caller.policy.config.global;
    let (role, dns_name) = if global.is_member() {
        (
            ROLE_MEMBER_SERVER,
            Ndr::string(&global.realm.to_lowercase()),
        )
    } else {
        (ROLE_STANDALONE_SERVER, Null)
    };
    let basics = vec![
        Short(role),
        Long(0),
        Ndr::string(&global.workgroup),
        // winbind does not name the forest, so the domain stands in for it.
        dns_name.clone(),
        dns_name,
        Bytes(vec![0; 16]),
    ];
    Some(vec![
        Struct(vec![Short(1), Struct(basics)]).pointer(),
        Long(0),
    ])
}
