// SPDX-License-Identifier: GPL-2.0

//! Carries over the restrictions that Samba keeps outside smb.conf, or fails.

use crate::{
    accounts::foreign::Batch,
    config::{
        convert::Conversion,
        share_acl::{ShareAce, ShareAcl},
        HOMES,
    },
    samba::Samba,
    sid, text,
};
use anyhow::{bail, Context, Result};

pub fn refuse_lockout(samba: &Samba) -> Result<()> {
    match samba.lockout_threshold()? {
        0 => Ok(()),
        count => bail!(
            "nothing was imported: Samba locks an account after {count} wrong passwords, and rsmbd \
             only slows guessing down; set up fail2ban in its place, and add `--without lockout`"
        ),
    }
}

pub fn report_admin_users(conversion: &mut Conversion) {
    let has_some = |name: &&str| {
        let share = conversion.config().share(name);
        share.is_some_and(|(_, share)| !share.admin_users.0.is_empty())
    };
    let first = conversion.shares().find(has_some).map(String::from);
    if let Some(name) = first {
        let message = "\"admin users\" have every right, as in Samba, but own the files that they \
                       create, which Samba gives to root";
        conversion.report(&name, false, message.into());
    }
}

pub fn add_share_acls(samba: &Samba, conversion: &mut Conversion, batch: &Batch) -> Result<()> {
    let shares: Vec<String> = conversion.shares().map(String::from).collect();
    let is_share = |name: &str| shares.iter().any(|share| text::same(share, name));
    let users = batch.users.iter().map(|user| user.name.as_str());
    let homes: Vec<_> = users
        .filter(|name| is_share(HOMES) && !is_share(name))
        .collect();
    let names: Vec<_> = shares.iter().map(String::as_str).chain(homes).collect();
    let acls = samba.share_acls(&names)?;
    for name in names {
        let found = acls.iter().find(|(share, _)| text::same(share, name));
        let (_, acl) = found.with_context(|| format!("sharesec has left out [{name}]"))?;
        if acl.0.is_empty() {
            continue;
        }
        if is_share(name) {
            let acl = without_unused_grants(conversion, name, acl, batch);
            conversion.set_acl(name, &acl);
        } else {
            let message = format!(
                "the home of {name} has share permissions of its own; add a section [{name}] with \
                 the home's path and \"share acl = {acl}\""
            );
            conversion.report(HOMES, true, message);
        }
    }
    Ok(())
}

/// Every user of rsmbd is in BUILTIN\Users, but nobody is in Samba until the group is set up.
fn without_unused_grants(
    conversion: &mut Conversion,
    share: &str,
    acl: &ShareAcl,
    batch: &Batch,
) -> ShareAcl {
    let users = sid::BUILTIN_USERS;
    let is_set_up = batch.groups.iter().any(|group| group.sid == users);
    let mut acl = acl.clone();
    let is_unused = |entry: &&mut ShareAce| entry.allows && entry.sid == users && !is_set_up;
    for entry in acl.0.iter_mut().filter(is_unused) {
        entry.mask = 0;
        let message = format!(
            "the share ACL allows {users}, which has no members in Samba; that entry grants nothing"
        );
        conversion.report(share, false, message);
    }
    acl
}
