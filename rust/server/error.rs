// SPDX-License-Identifier: GPL-2.0

//! The one error type of requests, and the one map from errno to NTSTATUS.

use kapi::errno::{
    EBADMSG, ECANCELED, ECONNABORTED, ECONNRESET, EDQUOT, EILSEQ, ELOOP, ENAMETOOLONG, ENOBUFS,
    ENODATA, ENOLCK, ENOSYS, ENOTCONN, ENOTEMPTY, EOPNOTSUPP, ESHUTDOWN, ESTALE, EUCLEAN,
};
use kernel::{alloc::AllocError, error::code::*};
use proto::Status;

/// Why a request failed, as the client will be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Error(Status);

pub(crate) type Result<T = ()> = core::result::Result<T, Error>;

impl Error {
    pub(crate) fn status(self) -> Status {
        self.0
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        Self(Status::INSUFFICIENT_RESOURCES)
    }
}

impl From<kernel::error::Error> for Error {
    #[inline(never)]
    fn from(errno: kernel::error::Error) -> Self {
        Self(match errno {
            EPERM | EACCES => Status::ACCESS_DENIED,
            ENOENT | ELOOP | ENODATA => Status::OBJECT_NAME_NOT_FOUND,
            ENOTDIR => Status::NOT_A_DIRECTORY,
            EISDIR => Status::FILE_IS_A_DIRECTORY,
            EEXIST => Status::OBJECT_NAME_COLLISION,
            ENOTEMPTY => Status::DIRECTORY_NOT_EMPTY,
            ENAMETOOLONG | EILSEQ => Status::OBJECT_NAME_INVALID,
            EXDEV => Status::NOT_SAME_DEVICE,
            EMLINK => Status::TOO_MANY_LINKS,
            EBUSY | ETXTBSY | EAGAIN => Status::SHARING_VIOLATION,
            ENOSPC | EDQUOT | EFBIG => Status::DISK_FULL,
            E2BIG => Status::FILE_SYSTEM_LIMITATION,
            EROFS => Status::MEDIA_WRITE_PROTECTED,
            EINVAL | EOVERFLOW | ERANGE => Status::INVALID_PARAMETER,
            EBADF | ESTALE => Status::INVALID_HANDLE,
            EMFILE | ENFILE => Status::TOO_MANY_OPENED_FILES,
            ENOMEM | ENOBUFS | ENOLCK => Status::INSUFFICIENT_RESOURCES,
            EOPNOTSUPP | ENOSYS | ENOTTY => Status::NOT_SUPPORTED,
            ENODEV | ENXIO => Status::NO_SUCH_DEVICE,
            EUCLEAN | EBADMSG => Status::FILE_CORRUPT_ERROR,
            ETIMEDOUT => Status::IO_TIMEOUT,
            EINTR | ECANCELED => Status::CANCELLED,
            ECONNRESET | ECONNABORTED | ENOTCONN | EPIPE | ESHUTDOWN => {
                Status::CONNECTION_DISCONNECTED
            }
            _ => Status::UNEXPECTED_IO_ERROR,
        })
    }
}
