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
    let bytes = scratch();
    inode.describe(Id::to_sid, bytes).unwrap();
    Acl::parse(bytes).unwrap().entries().collect()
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
fn a_plain_directory_passes_on_no_write_access_to_others() {
    let [_, default] = mirrored(&described(&inode(S_IFDIR | 0o777, &[])), S_IFDIR);
    assert_eq!(mode_of(&default), 0o755);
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
