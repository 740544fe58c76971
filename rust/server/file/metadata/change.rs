// SPDX-License-Identifier: GPL-2.0

//! Windows' rules for what a change does to a file's times and attributes.

use super::{
    dos::{self, Stored},
    state::{ChangeTime, HeldTime, Shown},
};
use crate::{error::Result, file::Open};
use kapi::vfs::{Changes, Time};
use kernel::sync::atomic::Relaxed;
use proto::{
    filetime::FileTime,
    fscc::{change::BasicChange, Attributes},
    notify::Filter,
};

/// Surrounds a change to a file, and afterwards puts back the times that the open has frozen
/// (MS-FSA 2.1.4.17). The data matters more than these, so failures here are not reported.
#[must_use]
pub(crate) struct Change<'a> {
    open: &'a Open,
    holds_write_time: bool,
    change_time: Option<FileTime>,
}

impl<'a> Change<'a> {
    /// For a change to the data.
    #[inline]
    pub(crate) fn begin(open: &'a Open) -> Self {
        Self::start(open, open.meta.write_time_frozen.load(Relaxed)).archived()
    }

    /// For a change to the allocation, which Linux but not Windows counts as a write.
    pub(crate) fn begin_allocation(open: &'a Open) -> Self {
        Self::start(open, true).archived()
    }

    /// For a change to the xattrs.
    pub(crate) fn begin_xattrs(open: &'a Open) -> Self {
        Self::start(open, false).archived()
    }

    fn start(open: &'a Open, keeps_write_time: bool) -> Self {
        let keeps_change_time = open.meta.change_time_frozen.load(Relaxed);
        let mut change = Self {
            open,
            holds_write_time: false,
            change_time: None,
        };
        if keeps_change_time {
            let stat = open.path.stat().ok();
            change.change_time = stat.map(|stat| Shown::of(&stat, Some(&open.node)).change);
        }
        if keeps_write_time {
            change.holds_write_time = hold_write_time(open).is_ok();
        }
        change
    }

    fn archived(self) -> Self {
        let open = self.open;
        if !open.node.meta.is_archived.load(Relaxed) && !open.path.is_directory() {
            let _ = dos::set_attribute(open, Attributes::ARCHIVE, true);
        }
        self
    }

    /// Advances the write time, for a write that the file system does not take for one.
    pub(crate) fn touch(&self) {
        if !self.holds_write_time {
            let _ = set_times(self.open, None, Some(kapi::system::wall_clock()));
        }
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if self.holds_write_time {
            let _ = release_write_time(self.open);
        }
        if let Some(shown) = self.change_time {
            let real = self.open.path.stat().ok().map(|stat| stat.changed);
            self.open.node.meta.overrides.lock().change =
                real.map(|real| ChangeTime { shown, real });
        }
    }
}

/// Only the owner may set times in Unix, but anyone with `WRITE_ATTRIBUTES` in Windows.
fn set_times(open: &Open, accessed: Option<Time>, modified: Option<Time>) -> Result {
    let changes = Changes {
        accessed,
        modified,
        ..Changes::default()
    };
    Ok(open.privileged(|| open.path.set_attributes(&changes))?)
}

/// Writes that overlap share one saved time, since each would find the inode's already advanced.
fn hold_write_time(open: &Open) -> Result {
    let mut overrides = open.node.meta.overrides.lock();
    let (time, holders) = match overrides.write {
        Some(held) => (held.time, held.holders.saturating_add(1)),
        None => (open.path.stat()?.modified, 1),
    };
    overrides.write = Some(HeldTime { time, holders });
    Ok(())
}

fn release_write_time(open: &Open) -> Result {
    let mut overrides = open.node.meta.overrides.lock();
    let Some(HeldTime { time, holders }) = overrides.write else {
        return Ok(());
    };
    let holders = holders.saturating_sub(1);
    overrides.write = (holders != 0).then_some(HeldTime { time, holders });
    set_times(open, None, Some(time))
}

fn set_inode_times(open: &Open, basic: &BasicChange) -> Result {
    let [accessed, modified] =
        [basic.access, basic.write].map(|time| time.time().map(FileTime::to_unix));
    if accessed.or(modified).is_none() {
        return Ok(());
    }
    let mut overrides = open.node.meta.overrides.lock();
    set_times(open, accessed, modified)?;
    if let (Some(held), Some(time)) = (&mut overrides.write, modified) {
        held.time = time;
    }
    Ok(())
}

/// Sets FileBasicInformation (MS-FSA 2.1.5.15.2).
pub(crate) fn set_basic(open: &Open, basic: &BasicChange) -> Result {
    basic.apply(Attributes::DIRECTORY.when(open.path.is_directory()))?;
    if let Some(frozen) = basic.write.freezes() {
        open.meta.write_time_frozen.store(frozen, Relaxed);
    }
    if let Some(frozen) = basic.change.freezes() {
        open.meta.change_time_frozen.store(frozen, Relaxed);
    }
    let mut change = Change::start(open, false);
    let (old, new) = dos::update(open, |old| {
        Ok(Stored {
            attributes: basic.apply(old.attributes)?,
            creation: basic.creation.time().unwrap_or(old.creation),
        })
    })?;
    set_inode_times(open, basic)?;
    change.change_time = basic.change.time().or(change.change_time);
    drop(change);

    let filter = Filter::ATTRIBUTES.when(old.attributes != new.attributes)
        | Filter::CREATION.when(basic.creation.time().is_some())
        | Filter::LAST_ACCESS.when(basic.access.time().is_some())
        | Filter::LAST_WRITE.when(basic.write.time().is_some());
    if !filter.is_empty() {
        open.modified(filter);
    }
    if !filter.is_empty() || basic.change.time().is_some() {
        open.entry_changed();
    }
    Ok(())
}
