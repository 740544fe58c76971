// SPDX-License-Identifier: GPL-2.0

//! What the smbpasswd format lacks: SIDs, groups, and the limits on each account.

use super::{field, last_word, Samba};
use crate::{
    accounts::{
        check_machine_sid,
        foreign::Batch,
        restrictions::{LogonHours, Restrictions},
        Group,
    },
    sid::{self, Sid},
    unix,
};
use anyhow::{bail, Context, Result};
use chrono::NaiveDateTime;
use std::collections::BTreeSet;

/// What Samba stores for an account that never expires: a day in 2036.
const NO_KICKOFF: i64 = 2_085_923_199;

/// One account in the output of `pdbedit -L -v`.
pub struct Record<'a> {
    name: &'a str,
    sid: Sid,
    restrictions: Restrictions,
}

impl Samba<'_> {
    pub fn accounts(&self) -> Result<Batch> {
        let listing = self.run("pdbedit", &["-L", "-w"])?;
        Batch::parse("the output of pdbedit", &listing)
    }

    /// Fills in the rest, if the batch came from this Samba and not from another machine's.
    pub fn complete(&self, batch: &mut Batch) -> Result<()> {
        let own = self.accounts()?.users;
        let known = |name: &str| own.iter().find(|user| user.name == name);
        let mut hashes = batch
            .users
            .iter()
            .map(|user| (known(&user.name), user.nt_hash));
        let is_ours = hashes.any(|(own, hash)| own.is_some_and(|own| own.nt_hash == hash));
        if !batch.users.is_empty() && !is_ours {
            bail!("the Samba on this machine has none of these accounts");
        }
        let machine = check_machine_sid(last_word(&self.run("net", &["getlocalsid"])?).parse()?)?;
        let listing = self.run("pdbedit", &["-L", "-v"])?;
        let records = records(&listing)?;
        for user in &mut batch.users {
            let Some(own) = known(&user.name) else {
                continue;
            };
            let record = records.iter().find(|record| record.name == user.name);
            let record = record.with_context(|| format!("pdbedit has left out {}", user.name))?;
            user.rid = record.sid.rid_in(&machine);
            user.restrictions = record.restrictions.clone();
            user.disabled |= own.disabled;
        }
        batch.groups = self.groups(&machine)?;
        self.add_algorithmic_groups(batch, &machine)?;
        self.add_privileges(batch)?;
        batch.machine_sid = Some(machine);
        Ok(())
    }

    /// After how many wrong passwords an account is locked; 0 if never.
    pub fn lockout_threshold(&self) -> Result<u32> {
        let answer = self.run("pdbedit", &["-P", "bad lockout attempt"])?;
        let threshold = last_word(&answer).parse();
        threshold.context("pdbedit did not print the policy \"bad lockout attempt\"")
    }

    fn groups(&self, machine: &Sid) -> Result<Vec<Group>> {
        let mut groups = groups(&self.run("net", &["groupmap", "list", "verbose"])?)?;
        // Any other SID has a fixed meaning, or belongs to a domain.
        let domains = [machine, &sid::BUILTIN];
        groups.retain(|group| domains.iter().any(|it| group.sid.rid_in(it).is_some()));
        for group in groups.iter_mut().filter(|group| group.is_alias) {
            let members = self.run("net", &["groupmap", "listmem", &group.sid.to_string()])?;
            group.members = members.lines().map(str::parse).collect::<Result<_, _>>()?;
        }
        Ok(groups)
    }

    /// With the smbpasswd backend, a group that is not mapped has a RID computed from its gid.
    fn add_algorithmic_groups(&self, batch: &mut Batch, machine: &Sid) -> Result<()> {
        if !self.option("passdb backend")?.starts_with("smbpasswd") {
            return Ok(());
        }
        let base: u32 = self.option("algorithmic rid base")?.parse()?;
        let users = batch.users.iter().filter_map(|user| unix::user(&user.name));
        let gids: BTreeSet<_> = users.filter_map(|it| unix::groups(&it)).flatten().collect();
        for gid in gids {
            if batch.groups.iter().all(|group| group.gid != Some(gid)) {
                batch.groups.push(Group {
                    name: unix::group_name(gid).unwrap_or_else(|| gid.to_string()),
                    sid: sid::member(*machine, gid.wrapping_mul(2).wrapping_add(base) | 1),
                    gid: Some(gid),
                    is_alias: false,
                    members: Vec::new(),
                    keeps_defaults: false,
                });
            }
        }
        Ok(())
    }
}

/// None for never.
fn time(record: &str, name: &str) -> Result<Option<i64>> {
    Ok(match field(record, name)? {
        "never" => None,
        "0" => Some(0),
        text => {
            let time = NaiveDateTime::parse_from_str(text, "%a, %d %b %Y %T UTC");
            let time = time.with_context(|| format!("cannot read the time \"{text}\""))?;
            Some(time.and_utc().timestamp())
        }
    })
}

fn record(record: &str) -> Result<Record<'_>> {
    let mut hours = [0; 21];
    hex::decode_to_slice(field(record, "Logon hours")?, &mut hours)?;
    let keeps_password = field(record, "Account Flags")?.contains('X');
    let workstations = field(record, "Workstations")?.split(',').map(str::trim);
    Ok(Record {
        name: record.lines().next().unwrap_or_default().trim(),
        sid: field(record, "User SID")?.parse()?,
        restrictions: Restrictions {
            expires: time(record, "Kickoff time")?.filter(|end| ![0, NO_KICKOFF].contains(end)),
            password_expires: time(record, "Password must change")?.filter(|_| !keeps_password),
            logon_hours: (hours != [0xff; 21]).then_some(LogonHours(hours)),
            workstations: workstations
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect(),
        },
    })
}

/// Users can choose their own full names, so a field counts only at the start of a line.
pub fn records(listing: &str) -> Result<Vec<Record<'_>>> {
    listing
        .split("\nUnix username:")
        .skip(1)
        .map(record)
        .collect()
}

/// From `net groupmap list verbose`, which has a name and then indented lines for each group.
pub fn groups(listing: &str) -> Result<Vec<Group>> {
    let mut records = Vec::<(&str, String)>::new();
    for line in listing.lines().filter(|line| !line.is_empty()) {
        match records.last_mut() {
            Some((_, fields)) if line.starts_with('\t') => fields.extend([line, "\n"]),
            _ => records.push((line, String::new())),
        }
    }
    let group = |(name, fields): &(&str, String)| {
        Ok(Group {
            name: name.to_string(),
            sid: field(fields, "SID")?.parse()?,
            gid: field(fields, "Unix gid")?
                .parse()
                .ok()
                .filter(|&gid| gid != u32::MAX),
            is_alias: field(fields, "Group type")? != "Domain Group",
            members: Vec::new(),
            keeps_defaults: false,
        })
    };
    records.iter().map(group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_limits_of_an_account_or_fails() {
        let listing = format!(
            "-----\nUnix username:  bin\nAccount Flags: [U   ]\nUser SID: S-1-5-21-1-2-3-1001\n\
             Workstations: pc1,pc2\nKickoff time: Wed, 06 Feb 2036 15:06:39 UTC\n\
             Password must change: Fri, 02 Jan 1970 00:00:00 UTC\nLogon hours  : 01{}\n",
            "00".repeat(20)
        );
        let mut first_hour = [0; 21];
        first_hour[0] = 1;
        let expected = Restrictions {
            expires: None,
            password_expires: Some(86_400),
            logon_hours: Some(LogonHours(first_hour)),
            workstations: vec!["pc1".into(), "pc2".into()],
        };
        assert_eq!(records(&listing).unwrap()[0].restrictions, expected);
        assert!(records(&listing.replace("Kickoff", "Other")).is_err());
        assert!(records(&listing.replace("Jan", "Jän")).is_err());
    }
}
