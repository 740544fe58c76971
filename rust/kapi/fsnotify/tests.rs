// SPDX-License-Identifier: GPL-2.0

//! Marks and their listeners.

use super::*;
use crate::vfs::tests::Tmpfs;
use kernel::sync::atomic::{Atomic, Relaxed};

/// Counts the changes to the name `file`.
struct Counter(Atomic<u32>);

impl Listener for Counter {
    fn event(&self, event: &Event<'_>) {
        self.0
            .fetch_add(u32::from(event.link.name == b"file"), Relaxed);
    }
}

#[kunit_tests(rsmbd_fsnotify)]
mod cases {
    use super::*;

    #[test]
    fn a_mark_reports_each_change_once_until_it_is_dropped() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (group, counter) = (
            Group::new()?,
            Arc::new(Counter(Atomic::new(0)), GFP_KERNEL)?,
        );
        let mark = group.watch_inode(root, Events::Names, counter.clone())?;
        let (file, _) = root.create_file(b"file", 0o600)?;
        assert_eq!(counter.0.load(Relaxed), 1);
        file.rename(root, root, b"other", None)?;
        assert_eq!(counter.0.load(Relaxed), 2);
        drop(mark);
        root.create_file(b"file", 0o600)?;
        assert_eq!(counter.0.load(Relaxed), 2);
        drop(group);
        assert!(Arc::into_unique_or_drop(counter).is_some());
        Ok(())
    }
}
