// SPDX-License-Identifier: GPL-2.0

//! Finding the file that a generated 8.3 name stands for.

use super::{context::Backend, security, tunnel::abbreviates};
use crate::{bytes::to_vec, error::Result, tree::Tree};
use kapi::vfs::{File, Mode, Path};
use kernel::prelude::*;
use proto::fscc::short_name::may_be_generated;

/// The long name for `name`, which `directory` does not hold, if there is or just was one.
pub(crate) fn expand(
    backend: &Backend,
    tree: &Tree,
    directory: &Path,
    name: &[u8],
) -> Result<Option<KVec<u8>>> {
    // Whoever may not list a directory must not learn its long names this way.
    if !may_be_generated(name) || !security::may_list(backend, tree, directory)? {
        return Ok(None);
    }
    let mut found = None;
    security::acting(tree, &[(directory, security::LIST)], || {
        File::open(directory, Mode::Read)?.read_directory(|entry| {
            found = abbreviates(name, entry.name).then(|| to_vec(entry.name));
            found.is_none()
        })
    })?;
    match found.transpose()? {
        Some(long) => backend
            .tunnel
            .remember(directory, &long)
            .map(|()| Some(long)),
        None => backend.tunnel.recall(directory, name),
    }
}
