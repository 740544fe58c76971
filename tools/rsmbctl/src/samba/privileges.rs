// SPDX-License-Identifier: GPL-2.0

//! Who holds which privilege in Samba.

use super::Samba;
use crate::{
    accounts::{foreign::Batch, privilege::Privilege},
    sid::{self, Sid},
};
use anyhow::Result;

/// In Samba, it lets a user change shares and close files from Computer Management.
const DISK_OPERATOR: &str = "SeDiskOperatorPrivilege";

impl Samba<'_> {
    pub(super) fn add_privileges(&self, batch: &mut Batch) -> Result<()> {
        for privilege in Privilege::ALL {
            let mut holders = Vec::new();
            for name in self.holders(privilege.windows_name())?.lines() {
                match self.sid_of(name) {
                    Some(sid) => holders.push(sid),
                    None => batch.notes.push(format!(
                        "left out the {privilege} privilege of {name}: Samba has no SID for that \
                         name; see `rsmbctl privilege grant`"
                    )),
                }
            }
            holders.sort_unstable();
            batch.privileges.push((privilege, holders));
        }
        let operators = self.holders(DISK_OPERATOR)?;
        let is_other = |name: &&str| self.sid_of(name) != Some(sid::BUILTIN_ADMINISTRATORS);
        let others: Vec<_> = operators.lines().filter(is_other).collect();
        if !others.is_empty() {
            batch.notes.push(format!(
                "left out the {DISK_OPERATOR} of {}: shares are changed in rsmbd.conf, and \
                 Administrators close files",
                others.join(", ")
            ));
        }
        Ok(())
    }

    /// A line for each: its name, or its SID if it has none.
    fn holders(&self, privilege: &str) -> Result<String> {
        self.run("net", &["sam", "rights", "list", privilege])
    }

    fn sid_of(&self, name: &str) -> Option<Sid> {
        // These spare a run of `net` for each privilege.
        let known = [
            ("BUILTIN\\Administrators", sid::BUILTIN_ADMINISTRATORS),
            ("BUILTIN\\Backup Operators", sid::BUILTIN_BACKUP_OPERATORS),
        ];
        let builtin = known.iter().find(|known| known.0 == name);
        let looked_up = || {
            let answer = self.run("net", &["lookup", "name", name]).ok()?;
            answer.split_whitespace().next()?.parse().ok()
        };
        (name.parse().ok())
            .or(builtin.map(|known| known.1))
            .or_else(looked_up)
    }
}
