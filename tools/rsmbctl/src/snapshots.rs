// SPDX-License-Identifier: GPL-2.0

//! Finds the snapshots of a share, in the layouts of Samba's shadow_copy2 and of snapper.

use crate::config::Share;
use chrono::{
    format::{self, Parsed, StrftimeItems},
    DateTime, Datelike, Local, NaiveDateTime, Utc,
};
use nix::{errno::Errno, fcntl::OFlag};
use regex_lite::Regex;
use std::{
    fs,
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

/// The newest that are offered. Their tokens fit one netlink attribute.
const MAX_SNAPSHOTS: usize = 2048;

/// One previous version of a share.
pub struct Snapshot {
    pub time: DateTime<Utc>,
    /// What the administrator named, and the way from there to the share's root in the snapshot.
    pub base: PathBuf,
    pub below: PathBuf,
}

impl Snapshot {
    pub fn token(&self) -> String {
        self.time.format("@GMT-%Y.%m.%d-%H.%M.%S").to_string()
    }
}

pub fn are_offered(share: &Share) -> bool {
    share.vfs_objects.has("shadow_copy2") || share.vfs_objects.has("snapper")
}

/// `shadow:snapprefix`, which is a basic regular expression.
pub fn prefix(share: &Share) -> Result<Option<Regex>, regex_lite::Error> {
    let (mut extended, mut characters) = (String::new(), share.shadow_prefix.chars());
    while let Some(first) = characters.next() {
        let escaped = (first == '\\').then(|| characters.next()).flatten();
        let character = escaped.unwrap_or(first);
        if escaped.is_some() != "(){}|+?".contains(character) {
            extended.push('\\');
        }
        extended.push(character);
    }
    (!extended.is_empty())
        .then(|| Regex::new(&extended))
        .transpose()
}

pub fn time_in_name(share: &Share, prefix: Option<&Regex>, name: &str) -> Option<DateTime<Utc>> {
    let stamp = match prefix {
        Some(prefix) => {
            let (start, stamp) = name.split_at(name.find(&share.shadow_delimiter)?);
            prefix.is_match(start).then_some(stamp)?
        }
        None => name,
    };
    let format = if share.shadow_seconds {
        share.shadow_format.replace("%lu", "%s")
    } else {
        share.shadow_format.clone()
    };
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, stamp, StrftimeItems::new(&format)).ok()?;
    if let Some(seconds) = parsed.timestamp() {
        return DateTime::from_timestamp(seconds, 0);
    }
    // A format may end with the day or the hour. Setting what it has already fails harmlessly.
    let _ = (
        parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0)),
        parsed.set_minute(0),
    );
    let time = parsed.to_naive_datetime_with_offset(0).ok()?;
    if share.shadow_local_time {
        Some(time.and_local_timezone(Local).earliest()?.to_utc())
    } else {
        Some(time.and_utc())
    }
}

/// None if there is nothing, or not what belongs there. Any other error is the storage's.
fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use Errno::{EAGAIN, EISDIR, ELOOP, ENOENT, ENOTDIR, ENXIO};
    match result {
        Err(error) => match error.raw_os_error().map(Errno::from_raw) {
            Some(ENOENT | ENOTDIR | EISDIR | ELOOP | ENXIO | EAGAIN) => Ok(None),
            _ => Err(error),
        },
        found => found.map(Some),
    }
}

/// A client may have put anything there, so this neither waits nor reads much.
fn time_from_snapper(directory: &Path) -> io::Result<Option<DateTime<Utc>>> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    let file = fs::File::options()
        .read(true)
        .custom_flags(flags.bits())
        .open(directory.join("info.xml"));
    let mut info = Vec::new();
    present(file.and_then(|file| file.take(4096).read_to_end(&mut info)))?;
    Ok(time_in_info(&String::from_utf8_lossy(&info)))
}

pub fn time_in_info(info: &str) -> Option<DateTime<Utc>> {
    let (date, _) = info.split_once("<date>")?.1.split_once("</date>")?;
    Some(NaiveDateTime::parse_from_str(date, "%F %T").ok()?.and_utc())
}

/// The top of the file system or btrfs subvolume that holds `path`.
fn mount_point(path: &Path) -> &Path {
    let device = |path: &Path| fs::metadata(path).map(|it| it.dev()).ok();
    path.ancestors()
        .take_while(|above| device(above) == device(path))
        .last()
        .unwrap_or(path)
}

fn unsorted(share: &Share, path: &Path) -> io::Result<Vec<Snapshot>> {
    let (mut snapshots, path) = (Vec::new(), path.canonicalize()?);
    let given = |option: &str| present(Path::new(option).canonicalize());
    let top = given(&share.shadow_mount_point)?.unwrap_or_else(|| mount_point(&path).into());
    let inside = match share.shadow_share_path.trim_matches('/') {
        "" => path.strip_prefix(given(&share.shadow_base)?.as_ref().unwrap_or(&top)),
        inside => Ok(Path::new(inside)),
    };
    let (Ok(inside), Ok(prefix)) = (inside, prefix(share)) else {
        return Ok(snapshots);
    };
    let directory = Path::new(&share.shadow_directory);
    let (base, way) = if crate::config::is_below(&share.shadow_directory) {
        (top, directory)
    } else {
        (top.join(directory), Path::new(""))
    };
    for entry in present(fs::read_dir(base.join(way)))?.into_iter().flatten() {
        let entry = entry?;
        if !present(entry.file_type())?.is_some_and(|kind| kind.is_dir()) {
            continue;
        }
        let name = entry.file_name();
        let (time, root) = if share.vfs_objects.has("snapper") {
            (
                time_from_snapper(&entry.path())?,
                way.join(name).join("snapshot"),
            )
        } else {
            let time = name
                .to_str()
                .and_then(|name| time_in_name(share, prefix.as_ref(), name));
            (time, way.join(name))
        };
        if let Some(time) = time.filter(|time| (1970..10_000).contains(&time.year())) {
            let (base, below) = (base.clone(), root.join(inside));
            snapshots.push(Snapshot { time, base, below });
        }
    }
    Ok(snapshots)
}

/// The newest first.
pub fn list(share: &Share, path: &Path) -> io::Result<Vec<Snapshot>> {
    let mut snapshots = unsorted(share, path)?;
    snapshots.sort_by(|a, b| (b.time, &a.below).cmp(&(a.time, &b.below)));
    snapshots.dedup_by_key(|snapshot| snapshot.time);
    snapshots.truncate(MAX_SNAPSHOTS);
    Ok(snapshots)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(options: &[(&str, &'static str)], name: &str) -> Option<i64> {
        let share = Share::build(|option| options.iter().find(|it| it.0 == option).map(|it| it.1));
        time_in_name(&share, prefix(&share).unwrap().as_ref(), name).map(|time| time.timestamp())
    }

    #[test]
    fn reads_the_time_in_a_name() {
        assert_eq!(time(&[], "@GMT-1970.01.02-00.00.05"), Some(86_405));
        assert_eq!(time(&[], "@GMT-1970.01.02-00.00.05.old"), None);
        assert_eq!(
            time(&[("shadow:format", "daily-%F")], "daily-1970-01-02"),
            Some(86_400)
        );
        assert_eq!(
            time(&[("shadow:format", "%F_%H%M")], "1970-01-01_0102"),
            Some(3720)
        );
        assert_eq!(
            time(
                &[("shadow:format", "s%lu"), ("shadow:sscanf", "yes")],
                "s77"
            ),
            Some(77)
        );
    }

    #[test]
    fn a_prefix_chooses_among_series() {
        let options = [
            (
                "shadow:snapprefix",
                r"^auto_\(hourly\)\{0,1\}\(daily\)\{0,1\}$",
            ),
            ("shadow:delimiter", "-19"),
            ("shadow:format", "-%F-%H%M"),
        ];
        assert_eq!(time(&options, "auto_daily-1970-01-01-0001"), Some(60));
        assert_eq!(time(&options, "auto_weekly-1970-01-01-0001"), None);
    }
}
