// SPDX-License-Identifier: GPL-2.0

//! The account store: the machine's SID, and each user's password hash and RID.

pub mod foreign;
pub mod privilege;
pub mod restrictions;

use crate::{
    files,
    sid::{self, Sid},
    text,
};
use anyhow::{bail, Context, Result};
use md4::{Digest, Md4};
use nix::fcntl::{Flock, FlockArg};
use privilege::Privilege;
use proto::security::posix::UNIX_GROUPS;
use restrictions::Restrictions;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap, fs::File, io::ErrorKind, os::unix::fs::OpenOptionsExt, path::Path,
};

pub const DEFAULT_PATH: &str = "/etc/rsmbd/accounts.json";
/// Above what ksmbd and Samba hand out, so that an old ACL never names a new user.
const FIRST_RID: u32 = 200_000;

pub type NtHash = [u8; 16];

/// NTOWFv1 of MS-NLMP 3.3.1.
pub fn nt_hash(password: &str) -> NtHash {
    Md4::digest(text::to_utf16(password)).into()
}

/// The SMB account of a Unix user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub rid: u32,
    #[serde(with = "hex")]
    pub nt_hash: NtHash,
    #[serde(default)]
    pub disabled: bool,
    #[serde(default, skip_serializing_if = "Restrictions::is_empty")]
    pub restrictions: Restrictions,
}

/// A group with a SID of its own: one from Samba, or a built-in one that was given members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub sid: Sid,
    /// The Unix group whose members belong to it.
    pub gid: Option<u32>,
    /// Only an alias has `members`: more users and groups that belong to it.
    pub is_alias: bool,
    pub members: Vec<Sid>,
    /// Whether it also has the members that it has on any server. One from Samba does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_defaults: bool,
}

/// The contents of the account store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Accounts {
    pub machine_sid: Sid,
    /// RIDs are never reused: ACLs outlive accounts.
    next_rid: u32,
    pub users: Vec<Account>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
    /// The holders of those privileges for which the defaults were changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub privileges: BTreeMap<Privilege, Vec<Sid>>,
}

/// Fails unless the SIDs of users can be made from `sid`.
pub fn check_machine_sid(sid: Sid) -> Result<Sid> {
    let fits = sid.with_rid(0).map(|_| sid);
    fits.with_context(|| format!("{sid} is too long for a machine SID"))
}

impl Accounts {
    pub fn new() -> Result<Self> {
        let random = [getrandom::u32()?, getrandom::u32()?, getrandom::u32()?];
        Ok(Self {
            machine_sid: random.into_iter().fold(sid::NT_NON_UNIQUE, sid::member),
            next_rid: FIRST_RID,
            users: Vec::new(),
            groups: Vec::new(),
            privileges: BTreeMap::new(),
        })
    }

    fn parse(json: &str) -> Result<Self> {
        let accounts: Self = serde_json::from_str(json)?;
        check_machine_sid(accounts.machine_sid)?;
        Ok(accounts)
    }

    /// None if there is no store yet.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let name = path.display();
        match text::read(path) {
            Ok(json) => Self::parse(&json).map(Some).with_context(|| {
                format!("the account store {name} is damaged; mend it or restore it from a backup")
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => bail!("cannot read {name}: {error}; run this command as root"),
        }
    }

    pub fn read_or_create(path: &Path) -> Result<Self> {
        match Self::read(path)? {
            Some(accounts) => Ok(accounts),
            None => Self::update(path, |accounts| Ok(accounts.clone())),
        }
    }

    /// Changes the store under a lock. If `change` fails, nothing is written.
    pub fn update<T>(path: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let lock = files::with_suffix(path, ".lock");
        let open = |_| {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&lock)
        };
        let file = files::parent(path).and_then(open).with_context(|| {
            format!("cannot lock {} (run this command as root)", path.display())
        })?;
        let _lock = Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno)?;
        let mut accounts = Self::read(path)?.map_or_else(Self::new, Ok)?;
        let result = change(&mut accounts)?;
        check_machine_sid(accounts.machine_sid)?;
        let json = serde_json::to_string_pretty(&accounts)? + "\n";
        files::replace(path, json.as_bytes(), 0o600)?;
        Ok(result)
    }

    pub fn find(&self, name: &str) -> Option<&Account> {
        self.users
            .iter()
            .find(|account| text::same(&account.name, name))
    }

    pub fn find_mut(&mut self, name: &str) -> Option<&mut Account> {
        self.users
            .iter_mut()
            .find(|account| text::same(&account.name, name))
    }

    /// The SID of the user or group of this machine that has `rid`.
    pub fn sid(&self, rid: u32) -> Sid {
        sid::member(self.machine_sid, rid)
    }

    pub fn by_rid(&self, rid: u32) -> Option<&Account> {
        self.users.iter().find(|account| account.rid == rid)
    }

    pub fn group(&self, sid: &Sid) -> Option<&Group> {
        self.groups.iter().find(|group| group.sid == *sid)
    }

    /// Whether a built-in group has the members that it has on any server.
    pub fn has_default_members(&self, sid: &Sid) -> bool {
        self.group(sid).is_none_or(|group| group.keeps_defaults)
    }

    /// Whether users with this primary gid had a primary group other than None in Samba.
    pub fn has_primary_group(&self, gid: u32) -> bool {
        let mut groups = self.groups.iter();
        groups.any(|group| !group.is_alias && group.gid == Some(gid))
    }

    /// Adds to a user's `sids` the groups that those, or the user's `gids`, belong to.
    pub fn add_group_sids(&self, gids: &[u32], sids: &mut Vec<Sid>) {
        while let Some(group) = self.groups.iter().find(|group| {
            let has_gid = |gid: Option<u32>| gid.is_some_and(|gid| gids.contains(&gid));
            let is_user =
                |member: &Sid| sids.contains(member) || has_gid(member.rid_in(&UNIX_GROUPS));
            let is_member = has_gid(group.gid) || group.members.iter().any(is_user);
            is_member && !sids.contains(&group.sid)
        }) {
            sids.push(group.sid);
        }
    }

    /// It replaces one of the same SID.
    pub fn insert_group(&mut self, group: Group) {
        let rid = group.sid.rid_in(&self.machine_sid).unwrap_or(0);
        self.next_rid = self.next_rid.max(rid.saturating_add(1));
        self.groups.retain(|other| other.sid != group.sid);
        self.groups.push(group);
    }

    pub fn fresh_rid(&self) -> u32 {
        self.next_rid
    }

    pub fn insert(&mut self, account: Account) {
        self.next_rid = self.next_rid.max(account.rid.saturating_add(1));
        self.users.push(account);
    }
}
