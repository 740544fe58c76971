// SPDX-License-Identifier: GPL-2.0

//! Unix permissions: the rights that they stand for, and the mirror of a DACL, which is the POSIX
//! ACL that comes nearest to it.

use super::{
    check::Verdict, covers_all_users, AceFlags, Effect, CREATOR_GROUP, CREATOR_OWNER, OWNER_RIGHTS,
};
use crate::{access::Access, sid::Sid, Result};

const S_IFMT: u32 = 0o170_000;
pub const S_IFDIR: u32 = 0o040_000;
pub const S_IFREG: u32 = 0o100_000;

pub const UNIX_USERS: Sid = Sid::new(22, 1);
pub const UNIX_GROUPS: Sid = Sid::new(22, 2);

/// The rights to change who may do what.
pub const ADMINISTER: Access = Access::WRITE_DAC.with(Access::WRITE_OWNER);

/// A Unix user or group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    User(u32),
    Group(u32),
}

impl Id {
    /// `S-1-22-1-<uid>` or `S-1-22-2-<gid>`.
    pub fn to_sid(self) -> Sid {
        let (domain, id) = match self {
            Self::User(uid) => (UNIX_USERS, uid),
            Self::Group(gid) => (UNIX_GROUPS, gid),
        };
        domain.with_rid(id).unwrap_or(domain)
    }

    pub fn from_sid(sid: &Sid) -> Option<Self> {
        let user = sid.rid_in(&UNIX_USERS).or(NfsSid::User.number_in(sid));
        let group = sid.rid_in(&UNIX_GROUPS).or(NfsSid::Group.number_in(sid));
        user.map(Self::User).or(group.map(Self::Group))
    }
}

/// The SIDs `S-1-5-88-KIND-NUMBER`, by which Linux and macOS put ids and the mode into an ACL.
#[derive(Clone, Copy)]
pub enum NfsSid {
    User = 1,
    Group = 2,
    Mode = 3,
}

impl NfsSid {
    pub const ALL: [Self; 3] = [Self::Mode, Self::User, Self::Group];

    fn domain(self) -> Sid {
        let base = Sid::new(5, 88);
        base.with_rid(self as u32).unwrap_or(base)
    }

    pub fn with(self, number: u32) -> Sid {
        self.domain().with_rid(number).unwrap_or(self.domain())
    }

    pub fn number_in(self, sid: &Sid) -> Option<u32> {
        sid.rid_in(&self.domain())
    }
}

flags! {
    /// The read, write and execute bits of one POSIX ACL entry.
    pub struct Permissions: u16 {
        EXECUTE = 1,
        WRITE = 2,
        READ = 4,
        ALL = 7,
    }
}

impl Permissions {
    /// The rights that need no permission, as `stat` needs none.
    pub(super) const FREE: Access = Access::READ_CONTROL
        .with(Access::READ_ATTRIBUTES)
        .with(Access::SYNCHRONIZE);

    /// The rights that these permissions stand for.
    pub fn rights(self, is_owner: bool) -> Access {
        // An owner can give itself any permission, so only the data stays out of its reach.
        let owned = ADMINISTER | Access::WRITE_ATTRIBUTES | Access::DELETE;
        let write = Access::FILE_WRITE | Access::DELETE | Access::DELETE_CHILD;
        let may_run = self.contains(Self::EXECUTE) || (is_owner && self.contains(Self::READ));
        Self::FREE
            | owned.when(is_owner)
            | Access::FILE_READ.when(self.contains(Self::READ))
            | write.when(self.contains(Self::WRITE))
            | Access::FILE_EXECUTE.when(may_run)
    }

    /// The permissions that have a say in any of `rights`.
    pub fn deciding(rights: Access) -> Self {
        let rights = rights.without(Self::FREE);
        let of = |permission: Self| permission.when(permission.rights(false).intersects(rights));
        of(Self::READ)
            | of(Self::WRITE)
            | Self::ALL.when(rights.intersects(ADMINISTER | Access::EXECUTE))
    }

    /// What a mirror gives the owner whatever the DACL says. The owner could take these by chmod,
    /// and its open handles must go on working.
    pub fn kept_by_owner(is_directory: bool) -> Self {
        Self::READ | Self::WRITE | Self::EXECUTE.when(is_directory)
    }

    /// What a local user needs in order to use `rights`.
    pub fn needed_for(rights: Access, is_directory: bool) -> Self {
        let write = Access::WRITE_DATA | Access::APPEND_DATA;
        let write = write | Access::DELETE_CHILD.when(is_directory);
        let data = Self::READ.when(rights.contains(Access::READ_DATA))
            | Self::WRITE.when(rights.intersects(write));
        // Windows does not check the right to traverse; Unix cannot use a directory without it.
        let search = is_directory && !data.is_empty();
        data | Self::EXECUTE.when(search || rights.contains(Access::EXECUTE))
    }
}

/// Whom an entry of a POSIX ACL is about. The variants are in the order that an ACL must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    Owner,
    User(u32),
    OwningGroup,
    Group(u32),
    Mask,
    Other,
}

impl Tag {
    /// Whom it is about, in an ACL with this owner and owning group.
    pub(super) fn trustee(self, [owner, group]: [Trustee; 2]) -> Option<Trustee> {
        match self {
            Self::Owner => Some(owner),
            Self::User(uid) => Some(Trustee::Id(Id::User(uid))),
            Self::OwningGroup => Some(group),
            Self::Group(gid) => Some(Trustee::Id(Id::Group(gid))),
            Self::Mask => None,
            Self::Other => Some(Trustee::Everyone),
        }
    }
}

/// An entry of a POSIX ACL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub tag: Tag,
    pub permissions: Permissions,
}

/// The ACL that says the same as a mode.
pub fn mode_entries(mode: u32) -> [Entry; 3] {
    [(Tag::Owner, 6), (Tag::OwningGroup, 3), (Tag::Other, 0)].map(|(tag, shift)| Entry {
        tag,
        permissions: Permissions((mode.wrapping_shr(shift) & 7) as u16),
    })
}

/// The permission bits of the mode that goes with an access ACL.
pub fn mode_of<'a>(acl: impl IntoIterator<Item = &'a Entry>) -> u32 {
    let (mut owner, mut group, mut other) = Default::default();
    for entry in acl {
        match entry.tag {
            Tag::Owner => owner = entry.permissions,
            // The mask comes later, and wins.
            Tag::OwningGroup | Tag::Mask => group = entry.permissions,
            Tag::Other => other = entry.permissions,
            Tag::User(_) | Tag::Group(_) => {}
        }
    }
    let push = |mode: u32, class: Permissions| mode.wrapping_shl(3) | u32::from(class.0);
    [owner, group, other].into_iter().fold(0, push)
}

/// A file's owner, group, mode and POSIX ACLs.
#[derive(Clone, Copy)]
pub struct Inode<'a> {
    pub uid: u32,
    pub gid: u32,
    /// With the file's type.
    pub mode: u32,
    /// The access ACL, which is empty if the mode says it all.
    pub access: &'a [Entry],
    pub default: &'a [Entry],
}

impl Inode<'_> {
    pub fn is_directory(&self) -> bool {
        self.mode & S_IFMT == S_IFDIR
    }

    /// The tags of both ACLs.
    pub fn tags(&self) -> impl Iterator<Item = Tag> + '_ {
        let entries = self.access.iter().chain(self.default);
        entries.map(|entry| entry.tag)
    }

    pub(super) fn owners(&self) -> [Trustee; 2] {
        [Id::User(self.uid), Id::Group(self.gid)].map(Trustee::Id)
    }
}

/// Whom an entry of a DACL is about, in Unix terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trustee {
    Everyone,
    CreatorOwner,
    CreatorGroup,
    OwnerRights,
    Id(Id),
    /// A SID that has no Unix id.
    Unmapped,
    /// One that a domain's user may have nevertheless, as from a SID history.
    DomainOnly,
}

impl Trustee {
    /// The owner and owning group of a default ACL.
    pub(super) const CREATORS: [Self; 2] = [Self::CreatorOwner, Self::CreatorGroup];

    /// The meaning of `sid`, if it is the same on every machine.
    pub fn well_known(sid: &Sid) -> Option<Self> {
        match *sid {
            CREATOR_OWNER => Some(Self::CreatorOwner),
            CREATOR_GROUP => Some(Self::CreatorGroup),
            OWNER_RIGHTS => Some(Self::OwnerRights),
            _ if covers_all_users(sid) => Some(Self::Everyone),
            _ => Id::from_sid(sid).map(Self::Id),
        }
    }
}

/// An entry of a DACL in Unix terms.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub effect: Effect,
    pub flags: AceFlags,
    pub mask: Access,
    pub trustee: Trustee,
}

impl Rule {
    /// Whether it applies to the object that has it.
    pub fn is_effective(&self) -> bool {
        !self.flags.contains(AceFlags::INHERIT_ONLY)
    }

    pub fn is_inheritable(&self) -> bool {
        self.flags.intersects(AceFlags::INHERIT)
    }

    pub(super) fn allows(&self, trustee: Trustee) -> bool {
        self.effect == Effect::Allow && self.trustee == trustee
    }
}

/// Emits the access ACL that comes nearest to `rules`, in order.
pub fn mirror_access(
    rules: &[Rule],
    inode: &Inode<'_>,
    emit: impl FnMut(Entry) -> Result,
) -> Result {
    let effective = rules.iter().filter(|rule| rule.is_effective());
    mirror(effective, inode.owners(), inode.is_directory(), emit)
}

/// Emits a directory's default ACL, if it needs one. That passes to all descendants alike, so
/// only entries that do the same may allow anything in it.
pub fn mirror_default(rules: &[Rule], emit: impl FnMut(Entry) -> Result) -> Result {
    let inherited = rules.iter().filter(|rule| match rule.effect {
        _ if matches!(rule.trustee, Trustee::Unmapped | Trustee::DomainOnly) => false,
        Effect::Allow => {
            rule.flags & (AceFlags::INHERIT | AceFlags::NO_PROPAGATE_INHERIT) == AceFlags::INHERIT
        }
        Effect::Deny => rule.is_inheritable(),
    });
    if !inherited.clone().any(|rule| rule.effect == Effect::Allow) {
        return Ok(());
    }
    mirror(inherited, Trustee::CREATORS, true, emit)
}

fn mirror<'a>(
    rules: impl Iterator<Item = &'a Rule> + Clone,
    [owner, group]: [Trustee; 2],
    is_directory: bool,
    mut emit: impl FnMut(Entry) -> Result,
) -> Result {
    let permissions_of = |trustees: &[Trustee]| {
        let applies = |trustee| trustee == Trustee::Everyone || trustees.contains(&trustee);
        let own = rules.clone().filter(|rule| applies(rule.trustee));
        Permissions::needed_for(
            Verdict::new(own.map(|rule| (rule.effect, rule.mask))).allowed,
            is_directory,
        )
    };
    let named = rules.clone().filter_map(|rule| match rule.trustee {
        trustee if trustee == owner || trustee == group => None,
        Trustee::Id(Id::User(uid)) => Some((Tag::User(uid), rule.trustee)),
        Trustee::Id(Id::Group(gid)) => Some((Tag::Group(gid), rule.trustee)),
        _ => None,
    });
    let group_class = named.clone().chain([(Tag::OwningGroup, group)]);

    let kept = Permissions::kept_by_owner(is_directory);
    let mut put = |tag, permissions| emit(Entry { tag, permissions });
    put(
        Tag::Owner,
        kept | permissions_of(&[owner, Trustee::OwnerRights]),
    )?;
    let (mut last, mut mask) = (Tag::Owner, Permissions::NONE);
    while let Some((tag, trustee)) = (group_class.clone())
        .filter(|&(tag, _)| tag > last)
        .min_by_key(|&(tag, _)| tag)
    {
        let permissions = permissions_of(&[trustee]);
        put(tag, permissions)?;
        (last, mask) = (tag, mask | permissions);
    }
    let other = permissions_of(&[]);
    // The mask bounds what a DACL gives over SMB, and by itself gives a local user nothing.
    let unnamed = (rules
        .clone()
        .filter(|rule| rule.allows(Trustee::DomainOnly)))
    .map(|rule| Permissions::needed_for(rule.mask.map_generic(), is_directory))
    .fold(Permissions::NONE, |all, one| all | one);
    if named.clone().next().is_some() || !mask.contains(unnamed) {
        // Linux ignores an ACL whose mask is empty, and would give named users what others have.
        put(Tag::Mask, mask | other | unnamed)?;
    }
    put(Tag::Other, other)
}
