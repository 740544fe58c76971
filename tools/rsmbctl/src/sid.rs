// SPDX-License-Identifier: GPL-2.0

//! The SIDs that the helper gives out (MS-DTYP 2.4.2.4), and SIDs as whole netlink attributes.

use proto::wire::SliceSink;
pub use proto::{
    security::{AUTHENTICATED_USERS, EVERYONE, NETWORK},
    sid::Sid,
};

pub const ANONYMOUS: Sid = Sid::new(5, 7);
/// A principal has it if `username map` made it a Unix user.
pub const LOCAL_ACCOUNT: Sid = Sid::new(5, 113);
/// The SIDs of all machines and domains start with it.
pub const NT_NON_UNIQUE: Sid = Sid::new(5, 21);
pub const BUILTIN: Sid = Sid::new(5, 32);
pub const BUILTIN_ADMINISTRATORS: Sid = member(BUILTIN, 544);
pub const BUILTIN_USERS: Sid = member(BUILTIN, 545);
pub const BUILTIN_GUESTS: Sid = member(BUILTIN, 546);
pub const BUILTIN_BACKUP_OPERATORS: Sid = member(BUILTIN, 551);
/// The groups that exist without an import, and whose members `rsmbctl group` sets.
pub const PRIVILEGED_GROUPS: [Sid; 2] = [BUILTIN_ADMINISTRATORS, BUILTIN_BACKUP_OPERATORS];

/// `domain` is a constant, or a machine SID that `Accounts` has checked.
pub const fn member(domain: Sid, rid: u32) -> Sid {
    domain.with_rid(rid).expect("a domain has room for a RID")
}

pub fn from_bytes(bytes: &[u8]) -> Option<Sid> {
    let sid = Sid::parse(bytes).ok()?;
    (sid.wire_len() == bytes.len()).then_some(sid)
}

pub fn to_bytes(sid: &Sid) -> Vec<u8> {
    let mut bytes = vec![0; sid.wire_len()];
    let encoded = sid.encode(&mut SliceSink::new(&mut bytes));
    encoded.expect("a SID fits in its own length");
    bytes
}
