// SPDX-License-Identifier: GPL-2.0

//! Dropping the streams of a file that is overwritten, so that a failure keeps them.

use crate::{
    backend::{
        moves::Moves,
        stream::{are_supported, large::keys_of},
    },
    error::Result,
    ops::undo::Undo,
    retry::Retry,
    state::open::Open,
};
use kernel::prelude::*;
use proto::{
    apple::{finder::FinderInfo, netatalk},
    xattr::stream_name,
};

/// How many bytes of streams are kept in memory for a failure. Those beyond it go last.
const MAX_SAVED: usize = 4 << 20;

/// Removes the xattrs of streams until `room` is used up, and returns whether it has removed all.
fn remove_xattrs(
    open: &Open,
    mut room: usize,
    mut save: impl FnMut(&CStr) -> Result,
) -> Result<bool> {
    let (host, _locked) = (open.host(), open.node.meta.xattrs.lock());
    for xattr in host.xattr_names()?.iter() {
        if stream_name(xattr.to_bytes()).is_some() {
            let len = open.tree.privileged(|| open.path.xattr_size(xattr))?;
            let Some(left) = room.checked_sub(len.unwrap_or(0)) else {
                return Ok(false);
            };
            room = left;
            save(xattr)?;
            host.remove_xattr(xattr)?;
        }
    }
    Ok(true)
}

/// Runs `truncate` with the streams of the file gone, and puts them back if it fails.
pub(crate) fn overwriting(open: &Open, truncate: impl FnOnce() -> Result) -> Result {
    let (host, tree) = (open.host(), &open.tree);
    if !are_supported(tree, &open.path) {
        return truncate();
    }
    let (mut undo, mut moves) = (Undo::new(open), Moves::new(&open.store.backend, tree));
    let keys = tree.privileged(|| keys_of(&open.path))?;
    let is_done = remove_xattrs(open, MAX_SAVED, |xattr| undo.save(xattr))?;
    if tree.share.fruit.is_some() && host.info_stream()?.is_none() {
        let _locked = open.node.meta.xattrs.lock();
        undo.save(netatalk::XATTR)?;
        host.set_finder_info(FinderInfo::default())?;
    }
    if let Some(sidecar) = host.find_sidecar()? {
        moves.set_aside(&sidecar).map_err(Retry::into_error)?;
    }
    truncate()?;
    undo.commit();
    moves.finish();
    if !is_done {
        remove_xattrs(open, usize::MAX, |_| Ok(()))?;
    }
    host.release(&keys);
    Ok(())
}
