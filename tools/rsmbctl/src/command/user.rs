// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl user`.

use super::{
    password,
    table::{self, or_dash, row, yes_no},
};
use crate::{
    accounts::{nt_hash, restrictions::Restrictions, Account, Accounts, NtHash},
    helper::control::{self, Request},
    sid::Sid,
    unix,
};
use anyhow::{anyhow, bail, Context, Result};
use serde::Serialize;
use std::path::Path;

/// Changes the store, and has the helper apply that before this returns.
pub fn update<T>(store: &Path, change: impl FnOnce(&mut Accounts) -> Result<T>) -> Result<T> {
    let result = Accounts::update(store, change)?;
    let applied = control::send(Request::ReloadAccounts);
    applied.context("the accounts are saved, but the running server does not have them yet")?;
    Ok(result)
}

fn password(from_stdin: bool) -> Result<NtHash> {
    let password = if from_stdin {
        password::from_stdin()?
    } else {
        let first = password::ask("New SMB password: ")?;
        if first != password::ask("Once more: ")? {
            bail!("the passwords differ, so nothing was changed; try again");
        }
        first
    };
    if password.is_empty() {
        bail!("the password is empty; give one, or use \"guest ok\" for access without one");
    }
    Ok(nt_hash(&password))
}

fn missing(name: &str) -> anyhow::Error {
    anyhow!("{name} has no SMB account; see `rsmbctl user list` and `rsmbctl user add`")
}

pub fn current(store: &Path) -> Result<Accounts> {
    Accounts::read(store)?.map_or_else(Accounts::new, Ok)
}

pub fn add(store: &Path, name: &str, from_stdin: bool) -> Result<()> {
    let name = unix::user(name).map(|user| user.name).with_context(|| {
        format!("{name} has no Unix account, which would own their files; create it with `useradd -M {name}`")
    })?;
    let refuse_twin = |accounts: &Accounts| match accounts.find(&name) {
        Some(twin) => bail!(
            "{0} has an SMB account already; see `rsmbctl user passwd {0}`",
            twin.name
        ),
        None => Ok(()),
    };
    refuse_twin(&current(store)?)?;
    let nt_hash = password(from_stdin)?;
    update(store, |accounts| {
        refuse_twin(accounts)?;
        accounts.insert(Account {
            name: name.clone(),
            rid: accounts.fresh_rid(),
            nt_hash,
            disabled: false,
            restrictions: Restrictions::default(),
        });
        Ok(())
    })
}

/// This also enables an account that was imported as disabled.
pub fn passwd(store: &Path, name: &str, from_stdin: bool) -> Result<()> {
    current(store)?.find(name).ok_or_else(|| missing(name))?;
    let nt_hash = password(from_stdin)?;
    update(store, |accounts| {
        let account = accounts.find_mut(name).ok_or_else(|| missing(name))?;
        (account.nt_hash, account.disabled) = (nt_hash, false);
        account.restrictions.password_expires = None;
        Ok(())
    })
}

pub fn unrestrict(store: &Path, name: &str) -> Result<()> {
    update(store, |accounts| {
        let account = accounts.find_mut(name).ok_or_else(|| missing(name))?;
        account.restrictions = Restrictions::default();
        Ok(())
    })
}

pub fn del(store: &Path, name: &str) -> Result<()> {
    update(store, |accounts| {
        let rid = accounts.find(name).ok_or_else(|| missing(name))?.rid;
        accounts.users.retain(|account| account.rid != rid);
        Ok(())
    })
}

/// An account as `rsmbctl user list` shows it.
#[derive(Serialize)]
struct ListedUser<'a> {
    name: &'a str,
    uid: Option<u32>,
    sid: Sid,
    enabled: bool,
    restrictions: &'a Restrictions,
}

pub fn list(store: &Path, json: bool) -> Result<()> {
    let accounts = current(store)?;
    let users = accounts.users.iter().map(|account| ListedUser {
        name: &account.name,
        uid: unix::user(&account.name).map(|user| user.uid.as_raw()),
        sid: accounts.sid(account.rid),
        enabled: !account.disabled,
        restrictions: &account.restrictions,
    });
    if json {
        return table::print_json(&users.collect::<Vec<_>>());
    }
    let rows = users.map(|user| {
        row![
            "NAME": user.name,
            "UID": or_dash(user.uid),
            "SID": user.sid,
            "ENABLED": yes_no(user.enabled),
            "RESTRICTIONS": or_dash(Some(user.restrictions.describe())),
        ]
    });
    Ok(table::print("Users", rows)?)
}
