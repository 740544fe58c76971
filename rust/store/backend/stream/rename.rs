// SPDX-License-Identifier: GPL-2.0

//! Moving the data of one stream of a file to another (MS-FSA 2.1.5.15.12.1).

use super::{
    name::Name,
    xattr::{small_size, Value},
    Host,
};
use crate::error::Result;
use kapi::{
    buffer::Buffer,
    vfs::{File, Mode, WriteOptions},
};
use proto::Status;

impl Host<'_> {
    /// The size of what a rename would replace, and how it is spelled. The default stream exists.
    pub(crate) fn find_target(self, to: Option<&Name>) -> Result<Option<(u64, Option<Name>)>> {
        match to.map(|to| self.find(to)).transpose()? {
            None if self.path.is_directory() => Err(Status::INVALID_PARAMETER.into()),
            None => Ok(Some((self.path.stat()?.size, None))),
            Some((name, true)) => Ok(Some((self.size(&name)?, Some(name)))),
            Some((_, false)) => Ok(None),
        }
    }

    pub(crate) fn move_between_names(self, from: &Name, to: &Name) -> Result {
        match self.load(from)? {
            Value::Small(data) => self.store(to, &data)?,
            Value::Large(key) => self.set_xattr(to.xattr(), &key.pointer())?,
        }
        self.remove_xattr(from.xattr())
    }

    pub(crate) fn move_to_default(self, from: &Name) -> Result {
        let file = File::open(self.path, Mode::ReadWrite)?;
        let fill = || -> Result {
            match self.load(from)? {
                Value::Small(data) => file.write(0, &data, WriteOptions::default())?,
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

    pub(crate) fn move_from_default(self, to: &Name) -> Result {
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
