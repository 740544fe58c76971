// SPDX-License-Identifier: GPL-2.0

//! Overwriting or superseding a file or stream (MS-FSA 2.1.5.1.2), wholly or not at all.
//!
//! Truncation cannot be taken back. So all that may fail comes before it, and is undone if it does.

use crate::{
    error::Result,
    ops::{attributes, create::Intent, ea, metadata, size, streams, undo::Undo},
    state::open::Open,
};
use kernel::sync::atomic::Relaxed;
use proto::{
    fscc::{self, Attributes, Metadata},
    xattr::DOS_INFO,
};

impl Intent<'_> {
    /// Returns how the file or stream looks afterwards.
    pub(super) fn overwrite(&self, open: &Open) -> Result<Metadata> {
        let before_truncation = match open.stream() {
            Some(name) => {
                let described = metadata::query(open)?;
                streams::create(open, &name, true).map(|()| described)?
            }
            None => self.overwrite_file(open)?,
        };
        Ok(metadata::query(open).unwrap_or(Metadata {
            size: 0,
            allocation: 0,
            ..before_truncation
        }))
    }

    fn overwrite_file(&self, open: &Open) -> Result<Metadata> {
        let reserved = open.node.meta.reserved.load(Relaxed);
        let described = self.empty(open).inspect_err(|_| {
            open.node.meta.reserved.store(reserved, Relaxed);
            // A change of nothing makes the node read the attributes that were put back.
            let _ = attributes::set_attribute(open, Attributes::NONE, false);
        })?;
        if self.contexts.allocation != 0 {
            // Someone else may have taken the space by now. The write that lacks it will say so.
            let _ = size::reserve(open, self.contexts.allocation);
        }
        Ok(described)
    }

    /// The streams go only after all that needs space: beyond a quota, they could not be put back.
    fn empty(&self, open: &Open) -> Result<Metadata> {
        let mut undo = Undo::new(open);
        undo.save(DOS_INFO)?;
        attributes::initialize(open, self.parameters.attributes, false)?;
        size::check_room(open, self.contexts.allocation)?;
        if let Some(list) = self.contexts.extended_attributes {
            ea::store(open, fscc::ea::List::parse(list)?, &mut undo)?;
        }
        let (described, file) = (metadata::query(open)?, open.file()?);
        streams::overwriting(open, || Ok(open.tree.cred.apply(|| file.truncate(0))?))?;
        undo.commit();
        Ok(described)
    }
}
