// SPDX-License-Identifier: GPL-2.0

//! The privileges that bear on files, and the rights that they give.

use crate::{access::Access, uapi::privilege_value as value};

flags! {
    /// What a user may do whatever a file's permissions say.
    pub struct Privileges: u32 {
        BACKUP = value::BACKUP,
        RESTORE = value::RESTORE,
        SECURITY = value::SECURITY,
        TAKE_OWNERSHIP = value::TAKE_OWNERSHIP,
        /// Not one of Windows': the share's `admin users` have it.
        ADMIN_USER = value::ADMIN_USER,
    }
}

// MS-FSA 2.1.5.1, phase 4.
const BACKUP_ACCESS: Access = Access::FILE_READ
    .with(Access::TRAVERSE)
    .with(Access::SYSTEM_SECURITY);
const RESTORE_ACCESS: Access = Access::FILE_WRITE
    .with(Access::WRITE_DAC)
    .with(Access::WRITE_OWNER)
    .with(Access::DELETE)
    .with(Access::SYSTEM_SECURITY);

impl Privileges {
    /// The rights that an open gets from them, once they are in force for it.
    pub fn rights(self) -> Access {
        BACKUP_ACCESS.when(self.contains(Self::BACKUP))
            | RESTORE_ACCESS.when(self.contains(Self::RESTORE))
            | Access::FILE_ALL.when(self.contains(Self::ADMIN_USER))
    }

    /// The rights that any open gets from them if it asks by name (MS-DTYP 2.5.3.2).
    pub fn rights_on_request(self) -> Access {
        Access::SYSTEM_SECURITY.when(self.contains(Self::SECURITY))
            | Access::WRITE_OWNER.when(self.contains(Self::TAKE_OWNERSHIP))
    }
}
