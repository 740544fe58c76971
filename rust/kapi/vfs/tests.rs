// SPDX-License-Identifier: GPL-2.0

//! Files, directories and credentials, on a private tmpfs.

use super::*;
use crate::{
    buffer::{Buffer, Payload, Pool},
    cred::Cred,
    errno::ENOTEMPTY,
};

const USER: u32 = 1234;

/// A tmpfs that is mounted nowhere. Paths on it may outlive this.
pub(crate) struct Tmpfs(pub(crate) Path);

impl Tmpfs {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The name is a C string. tmpfs is never a module, so its type needs no reference.
        let kind = unsafe { bindings::get_fs_type(c"tmpfs".as_char_ptr()) };
        if kind.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: The type is valid. The path takes references of its own to the mount's root.
        unsafe {
            let mnt = from_err_ptr(bindings::kern_mount(kind))?;
            let dentry = bindings::dget((*mnt).mnt_root);
            let mnt = bindings::mntget(mnt);
            Ok(Self(Path(bindings::path { mnt, dentry })))
        }
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        // SAFETY: It gives up the reference from `kern_mount`.
        unsafe { bindings::kern_unmount(self.0 .0.mnt) };
    }
}

#[kunit_tests(rsmbd_vfs)]
mod cases {
    use super::*;

    #[test]
    fn what_was_written_is_read_back() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let file = File::open(&root.create_file(b"file", 0o600)?.0, Mode::ReadWrite)?;
        file.write(2, b"data", WriteOptions::default())?;
        let mut buffer = Buffer::new();
        assert_eq!(file.read_into(&mut buffer, 0, 100), Ok(6));
        assert_eq!(*buffer, *b"\0\0data");
        let shared = file.read_shared(&Pool::new(0)?, 1, 100)?;
        assert!(matches!(shared, Payload::Shared(pages) if pages.len() == 5));
        file.truncate(3)?;
        assert_eq!(file.size(), 3);
        Ok(())
    }

    #[test]
    fn a_name_cannot_leave_its_directory() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (directory, _) = root.create_directory(b"a", 0o700)?;
        directory.create_file(b"b", 0o600)?;
        for name in [&b".."[..], b".", b"", b"a/b", b"a\0"] {
            assert!(root.child(name).is_err());
            assert!(root.create_file(name, 0o600).is_err());
        }
        Ok(())
    }

    #[test]
    fn a_path_follows_a_rename_that_replaces_only_what_it_names() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (directory, _) = root.create_directory(b"directory", 0o700)?;
        let (moved, _) = root.create_file(b"moved", 0o600)?;
        let (target, _) = directory.create_file(b"target", 0o600)?;
        assert_eq!(
            moved.rename(root, &directory, b"target", None).err(),
            Some(EEXIST)
        );
        moved.rename(root, &directory, b"target", Some(&target))?;
        assert!(target.is_unlinked());
        assert_eq!(*moved.relative_to(root)?, *b"directory/target");
        assert_eq!(directory.remove().err(), Some(ENOTEMPTY));
        moved.remove()?;
        assert_eq!(moved.remove().err(), Some(ENOENT));
        Ok(())
    }

    #[test]
    fn a_refused_entry_is_listed_again() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        for name in [b"a", b"b", b"c"] {
            root.create_file(name, 0o600)?;
        }
        let (mut directory, mut seen) = (File::open(root, Mode::Read)?, 0);
        for limit in [3, usize::MAX] {
            directory.read_directory(|_| {
                let accepts = seen < limit;
                seen += usize::from(accepts);
                accepts
            })?;
            assert_eq!(seen, limit.min(5));
        }
        Ok(())
    }

    #[test]
    fn an_xattr_of_any_size_is_fetched() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let (name, value) = (c"trusted.test", KVec::from_elem(7, 5000, GFP_KERNEL)?);
        root.set_xattr(name, &value)?;
        assert_eq!(*root.xattr(name)?.ok_or(ENOENT)?, *value);
        assert_eq!(root.xattr_into(name, &mut [0; 8]), Err(ERANGE));
        assert!(root.xattr_names()?.iter().any(|it| it == name));
        root.remove_xattr(name)?;
        assert!(root.xattr(name)?.is_none());
        Ok(())
    }

    #[test]
    fn credentials_decide_ownership_and_access() -> Result {
        let Tmpfs(root) = &Tmpfs::new()?;
        let owner = Cred::new(USER, USER + 1, &[])?;
        let (file, _) = owner.apply(|| root.create_file(b"file", 0o640))?;
        assert_eq!(file.stat().map(|it| (it.uid, it.gid)), Ok((USER, USER + 1)));
        let read = |cred: Cred| cred.apply(|| file.permit(Permission::Read));
        assert_eq!(read(Cred::new(0, 0, &[])?), Err(EACCES));
        assert_eq!(read(Cred::new(1, 1, &[9999, 3, USER + 1, 2])?), Ok(()));
        assert_eq!(read(Cred::privileged(1, 1, &[])?), Ok(()));
        assert!(Cred::new(u32::MAX, 0, &[]).is_err());
        Ok(())
    }

    #[test]
    fn credentials_are_recognised_while_they_are_applied() -> Result {
        let (outer, first) = (Cred::new(USER, USER, &[])?, Cred::new(0, 0, &[])?);
        let inner = first.clone();
        drop(first);
        assert!(!Cred::is_applied());
        assert!(outer.apply(|| inner.apply(Cred::is_applied) && Cred::is_applied()));
        assert!(!Cred::is_applied());
        Ok(())
    }
}
