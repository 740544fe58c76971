// SPDX-License-Identifier: GPL-2.0

//! Share modes (MS-FSA 2.1.5.1.2.2).

use crate::access::Access;

flags! {
    pub struct ShareAccess: u32 {
        READ = 0x1,
        WRITE = 0x2,
        DELETE = 0x4,
        ALL = 0x7,
    }
}

/// What an open does with its stream, and what it lets others do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub(super) uses: ShareAccess,
    pub allows: ShareAccess,
}

impl Sharing {
    #[inline]
    pub fn new(access: Access, allows: ShareAccess) -> Self {
        let uses = ShareAccess::READ.when(access.intersects(Access::READ_DATA | Access::EXECUTE))
            | ShareAccess::WRITE.when(access.intersects(Access::WRITE_DATA | Access::APPEND_DATA))
            | ShareAccess::DELETE.when(access.contains(Access::DELETE));
        Self { uses, allows }
    }

    /// What it keeps others from. An open that only touches attributes excludes nobody.
    #[inline]
    pub(super) fn denies(self) -> ShareAccess {
        ShareAccess::ALL
            .without(self.allows)
            .when(!self.uses.is_empty())
    }
}
