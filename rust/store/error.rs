// SPDX-License-Identifier: GPL-2.0

//! The one error type of requests, and the one map from errno to NTSTATUS.

use kapi::errno::{
    EBADMSG, ECANCELED, ECONNABORTED, ECONNRESET, EDQUOT, EILSEQ, ELOOP, ENAMETOOLONG, ENOBUFS,
    ENODATA, ENOLCK, ENOSYS, ENOTCONN, ENOTEMPTY, EOPNOTSUPP, ESHUTDOWN, EUCLEAN,
};
use kernel::{alloc::AllocError, error::code::*};
use proto::Status;

/// Why a request failed. Two errors are equal if the client would be told the same.
#[derive(Clone, Copy, Debug)]
pub struct Error(Cause);

#[derive(Clone, Copy, Debug)]
enum Cause {
    Status(Status),
    Errno(kernel::error::Error),
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.status() == other.status()
    }
}

impl Eq for Error {}

/// The outcome of an operation for a client.
pub type Result<T = ()> = core::result::Result<T, Error>;

impl Error {
    /// The NTSTATUS that stands for it.
    #[inline]
    pub fn status(self) -> Status {
        match self.0 {
            Cause::Status(status) => status,
            Cause::Errno(errno) => status_of(errno),
        }
    }

    /// The negative errno that the status was made from, or 0. Many errnos share one status.
    pub fn errno(self) -> i32 {
        match self.0 {
            Cause::Status(_) => 0,
            Cause::Errno(errno) => errno.to_errno(),
        }
    }

    /// Whether permissions are the cause, and not the storage.
    pub(crate) fn is_denial(self) -> bool {
        self.status() == Status::ACCESS_DENIED
    }
}

/// `None` if permissions keep the user from what `result` was to hold.
pub(crate) fn if_permitted<T>(
    result: core::result::Result<T, impl Into<Error>>,
) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.is_denial() => Ok(None),
        result => result.map(Some),
    }
}

impl From<Status> for Error {
    #[inline]
    fn from(status: Status) -> Self {
        Self(Cause::Status(status))
    }
}

impl From<Error> for Status {
    #[inline]
    fn from(error: Error) -> Self {
        error.status()
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

impl From<kernel::error::Error> for Error {
    #[inline]
    fn from(errno: kernel::error::Error) -> Self {
        Self(Cause::Errno(errno))
    }
}

#[inline(never)]
fn status_of(errno: kernel::error::Error) -> Status {
    match errno {
        EPERM | EACCES => Status::ACCESS_DENIED,
        ENOENT => Status::OBJECT_NAME_NOT_FOUND,
        ENOTDIR => Status::NOT_A_DIRECTORY,
        EISDIR => Status::FILE_IS_A_DIRECTORY,
        EEXIST => Status::OBJECT_NAME_COLLISION,
        ENOTEMPTY => Status::DIRECTORY_NOT_EMPTY,
        ENAMETOOLONG => Status::OBJECT_NAME_INVALID,
        EXDEV => Status::NOT_SAME_DEVICE,
        EMLINK => Status::TOO_MANY_LINKS,
        EBUSY | ETXTBSY | EAGAIN => Status::SHARING_VIOLATION,
        ENOSPC | EDQUOT | EFBIG => Status::DISK_FULL,
        E2BIG => Status::FILE_SYSTEM_LIMITATION,
        EROFS => Status::MEDIA_WRITE_PROTECTED,
        EINVAL | EOVERFLOW | ERANGE => Status::INVALID_PARAMETER,
        EBADF => Status::INVALID_HANDLE,
        EMFILE | ENFILE => Status::TOO_MANY_OPENED_FILES,
        ENOMEM | ENOBUFS | ENOLCK => Status::INSUFFICIENT_RESOURCES,
        EOPNOTSUPP | ENOSYS | ENOTTY => Status::NOT_SUPPORTED,
        ENODEV | ENXIO => Status::NO_SUCH_DEVICE,
        // The VFS follows no link for us, so a loop is one of directories.
        EUCLEAN | EBADMSG | ELOOP => Status::FILE_CORRUPT_ERROR,
        // The block layer's words for a bad medium and a bad checksum.
        ENODATA | EILSEQ => Status::DATA_ERROR,
        ETIMEDOUT => Status::IO_TIMEOUT,
        EINTR | ECANCELED => Status::CANCELLED,
        ECONNRESET | ECONNABORTED | ENOTCONN | EPIPE | ESHUTDOWN => Status::CONNECTION_DISCONNECTED,
        // ESTALE too: an NFS server gives it for a failing disk, and the SMB handle is valid.
        _ => Status::UNEXPECTED_IO_ERROR,
    }
}
