// SPDX-License-Identifier: GPL-2.0

//! Tries each thing that a domain logon depends on, and names the cause where one fails.

use super::samba;
use crate::{
    accounts::{self, Accounts},
    config::{substitute, Config, Global},
    gssapi,
    policy::{names::by_name, Policy},
    principal::domain_name,
    samba::{
        member::{self, Controller, Globals},
        Samba, CONFIG_PATH,
    },
    sid, text,
    winbind::{Id, Winbind},
};
use anyhow::{anyhow, bail, Context, Result};
use serde::Serialize;
use std::{collections::BTreeSet, path::Path};

/// What Kerberos allows by default.
const MAX_CLOCK_OFFSET: i64 = 300;
const DOMAIN_USERS_RID: u32 = 513;
const NOBODY: u32 = 65534;

/// The outcome of one check.
#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// None if it could not be tried, since an earlier one has failed.
    pub ok: Option<bool>,
    pub detail: String,
}

pub fn dns(samba: &Samba, realm: &str) -> Result<String> {
    match samba.listed_controllers(realm) {
        Ok(found) if !found.is_empty() => Ok(found.join(" ")),
        _ => bail!(
            "DNS names no controller of {realm}; give this machine the domain's DNS servers, and \
             see that they run"
        ),
    }
}

pub fn controller(samba: &Samba) -> Result<Controller> {
    let advice = "no domain controller answers; see that one runs, and that port 389 is open";
    samba.controller().map_err(|it| anyhow!("{advice} ({it})"))
}

pub fn clock(controller: &Controller) -> Result<String> {
    let seconds = controller.clock_offset.abs();
    let state = format!("the clock is {seconds} s off that of {}", controller.name);
    if seconds >= MAX_CLOCK_OFFSET {
        bail!("{state}, which Kerberos refuses; set it, and keep it right with NTP");
    }
    Ok(state)
}

fn agree(file: &str, names: [&str; 3], global: &Global) -> Result<String> {
    let ours = [&global.netbios_name, &global.workgroup, &global.realm];
    let options = ["netbios name", "workgroup", "realm"];
    for ((option, ours), theirs) in options.into_iter().zip(ours).zip(names) {
        if !text::same(ours, theirs) {
            bail!("\"{option}\" is {ours} for rsmbd but \"{theirs}\" {file}");
        }
    }
    Ok(format!("{} in {} ({})", ours[0], ours[1], ours[2]))
}

/// Also returns what smb.conf says.
fn configuration(global: &Global) -> Result<(String, Globals)> {
    let advice = "run `rsmbctl domain join`";
    if !global.is_member() {
        bail!("rsmbd is a standalone server; {advice}");
    }
    let theirs = samba().globals()?;
    let names = ["netbios name", "workgroup", "realm"].map(|it| theirs.get(it));
    let agreed = agree(&format!("in {CONFIG_PATH}; {advice}"), names, global)?;
    Ok((agreed, theirs))
}

fn running(global: &Global) -> Result<String> {
    let own = Winbind::new(global).current_membership().map_err(|_| {
        let silent = "winbind does not run, or does not answer; run `systemctl restart winbind`";
        anyhow!(Winbind::check_installed().err().unwrap_or(silent))
    })?;
    let names = [&*own.machine, &own.workgroup, &own.realm];
    agree("for winbind; restart it", names, global).map(|_| "it answers".into())
}

fn trust() -> Result<String> {
    member::check_trust().map_err(|error| {
        let said = error.to_string();
        let status = said
            .split_whitespace()
            .find(|it| it.starts_with("NT_STATUS"));
        anyhow!(
            "the domain does not take this machine's password ({}); its account may have been \
             reset or deleted; run `rsmbctl domain join` again",
            status.unwrap_or(&said)
        )
    })?;
    Ok("the domain takes this machine's password".into())
}

fn keytab(global: &Global) -> Result<String> {
    let advice = "run `rsmbctl domain join` again, and see that \"kerberos keytab file\" is the \
                  keytab that smb.conf has Samba keep";
    let failed = |error: gssapi::Error| anyhow!("{}; {advice}", error.message);
    gssapi::check_keytab(global).map_err(failed)?;
    (gssapi::check_machine_key(global).map_err(failed))
        .context("the domain does not take the keytab's key")?;
    Ok("it has the current key".into())
}

/// The names and ids in /etc/passwd or /etc/group.
fn local_ids(file: &str) -> Result<Vec<(String, u32)>> {
    let entry = |line: &str| {
        let mut fields = line.split(':');
        Some((fields.next()?.into(), fields.nth(1)?.parse().ok()?))
    };
    Ok(text::read(Path::new(file))?
        .lines()
        .filter_map(entry)
        .collect())
}

fn id_range(global: &Global, theirs: &Globals) -> Result<String> {
    let (winbind, ranges) = (Winbind::new(global), theirs.id_ranges());
    let advice = format!("see \"idmap config\" in {CONFIG_PATH}");
    let local = [local_ids("/etc/passwd")?, local_ids("/etc/group")?].concat();
    for (index, (domain, range)) in ranges.iter().enumerate() {
        let mut earlier = ranges[..index].iter();
        if let Some((other, _)) =
            earlier.find(|(_, it)| it.start() <= range.end() && range.start() <= it.end())
        {
            bail!("the ranges of {domain} and {other} overlap; {advice}");
        }
        // This backend is meant to give the domain's users the ids of local ones.
        let is_meant = theirs.get(&format!("idmap config {domain} : backend")) == "nss";
        let taken = |(_, id): &&(String, u32)| range.contains(id) && *id != NOBODY;
        if let Some((name, id)) = local.iter().find(taken).filter(|_| !is_meant) {
            bail!("the range of {domain} has {id}, the id of this machine's {name}; {advice}");
        }
    }
    let users = winbind.domain_sid(&global.workgroup)?;
    match winbind
        .id(&sid::member(users, DOMAIN_USERS_RID))?
        .and_then(Id::gid)
    {
        Some(gid) => Ok(format!("Domain Users has the gid {gid}")),
        None => bail!("winbind has no gid for Domain Users; {advice}"),
    }
}

/// Whether the domain knows the users and groups that the shares name. With `winbind use default
/// domain`, one without a domain may also be this machine's.
fn names(config: &Config) -> Result<String> {
    let global = &config.global;
    let mut written = BTreeSet::new();
    for (_, share) in &config.shares {
        let lists = share.lists().into_iter().flat_map(|(_, it)| &it.0);
        let all = lists
            .chain([&share.force_user])
            .map(|it| (it, it.starts_with(['@', '+'])));
        for (entry, is_group) in all.chain([(&share.force_group, true)]) {
            let name = substitute::constant(entry.trim_start_matches(['@', '+']));
            written.extend(name.filter(|it| !it.is_empty()).map(|it| (it, is_group)));
        }
    }
    let accounts = Accounts::read(Path::new(accounts::DEFAULT_PATH))?;
    let policy = Policy {
        config: config.clone(),
        accounts: accounts.map_or_else(Accounts::new, Ok)?,
    };
    let (mut count, mut unknown) = (0, Vec::new());
    for (entry, is_group) in &written {
        let Some(name) = domain_name(global, entry) else {
            continue;
        };
        count += 1;
        let is_local = name.is_bare && by_name(&policy, entry).is_some();
        if !is_local
            && Winbind::new(global)
                .lookup(name.domain, name.name)?
                .is_none()
        {
            unknown.push(format!("{}{entry}", if *is_group { "@" } else { "" }));
        }
    }
    if !unknown.is_empty() {
        bail!("the domain does not know {}", unknown.join(", "));
    }
    Ok(format!("the names in the shares are known ({count})"))
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// Runs `check` if `is_possible`, and returns whether it has passed.
    fn add(
        &mut self,
        name: &'static str,
        is_possible: bool,
        check: impl FnOnce() -> Result<String>,
    ) -> bool {
        let (ok, detail) = match is_possible.then(check) {
            None => (None, String::new()),
            Some(Ok(detail)) => (Some(true), detail),
            Some(Err(error)) => (Some(false), format!("{error:#}").replace('\n', " ")),
        };
        self.0.push(Finding {
            check: name,
            ok,
            detail,
        });
        ok == Some(true)
    }
}

pub fn examine(config: &Config) -> Vec<Finding> {
    let (global, mut all, mut found) = (&config.global, Findings::default(), None);
    let mut theirs = None;
    let is_member = all.add("configuration", true, || {
        let (detail, globals) = configuration(global)?;
        theirs = Some(globals);
        Ok(detail)
    });
    let has_dns = all.add("dns", is_member, || dns(&samba(), &global.realm));
    let is_reached = all.add("controller", has_dns, || {
        Ok(found.insert(controller(&samba())?).name.clone())
    });
    let is_on_time = all.add("clock", is_reached, || {
        clock(&found.context("no controller")?)
    });
    let runs = all.add("winbind", is_member, || running(global));
    let is_trusted = all.add("trust", runs && is_on_time, trust);
    all.add("keytab", is_trusted, || keytab(global));
    all.add("id range", is_trusted, || {
        id_range(global, &theirs.context("no smb.conf")?)
    });
    all.add("names", is_trusted, || names(config));
    all.0
}
