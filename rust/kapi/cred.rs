// SPDX-License-Identifier: GPL-2.0

//! Credentials under which a worker acts for someone else.

bindings!("cred");

use core::ptr::{self, NonNull};
use kernel::{prelude::*, types::ScopeGuard};

/// Marks the credentials that were made here. The kernel gives this secure bit no meaning, and
/// `prctl` refuses to set it.
const OWN_SECUREBIT: u32 = 1 << 31;

/// Ids are those of the initial user namespace.
///
/// # Invariants
///
/// It owns a reference to credentials that no longer change.
pub struct Cred(NonNull<bindings::cred>);

// SAFETY: The reference count is atomic, and the rest is immutable.
unsafe impl Send for Cred {}
// SAFETY: As above.
unsafe impl Sync for Cred {}

impl Cred {
    /// A user's credentials. They carry no capability, not even for uid 0.
    pub fn new(uid: u32, gid: u32, groups: &[u32]) -> Result<Self> {
        Self::with_capabilities(uid, gid, groups, 0)
    }

    fn with_capabilities(uid: u32, gid: u32, groups: &[u32], capabilities: u64) -> Result<Self> {
        let invalid = |id: &u32| *id == u32::MAX;
        if [uid, gid].iter().any(invalid)
            || groups.iter().any(invalid)
            || groups.len() > bindings::NGROUPS_MAX as usize
        {
            return Err(EINVAL);
        }
        let this = Self::prepare(capabilities)?;
        let cred = this.0.as_ptr();
        // SAFETY: The count is in range, and this context may sleep.
        let info = unsafe { bindings::groups_alloc(groups.len() as c_int) };
        if info.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: Nothing else has seen `cred` or `info`, which has room for `groups`. A `kgid_t`
        // is a `u32`. `set_groups` takes a reference of its own.
        unsafe {
            let ids = (&raw mut (*info).gid).cast();
            ptr::copy_nonoverlapping(groups.as_ptr(), ids, groups.len());
            bindings::groups_sort(info);
            bindings::set_groups(cred, info);
            bindings::put_group_info(info);
            // Not every check goes by the file system ids: sysctls and FUSE ask for the others.
            (*cred).uid.val = uid;
            (*cred).euid.val = uid;
            (*cred).suid.val = uid;
            (*cred).fsuid.val = uid;
            (*cred).gid.val = gid;
            (*cred).egid.val = gid;
            (*cred).sgid.val = gid;
            (*cred).fsgid.val = gid;
        }
        Ok(this)
    }

    /// A user's credentials that pass this machine's file permission checks, but not its quotas.
    pub fn privileged(uid: u32, gid: u32, groups: &[u32]) -> Result<Self> {
        let capabilities = [
            bindings::CAP_CHOWN,
            bindings::CAP_DAC_OVERRIDE,
            bindings::CAP_DAC_READ_SEARCH,
            bindings::CAP_FOWNER,
            bindings::CAP_FSETID,
            bindings::CAP_SYS_ADMIN,
        ];
        let set = capabilities.iter().fold(0, |set, bit| set | 1 << bit);
        Self::with_capabilities(uid, gid, groups, set)
    }

    fn prepare(capabilities: u64) -> Result<Self> {
        // SAFETY: This context may sleep.
        let cred = NonNull::new(unsafe { bindings::prepare_init_cred() }).ok_or(ENOMEM)?;
        // SAFETY: Nothing else has seen the new credentials.
        unsafe {
            (*cred.as_ptr()).cap_effective.val = capabilities;
            (*cred.as_ptr()).cap_permitted.val = capabilities;
            (*cred.as_ptr()).securebits |= OWN_SECUREBIT;
        }
        Ok(Self(cred))
    }

    /// Runs `work` under these credentials. Calls may nest.
    #[inline]
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: `self` keeps the credentials alive until the guard has reverted them.
        let previous = unsafe { bindings::override_creds(self.0.as_ptr()) };
        // SAFETY: `previous` was this thread's, and whoever applied it still holds it.
        let _revert = ScopeGuard::new(|| unsafe { bindings::revert_creds(previous) });
        work()
    }

    /// Whether this thread is inside [`Self::apply`]. Does not sleep.
    pub fn is_applied() -> bool {
        // SAFETY: A thread's own credentials are alive.
        unsafe { (*bindings::current_cred()).securebits & OWN_SECUREBIT != 0 }
    }
}

impl Clone for Cred {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds a reference.
        unsafe { bindings::get_cred(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Cred {
    fn drop(&mut self) {
        // SAFETY: It gives up its own reference.
        unsafe { bindings::put_cred(self.0.as_ptr()) };
    }
}
