// SPDX-License-Identifier: GPL-2.0

//! The privileges of Windows that bear on files, and who holds them.

use super::Accounts;
use crate::sid::{self, Sid};
use clap::ValueEnum;
use proto::security::Privileges;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One of the privileges. The command line also takes the names that Windows has for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Privilege {
    /// Read any file, with backup intent
    #[value(alias = "SeBackupPrivilege")]
    Backup,
    /// Write any file, with backup intent, and name any owner
    #[value(alias = "SeRestorePrivilege")]
    Restore,
    /// Read and change SACLs
    #[value(alias = "SeSecurityPrivilege")]
    Security,
    /// Become the owner of any file
    #[value(alias = "SeTakeOwnershipPrivilege")]
    TakeOwnership,
}

impl Privilege {
    pub const ALL: [Self; 4] = [
        Self::Backup,
        Self::Restore,
        Self::Security,
        Self::TakeOwnership,
    ];

    pub fn flag(self) -> Privileges {
        match self {
            Self::Backup => Privileges::BACKUP,
            Self::Restore => Privileges::RESTORE,
            Self::Security => Privileges::SECURITY,
            Self::TakeOwnership => Privileges::TAKE_OWNERSHIP,
        }
    }

    pub fn windows_name(self) -> &'static str {
        match self {
            Self::Backup => "SeBackupPrivilege",
            Self::Restore => "SeRestorePrivilege",
            Self::Security => "SeSecurityPrivilege",
            Self::TakeOwnership => "SeTakeOwnershipPrivilege",
        }
    }

    fn default_holders(self) -> &'static [Sid] {
        match self {
            Self::Backup | Self::Restore => &sid::PRIVILEGED_GROUPS,
            Self::Security | Self::TakeOwnership => &[sid::BUILTIN_ADMINISTRATORS],
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

impl Accounts {
    /// The users and groups that hold `privilege`.
    pub fn holders(&self, privilege: Privilege) -> &[Sid] {
        let stored = self.privileges.get(&privilege);
        stored.map_or(privilege.default_holders(), Vec::as_slice)
    }

    pub fn holders_mut(&mut self, privilege: Privilege) -> &mut Vec<Sid> {
        let entry = self.privileges.entry(privilege);
        entry.or_insert_with(|| privilege.default_holders().into())
    }
}
