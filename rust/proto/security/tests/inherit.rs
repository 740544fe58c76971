// SPDX-License-Identifier: GPL-2.0

//! Inheritance, and setting parts of a descriptor.

use super::*;
use crate::Status;

const READ: Access = Access::FILE_READ;

fn create(
    is_directory: bool,
    parent: &Descriptor<'_>,
    creator: Descriptor<'static>,
) -> Descriptor<'static> {
    let child = Child {
        is_directory,
        owner: user(7),
        group: group(7),
    };
    let scratch: &mut [Vec<u8>; 2] = Box::leak(Box::default());
    child.descriptor(parent, &creator, scratch).unwrap()
}

fn inherited(is_directory: bool, parent: &Descriptor<'_>) -> Descriptor<'static> {
    create(is_directory, parent, Descriptor::default())
}

#[test]
fn flags_follow_the_table() {
    // The parent's flags, then a directory's and a file's.
    for (flags, directory, file) in [
        (0x0, None, None),
        (0x1, Some(0x9), Some(0)),
        (0x5, None, Some(0)),
        (0x2, Some(0x2), None),
        (0x6, Some(0), None),
        (0x3, Some(0x3), Some(0)),
        (0x7, Some(0), Some(0)),
    ] {
        for inherit_only in [0, 0x8] {
            let ace = allow(user(1), READ);
            let parent = with_dacl(Control::NONE, &[flagged(ace, flags | inherit_only)]);
            for (is_directory, expected) in [(true, directory), (false, file)] {
                let expected = Vec::from_iter(expected.map(|flags| flagged(ace, flags)));
                assert_eq!(entries(&inherited(is_directory, &parent)), expected);
                assert_eq!(Child::inherits(is_directory, &parent), !expected.is_empty());
            }
        }
    }
}

#[test]
fn the_creator_is_named_and_stays_open_for_the_next() {
    let template = flagged(allow(CREATOR_OWNER, Access::GENERIC_READ), 0xb);
    let parent = with_dacl(Control::DACL_AUTO_INHERITED, &[template]);
    let directory = inherited(true, &parent);
    let concrete = flagged(allow(user(7), READ), 0x10);
    assert_eq!(entries(&directory), [concrete, flagged(template, 0x1b)]);
    assert_eq!(entries(&inherited(false, &directory)), [concrete]);
}

#[test]
fn explicit_entries_come_first_and_protection_keeps_the_rest_out() {
    let (theirs, own) = (allow(user(1), READ), deny(user(2), READ));
    let parent = with_dacl(Control::DACL_AUTO_INHERITED, &[flagged(theirs, 0x3)]);
    let open = create(false, &parent, with_dacl(Control::NONE, &[own]));
    assert_eq!(entries(&open), [own, flagged(theirs, 0x10)]);
    let protected = create(false, &parent, with_dacl(Control::DACL_PROTECTED, &[own]));
    assert_eq!(entries(&protected), [own]);
}

#[test]
fn a_sacl_is_inherited_by_its_own_flags_and_keeps_what_it_audits() {
    let (theirs, own) = (allow(user(1), READ), flagged(allow(user(2), READ), 0x40));
    let with_sacl = |control, ace| Descriptor {
        control: control | Control::SACL_PRESENT,
        sacl: Some(acl(&[ace])),
        ..Descriptor::default()
    };
    let audited = |it: Descriptor<'static>| Vec::from_iter(it.sacl.unwrap().entries());
    let parent = with_sacl(Control::SACL_AUTO_INHERITED, flagged(theirs, 0x82));
    assert_eq!(audited(inherited(true, &parent)), [flagged(theirs, 0x92)]);
    assert_eq!(inherited(false, &parent).sacl, None);
    let open = create(true, &parent, with_sacl(Control::DACL_PROTECTED, own));
    assert_eq!(audited(open), [own, flagged(theirs, 0x92)]);
    let protected = create(true, &parent, with_sacl(Control::SACL_PROTECTED, own));
    assert_eq!(audited(protected), [own]);
}

#[test]
fn depth_changes_nothing_after_the_first_level() {
    for mut rng in seeds() {
        let root = with_dacl(Control::DACL_AUTO_INHERITED, &random_entries(&mut rng));
        let first = inherited(true, &root);
        let second = inherited(true, &first);
        assert_eq!(inherited(true, &second), second);
        assert_eq!(inherited(false, &second), inherited(false, &first));
        assert!(entries(&inherited(false, &root))
            .iter()
            .all(Ace::is_effective));
    }
}

#[test]
fn setting_a_dacl_keeps_the_owner_and_maps_generic_rights() {
    let mut descriptor = inherited(false, &Descriptor::default());
    let new = with_dacl(Control::NONE, &[allow(user(1), Access::GENERIC_READ)]);
    descriptor.set(Information::DACL, &new, scratch()).unwrap();
    assert_eq!(descriptor.owner, Some(user(7)));
    assert_eq!(entries(&descriptor), [allow(user(1), READ)]);
    let refused = descriptor.set(Information::OWNER, &new, scratch());
    assert_eq!(refused, Err(Status::INVALID_OWNER));
}

#[test]
fn automatic_inheritance_is_set_only_on_request() {
    let automatic = Control::DACL_AUTO_INHERITED;
    let required = Control::DACL_AUTO_INHERIT_REQUIRED;
    for (sent, kept) in [
        (automatic, Control::NONE),
        (required, Control::NONE),
        (automatic | required, automatic),
    ] {
        let mut descriptor = Descriptor::default();
        let new = with_dacl(sent, &[]);
        descriptor.set(Information::DACL, &new, scratch()).unwrap();
        assert_eq!(descriptor.control, kept | Control::DACL_PRESENT);
    }
}
