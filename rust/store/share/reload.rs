// SPDX-License-Identifier: GPL-2.0

//! Compares a share's settings before and after a reload.

use super::{Share, ShareOptions};

/// Each of these lets clients reach or do something.
const GRANTING: ShareOptions = ShareOptions::FOLLOW_SYMLINKS
    .with(ShareOptions::CROSS_MOUNTS)
    .with(ShareOptions::SNAPSHOTS)
    .with(ShareOptions::POSIX_EXTENSIONS)
    .with(ShareOptions::ADOPT_ACLS)
    .with(ShareOptions::DELETE_VETOED)
    .with(ShareOptions::EXECUTE_READABLE);
/// These say what stored data means, on which all opens of a file have to agree.
const FORMATS: ShareOptions = ShareOptions::ACL_XATTR.with(ShareOptions::KSMBD_STREAMS);
/// Each of these lets clients cache something.
const CACHING: ShareOptions = ShareOptions::OPLOCKS.with(ShareOptions::SMB_ONLY);

impl Share {
    /// Whether it is the same directory, with nothing hidden or turned off that `old` had.
    pub(crate) fn allows_all_of(&self, old: &Self) -> bool {
        let added = self.options.without(old.options);
        let removed = old.options.without(self.options);
        self.root == old.root
            && self.privileges.contains(old.privileges)
            && !removed.intersects(GRANTING | FORMATS)
            && !added.intersects(ShareOptions::HIDE_UNREADABLE | FORMATS)
            && self
                .veto
                .0
                .iter()
                .all(|pattern| old.veto.0.contains(pattern))
    }

    /// Whether clients may go on caching what they cache under `old`.
    pub fn allows_caching_of(&self, old: &Self) -> bool {
        let mut vetoed = self.veto_oplock.0.iter();
        self.options.contains(old.options & CACHING)
            && vetoed.all(|pattern| old.veto_oplock.0.contains(pattern))
    }
}
