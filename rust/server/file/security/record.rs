// SPDX-License-Identifier: GPL-2.0

//! The NT ACL that is stored with an inode.

use super::{token, unix::Unix, Files};
use crate::{bytes::Bytes, error::Result, identity::Identity, share::ShareOptions, tree::Tree};
use kapi::vfs::{Path, Stat};
use kernel::prelude::*;
use proto::{
    access::Access,
    security::{
        self,
        ntacl::{self, Writer},
        posix::ADMINISTER,
        Acl, Control, Descriptor,
    },
};

/// A stored descriptor that is in force.
#[derive(PartialEq)]
pub(super) struct Record {
    value: KVVec<u8>,
    /// Its fingerprint shows that the Unix permissions have not changed since it was written.
    is_verified: bool,
}

enum Found {
    Nothing,
    /// The Unix permissions were changed later, or are being changed.
    Outdated,
    Record(Record),
}

fn is_enabled(tree: &Tree) -> bool {
    tree.share.options.contains(ShareOptions::ACL_XATTR)
}

impl Record {
    pub(super) fn load(
        files: &Files,
        tree: &Tree,
        path: &Path,
        stat: &Stat,
    ) -> Result<Option<Self>> {
        match Self::find(tree, path, stat)? {
            Found::Nothing => Ok(None),
            Found::Record(record) => Ok(Some(record)),
            Found::Outdated => {
                let _changing = files.security.lock(path);
                Self::load_locked(tree, path, &path.stat()?)
            }
        }
    }

    pub(super) fn load_locked(tree: &Tree, path: &Path, stat: &Stat) -> Result<Option<Self>> {
        Ok(match Self::find(tree, path, stat)? {
            Found::Record(record) => Some(record),
            Found::Nothing | Found::Outdated => None,
        })
    }

    fn find(tree: &Tree, path: &Path, stat: &Stat) -> Result<Found> {
        if !is_enabled(tree) {
            return Ok(Found::Nothing);
        }
        let Some(value) = path.xattr(ntacl::NAME)? else {
            return Ok(Found::Nothing);
        };
        let is_verified = match ntacl::parse(&value) {
            // ksmbd stores only the parts that were last set.
            Ok(stored) if !stored.descriptor.control.contains(Control::DACL_PRESENT) => {
                return Ok(Found::Nothing);
            }
            Ok(ntacl::Stored {
                fingerprint: Some(expected),
                ..
            }) => {
                let unix = Unix::read(path, stat)?;
                if unix.fingerprint(Writer::Samba)? != *expected
                    && unix.fingerprint(Writer::Ksmbd)? != *expected
                {
                    return Ok(Found::Outdated);
                }
                true
            }
            Ok(_) => false,
            Err(_) => {
                report_damage(stat);
                false
            }
        };
        Ok(Found::Record(Self { value, is_verified }))
    }

    /// A damaged one allows nothing: the entry that was lost may have denied.
    pub(super) fn descriptor(&self) -> Descriptor<'_> {
        let closed = |_| Descriptor {
            control: Control::DACL_PRESENT,
            dacl: Some(Acl::EMPTY),
            ..Descriptor::default()
        };
        ntacl::parse(&self.value).map_or_else(closed, |stored| stored.descriptor)
    }

    /// The Unix owner counts as an owner, also where the descriptor names another.
    pub(super) fn allowed(&self, identity: &Identity, is_unix_owner: bool) -> Access {
        let descriptor = self.descriptor();
        let has = |sid: &_| token::has_sid(identity, sid);
        let is_owner = is_unix_owner || descriptor.owner.as_ref().is_some_and(has);
        security::allowed(descriptor.dacl, is_owner, has)
    }

    /// The owner's rights that this record can pass to others.
    pub(super) fn delegable(&self) -> Access {
        ADMINISTER.when(self.is_verified)
    }
}

fn report_damage(stat: &Stat) {
    if kapi::system::may_log() {
        pr_warn!(
            "inode {} of device {:#x} has a damaged security.NTACL; it allows nothing until it is set again or removed\n",
            stat.inode,
            stat.device
        );
    }
}

/// Changes an inode's permissions from `old` to `new`, with `descriptor` as their NT form. A
/// failure leaves the old ones.
pub(super) fn store(
    files: &Files,
    tree: &Tree,
    path: &Path,
    descriptor: Option<&Descriptor<'_>>,
    (old, new): (&Unix, &Unix),
) -> Result {
    let descriptor = descriptor.filter(|_| is_enabled(tree));
    let observe = || Unix::read(path, &path.stat()?);
    let put = |unix: &Unix| -> Result {
        let Some(descriptor) = descriptor else {
            return Ok(());
        };
        let mut value = Bytes::default();
        ntacl::encode(descriptor, &unix.fingerprint(Writer::Samba)?, &mut value)?;
        Ok(path.set_xattr(ntacl::NAME, &value)?)
    };
    files.privileged.apply(|| {
        let previous = path.xattr(ntacl::NAME)?;
        // First, so that a reader finds it outdated and waits, and never finds the mirror alone.
        put(new)?;
        if let Err(error) = new.write(path, old) {
            old.write(path, &observe()?)?;
            match previous {
                Some(value) => path.set_xattr(ntacl::NAME, &value)?,
                None => path.remove_xattr(ntacl::NAME)?,
            }
            return Err(error);
        }
        // The file system may have dropped the set-id bits, or have no POSIX ACLs.
        match observe()? {
            actual if actual == *new => Ok(()),
            actual => put(&actual),
        }
    })
}
