// SPDX-License-Identifier: GPL-2.0

//! The DACL that clients are shown for Unix permissions, or for a stored DACL whose Unix
//! permissions have changed since. A client that writes it back must not widen anyone's access.

use super::{
    check::Verdict,
    posix::{mode_entries, Entry, Id, Inode, Permissions, Rule, Tag, Trustee},
    Ace, AceFlags, Acl, Effect, CREATOR_GROUP, CREATOR_OWNER, EVERYONE,
};
use crate::{access::Access, sid::Sid, wire::Sink, Result};

type Add<'a, 'e> = &'a mut dyn FnMut(Ace<'e>) -> Result;

/// A stored DACL from before the Unix permissions last changed.
#[derive(Clone, Copy)]
pub struct Outdated<'a> {
    pub dacl: Acl<'a>,
    /// One for each entry of `dacl` that has an effect.
    pub rules: &'a [Rule],
    /// Whether the default ACL is still the mirror of `dacl`.
    pub keeps_default: bool,
    /// Whether the owner is still the one to whom the mirror gave [`Permissions::kept_by_owner`].
    pub keeps_owner: bool,
    /// Whether a permission that `dacl` does not explain counts, other than the owner's.
    pub takes_additions: bool,
}

impl Outdated<'_> {
    /// For a file that has no stored DACL.
    pub const NONE: Self = Self {
        dacl: Acl::EMPTY,
        rules: &[],
        keeps_default: false,
        keeps_owner: false,
        takes_additions: true,
    };
}

fn is_group(trustee: Trustee) -> bool {
    matches!(trustee, Trustee::Id(Id::Group(_)) | Trustee::CreatorGroup)
}

/// One of an inode's two POSIX ACLs, with the stored entries that it mirrored.
#[derive(Clone, Copy)]
struct PosixAcl<'a> {
    acl: &'a [Entry],
    rules: &'a [Rule],
    owners: [Trustee; 2],
    is_default: bool,
    is_directory: bool,
    kept_by_owner: Permissions,
    takes_additions: bool,
}

impl PosixAcl<'_> {
    fn flags(&self) -> AceFlags {
        (AceFlags::INHERIT | AceFlags::INHERIT_ONLY).when(self.is_default)
    }

    fn covers(&self, rule: &Rule) -> bool {
        if self.is_default {
            rule.is_inheritable()
        } else {
            rule.is_effective()
        }
    }

    /// Whom each entry is about, and what the mask leaves of it.
    fn entries(&self) -> impl Iterator<Item = (Trustee, Permissions)> + '_ {
        let mask = self.acl.iter().find(|entry| entry.tag == Tag::Mask);
        let mask = mask.map_or(Permissions::ALL, |entry| entry.permissions);
        let [owner, _] = self.owners;
        self.acl.iter().filter_map(move |entry| {
            let trustee = entry.tag.trustee(self.owners)?;
            match entry.tag {
                Tag::Owner | Tag::Other => Some((trustee, entry.permissions)),
                _ => (trustee != owner).then_some((trustee, entry.permissions & mask)),
            }
        })
    }

    fn is_owner(&self, trustee: Trustee) -> bool {
        let [owner, _] = self.owners;
        trustee == owner || trustee == Trustee::OwnerRights
    }

    fn permissions(&self, trustee: Trustee) -> Permissions {
        let is_own = |it| it == trustee || (self.is_owner(it) && self.is_owner(trustee));
        // Everyone's entry is the last.
        self.entries()
            .find(|&(it, _)| is_own(it) || it == Trustee::Everyone)
            .map_or(Permissions::NONE, |(_, permissions)| permissions)
    }

    /// What the Unix permissions leave of an entry that allows.
    fn cut(&self, rule: &Rule) -> Access {
        let (mask, is_owner) = (rule.mask.map_generic(), self.is_owner(rule.trustee));
        let permissions = self.permissions(rule.trustee);
        let is_shut_out = !is_owner
            && permissions.is_empty()
            && !Permissions::needed_for(mask, self.is_directory).is_empty();
        (mask & permissions.rights(is_owner)).when(!is_shut_out)
    }

    fn rules_for(&self, trustee: Trustee) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            let applies = rule.trustee == trustee
                || rule.trustee == Trustee::Everyone
                || (self.is_owner(rule.trustee) && self.is_owner(trustee));
            applies && self.covers(rule)
        })
    }

    fn verdict(&self, trustee: Trustee) -> Verdict {
        Verdict::new(self.rules_for(trustee).map(|rule| (rule.effect, rule.mask)))
    }

    /// Denies each user the rights that the user's entry withholds, and that a group's or
    /// everyone's would add in a DACL.
    fn restrict_users(&self, sid_of: &dyn Fn(Id) -> Sid, add: Add<'_, '_>) -> Result {
        let of_groups = (self.entries().filter(|(it, _)| is_group(*it)))
            .fold(Permissions::NONE, |all, (_, permissions)| all | permissions);
        let other = self.permissions(Trustee::Everyone);
        for (trustee, own) in self.entries().filter(|&(it, _)| !self.is_owner(it)) {
            let Trustee::Id(id @ Id::User(_)) = trustee else {
                continue;
            };
            // An entry that is as the mirror made it is not meant to hide the groups.
            let verdict = self.verdict(trustee);
            let taken = Permissions::needed_for(verdict.allowed, self.is_directory).without(own);
            let is_mirror = self.rules_for(trustee).any(|rule| rule.trustee == trustee)
                && !taken.intersects(of_groups);
            let within_reach = other | of_groups.when(!is_mirror);
            let lacking = within_reach
                .rights(false)
                .without(own.rights(false) | verdict.denied);
            if !lacking.is_empty() {
                add(Ace::new(Effect::Deny, self.flags(), lacking, sid_of(id)))?;
            }
        }
        Ok(())
    }

    /// The groups that have less than everyone, with the rights that they lack.
    fn exclusions(&self) -> impl Iterator<Item = (Trustee, Access)> + '_ {
        let other = self.permissions(Trustee::Everyone);
        let entries = self.entries().filter(|&(it, _)| is_group(it));
        entries.filter_map(move |(trustee, permissions)| {
            let lacking = other.rights(false).without(permissions.rights(false));
            if lacking.is_empty() {
                return None;
            }
            let lacking = lacking.without(self.verdict(trustee).denied);
            (!lacking.is_empty()).then_some((trustee, lacking))
        })
    }

    /// Adds the entries that the stored ones lack. If `excludes`, those for everyone were left out,
    /// and come last, after denials for those who have less.
    fn complete<'e>(
        &self,
        excludes: bool,
        sid_of: &dyn Fn(Id) -> Sid,
        add: Add<'_, 'e>,
        stored: impl Iterator<Item = (Ace<'e>, &'e Rule)> + Clone,
    ) -> Result {
        let ace = |effect, trustee, mask| {
            let sid = match trustee {
                Trustee::Id(id) => sid_of(id),
                Trustee::CreatorOwner => CREATOR_OWNER,
                Trustee::CreatorGroup => CREATOR_GROUP,
                _ => EVERYONE,
            };
            Ace::new(effect, self.flags(), mask, sid)
        };
        for (trustee, permissions) in self.entries() {
            let (is_owner, is_everyone) = (self.is_owner(trustee), trustee == Trustee::Everyone);
            if is_everyone && excludes {
                for (trustee, lacking) in self.exclusions() {
                    add(ace(Effect::Deny, trustee, lacking))?;
                }
                for (mut ace, rule) in stored.clone() {
                    if rule.allows(Trustee::Everyone) && self.covers(rule) {
                        (ace.flags, ace.mask) = (self.part(ace.flags), self.cut(rule));
                        add(ace)?;
                    }
                }
            }
            if permissions.is_empty() && !is_owner {
                continue;
            }
            let allowing = || {
                self.rules_for(trustee)
                    .filter(|it| it.effect == Effect::Allow)
            };
            let named = allowing().fold(Access::NONE, |all, it| all | it.mask.map_generic());
            let mirrored = Permissions::needed_for(named, self.is_directory)
                | self.kept_by_owner.when(is_owner);
            let is_new = (is_owner || self.takes_additions)
                && (mirrored.is_empty() || !mirrored.contains(permissions));
            let due = (named & permissions.rights(is_owner))
                | permissions.without(mirrored).rights(is_owner).when(is_new);
            let shown = allowing()
                .filter(|it| !excludes || is_everyone || it.trustee != Trustee::Everyone)
                .fold(Access::NONE, |all, it| all | self.cut(it));
            if !shown.contains(due) {
                add(ace(Effect::Allow, trustee, due))?;
            }
        }
        Ok(())
    }

    /// The flags of an entry that is to bear on this ACL alone.
    fn part(&self, flags: AceFlags) -> AceFlags {
        if self.is_default {
            flags | AceFlags::INHERIT_ONLY
        } else {
            flags.without(AceFlags::INHERITANCE)
        }
    }
}

impl Inode<'_> {
    /// Appends a DACL that describes these permissions. It keeps the denials of `outdated`, and of
    /// the rest of it what the permissions still allow.
    pub fn describe(
        &self,
        outdated: Outdated<'_>,
        sid_of: impl Fn(Id) -> Sid,
        sink: &mut impl Sink,
    ) -> Result {
        let (plain, is_directory) = (mode_entries(self.mode), self.is_directory());
        let access = PosixAcl {
            acl: if self.access.is_empty() {
                &plain
            } else {
                self.access
            },
            rules: outdated.rules,
            owners: self.owners(),
            is_default: false,
            takes_additions: outdated.takes_additions,
            is_directory,
            kept_by_owner: Permissions::kept_by_owner(is_directory).when(outdated.keeps_owner),
        };
        let default = PosixAcl {
            acl: self.default,
            owners: Trustee::CREATORS,
            is_default: true,
            kept_by_owner: Permissions::NONE,
            ..access
        };
        let [excludes_here, excludes_below] =
            [access, default].map(|acl| acl.exclusions().next().is_some());
        let entries = outdated.dacl.entries().filter(|ace| ace.effect().is_some());
        let stored = entries.zip(outdated.rules);
        outdated.dacl.build(sink, |add| {
            access.restrict_users(&sid_of, add)?;
            if !outdated.keeps_default {
                default.restrict_users(&sid_of, add)?;
            }
            for (ace, rule) in stored.clone() {
                if rule.effect == Effect::Deny {
                    add(ace)?;
                    continue;
                }
                let left = |acl: &PosixAcl<'_>, excludes: bool| {
                    let comes_later = excludes && rule.trustee == Trustee::Everyone;
                    acl.cut(rule).when(acl.covers(rule) && !comes_later)
                };
                let here = left(&access, excludes_here);
                let below = if outdated.keeps_default {
                    rule.mask.when(rule.is_inheritable())
                } else {
                    left(&default, excludes_below).when(!self.default.is_empty())
                };
                let parts = if here == below {
                    [(ace.flags, here), (ace.flags, Access::NONE)]
                } else {
                    [
                        (access.part(ace.flags), here),
                        (default.part(ace.flags), below),
                    ]
                };
                for (flags, mask) in parts.into_iter().filter(|(_, mask)| !mask.is_empty()) {
                    let mut part = ace;
                    (part.flags, part.mask) = (flags, mask);
                    add(part)?;
                }
            }
            access.complete(excludes_here, &sid_of, add, stored.clone())?;
            if outdated.keeps_default {
                return Ok(());
            }
            default.complete(excludes_below, &sid_of, add, stored.clone())
        })
    }
}
