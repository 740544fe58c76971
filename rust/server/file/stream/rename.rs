// SPDX-License-Identifier: GPL-2.0

//! Moving the data of one stream of a file to another (MS-FSA 2.1.5.15.12.1).

use super::{
    name::Store,
    xattr::{small_size, Value},
    Host, Name,
};
use crate::{
    error::Result,
    file::{metadata::Change, undo::Undo, Open},
};
use kapi::{
    buffer::Buffer,
    vfs::{File, Mode, Writing},
};
use proto::Status;

impl Host<'_> {
    /// The size of what a rename would replace, and how it is spelled. The default stream exists.
    fn find_target(self, to: Option<&Name>) -> Result<Option<(u64, Option<Name>)>> {
        match to.map(|to| self.find(to)).transpose()? {
            None if self.path.is_directory() => Err(Status::INVALID_PARAMETER.into()),
            None => Ok(Some((self.path.stat()?.size, None))),
            Some((name, true)) => Ok(Some((self.size(&name)?, Some(name)))),
            Some((_, false)) => Ok(None),
        }
    }

    fn move_between_names(self, from: &Name, to: &Name) -> Result {
        match self.load(from)? {
            Value::Small(data) => self.store(to, &data)?,
            Value::Large(key) => self.set_xattr(to.xattr(), &key.pointer())?,
        }
        self.remove_xattr(from.xattr())
    }

    fn move_to_default(self, from: &Name) -> Result {
        let file = File::open(self.path, Mode::ReadWrite)?;
        let fill = || -> Result {
            match self.load(from)? {
                Value::Small(data) => file.write(0, &data, Writing::default())?,
                Value::Large(key) => {
                    let backing = self.backing(key)?;
                    self.copy_data(&backing.open(Mode::Read)?, &file, backing.size)?;
                }
            }
            file.sync()?;
            file.flush()?;
            self.remove_stream(from)
        };
        // The request fails for the first reason, whether or not the file can be emptied again.
        fill().inspect_err(|_| _ = file.truncate(0))
    }

    fn move_from_default(self, to: &Name) -> Result {
        let (file, size) = (
            File::open(self.path, Mode::ReadWrite)?,
            self.path.stat()?.size,
        );
        if let Some(len) = small_size(size) {
            let mut data = Buffer::new();
            file.read_into(&mut data, 0, len)?;
            self.store(to, &data)?;
        } else {
            self.store_large(to, |new| self.copy_data(&file, new, size))?;
        }
        Ok(file.truncate(0)?)
    }
}

/// `None` stands for the default stream. The source goes last, so that a crash loses nothing.
pub(in crate::file) fn rename(
    open: &Open,
    from: Option<&Name>,
    to: Option<&Name>,
    replace: bool,
) -> Result {
    let mut names = [from, to].into_iter().flatten();
    if names.any(|name| name.store != Store::Xattr) {
        return Err(Status::INVALID_PARAMETER.into());
    }
    let (host, change, mut undo) = (open.host(), Change::begin(open).ready()?, Undo::new(open));
    let locked = open.node.meta.xattrs.lock();
    match host.find_target(to)? {
        Some((_, target)) if target.as_ref() == from => return Ok(()),
        Some(_) if !replace => return Err(Status::OBJECT_NAME_COLLISION.into()),
        Some((1.., _)) => return Err(Status::INVALID_PARAMETER.into()),
        Some((0, Some(target))) => {
            undo.save(target.xattr())?;
            host.remove_xattr(target.xattr())?;
        }
        Some((0, None)) | None => {}
    }
    if let Some(to) = to {
        undo.save(to.xattr())?;
    }
    open.tree.cred.apply(|| match (from, to) {
        (Some(from), Some(to)) => host.move_between_names(from, to),
        (Some(from), None) => host.move_to_default(from),
        (None, Some(to)) => host.move_from_default(to),
        (None, None) => Ok(()),
    })?;
    drop(locked);
    undo.commit();
    // The caller must go on to move the opens, since the stream has its new name now.
    if let Err(error) = change.touch().and(change.finish()) {
        open.log_failure("set the times of", error);
    }
    Ok(())
}
