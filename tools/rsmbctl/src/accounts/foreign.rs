// SPDX-License-Identifier: GPL-2.0

//! The account files of ksmbd (ksmbdpwd.db) and Samba (smbpasswd).

use super::{privilege::Privilege, restrictions::Restrictions, Account, Accounts, Group, NtHash};
use crate::{sid::Sid, text, unix};
use anyhow::{anyhow, bail, Context, Result};
use base64::{prelude::BASE64_STANDARD, Engine};
use std::{io::ErrorKind, path::Path};

/// An account as ksmbd or Samba has it.
#[derive(Debug, PartialEq)]
pub struct ForeignAccount {
    pub name: String,
    pub nt_hash: NtHash,
    pub disabled: bool,
    pub rid: Option<u32>,
    pub restrictions: Restrictions,
}

/// The accounts and groups that one import brings.
#[derive(Default)]
pub struct Batch {
    pub users: Vec<ForeignAccount>,
    pub groups: Vec<Group>,
    pub privileges: Vec<(Privilege, Vec<Sid>)>,
    pub machine_sid: Option<Sid>,
    pub is_from_samba: bool,
    /// What is left out, or will not be as it was.
    pub notes: Vec<String>,
}

impl Batch {
    /// ksmbd keeps its machine SID in a file beside its accounts.
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path)
            .with_context(|| format!("cannot read the accounts in {}", path.display()))?;
        let mut batch = Self::parse(&path.display().to_string(), &text)?;
        let subauth = path.with_file_name("ksmbd.subauth");
        match text::read(&subauth) {
            _ if batch.is_from_samba => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            numbers => {
                let name = subauth.display();
                let numbers = numbers.with_context(|| format!("cannot read {name}"))?;
                let sid = format!("S-1-5-21-{}", numbers.trim().replace(':', "-")).parse();
                batch.machine_sid = Some(sid.with_context(|| format!("{name} is damaged"))?);
            }
        }
        Ok(batch)
    }

    /// Errors name the line and never quote it, since it holds a hash.
    pub fn parse(source: &str, text: &str) -> Result<Self> {
        let mut batch = Self::default();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                batch
                    .line(line)
                    .map_err(|cause| anyhow!("{source}:{number}: {cause}; nothing was imported"))?;
            }
        }
        Ok(batch)
    }

    fn line(&mut self, line: &str) -> Result<()> {
        let fields: Vec<_> = line.split(':').map(str::trim).collect();
        let name = fields[0];
        if name.is_empty() || name.contains(|c| c == '\u{fffd}' || text::is_unprintable(c)) {
            bail!("the name is empty or not text; save the file as UTF-8");
        }
        if self
            .users
            .iter()
            .any(|earlier| text::same(&earlier.name, name))
        {
            bail!("{name} is listed twice (case does not count); remove one");
        }
        let (hash, flags, rid) = match fields[1..] {
            // ksmbd's RID is the uid.
            [hash] => (
                BASE64_STANDARD.decode(hash).ok(),
                "",
                unix::user(name).map(|user| user.uid.as_raw()),
            ),
            [_, _, hash, ref rest @ ..] => {
                self.is_from_samba = true;
                let flags = rest
                    .first()
                    .copied()
                    .filter(|flags| flags.starts_with('['))
                    .unwrap_or("");
                if let Some(reason) = reason_to_skip(hash, flags) {
                    self.notes.push(format!("left out {name}: {reason}"));
                    return Ok(());
                }
                (hex::decode(hash).ok(), flags, None)
            }
            _ => bail!("this line is in the format of neither ksmbdpwd.db nor smbpasswd"),
        };
        let nt_hash = hash
            .and_then(|hash| hash.try_into().ok())
            .context("the password hash is damaged")?;
        // Samba refuses an account with N, "needs no password", unless `null passwords` is set.
        let flags = flags.to_uppercase();
        let disabled = flags.contains(['D', 'L', 'N']);
        let must_change = fields.get(5) == Some(&"LCT-00000000") && !flags.contains('X');
        self.users.push(ForeignAccount {
            name: name.into(),
            nt_hash,
            disabled,
            rid,
            restrictions: Restrictions {
                password_expires: must_change.then_some(0),
                ..Default::default()
            },
        });
        Ok(())
    }

    /// Whether the store can take this batch's SIDs without changing those of its own users.
    pub fn fits(&self, accounts: &Accounts) -> bool {
        accounts.users.is_empty() || self.machine_sid.as_ref() == Some(&accounts.machine_sid)
    }

    /// Adds the users that are new, and returns how many those were.
    pub fn merge_into(&mut self, accounts: &mut Accounts) -> usize {
        let adopted = self.machine_sid.filter(|_| self.fits(accounts));
        match adopted {
            Some(sid) => accounts.machine_sid = sid,
            None => self.notes.push(format!(
                "the old SIDs are not kept, so stored ACLs will not name these users: {}",
                match self.machine_sid {
                    Some(_) => "rsmbd has accounts under another machine SID (see `rsmbctl import --force`)",
                    None => "the machine SID is not known (see --machine-sid)",
                }
            )),
        }
        for group in self.groups.iter().filter(|_| adopted.is_some()) {
            self.notes.extend(add_group(accounts, group.clone()));
        }
        // What was granted or revoked here is newer than Samba's word.
        for (privilege, holders) in self.privileges.iter().filter(|_| adopted.is_some()) {
            if accounts.holders(*privilege) != holders {
                let entry = accounts.privileges.entry(*privilege);
                entry.or_insert_with(|| holders.clone());
            }
        }
        let before = accounts.users.len();
        // Fresh RIDs come last, so that none of them is one that a later user should keep.
        self.users.sort_by_key(|user| user.rid.is_none());
        for user in &self.users {
            self.notes.extend(user.add_to(accounts, adopted.is_some()));
        }
        accounts.users.len() - before
    }
}

/// An alias that is stored already keeps its members, which may have been changed here. Returns a
/// note if Samba's differ.
fn add_group(accounts: &mut Accounts, mut group: Group) -> Option<String> {
    let mut differing = Vec::new();
    if let Some(stored) = accounts.group(&group.sid).filter(|it| it.is_alias) {
        let (ours, theirs) = (&stored.members, &group.members);
        for (has, lacks, place) in [(theirs, ours, "in Samba"), (ours, theirs, "here")] {
            let only = has.iter().filter(|sid| !lacks.contains(sid));
            differing.extend(only.map(|sid| format!("{sid} is one only {place}")));
        }
        (group.members, group.keeps_defaults) = (ours.clone(), stored.keeps_defaults);
    }
    let note = format!(
        "{} keeps the members that it has here ({}); see `rsmbctl group`",
        group.name,
        differing.join(", ")
    );
    accounts.insert_group(group);
    (!differing.is_empty()).then_some(note)
}

fn reason_to_skip(hash: &str, flags: &str) -> Option<&'static str> {
    if flags.to_uppercase().contains(['W', 'S', 'I']) {
        return Some("it is a machine's account");
    }
    let has_none = hash.to_uppercase().starts_with(['X', '*', 'N']);
    has_none.then_some("it has no password; use `rsmbctl user add`")
}

impl ForeignAccount {
    /// Returns a note, if one is due.
    fn add_to(&self, accounts: &mut Accounts, keep_rid: bool) -> Option<String> {
        let Self {
            nt_hash, disabled, ..
        } = *self;
        let known = unix::user(&self.name).map(|user| user.name);
        let name = known.as_ref().unwrap_or(&self.name);
        if let Some(existing) = accounts.find_mut(name) {
            if existing.nt_hash != nt_hash {
                return Some(format!(
                    "left out {name}: rsmbd has a different account of that name"
                ));
            }
            // The same account again can become more closed, and never more open.
            existing.disabled |= disabled;
            if !self.restrictions.is_empty() {
                existing.restrictions = self.restrictions.clone();
            }
            return None;
        }
        let kept = self
            .rid
            .filter(|&rid| keep_rid && accounts.by_rid(rid).is_none());
        let rid = kept.unwrap_or(accounts.fresh_rid());
        accounts.insert(Account {
            name: name.clone(),
            rid,
            nt_hash,
            disabled,
            restrictions: self.restrictions.clone(),
        });
        match kept {
            _ if known.is_none() => Some(format!(
                "{name} cannot log on without a Unix account; see useradd(8)"
            )),
            None if keep_rid => Some(format!(
                "{name} has a new RID, since the old one is unknown or taken"
            )),
            _ if disabled => Some(format!(
                "{name} stays disabled until `rsmbctl user passwd {name}`"
            )),
            _ => (!self.restrictions.is_empty())
                .then(|| format!("{name} stays restricted: {}", self.restrictions.describe())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::nt_hash;

    const PW: &str = "8CC19B6A8CFEAC299C2871C86B38DE28";

    #[test]
    fn keeps_ksmbds_passwords_and_sids() {
        let directory = crate::testing::directory(&[
            (
                "ksmbdpwd.db",
                "\u{feff}daemon:jMGbaoz+rCmcKHHIazjeKA==\r\n\r\n",
            ),
            ("ksmbd.subauth", "1:22:4294967295\n"),
        ]);
        let mut accounts = Accounts::new().unwrap();
        let mut batch = Batch::read(&directory.path().join("ksmbdpwd.db")).unwrap();
        assert_eq!((batch.merge_into(&mut accounts), batch.notes), (1, vec![]));
        assert_eq!(accounts.machine_sid.to_string(), "S-1-5-21-1-22-4294967295");
        assert_eq!(accounts.by_rid(1).unwrap().nt_hash, nt_hash("pw"));
    }

    #[test]
    fn reads_smbpasswd_flags() {
        let none = "X".repeat(32);
        let text = format!(
            "a:1:{none}:{PW}:[DU ]:LCT-0:\npc$:2:{none}:{PW}:[W ]::\nb:3:{none}:{none}:[U]"
        );
        let batch = Batch::parse("f", &text).unwrap();
        let expected = ForeignAccount {
            name: "a".into(),
            nt_hash: nt_hash("pw"),
            disabled: true,
            rid: None,
            restrictions: Restrictions::default(),
        };
        assert_eq!((batch.users, batch.notes.len()), (vec![expected], 2));
    }

    #[test]
    fn does_not_take_rids_into_another_domain() {
        let mut accounts = crate::testing::policy("").accounts;
        let own = accounts.machine_sid;
        let mut batch = Batch::parse("f", &format!("sys:3:x:{PW}")).unwrap();
        (batch.machine_sid, batch.users[0].rid) = ("S-1-5-21-7-8-9".parse().ok(), Some(3000));
        assert_eq!(batch.merge_into(&mut accounts), 1);
        assert_eq!((&accounts.machine_sid, accounts.by_rid(3000)), (&own, None));
        assert!(batch.notes[0].contains("another machine SID"));
    }

    #[test]
    fn a_second_import_brings_no_removed_member_back() {
        let mut accounts = crate::testing::policy("").accounts;
        let theirs = Group {
            name: "Administrators".into(),
            sid: crate::sid::BUILTIN_ADMINISTRATORS,
            gid: None,
            is_alias: true,
            members: vec![accounts.sid(1000), accounts.sid(1001)],
            keeps_defaults: false,
        };
        let import = |accounts: &mut Accounts| {
            let mut batch = Batch {
                groups: vec![theirs.clone()],
                machine_sid: Some(accounts.machine_sid),
                ..Default::default()
            };
            batch.merge_into(accounts);
            batch.notes
        };
        for _ in 0..2 {
            assert!(import(&mut accounts).is_empty());
            assert_eq!(accounts.group(&theirs.sid), Some(&theirs));
        }
        accounts.groups[0].members.pop();
        let notes = import(&mut accounts);
        assert_eq!(accounts.groups[0].members, [accounts.sid(1000)]);
        assert!(notes[0].contains("S-1-5-21-1-2-3-1001 is one only in Samba"));
    }

    #[test]
    fn an_error_names_the_line_and_not_the_hash() {
        let error = Batch::parse("f", &format!("\na:1:x:{PW}0"))
            .err()
            .unwrap()
            .to_string();
        assert!(error.starts_with("f:2: ") && !error.contains(PW), "{error}");
    }
}
