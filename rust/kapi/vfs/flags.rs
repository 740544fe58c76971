// SPDX-License-Identifier: GPL-2.0

//! The flags of an inode that `chattr` sets.

use super::{bindings, Path};
use crate::errno::EOPNOTSUPP;
use kernel::{error::to_result, prelude::*};

/// Where btrfs shows the algorithm of a file that it is to compress.
const ALGORITHM: &CStr = c"btrfs.compression";

impl Path {
    fn change_flags(&self, set: u32, clear: u32) -> Result {
        let _writable = self.want_write()?;
        // SAFETY: The path is referenced, and its mount is writable. The call locks the inode.
        to_result(unsafe { bindings::change_file_flags(self.idmap(), self.dentry(), set, clear) })
    }

    /// Like `chattr +i`.
    pub fn make_immutable(&self) -> Result {
        self.change_flags(bindings::FS_IMMUTABLE_FL, 0)
    }

    /// Like `chattr +c` or `chattr -c`, where [`Self::can_compress`] holds. It fails with
    /// `EOPNOTSUPP` for a file without checksums, which btrfs never compresses.
    pub fn set_compressed(&self, compressed: bool) -> Result {
        let turn_off = || self.change_flags(0, bindings::FS_COMPR_FL);
        if !compressed {
            return turn_off();
        }
        let outcome = self
            .change_flags(bindings::FS_COMPR_FL, bindings::FS_NOCOMP_FL)
            .and_then(|()| {
                self.confirm_compression()
                    .or_else(|it| turn_off().and(Err(it)))
            });
        outcome.map_err(|error| if error == EINVAL { EOPNOTSUPP } else { error })
    }

    /// btrfs takes the flag for a file that was made under `nodatasum`, but refuses the xattr.
    fn confirm_compression(&self) -> Result {
        let mut buffer = [0; 16];
        let algorithm = self.xattr_into(ALGORITHM, &mut buffer)?;
        algorithm.map_or(Ok(()), |it| self.set_xattr(ALGORITHM, it))
    }
}
