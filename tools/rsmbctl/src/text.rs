// SPDX-License-Identifier: GPL-2.0

//! Text as people save it, as Windows sends it, and as it is safe to print.

use encoding_rs::{UTF_16LE, UTF_8};
use std::{fmt, fs, io, path::Path};

pub fn read(path: &Path) -> io::Result<String> {
    Ok(decode(&fs::read(path)?))
}

/// Takes UTF-8, or UTF-16 with its byte order mark. What does not decode becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    // Files that were joined have byte order marks in the middle too.
    let text = UTF_8.decode(bytes).0.replace('\u{feff}', "");
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub fn from_utf16(bytes: &[u8]) -> String {
    UTF_16LE.decode_without_bom_handling(bytes).0.into()
}

pub fn to_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Upper case as on Windows, where one character never becomes several.
fn raise(c: char) -> char {
    let mut raised = c.to_uppercase();
    match (raised.next(), raised.next()) {
        (Some(one), None) => one,
        _ => c,
    }
}

pub fn upper(text: &str) -> String {
    text.chars().map(raise).collect()
}

pub fn same(a: &str, b: &str) -> bool {
    a.chars().map(raise).eq(b.chars().map(raise))
}

/// Like [`same`], where the name gives access: "Admınıstrator" has no i.
pub fn same_person(a: &str, b: &str) -> bool {
    let is_ascii = |c: char| c.is_ascii();
    same(a, b) && a.chars().map(is_ascii).eq(b.chars().map(is_ascii))
}

/// Whether a terminal would act on this character, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}')
}

/// Fails for a line of a file that did not decode, or that has control characters.
pub fn check_line(line: &str) -> Result<(), &'static str> {
    if line.contains(|c: char| c == '\u{fffd}' || c.is_control() && c != '\t') {
        return Err("this line is not text in UTF-8 or UTF-16; save the file as UTF-8");
    }
    Ok(())
}

/// Displays text that someone else chose, on one line and without effect on a terminal.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if is_unprintable(c) {
                write!(f, "{}", c.escape_unicode())
            } else {
                write!(f, "{c}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_what_editors_save() {
        let little = to_utf16("\u{feff}[é]\r\n");
        let big: Vec<u8> = little.chunks(2).flat_map(|p| [p[1], p[0]]).collect();
        let marked = "\u{feff}[é]\r".as_bytes();
        for bytes in [&little[..], &big, marked] {
            assert_eq!(decode(bytes), "[é]\n");
        }
    }

    #[test]
    fn upper_case_keeps_the_length() {
        assert_eq!(upper("jürgen weiß"), "JÜRGEN WEIß");
    }

    #[test]
    fn escapes_controls_only() {
        let shown = Escaped("é\x1b[2J\n\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r"é\u{1b}[2J\u{a}\u{9b}\u{202e}");
    }
}
