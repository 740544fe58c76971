// SPDX-License-Identifier: GPL-2.0

//! What the tests of descriptors share.

mod check;
mod format;
mod inherit;
mod posix;

use super::{posix::Id, *};
use crate::access::Access;
use fastrand::Rng;

const ROUNDS: u64 = 2000;

fn user(uid: u32) -> Sid {
    Id::User(uid).to_sid()
}

fn group(gid: u32) -> Sid {
    Id::Group(gid).to_sid()
}

fn allow(sid: Sid, mask: Access) -> Ace<'static> {
    Ace::new(Effect::Allow, AceFlags::NONE, mask, sid)
}

fn deny(sid: Sid, mask: Access) -> Ace<'static> {
    Ace::new(Effect::Deny, AceFlags::NONE, mask, sid)
}

fn flagged(mut ace: Ace<'static>, flags: u8) -> Ace<'static> {
    ace.flags = AceFlags(flags);
    ace
}

fn scratch() -> &'static mut Vec<u8> {
    Box::leak(Box::default())
}

fn acl(entries: &[Ace<'static>]) -> Acl<'static> {
    let bytes = scratch();
    let built = Acl::EMPTY.build(bytes, |add| entries.iter().copied().try_for_each(add));
    built.and(Acl::parse(bytes)).unwrap()
}

fn with_dacl(control: Control, entries: &[Ace<'static>]) -> Descriptor<'static> {
    Descriptor {
        control: control | Control::DACL_PRESENT,
        dacl: Some(acl(entries)),
        ..Descriptor::default()
    }
}

fn entries<'a>(descriptor: &Descriptor<'a>) -> Vec<Ace<'a>> {
    descriptor.dacl.unwrap().entries().collect()
}

/// Entries about a few users and groups, so that they often meet.
fn random_entries(rng: &mut Rng) -> Vec<Ace<'static>> {
    let special = [EVERYONE, CREATOR_OWNER, CREATOR_GROUP, OWNER_RIGHTS];
    let sids = [[1, 2, 3, 4].map(user), [1, 2, 3, 4].map(group), special].concat();
    let count = rng.usize(..8);
    let entry = |_| {
        let make = if rng.u8(..3) == 0 { deny } else { allow };
        let mask = Access(rng.u32(..)) & Access::FILE_ALL;
        let flags = if rng.bool() { rng.u8(..32) } else { 0 };
        flagged(make(*rng.choice(&sids).unwrap(), mask), flags)
    };
    (0..count).map(entry).collect()
}

fn seeds() -> impl Iterator<Item = Rng> {
    (0..ROUNDS).map(Rng::with_seed)
}
