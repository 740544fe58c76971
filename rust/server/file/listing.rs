// SPDX-License-Identifier: GPL-2.0

//! Listing a directory (MS-FSA 2.1.5.6.3).

mod cursor;

pub(super) use cursor::Cursor;

use super::{
    ea,
    metadata::{is_dot_file, Describer},
    resolve, security, short_name, stream, Open,
};
use crate::{
    error::{Error, Result},
    share::ShareOptions,
};
use kapi::vfs::{Path, Stat, NAME_MAX};
use kernel::prelude::*;
use proto::{
    apple,
    fscc::{
        directory::{Class, Entry, Listing},
        short_name::ShortName,
        Metadata,
    },
    names::{self, wildcard},
    wire::{Sink, SliceSink, Utf16, U16},
    Status,
};

pub(crate) struct Search<'a> {
    /// It counts only when the search starts. Empty for all, or for the previous one.
    pub(crate) pattern: Utf16<'a>,
    pub(crate) restart: bool,
    pub(crate) single: bool,
}

/// Appends the next entries of `open`. If not even one fits, the output exceeds the limit.
pub(crate) fn list(
    open: &Open,
    search: &Search<'_>,
    listing: &mut Listing,
    sink: &mut impl Sink,
) -> Result {
    let mut slot = open.meta.cursor.lock();
    let is_first = slot.is_none();
    open.tree.cred.apply(|| {
        let cursor = match &mut *slot {
            Some(cursor) if !search.restart => cursor,
            slot => {
                let previous = slot.as_ref().map(|cursor| cursor.pattern());
                let cursor = start(open, search.pattern, previous)?;
                slot.insert(cursor)
            }
        };
        let lister = Lister {
            open,
            describer: Describer::new(&open.tree)?,
            class: listing.class(),
        };
        match lister.fill(cursor, search.single, listing, sink) {
            // The cursor is still at the entry that failed, so the next request reports it.
            _ if !listing.is_empty() => Ok(()),
            Ok(false) => Ok(()),
            Ok(true) if is_first => Err(Status::NO_SUCH_FILE.into()),
            Ok(true) => Err(Status::NO_MORE_FILES.into()),
            Err(error) => Err(error),
        }
    })
}

fn start(open: &Open, pattern: Utf16<'_>, previous: Option<Utf16<'_>>) -> Result<KBox<Cursor>> {
    const ALL: Utf16<'static> = Utf16(&[U16::new(0x2a)]);
    let pattern = match pattern.0 {
        [] => previous.unwrap_or(ALL),
        _ => pattern,
    };
    wildcard::validate(pattern)?;
    let mut cursor = Cursor::new(pattern)?;
    if wildcard::has_wildcards(pattern) {
        cursor.add_all(open)?;
    } else if let Some(name) = find_one(open, pattern)? {
        cursor.add_name(&name)?;
    }
    Ok(cursor)
}

/// Windows asks for one name far more often than for all, so this does not read the directory.
fn find_one(open: &Open, pattern: Utf16<'_>) -> Result<Option<KVec<u8>>> {
    let mut storage = [0; NAME_MAX];
    let mut name = SliceSink::new(&mut storage);
    if names::put_disk(pattern, &mut name).is_err() || matches!(&*name.written(), b"." | b"..") {
        return Ok(None);
    }
    let name = name.finish();
    match resolve::find(&open.server, &open.tree, &open.path, name)? {
        None => short_name::expand(&open.server.files, &open.tree, &open.path, name),
        found => Ok(found),
    }
}

fn matches(pattern: Utf16<'_>, name: &[u8]) -> bool {
    // Windows always tries the short name too, which makes `*.htm` list `a.html`.
    let may_be_short = || pattern.units().any(|unit| unit == b'~'.into());
    wildcard::matches_search(pattern, name)
        || (may_be_short() && ShortName::of(name).is_some_and(|short| short.matches(pattern)))
}

struct Lister<'a> {
    open: &'a Open,
    describer: Describer<'a>,
    class: Class,
}

impl Lister<'_> {
    /// Returns false if it stopped for lack of room.
    fn fill(
        &self,
        cursor: &mut Cursor,
        single: bool,
        listing: &mut Listing,
        sink: &mut impl Sink,
    ) -> Result<bool> {
        while (!single || listing.is_empty()) && cursor.fetch()? {
            let name = cursor.name();
            if matches(cursor.pattern(), name) && !self.push(name, listing, sink)? {
                return Ok(false);
            }
            cursor.advance();
        }
        Ok(true)
    }

    /// `None` for an entry that is gone, or that could not be opened by this name.
    fn look_up(&self, name: &[u8]) -> Result<Option<Path>> {
        let (tree, directory) = (&self.open.tree, &self.open.path);
        let parent = || {
            directory
                .parent()
                .ok()
                .filter(|up| up.is_beneath(&tree.share.root))
        };
        match name {
            b"." => Ok(Some(directory.clone())),
            b".." => Ok(Some(parent().unwrap_or_else(|| directory.clone()))),
            _ => match resolve::entry(tree, directory, name) {
                Err(error) if error.status() == Error::from(ENOMEM).status() => Err(error),
                result => Ok(result.ok()),
            },
        }
    }

    /// What cannot be read shows as absent, so that one file does not spoil a listing.
    fn for_apple(&self, path: &Path, stat: &Stat) -> apple::Listed {
        let (server, tree) = (&*self.open.server, &*self.open.tree);
        let object = security::Object {
            path,
            stat,
            parent: Some(&self.open.path),
        };
        let (finder_info, fork_size) = stream::Host { server, tree, path }.for_finder();
        apple::Listed {
            access: security::maximal_access(&server.files, tree, &object).unwrap_or_default(),
            fork_size,
            finder_info,
        }
    }

    /// Returns false if the entry does not fit.
    fn push(&self, name: &[u8], listing: &mut Listing, sink: &mut impl Sink) -> Result<bool> {
        let Some(path) = self.look_up(name)? else {
            return Ok(true);
        };
        let (tree, stat) = (&self.open.tree, path.stat()?);
        if tree.share.options.contains(ShareOptions::HIDE_UNREADABLE)
            && !matches!(name, b"." | b"..")
            && !security::is_visible(&self.open.server.files, tree, &path, &stat)
        {
            return Ok(true);
        }
        let mut storage = [0; 2 * NAME_MAX];
        let mut text = SliceSink::new(&mut storage);
        match tree.is_posix {
            true => {
                names::posix_units(name, &[]).try_for_each(|unit| text.put(&unit.to_le_bytes()))?
            }
            false => names::put_wire(name, &mut text)?,
        }
        let mut entry = Entry {
            name: Utf16::new(text.finish())?,
            short_name: self
                .class
                .has_short_name()
                .then(|| ShortName::of(name))
                .flatten(),
            metadata: Metadata::default(),
            ea_size: 0,
            apple: None,
        };
        if self.class.has_details() {
            let node = self.open.server.files.node(&path);
            entry.metadata =
                self.describer
                    .describe(&path, &stat, node.as_deref(), is_dot_file(name))?;
        }
        if self.class.has_apple_fields()
            && tree.apple().contains(apple::Capabilities::READ_DIR_ATTR)
        {
            entry.apple = Some(self.for_apple(&path, &stat));
        } else if self.class.has_ea_size() {
            entry.ea_size = ea::size(&path).unwrap_or(0);
        }
        Ok(listing.push(sink, &entry)?)
    }
}
