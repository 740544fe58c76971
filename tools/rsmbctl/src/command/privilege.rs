// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl privilege`, and `rsmbctl group` for the groups that hold privileges.

use super::{
    table::{self, or_dash, row},
    user, ConfigFile, Format,
};
use crate::{
    accounts::{privilege::Privilege, Accounts, Group},
    config::{self, Config},
    policy::{names, Policy},
    sid::{self, Sid},
    text::Escaped,
    unix, winbind,
};
use anyhow::{bail, Context, Result};
use clap::{Args, Subcommand};
use serde::Serialize;
use std::{
    io::{self, Write},
    path::Path,
};

#[derive(Args)]
pub struct Who {
    /// A user, @group, DOMAIN\name or SID
    name: String,
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Args)]
pub struct Holder {
    #[arg(ignore_case = true)]
    privilege: Privilege,
    #[command(flatten)]
    who: Who,
}

#[derive(Args)]
pub struct Member {
    /// Administrators, "Backup Operators", or a local group from Samba
    group: String,
    #[command(flatten)]
    who: Who,
}

#[derive(Subcommand)]
pub enum PrivilegeCommand {
    /// Give a user or a group a privilege
    Grant(Holder),
    /// Take a privilege away
    Revoke(Holder),
    /// List who holds each privilege
    List(List),
}

#[derive(Subcommand)]
pub enum GroupCommand {
    /// Add a user or a group to a group
    Add(Member),
    /// Remove a member
    Del(Member),
    /// List the groups and their members
    List(List),
}

/// A user or group as the lists show it.
#[derive(Serialize)]
struct Named {
    sid: Sid,
    name: Option<String>,
}

impl Named {
    fn new(policy: &Policy, sid: Sid) -> Self {
        let name = names::by_sid(policy, &sid).map(|it| match it.domain.as_str() {
            "" => it.name,
            domain => format!("{domain}\\{}", it.name),
        });
        Self { sid, name }
    }

    fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.sid.to_string())
    }
}

/// Names need the configuration only on a member, and accounts can be set up before there is one.
fn policy(file: &ConfigFile, store: &Path) -> Result<Policy> {
    let path = &file.config;
    let (config, _) = if path == Path::new(config::DEFAULT_PATH) && !path.exists() {
        Config::parse(path, "")
    } else {
        Config::load(path)?
    };
    winbind::keep_out_of_nss(config.global.is_member());
    let accounts = user::current(store)?;
    Ok(Policy { config, accounts })
}

impl Who {
    fn find(&self, policy: &Policy) -> Result<Named> {
        let written = self.name.as_str();
        let by_name = |name: &str| names::by_any_name(policy, name);
        let by_kind = || match written.strip_prefix(['@', '+']) {
            // A Unix user nearly always has a group of the same name.
            Some(group) => (by_name(group).filter(|it| it.kind != names::USER))
                .or_else(|| by_name(&format!("{}\\{group}", names::UNIX_GROUP))),
            None => by_name(written),
        };
        let sid = (written.parse().ok()).or_else(|| Some(by_kind()?.sid));
        let sid = sid.with_context(|| {
            format!(
                "there is no user or group {}; check the spelling, and for a domain's name \
                 `rsmbctl domain status`",
                Escaped(written)
            )
        })?;
        Ok(Named::new(policy, sid))
    }
}

fn add(list: &mut Vec<Sid>, sid: Sid) {
    if !list.contains(&sid) {
        list.push(sid);
    }
}

/// Returns whether it was there.
fn remove(list: &mut Vec<Sid>, sid: Sid) -> bool {
    let before = list.len();
    list.retain(|other| *other != sid);
    list.len() != before
}

fn say(line: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", Escaped(line))?)
}

impl PrivilegeCommand {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Grant(Holder { privilege, who }) => {
                let who = who.find(&policy(&who.file, store)?)?;
                user::update(store, |accounts| {
                    add(accounts.holders_mut(privilege), who.sid);
                    Ok(())
                })?;
                say(&format!("Granted {privilege} to {}.", who.label()))
            }
            Self::Revoke(Holder { privilege, who }) => {
                let who = who.find(&policy(&who.file, store)?)?;
                user::update(store, |accounts| {
                    if !remove(accounts.holders_mut(privilege), who.sid) {
                        bail!(
                            "{} was not granted {privilege}; see `rsmbctl privilege list` and \
                             `rsmbctl group list`",
                            Escaped(&who.label())
                        );
                    }
                    Ok(())
                })
            }
            Self::List(list) => list_privileges(&policy(&list.file, store)?, list.format.json),
        }
    }
}

/// A privilege as `rsmbctl privilege list` shows it.
#[derive(Serialize)]
struct ListedPrivilege {
    privilege: Privilege,
    holders: Vec<Named>,
}

fn all_named(policy: &Policy, sids: &[Sid]) -> Vec<Named> {
    sids.iter().map(|&sid| Named::new(policy, sid)).collect()
}

fn labels(all: &[Named]) -> String {
    let labels: Vec<_> = all.iter().map(Named::label).collect();
    or_dash(Some(labels.join(", ")))
}

fn list_privileges(policy: &Policy, json: bool) -> Result<()> {
    if !policy.config.global.privileges {
        eprintln!("warning: \"enable privileges = no\" keeps all of these from applying");
    }
    let all = Privilege::ALL.map(|privilege| ListedPrivilege {
        privilege,
        holders: all_named(policy, policy.accounts.holders(privilege)),
    });
    if json {
        return table::print_json(&all);
    }
    let rows =
        (all.iter()).map(|it| row!["PRIVILEGE": it.privilege, "HOLDERS": labels(&it.holders)]);
    Ok(table::print("Privileges", rows)?)
}

/// The groups that have a list of members, with the built-in ones that are not stored yet.
fn aliases(policy: &Policy) -> Vec<Group> {
    let accounts = &policy.accounts;
    let unstored = (sid::PRIVILEGED_GROUPS.into_iter())
        .filter(|sid| accounts.group(sid).is_none())
        .filter_map(|sid| names::by_sid(policy, &sid))
        .map(|it| Group {
            name: it.name,
            sid: it.sid,
            gid: None,
            is_alias: true,
            members: Vec::new(),
            keeps_defaults: true,
        });
    let stored = accounts.groups.iter().filter(|it| it.is_alias).cloned();
    let mut all: Vec<_> = stored.chain(unstored).collect();
    all.sort_by_key(|group| group.sid);
    all
}

impl Member {
    /// Calls `change` with the group's members, and stores them unless it fails.
    fn update(
        &self,
        store: &Path,
        change: impl FnOnce(&mut Vec<Sid>, &Named) -> Result<()>,
    ) -> Result<Named> {
        let policy = policy(&self.who.file, store)?;
        let sid = names::by_name(&policy, &self.group).map(|it| it.sid);
        let group = aliases(&policy).into_iter().find(|it| Some(it.sid) == sid);
        let group = group.with_context(|| {
            let name = Escaped(&self.group);
            format!("{name} is not among the groups of `rsmbctl group list`")
        })?;
        let who = self.who.find(&policy)?;
        user::update(store, |accounts: &mut Accounts| {
            let mut group = accounts.group(&group.sid).cloned().unwrap_or(group);
            change(&mut group.members, &who)?;
            accounts.insert_group(group);
            Ok(())
        })?;
        Ok(who)
    }
}

impl GroupCommand {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Add(member) => {
                let who = member.update(store, |members, who| {
                    add(members, who.sid);
                    Ok(())
                })?;
                say(&format!("Added {} to {}.", who.label(), member.group))
            }
            Self::Del(member) => {
                let leave = |members: &mut Vec<Sid>, who: &Named| {
                    if !remove(members, who.sid) {
                        let name = who.label();
                        bail!(
                            "{} was not added to it; see `rsmbctl group list`",
                            Escaped(&name)
                        );
                    }
                    Ok(())
                };
                member.update(store, leave).map(drop)
            }
            Self::List(list) => list_groups(&policy(&list.file, store)?, list.format.json),
        }
    }
}

/// A group as `rsmbctl group list` shows it.
#[derive(Serialize)]
struct ListedGroup {
    name: String,
    sid: Sid,
    members: Vec<Named>,
    /// Those that it has without their being added.
    implied: Vec<String>,
}

fn list_groups(policy: &Policy, json: bool) -> Result<()> {
    let global = &policy.config.global;
    let describe = |group: Group| {
        let has_domain_admins =
            group.sid == sid::BUILTIN_ADMINISTRATORS && group.keeps_defaults && global.is_member();
        let domain_admins =
            has_domain_admins.then(|| format!("{}\\Domain Admins", global.workgroup));
        let unix_group = group.gid.and_then(unix::group_name);
        let unix_group = unix_group.map(|name| format!("{}\\{name}", names::UNIX_GROUP));
        ListedGroup {
            members: all_named(policy, &group.members),
            implied: domain_admins.into_iter().chain(unix_group).collect(),
            name: group.name,
            sid: group.sid,
        }
    };
    let all: Vec<_> = aliases(policy).into_iter().map(describe).collect();
    if json {
        return table::print_json(&all);
    }
    let rows = all.iter().map(|it| {
        row![
            "NAME": it.name,
            "SID": it.sid,
            "MEMBERS": labels(&it.members),
            "IMPLIED": or_dash(Some(it.implied.join(", "))),
        ]
    });
    Ok(table::print("Groups", rows)?)
}
