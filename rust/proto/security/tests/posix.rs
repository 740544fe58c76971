// SPDX-License-Identifier: GPL-2.0

//! Conversions between DACLs and Unix permissions.

use super::*;
use crate::security::posix::*;

fn inode(mode: u32, access: &[Entry]) -> Inode<'_> {
    Inode {
        uid: 1,
        gid: 1,
        mode,
        access,
        default: &[],
    }
}

fn rules(entries: &[Ace<'_>]) -> Vec<Rule> {
    let rule = |ace: &Ace<'_>| Rule {
        effect: ace.effect().unwrap(),
        flags: ace.flags,
        mask: ace.mask,
        trustee: Trustee::well_known(&ace.sid).unwrap(),
    };
    entries.iter().map(rule).collect()
}

fn mirrored(entries: &[Ace<'_>], kind: u32) -> [Vec<Entry>; 2] {
    let (mut access, mut default) = (Vec::new(), Vec::new());
    let rules = rules(entries);
    let push = |list: &mut Vec<Entry>, entry| {
        list.push(entry);
        Ok(())
    };
    mirror_access(&rules, &inode(kind, &[]), |entry| push(&mut access, entry)).unwrap();
    mirror_default(&rules, |entry| push(&mut default, entry)).unwrap();
    [access, default]
}

fn described(inode: &Inode<'_>) -> Vec<Ace<'static>> {
    described_after(&[], inode)
}

/// What is shown for a file that had the DACL `stored`, and now has the permissions of `inode`.
fn described_after(stored: &[Ace<'static>], inode: &Inode<'_>) -> Vec<Ace<'static>> {
    let outdated = Outdated {
        dacl: acl(stored),
        rules: &rules(stored),
        keeps_default: false,
        takes_additions: true,
        keeps_owner: !stored.is_empty(),
    };
    let bytes = scratch();
    inode.describe(outdated, Id::to_sid, bytes).unwrap();
    Acl::parse(bytes).unwrap().entries().collect()
}

fn rights(entries: &[Ace<'static>], uid: u32, gid: u32) -> Access {
    let token = [user(uid), group(gid), EVERYONE];
    allowed(Some(acl(entries)), false, |sid| token.contains(sid))
}

/// What Linux gives a user who is not the owner and is in one group.
fn permitted(acl: &[Entry], uid: u32, gid: u32) -> Permissions {
    let find = |tag| {
        acl.iter()
            .find(|entry| entry.tag == tag)
            .map(|entry| entry.permissions)
    };
    let group = if gid == 1 {
        Tag::OwningGroup
    } else {
        Tag::Group(gid)
    };
    match find(Tag::User(uid)).or(find(group)) {
        Some(permissions) => permissions & find(Tag::Mask).unwrap_or(Permissions::ALL),
        None => find(Tag::Other).unwrap(),
    }
}

#[test]
fn a_mirror_is_a_valid_posix_acl() {
    for mut rng in seeds() {
        let lists = mirrored(&random_entries(&mut rng), S_IFDIR);
        for list in lists.iter().filter(|list| !list.is_empty()) {
            let has = |tag| list.iter().any(|entry| entry.tag == tag);
            assert!(list.windows(2).all(|pair| pair[0].tag < pair[1].tag));
            assert!(has(Tag::Owner) && has(Tag::OwningGroup) && has(Tag::Other));
            assert_eq!(has(Tag::Mask), list.len() > 3);
        }
    }
}

#[test]
fn a_mirror_agrees_with_the_dacl_for_a_user_or_a_group() {
    for mut rng in seeds() {
        let entries = random_entries(&mut rng);
        let [access, _] = mirrored(&entries, S_IFREG);
        for (uid, gid) in [(2, 9), (3, 9), (9, 1), (9, 2), (9, 9)] {
            let token = [user(uid), group(gid), EVERYONE];
            let rights = allowed(Some(acl(&entries)), false, |sid| token.contains(sid));
            let writes = rights.intersects(Access::WRITE_DATA | Access::APPEND_DATA);
            let expected = Permissions::READ.when(rights.contains(Access::READ_DATA))
                | Permissions::WRITE.when(writes)
                | Permissions::EXECUTE.when(rights.contains(Access::EXECUTE));
            assert_eq!(permitted(&access, uid, gid), expected, "{entries:?}");
        }
    }
}

#[test]
fn a_usual_mode_survives_the_round_trip() {
    for mode in [0o700, 0o740, 0o744, 0o755, 0o764, 0o777] {
        let [access, default] = mirrored(&described(&inode(S_IFREG | mode, &[])), S_IFREG);
        assert_eq!(
            (mode_of(&access), access.len(), default.len()),
            (mode, 3, 0)
        );
    }
}

#[test]
fn the_mask_limits_what_is_described() {
    let entries = [allow(user(2), Access::FILE_ALL)];
    let [mut access, _] = mirrored(&entries, S_IFREG);
    access[3].permissions = Permissions::READ;
    assert_eq!(access[3].tag, Tag::Mask);
    let expected = [
        allow(user(1), Access::FILE_ALL),
        allow(user(2), Access::FILE_READ),
    ];
    assert_eq!(described(&inode(S_IFREG | 0o640, &access)), expected);
}

#[test]
fn a_group_that_has_less_than_others_keeps_less_after_the_round_trip() {
    let [access, _] = mirrored(&described(&inode(S_IFREG | 0o704, &[])), S_IFREG);
    assert_eq!(mode_of(&access), 0o704);
}

#[test]
fn a_user_who_has_less_than_a_group_is_denied_the_rest() {
    let stored = [
        allow(user(2), Access::FILE_READ),
        allow(group(2), Access::FILE_ALL),
    ];
    let [access, _] = mirrored(&stored, S_IFREG);
    let inode = inode(S_IFREG | mode_of(&access), &access);
    let writes = |shown: Vec<_>| rights(&shown, 2, 2).contains(Access::WRITE_DATA);
    assert!(!writes(described(&inode)));
    assert!(!writes(described_after(&stored[1..], &inode)));
    assert!(writes(described_after(&stored, &inode)));
}

#[test]
fn a_change_that_only_takes_away_is_shown_to_open_nothing() {
    for mut rng in seeds() {
        let stored = random_entries(&mut rng);
        let [mut access, _] = mirrored(&stored, S_IFREG);
        for entry in &mut access {
            entry.permissions = entry.permissions & Permissions(rng.u16(..8) | rng.u16(..8));
        }
        let shown = described_after(&stored, &inode(S_IFREG | mode_of(&access), &access));
        for (uid, gid) in [(2, 9), (3, 9), (9, 1), (9, 2), (9, 9)] {
            let now = rights(&shown, uid, gid);
            let limit = rights(&stored, uid, gid) & permitted(&access, uid, gid).rights(false);
            assert!(limit.contains(now), "{stored:?} {access:?} {shown:?}");
            // An entry that is added comes last, and so after a denial that came too late before.
            if stored.is_sorted_by_key(|ace| ace.effect() == Some(Effect::Allow)) {
                assert_eq!(
                    now & Access::READ_DATA,
                    limit & Access::READ_DATA,
                    "{stored:?}"
                );
            }
        }
    }
}

#[test]
fn what_is_taken_for_enforced_gives_each_user_the_same() {
    let sids = [user(2), user(3), group(1), group(2), EVERYONE];
    let masks = [4, 5, 6, 7].map(|bits| Permissions(bits).rights(false));
    let masks = [&masks[..], &[Access::READ_DATA, Access::FILE_ALL]].concat();
    let mut accepted = 0;
    for mut rng in seeds() {
        let mut entries = vec![allow(user(1), Access::FILE_ALL)];
        for _ in 0..rng.usize(..4) {
            let make = if rng.u8(..8) == 0 { deny } else { allow };
            entries.push(make(
                *rng.choice(&sids).unwrap(),
                *rng.choice(&masks).unwrap(),
            ));
        }
        let [access, _] = mirrored(&entries, S_IFREG);
        if !exact::is_enforced(&rules(&entries), &inode(S_IFREG, &access)) {
            continue;
        }
        accepted += 1;
        for (uid, gid) in [(2, 1), (2, 2), (3, 9), (9, 1), (9, 2), (9, 9)] {
            let by_unix = permitted(&access, uid, gid).rights(false);
            let by_dacl = rights(&entries, uid, gid) | Permissions::NONE.rights(false);
            assert_eq!(by_unix, by_dacl, "{entries:?}");
        }
    }
    assert!(accepted > ROUNDS / 3);
}

#[test]
fn the_open_list_allows_everyone_everything() {
    let entries: Vec<_> = Acl::OPEN.entries().collect();
    assert_eq!(entries, [allow(EVERYONE, Access::FILE_ALL)]);
}

#[test]
fn only_deciding_permissions_matter() {
    for mut rng in seeds() {
        let wanted = Access(rng.u32(..) & rng.u32(..) & rng.u32(..));
        let (held, is_owner) = (Permissions(rng.u16(..8)), rng.bool());
        let asked = held & Permissions::deciding(wanted);
        assert_eq!(
            asked.rights(is_owner) & wanted,
            held.rights(is_owner) & wanted
        );
    }
}
