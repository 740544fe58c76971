// SPDX-License-Identifier: GPL-2.0

//! The syntax of a path (MS-FSCC 2.1.5).

use super::{folded_wire, put_disk, put_wire, FORBIDDEN};
use crate::{
    wire::{Sink, Utf16, U16},
    Result, Status,
};

/// The longest path, in UTF-16 units. Linux takes no longer one either.
pub const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;

/// The kind of object that the syntax of a path implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Implied {
    Nothing,
    /// It ends in a backslash.
    Directory,
    /// It names the index stream, which only a directory has.
    Index,
    /// It names a data stream, if only as `::$DATA`.
    Data,
}

/// What a path has besides its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed<'a> {
    /// `None` for the default stream.
    pub stream: Option<Utf16<'a>>,
    pub implied: Implied,
}

fn is(byte: u8) -> impl Fn(&U16) -> bool + Clone {
    move |unit| unit.get() == u16::from(byte)
}

/// Whether `unit` separates names. Windows takes either slash.
fn is_separator(unit: &U16) -> bool {
    is(b'\\')(unit) || is(b'/')(unit)
}

fn spells(text: &[U16], upper_case: &str) -> bool {
    folded_wire(Utf16(text)).eq(upper_case.chars().map(u32::from))
}

/// Whether `path` names the index of quotas, which Windows opens to ask for them (MS-FSA 2.1.5.21).
pub fn is_quota_index(path: Utf16<'_>) -> bool {
    const NAME: &str = r"$EXTEND\$QUOTA:$Q:$INDEX_ALLOCATION";
    path.0.len() == NAME.len() && spells(path.0, NAME)
}

fn is_stream_name(name: &[U16]) -> bool {
    let forbidden = |unit: &U16| matches!(u8::try_from(unit.get()), Ok(0 | b'/' | b':' | b'\\'));
    name.len() <= MAX_NAME && !name.iter().any(forbidden)
}

/// Checks the `target` of a rename if it is a stream's new name, whose faults have statuses of their
/// own (MS-FSA 2.1.5.15.12.1).
pub fn check_stream_target(target: Utf16<'_>, is_directory: bool) -> Result {
    let mut parts = target.0.splitn(3, is(b':'));
    let (Some([]), Some(name), kind) = (parts.next(), parts.next(), parts.next()) else {
        return Ok(());
    };
    let last = kind.unwrap_or(name);
    if last.is_empty() || !is_stream_name(name) || !is_stream_name(last) {
        return Err(Status::INVALID_PARAMETER);
    }
    let own_kind = if is_directory {
        "$INDEX_ALLOCATION"
    } else {
        "$DATA"
    };
    if kind.is_some_and(|kind| !spells(kind, own_kind)) {
        Err(Status::OBJECT_TYPE_MISMATCH)
    } else if is_directory {
        Err(Status::INVALID_PARAMETER)
    } else {
        Ok(())
    }
}

/// Splits off `:stream:type`.
fn split_stream(path: &[U16]) -> Result<(&[U16], Parsed<'_>)> {
    let mut parts = path.splitn(3, is(b':'));
    let base = parts.next().unwrap_or_default();
    let ends_in_separator = base.last().is_some_and(is_separator);
    let (stream, implied) = match (parts.next(), parts.next()) {
        (None, _) if ends_in_separator => (None, Implied::Directory),
        (None, _) => (None, Implied::Nothing),
        (Some([]), Some(kind)) if spells(kind, "$DATA") && !ends_in_separator => {
            (None, Implied::Data)
        }
        (Some(name), Some(kind))
            if spells(kind, "$INDEX_ALLOCATION") && (name.is_empty() || spells(name, "$I30")) =>
        {
            (None, Implied::Index)
        }
        (Some(name @ [_, ..]), kind) if kind.is_none_or(|kind| spells(kind, "$DATA")) => {
            if !is_stream_name(name) {
                return Err(Status::OBJECT_NAME_INVALID);
            }
            (Some(Utf16(name)), Implied::Data)
        }
        _ => return Err(Status::OBJECT_NAME_INVALID),
    };
    Ok((base, Parsed { stream, implied }))
}

/// The names that are left once each `..` has cancelled the one before it, last first. Each comes
/// with the position of its end.
fn effective_names(path: &[U16], mut visit: impl FnMut(&[U16], usize) -> Result) -> Result {
    let (mut cancelled, mut end) = (0usize, path.len());
    for name in path.rsplit(is_separator) {
        match name {
            [] => {}
            [only] if is(b'.')(only) => {}
            [_, _] if name.iter().all(is(b'.')) => cancelled = cancelled.saturating_add(1),
            _ if cancelled != 0 => cancelled = cancelled.saturating_sub(1),
            _ => visit(name, end)?,
        }
        end = end.saturating_sub(name.len()).saturating_sub(1);
    }
    match cancelled {
        0 => Ok(()),
        _ => Err(Status::OBJECT_PATH_SYNTAX_BAD),
    }
}

/// Appends the names on disk that `path` leads through, joined by slashes. None is empty, `.` or
/// `..`, and none holds a slash or a NUL.
pub fn parse<'a>(path: Utf16<'a>, sink: &mut impl Sink) -> Result<Parsed<'a>> {
    let (base, parsed) = split_stream(path.0)?;
    put_names(base, |byte| byte < 0x20 || FORBIDDEN.contains(&byte), sink)?;
    Ok(parsed)
}

/// Like [`parse`], for a POSIX client, whose names hold any character and which has no streams.
pub fn parse_posix<'a>(path: Utf16<'a>, sink: &mut impl Sink) -> Result<Parsed<'a>> {
    put_names(path.0, |byte| byte == 0, sink)?;
    Ok(Parsed {
        stream: None,
        implied: Implied::Nothing,
    })
}

/// How many bytes of `path` follow the name after which `names_left` more are to be looked up
/// (MS-SMB2 2.2.2.2.1.1).
pub fn unparsed_length(path: Utf16<'_>, is_posix: bool, names_left: usize) -> Result<usize> {
    let base = if is_posix {
        path.0
    } else {
        split_stream(path.0)?.0
    };
    let (mut seen, mut unparsed) = (0usize, path.0);
    effective_names(base, |_, end| {
        if seen == names_left {
            unparsed = path.0.get(end..).unwrap_or_default();
        }
        seen = seen.saturating_add(1);
        Ok(())
    })?;
    Ok(size_of_val(unparsed))
}

/// Appends the relative path that leads through `names`, as Windows spells a link's target.
pub fn put_relative<'a>(names: impl Iterator<Item = &'a [u8]>, sink: &mut impl Sink) -> Result {
    let start = sink.position();
    for name in names.filter(|&name| !matches!(name, b"" | b".")) {
        if sink.position() != start {
            sink.put_utf16("\\")?;
        }
        if name == b".." {
            sink.put_utf16("..")?;
        } else {
            put_wire(name, sink)?;
        }
    }
    if sink.position() == start {
        sink.put_utf16(".")?;
    }
    Ok(())
}

/// What follows `server\share` in a DFS path (MS-SMB2 2.2.13).
pub fn below_dfs_root(path: Utf16<'_>) -> Utf16<'_> {
    let start = path.0.iter().position(|unit| !is(b'\\')(unit)).unwrap_or(0);
    let mut parts = path.0.get(start..).unwrap_or_default().splitn(3, is(b'\\'));
    Utf16(parts.nth(2).unwrap_or_default())
}

fn put_names(base: &[U16], is_forbidden: fn(u8) -> bool, sink: &mut impl Sink) -> Result {
    let forbidden = |unit: &U16| u8::try_from(unit.get()).is_ok_and(is_forbidden);
    if base.len() > MAX_PATH {
        return Err(Status::OBJECT_NAME_INVALID);
    }
    // The names come last first, so each is reversed, and then all of them together.
    let start = sink.position();
    effective_names(base, |name, _| {
        if name.len() > MAX_NAME || name.iter().any(forbidden) {
            return Err(Status::OBJECT_NAME_INVALID);
        }
        if sink.position() != start {
            sink.put(b"/")?;
        }
        let position = sink.position();
        put_disk(Utf16(name), sink)?;
        let stored = sink.written().get_mut(position..).unwrap_or_default();
        if matches!(&*stored, b"." | b"..") {
            return Err(Status::OBJECT_NAME_INVALID);
        }
        stored.reverse();
        Ok(())
    })?;
    sink.written()
        .get_mut(start..)
        .unwrap_or_default()
        .reverse();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_text(text: &str) -> Result<(String, Option<String>, Implied)> {
        let units: Vec<U16> = text.encode_utf16().map(U16::new).collect();
        let mut disk = Vec::new();
        let Parsed { stream, implied } = parse(Utf16(&units), &mut disk)?;
        let stream = stream.map(|name| String::from_utf16_lossy(&name.units().collect::<Vec<_>>()));
        Ok((String::from_utf8(disk).unwrap(), stream, implied))
    }

    #[test]
    fn splits_names_and_streams() {
        for (text, path, stream, implied) in [
            ("", "", None, Implied::Nothing),
            (r"ab\.\\cd\..\äf", "ab/äf", None, Implied::Nothing),
            ("d/f", "d/f", None, Implied::Nothing),
            (r"d\", "d", None, Implied::Directory),
            ("d:$I30:$INDEX_ALLOCATION", "d", None, Implied::Index),
            ("f::$data", "f", None, Implied::Data),
            (r"d\f:*?", "d/f", Some("*?"), Implied::Data),
            (":s:$DATA", "", Some("s"), Implied::Data),
        ] {
            assert_eq!(
                parse_text(text),
                Ok((path.into(), stream.map(Into::into), implied))
            );
        }
    }

    #[test]
    fn the_unparsed_part_starts_after_the_links_name() {
        for (text, names_left, unparsed) in [
            (r"d\link", 0, ""),
            (r"d\link:s", 0, ":s"),
            (r"link\d\f:s", 2, r"\d\f:s"),
            (r"link\\x\..\f\", 1, r"\\x\..\f\"),
        ] {
            let units: Vec<U16> = text.encode_utf16().map(U16::new).collect();
            let length = unparsed_length(Utf16(&units), false, names_left);
            assert_eq!(length, Ok(2 * unparsed.len()), "{text}");
        }
    }

    #[test]
    fn a_links_target_keeps_its_dots_and_maps_its_names() {
        for (text, expected) in [("../a:b//./c./", "..\\a\u{f022}b\\c\u{f029}"), ("./", ".")] {
            let mut bytes = Vec::new();
            put_relative(text.split('/').map(str::as_bytes), &mut bytes).unwrap();
            let units = expected.encode_utf16();
            assert_eq!(bytes, units.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        }
    }

    #[test]
    fn nothing_leads_out_of_the_share() {
        for text in ["..", "../a", r"a\..\..\b", r"..\a"] {
            assert_eq!(parse_text(text), Err(Status::OBJECT_PATH_SYNTAX_BAD));
        }
        for text in [".\u{f029}", "\u{f029}", "a\0", "f:..\\s"] {
            assert_eq!(parse_text(text), Err(Status::OBJECT_NAME_INVALID));
        }
    }

    #[test]
    fn refuses_what_windows_forbids() {
        for text in [
            "a*",
            "a?\\b",
            "f:",
            "f:s:",
            "f:s:$FOO",
            "f::",
            &"x".repeat(256),
        ] {
            assert_eq!(parse_text(text), Err(Status::OBJECT_NAME_INVALID), "{text}");
        }
    }
}
