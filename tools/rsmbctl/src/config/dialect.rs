// SPDX-License-Identifier: GPL-2.0

//! Lines that rsmbd understands, and that the server they were written for did not obey.

use super::{
    options::Spec,
    syntax::{Dialect, Entry},
    value::Value,
};

/// The options that can give access, besides those of which any doubt is an error anyway.
const WIDENING: &str = "acl allow execute always, admin users, delete veto files, inherit acls, \
    inherit permissions, root preexec, security, server role, \
    copy, create mask, directory mask, follow symlinks, force create mode, \
    force directory mode, force group, force user, guest account, guest ok, guest only, \
    kerberos support, map to guest, min domain uid, nt acl support, path, read only, realm, \
    root directory, server min protocol, username map, write list";

/// The spellings of those that ksmbd knows.
const KNOWN_TO_KSMBD: &str = "create mask, directory mask, force create mode, \
    force directory mode, force group, force user, guest account, guest ok, kerberos support, \
    map to guest, path, read only, root directory, server min protocol, writable, write list, \
    write ok, writeable";

/// ksmbd takes any other word for no.
const YES_TO_KSMBD: [&str; 4] = ["yes", "1", "true", "enable"];

pub fn can_give_access(option: &str) -> bool {
    WIDENING.split(", ").any(|name| name == option)
}

impl Dialect {
    /// Whether `entry` could give access now that it did not give on the old server.
    pub(super) fn overlooks(self, entry: &Entry, spec: &Spec) -> bool {
        let key = entry.key.to_lowercase();
        can_give_access(spec.name())
            && match self {
                Self::Native => false,
                Self::Samba => key.contains(['_', '-']),
                Self::Ksmbd => !KNOWN_TO_KSMBD.split(", ").any(|name| name == key),
            }
    }

    /// Whether the old server read as no a value that would give access as yes.
    pub(super) fn reads_as_no(self, entry: &Entry, spec: &Spec, inverted: bool) -> bool {
        self == Self::Ksmbd
            && (inverted || ["guest ok", "kerberos support"].contains(&spec.name()))
            && bool::parse(&entry.value) == Ok(true)
            && !YES_TO_KSMBD.contains(&entry.value.to_lowercase().as_str())
    }
}
