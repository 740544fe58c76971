// SPDX-License-Identifier: GPL-2.0

//! What rsmbctl asks of systemd, on a machine that runs it.

use crate::text;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Where administrators keep their units, and where generators such as that of ZFS put theirs.
const UNIT_DIRECTORIES: [&str; 2] = ["/etc/systemd/system", "/run/systemd/generator"];

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The mount points that mount units name.
pub fn mount_points() -> impl Iterator<Item = PathBuf> {
    let directories = UNIT_DIRECTORIES.iter().filter(|_| is_running());
    let entries = directories.flat_map(fs::read_dir).flatten().flatten();
    let units = entries.map(|entry| entry.path());
    units
        .filter(|unit| unit.extension().is_some_and(|it| it == "mount"))
        .filter_map(|unit| mount_point(&text::read(&unit).ok()?))
}

fn mount_point(unit: &str) -> Option<PathBuf> {
    let settings = unit.lines().filter_map(|line| line.split_once('='));
    let (_, point) = settings.rev().find(|(name, _)| name.trim() == "Where")?;
    Some(point.trim().replace("%%", "%").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_where_a_unit_mounts() {
        let unit = "[Mount]\r\n# Where=/old\r\nWhat=/dev/a\r\n Where = /srv/100%% full\r\n";
        assert_eq!(mount_point(unit), Some("/srv/100% full".into()));
        // A masked unit is empty.
        assert_eq!(mount_point(""), None);
    }
}
