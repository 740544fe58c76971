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
    uses: ShareAccess,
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

    /// Between opens of one stream. An open that only touches attributes excludes nobody.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        let compatible = other.allows.contains(self.uses) && self.allows.contains(other.uses);
        !(compatible || self.uses.is_empty() || other.uses.is_empty())
    }

    /// Deleting a file deletes its named streams, so their opens must share that.
    #[inline]
    pub fn conflicts_with_stream(self, stream: Self) -> bool {
        self.uses.contains(ShareAccess::DELETE)
            && !stream.uses.is_empty()
            && !stream.allows.contains(ShareAccess::DELETE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RIGHTS: [(Access, ShareAccess); 5] = [
        (Access::READ_DATA, ShareAccess::READ),
        (Access::EXECUTE, ShareAccess::READ),
        (Access::WRITE_DATA, ShareAccess::WRITE),
        (Access::APPEND_DATA, ShareAccess::WRITE),
        (Access::DELETE, ShareAccess::DELETE),
    ];

    #[test]
    fn opens_conflict_exactly_when_one_withholds_a_right_of_the_other() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut draw = || {
            let access = Access(random.u32(..) & random.u32(..) & Access::FILE_ALL.0);
            (access, ShareAccess(random.u32(0..8)))
        };
        for _ in 0..20_000 {
            let (first, second) = (draw(), draw());
            let active = |access: Access| RIGHTS.iter().any(|&(right, _)| access.contains(right));
            let withheld = |access: Access, allows: ShareAccess| {
                let missing = |&(right, share)| access.contains(right) && !allows.contains(share);
                RIGHTS.iter().any(missing)
            };
            let expected = active(first.0)
                && active(second.0)
                && (withheld(first.0, second.1) || withheld(second.0, first.1));
            let (first, second) = (
                Sharing::new(first.0, first.1),
                Sharing::new(second.0, second.1),
            );
            assert_eq!(first.conflicts_with(second), expected);
            assert_eq!(second.conflicts_with(first), expected);
        }
    }

    #[test]
    fn only_deletion_reaches_across_streams() {
        let stream = Sharing::new(Access::READ_DATA, ShareAccess::NONE);
        let file = |access| Sharing::new(access, ShareAccess::NONE);
        assert!(file(Access::DELETE).conflicts_with_stream(stream));
        assert!(!file(Access::WRITE_DATA).conflicts_with_stream(stream));
        let sharing_stream = Sharing::new(Access::READ_DATA, ShareAccess::DELETE);
        assert!(!file(Access::DELETE).conflicts_with_stream(sharing_stream));
    }
}
