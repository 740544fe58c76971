// SPDX-License-Identifier: GPL-2.0

//! How names, xattrs, streams, ACLs and the recycle bin are kept on the VFS. It knows no open.

pub(crate) mod context;
pub(crate) mod directory;
pub(crate) mod dos;
pub(crate) mod id_cache;
pub(crate) mod index;
pub(crate) mod index_cache;
pub(crate) mod moves;
pub(crate) mod place;
pub(crate) mod recycle;
pub(crate) mod reparse_point;
pub(crate) mod resolve;
pub(crate) mod security;
pub(crate) mod short_name;
pub(crate) mod spelling;
pub(crate) mod stream;
pub(crate) mod sweep_queue;
pub(crate) mod symlink;
pub(crate) mod time_machine;
pub(crate) mod tunnel;
pub(crate) mod units;
pub(crate) mod unlisted;
pub(crate) mod xattr_name;
