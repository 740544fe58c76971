// SPDX-License-Identifier: GPL-2.0

//! Leases and byte-range locks.

use super::*;
use crate::{
    cred::Cred,
    fsnotify::OpenHook,
    task::tests::block_on,
    vfs::{tests::Tmpfs, File, Mode},
};
use kernel::{prelude::*, sync::Arc};

#[kunit_tests(rsmbd_filelock)]
mod cases {
    use super::*;

    #[test]
    fn only_another_writer_recalls_a_read_lease() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (path, _) = root.create_file(b"file", 0o600)?;
        let recalls = Arc::pin_init(Recalls::new(), GFP_KERNEL)?;
        let hook = KBox::pin_init(OpenHook::new(), GFP_KERNEL)?;
        let mut lease = Lease::new(&path, &recalls)?;
        lease.raise(Level::Read, &OwnOpens::default(), &hook);
        assert!(lease.level() == Level::Read);

        File::open(&path, Mode::Read)?;
        Cred::new(0, 0, &[])?.apply(|| File::open(&path, Mode::Write))?;
        assert!(lease.tolerated() == Level::Write);

        File::open(&path, Mode::Write)?;
        assert!(lease.tolerated() == Level::Unlocked);
        assert!(block_on(recalls.next())? == path.inode_key());
        Ok(())
    }

    #[test]
    fn a_lease_overlooks_only_the_opens_that_are_counted() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (path, _) = root.create_file(b"file", 0o600)?;
        let lease = Lease::new(&path, &Arc::pin_init(Recalls::new(), GFP_KERNEL)?)?;
        let own = OwnOpens::default();
        let (reader, writer) = (
            File::open(&path, Mode::Read)?,
            File::open(&path, Mode::Write)?,
        );
        assert!(lease.uncontended(&own) == Level::Unlocked);
        own.add(&writer);
        assert!(lease.uncontended(&own) == Level::Read);
        own.add(&reader);
        assert!(lease.uncontended(&own) == Level::Write);
        Ok(())
    }

    #[test]
    fn a_range_is_locked_until_its_file_is_closed() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (path, _) = root.create_file(b"file", 0o600)?;
        let open = || File::open(&path, Mode::ReadWrite);
        let (holder, other) = (open()?, open()?);
        holder.lock_range(10, 19, Level::Write)?;
        assert_eq!(other.lock_range(19, 30, Level::Read), Err(EAGAIN));
        assert_eq!(other.lock_range(20, 30, Level::Read), Ok(()));
        drop(holder);
        assert_eq!(other.lock_range(0, u64::MAX, Level::Write), Ok(()));
        Ok(())
    }
}
