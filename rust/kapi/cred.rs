// SPDX-License-Identifier: GPL-2.0

//! Credentials under which a worker acts for someone else.

bindings!("cred");

use core::ptr::{self, NonNull};
use kernel::{
    cred::Credential,
    error::to_result,
    prelude::*,
    sync::{aref::ARef, Arc},
    types::ScopeGuard,
};

/// Credentials that [`Cred::is_applied`] recognises until this is dropped.
struct Registered(ARef<Credential>);

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: It only uses the address.
        unsafe { bindings::unregister_cred(self.0.as_ptr()) };
    }
}

/// The ids, groups and capabilities of a user. Ids are those of the initial user namespace.
#[derive(Clone)]
pub struct Cred(Arc<Registered>);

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
        // SAFETY: This context may sleep.
        let cred = unsafe { bindings::prepare_init_cred() };
        // SAFETY: The new credentials come with a reference, and `Credential` is transparent.
        let owned =
            unsafe { ARef::<Credential>::from_raw(NonNull::new(cred).ok_or(ENOMEM)?.cast()) };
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
            (*cred).cap_effective.val = capabilities;
            (*cred).cap_permitted.val = capabilities;
        }
        // SAFETY: It only uses the address, and this context may sleep.
        to_result(unsafe { bindings::register_cred(cred) })?;
        Ok(Self(Arc::new(Registered(owned), GFP_KERNEL)?))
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

    /// A user's credentials that may read every file and directory.
    pub fn reading_all(uid: u32, gid: u32, groups: &[u32]) -> Result<Self> {
        Self::with_capabilities(uid, gid, groups, 1 << bindings::CAP_DAC_READ_SEARCH)
    }

    /// A user's credentials that may also write and remove all. Unlike with [`Self::privileged`], a
    /// write clears a file's set-id bits.
    pub fn writing_all(uid: u32, gid: u32, groups: &[u32]) -> Result<Self> {
        let set = 1 << bindings::CAP_DAC_OVERRIDE | 1 << bindings::CAP_FOWNER;
        Self::with_capabilities(uid, gid, groups, set)
    }

    /// Root's credentials that may make its own files immutable.
    pub fn pinning() -> Result<Self> {
        Self::with_capabilities(0, 0, &[], 1 << bindings::CAP_LINUX_IMMUTABLE)
    }

    /// Runs `work` under these credentials. Calls may nest.
    #[inline]
    pub fn apply<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: `self` keeps the credentials alive until the guard has reverted them.
        let previous = unsafe { bindings::override_creds(self.0 .0.as_ptr()) };
        // SAFETY: `previous` was this thread's, and whoever applied it still holds it.
        let _revert = ScopeGuard::new(|| unsafe { bindings::revert_creds(previous) });
        work()
    }

    /// Whether this thread is inside [`Self::apply`]. Does not sleep.
    pub fn is_applied() -> bool {
        // SAFETY: It only looks up an address, under RCU.
        unsafe { bindings::current_cred_is_registered() }
    }
}

/// Frees the empty nodes that failed registrations left behind, as the module exits.
pub(crate) fn destroy_registry() {
    // SAFETY: The registry has its own lock, and stays valid when it is empty.
    unsafe { bindings::destroy_cred_registry() };
}
