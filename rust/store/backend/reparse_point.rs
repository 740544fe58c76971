// SPDX-License-Identifier: GPL-2.0

//! Reading the reparse point of a file, which is in an xattr or stands for a symbolic link.

use super::{
    dos::{self, report_damage},
    symlink,
};
use crate::{
    bytes::Bytes,
    error::{if_permitted, Result},
    tree::Tree,
};
use kapi::vfs::{Kind, Path};
use kernel::prelude::*;
use proto::{
    fscc::{
        reparse::{self, ReparsePoint, TAG_SYMLINK},
        Attributes,
    },
    posix::{self, FileType},
    xattr::REPARSE_POINT,
};

pub(crate) fn load(tree: &Tree, path: &Path) -> Result<Option<KVVec<u8>>> {
    Ok(tree.privileged(|| path.xattr(REPARSE_POINT))?)
}

pub(crate) fn parse_stored<'a>(path: &Path, value: &'a [u8]) -> proto::Result<ReparsePoint<'a>> {
    ReparsePoint::parse(value).inspect_err(|_| report_damage(path, "user.SmbReparse"))
}

/// A local symbolic link as a reparse point.
pub(crate) fn describe_link(tree: &Tree, link: &Path) -> Result<Bytes> {
    let (mut target, mut point) = (Bytes::new(), Bytes::new());
    let is_relative = if tree.is_posix {
        let text = link.read_link()?;
        posix::put_link_text(&text, &mut target)?;
        !text.starts_with(b"/")
    } else {
        symlink::put_target(&tree.share, link, &mut target)?;
        true
    };
    reparse::put_symlink(&target, is_relative, &mut point)?;
    Ok(point)
}

/// The tag of a file with the attribute, or zero if its data is lost, and what it stands for.
pub(crate) fn identify(tree: &Tree, path: &Path) -> Result<(u32, Option<FileType>)> {
    if path.kind() == Kind::Symlink {
        return Ok((TAG_SYMLINK, Some(FileType::Symlink)));
    }
    let value = load(tree, path)?;
    let point = value
        .as_ref()
        .and_then(|value| parse_stored(path, value).ok());
    Ok(point.map_or((0, None), |point| {
        (point.tag, reparse::file_type(point.tag, point.data))
    }))
}

pub(crate) fn is_reparse_point(tree: &Tree, path: &Path) -> Result<bool> {
    let attributes = dos::attributes(tree, path, &path.stat()?)?;
    Ok(attributes.contains(Attributes::REPARSE_POINT))
}

/// The reparse point of `path`, if it is a symbolic link that a client made.
pub(crate) fn stored_symlink(tree: &Tree, path: &Path) -> Result<Option<KVVec<u8>>> {
    if !matches!(path.kind(), Kind::File | Kind::Directory) || *path == tree.share.root {
        return Ok(None);
    }
    let value = if_permitted(load(tree, path))?.flatten();
    let is_symlink = |value: &KVVec<u8>| ReparsePoint::parse(value).is_ok_and(|it| it.is_symlink());
    match value.filter(is_symlink) {
        Some(value) if is_reparse_point(tree, path)? => Ok(Some(value)),
        _ => Ok(None),
    }
}
