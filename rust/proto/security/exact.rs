// SPDX-License-Identifier: GPL-2.0

//! Whether Unix permissions alone enforce a DACL, for where the DACL cannot be stored.

use super::{
    check::Verdict,
    covers_all_users,
    posix::{mode_entries, Inode, Permissions, Rule, Tag, Trustee, ADMINISTER},
    AceFlags, Acl, Effect, EVERYONE,
};
use crate::access::Access;

/// Whether [`Rule`]s say all that `dacl` does. They have no conditions, and cannot tell guests from
/// other users.
pub fn fits_rules(dacl: Acl<'_>) -> bool {
    dacl.entries()
        .all(|ace| ace.is_plain() && (ace.sid == EVERYONE || !covers_all_users(&ace.sid)))
}

/// Whether two lists say the same about the object that has them.
pub fn have_same_effect(one: &[Rule], other: &[Rule]) -> bool {
    let meaning = |rule: &Rule| {
        rule.is_effective()
            .then_some((rule.effect, rule.trustee, rule.mask.map_generic()))
    };
    Iterator::eq(
        one.iter().filter_map(meaning),
        other.iter().filter_map(meaning),
    )
}

/// Whether two lists pass on the same entries.
pub fn pass_on_the_same(one: &[Rule], other: &[Rule]) -> bool {
    let meaning = |rule: &Rule| {
        let flags = rule.flags & (AceFlags::INHERIT | AceFlags::NO_PROPAGATE_INHERIT);
        rule.is_inheritable()
            .then_some((rule.effect, rule.trustee, rule.mask.map_generic(), flags))
    };
    Iterator::eq(
        one.iter().filter_map(meaning),
        other.iter().filter_map(meaning),
    )
}

/// Whether `mirror`, which was made from `rules`, gives every user the same rights to the object
/// itself as `rules` do.
pub fn is_enforced(rules: &[Rule], mirror: &Inode<'_>) -> bool {
    let effective = || rules.iter().filter(|rule| rule.is_effective());
    let is_simple = |rule: &Rule| {
        rule.effect == Effect::Allow && matches!(rule.trustee, Trustee::Everyone | Trustee::Id(_))
    };
    let plain = mode_entries(mirror.mode);
    let acl = if mirror.access.is_empty() {
        &plain
    } else {
        mirror.access
    };
    let of_groups = acl
        .iter()
        .filter(|entry| matches!(entry.tag, Tag::OwningGroup | Tag::Group(_)))
        .fold(Permissions::NONE, |all, entry| all | entry.permissions);
    let meaningless = if mirror.is_directory() {
        Access::TRAVERSE
    } else {
        Access::DELETE_CHILD
    };
    effective().all(is_simple)
        && acl.iter().all(|entry| {
            let Some(trustee) = entry.tag.trustee(mirror.owners()) else {
                return true;
            };
            let own = effective().filter(|it| it.allows(trustee) || it.allows(Trustee::Everyone));
            let asked = Verdict::new(own.map(|rule| (rule.effect, rule.mask))).allowed;
            let is_owner = entry.tag == Tag::Owner;
            let ignored =
                Permissions::FREE | meaningless | (ADMINISTER | Access::EXECUTE).when(is_owner);
            // A user's entry hides those of the user's groups.
            let hides = matches!(entry.tag, Tag::User(_)) && !entry.permissions.contains(of_groups);
            !hides && asked.without(ignored) == entry.permissions.rights(is_owner).without(ignored)
        })
}
