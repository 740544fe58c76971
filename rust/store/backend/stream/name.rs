// SPDX-License-Identifier: GPL-2.0

//! The name of a stream, which also says where it is kept.

use crate::{
    backend::xattr_name::XattrName,
    bytes::{to_vec, Bytes},
    error::Result,
    share::FruitOptions,
    tree::Tree,
};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use proto::{
    apple::{FORK_STREAM, INFO_STREAM},
    wire::Sink,
    xattr::{large::Key, stream_name, STREAM_PREFIX, STREAM_SUFFIX},
    Status,
};

/// How a Mac sends a colon.
const PRIVATE_COLON: &str = "\u{f022}";

/// Where a stream's data is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    Xattr,
    FinderInfo,
    Sidecar,
}

/// The name of a stream of some file. Each open of a stream has its own.
pub struct Name {
    /// UTF-8, as clients spell it.
    text: KVec<u8>,
    xattr: XattrName,
    pub(crate) storage: Storage,
    /// Whether it is the resource fork on a share for Macs.
    pub(crate) is_fork: bool,
    /// Half of the key of the draft: the file of a large stream that this open changes in place.
    draft: Atomic<u64>,
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.xattr == other.xattr && self.storage == other.storage
    }
}

/// The value of `draft` for `key`. It is never zero, which stands for no draft.
fn draft_of(key: Key) -> u64 {
    u64::from_ne_bytes(key.0.first_chunk().copied().unwrap_or_default()) | 1
}

/// `text` with each `from` as `to`.
fn replace(text: &str, from: char, to: &str) -> Result<Bytes> {
    let mut replaced = Bytes::new();
    for character in text.chars() {
        let mut storage = [0; 4];
        replaced.put(
            if character == from {
                to
            } else {
                character.encode_utf8(&mut storage)
            }
            .as_bytes(),
        )?;
    }
    Ok(replaced)
}

fn xattr_name(stored: &[u8]) -> Result<XattrName> {
    XattrName::new(
        &[STREAM_PREFIX, stored, STREAM_SUFFIX],
        Status::OBJECT_NAME_INVALID,
    )
}

impl Name {
    /// From UTF-8, without the colons around it and the type.
    pub(crate) fn new(tree: &Tree, text: &[u8]) -> Result<Self> {
        let text = core::str::from_utf8(text).map_err(|_| Status::OBJECT_NAME_INVALID)?;
        let is = |own: &str| tree.share.fruit.is_some() && own.eq_ignore_ascii_case(text);
        let (text, storage) = match (is(INFO_STREAM), is(FORK_STREAM)) {
            (true, _) => (INFO_STREAM, Storage::FinderInfo),
            (_, true) if tree.share.has_fruit(FruitOptions::RESOURCE_STREAM) => {
                (FORK_STREAM, Storage::Xattr)
            }
            (_, true) => (FORK_STREAM, Storage::Sidecar),
            _ => (text, Storage::Xattr),
        };
        let colon = if tree.share.has_fruit(FruitOptions::NATIVE_NAMES) {
            ":"
        } else {
            PRIVATE_COLON
        };
        let text = replace(text, ':', PRIVATE_COLON)?.0;
        let stored = replace(
            core::str::from_utf8(&text).unwrap_or_default(),
            '\u{f022}',
            colon,
        )?;
        Ok(Self {
            xattr: xattr_name(&stored)?,
            text,
            storage,
            is_fork: is(FORK_STREAM),
            draft: Atomic::new(0),
        })
    }

    /// The ordinary stream that an xattr holds, if it holds one.
    pub(super) fn stored_as(tree: &Tree, xattr: &CStr) -> Result<Option<Self>> {
        let Some(stored) = stream_name(xattr.to_bytes()).map(str::as_bytes) else {
            return Ok(None);
        };
        match Self::new(tree, stored) {
            Ok(name) if name.storage == Storage::Xattr => Ok(Some(Self {
                xattr: xattr_name(stored)?,
                ..name
            })),
            Err(error) if error.status() != Status::OBJECT_NAME_INVALID => Err(error),
            _ => Ok(None),
        }
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let xattr = XattrName::new(&[self.xattr().to_bytes()], Status::OBJECT_NAME_INVALID)?;
        Ok(Self {
            text: to_vec(&self.text)?,
            xattr,
            draft: Atomic::new(0),
            ..*self
        })
    }

    /// The name as clients spell it.
    pub fn text(&self) -> &str {
        core::str::from_utf8(&self.text).unwrap_or_default()
    }

    pub(crate) fn has_draft(&self, key: Key) -> bool {
        self.draft.load(Relaxed) == draft_of(key)
    }

    pub(crate) fn set_draft(&self, key: Key) {
        self.draft.store(draft_of(key), Relaxed);
    }

    pub(crate) fn xattr(&self) -> &CStr {
        self.xattr.as_c_str()
    }
}
