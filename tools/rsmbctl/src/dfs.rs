// SPDX-License-Identifier: GPL-2.0

//! Referrals of a standalone DFS root (MS-DFSC), whose links are Samba's `msdfs:` symbolic links.

use crate::{
    status::{Result, Status},
    text,
};
use std::{
    fs,
    path::{Path, PathBuf},
};

const TIME_TO_LIVE: u32 = 600;
const REFERRAL_SERVERS: u32 = 1;
const STORAGE_SERVERS: u32 = 2;
const HEADER_LEN: usize = 8;
/// Of versions 3 and 4. Every client of SMB 2 takes one of them.
const ENTRY_LEN: usize = 34;
const TARGET_SET_BOUNDARY: u16 = 4;

/// A client's request for a referral (MS-DFSC 2.2.2).
pub struct Request {
    version: u16,
    /// `\server\share\path`.
    path: String,
}

fn terminated(text: &str) -> Vec<u8> {
    text::to_utf16(&format!("{text}\0"))
}

/// The entry of `directory` that clients take for `name`. It is never outside it.
fn child(directory: &Path, name: &str) -> Option<PathBuf> {
    if name.contains('/') || !crate::config::is_below(name) {
        return None;
    }
    let exact = Some(directory.join(name)).filter(|path| path.symlink_metadata().is_ok());
    exact.or_else(|| {
        let mut entries = fs::read_dir(directory).ok()?.flatten();
        let found = entries.find(|entry| text::same(&entry.file_name().to_string_lossy(), name));
        Some(found?.path())
    })
}

/// From `msdfs:server\share,other\share\directory`.
pub fn targets(link: &str) -> Option<Vec<String>> {
    let list = link.strip_prefix("msdfs:")?.replace('/', "\\");
    let targets = list.split(',').map(|it| it.trim().trim_matches('\\'));
    let named = targets.filter(|target| !target.is_empty());
    Some(named.map(|target| format!("\\{target}")).collect())
}

impl Request {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (level, path) = bytes.split_first_chunk().ok_or(Status::INVALID_PARAMETER)?;
        let version = u16::from_le_bytes(*level).min(4);
        if version < 3 {
            return Err(Status::NOT_SUPPORTED);
        }
        let path = text::from_utf16(path);
        let path = path.split('\0').next().unwrap_or_default().into();
        Ok(Self { version, path })
    }

    /// Each name of the path, with the path up to its end.
    fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let ends = self.path.split(['\\', '/']).scan(0, |start, name| {
            let end = *start + name.len();
            *start = end + 1;
            Some((name, &self.path[..end]))
        });
        ends.filter(|(name, _)| !name.is_empty())
    }

    pub fn share(&self) -> &str {
        self.names().nth(1).map_or("", |(name, _)| name)
    }

    /// The first link on the path, and its targets. No other symbolic link is followed.
    fn link(&self, root: &Path) -> Option<(&str, Vec<String>)> {
        let mut at = root.to_path_buf();
        for (name, consumed) in self.names().skip(2) {
            at = child(&at, name)?;
            if at.is_symlink() {
                return Some((consumed, targets(fs::read_link(at).ok()?.to_str()?)?));
            }
        }
        None
    }

    /// MS-DFSC 3.2.5.5.
    pub fn answer(&self, root: &Path, room: usize) -> Result<Vec<u8>> {
        let (_, own) = self.names().nth(1).ok_or(Status::NOT_FOUND)?;
        match self.link(root) {
            Some((consumed, targets)) => self.encode(consumed, &targets, false, room),
            None => self.encode(
                own,
                &[format!("\\{}", own.trim_start_matches('\\'))],
                true,
                room,
            ),
        }
    }

    fn encode(
        &self,
        consumed: &str,
        targets: &[String],
        is_root: bool,
        room: usize,
    ) -> Result<Vec<u8>> {
        let (path, room) = (terminated(consumed), room.min(60_000));
        let mut len = HEADER_LEN + path.len();
        let fitting = targets
            .iter()
            .map(|target| terminated(target))
            .take_while(|target| {
                len += ENTRY_LEN + target.len();
                len <= room
            });
        let fitting: Vec<_> = fitting.collect();
        if fitting.is_empty() {
            return Err(if targets.is_empty() {
                Status::NOT_FOUND
            } else {
                Status::BUFFER_TOO_SMALL
            });
        }
        // All of it is shorter than 64 KiB.
        let word = |value: usize| (value as u16).to_le_bytes();
        let flags = STORAGE_SERVERS | if is_root { REFERRAL_SERVERS } else { 0 };
        let mut response = [
            &word(path.len() - 2)[..],
            &word(fitting.len()),
            &flags.to_le_bytes(),
        ]
        .concat();
        let mut strings = path;
        for (index, target) in fitting.iter().enumerate() {
            let to_strings = ENTRY_LEN * (fitting.len() - index);
            let boundary = if self.version == 4 && index == 0 {
                TARGET_SET_BOUNDARY
            } else {
                0
            };
            let head = [self.version, ENTRY_LEN as u16, is_root.into(), boundary];
            response.extend(head.into_iter().flat_map(u16::to_le_bytes));
            response.extend(TIME_TO_LIVE.to_le_bytes());
            let offsets = [to_strings, to_strings, to_strings + strings.len()];
            response.extend(offsets.into_iter().flat_map(word));
            response.extend([0; 16]);
            strings.extend(target);
        }
        Ok([response, strings].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    /// The bytes consumed, the flags, and the strings.
    fn ask(path: &str, room: usize) -> Result<(u8, u8, String)> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("dir")).unwrap();
        symlink(r"msdfs:one\a, two/b/c", root.path().join("dir/Link")).unwrap();
        symlink("dir", root.path().join("alias")).unwrap();
        let request = Request::parse(&[vec![4, 0], terminated(path)].concat())?;
        let response = request.answer(root.path(), room)?;
        let strings = &response[HEADER_LEN + ENTRY_LEN * usize::from(response[2])..];
        Ok((
            response[0],
            response[4],
            text::from_utf16(strings).replace('\0', " "),
        ))
    }

    #[test]
    fn a_link_is_found_in_any_case_with_the_targets_that_fit() {
        let path = r"\s\r\DIR\link\file";
        assert_eq!(
            ask(path, 999),
            Ok((26, 2, r"\s\r\DIR\link \one\a \two\b\c ".into()))
        );
        assert_eq!(ask(path, 90), Ok((26, 2, r"\s\r\DIR\link \one\a ".into())));
        assert_eq!(ask(path, 50), Err(Status::BUFFER_TOO_SMALL));
    }

    #[test]
    fn any_other_path_gets_the_root() {
        for path in [
            r"\s\r",
            r"\s\r\dir",
            r"\s\r\alias\Link",
            r"\s\r\dir\..\dir\Link",
        ] {
            assert_eq!(ask(path, 999), Ok((8, 3, r"\s\r \s\r ".into())), "{path}");
        }
        assert_eq!(ask(r"\s", 999), Err(Status::NOT_FOUND));
    }
}
