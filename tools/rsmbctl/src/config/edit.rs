// SPDX-License-Identifier: GPL-2.0

//! Changes options of [global] in a file that somebody else has written.

use super::{syntax::fold_key, value::unquote};
use crate::text;

fn is_global_header(line: &str) -> bool {
    let name = line.strip_prefix('[').and_then(|it| it.split_once(']'));
    name.is_some_and(|(name, _)| text::same(name.trim(), "global"))
}

/// `file` with these options. A line that gave one another value stays as a comment, and all other
/// lines keep their bytes, unless the file is in UTF-16.
pub fn set_globals(file: &[u8], options: &[(String, String)]) -> Vec<u8> {
    let file = match encoding_rs::Encoding::for_bom(file) {
        Some((encoding, _)) => encoding.decode(file).0.as_bytes().to_vec(),
        None => file.to_vec(),
    };
    let mut lines: Vec<_> = (file.split_inclusive(|&byte| byte == b'\n').map(Vec::from)).collect();
    let read = |line: &[u8]| String::from_utf8_lossy(line).trim().to_string();
    let end = if file.ends_with(b"\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    let mut added = String::new();
    for (key, value) in options {
        let mut is_there = false;
        for line in &mut lines {
            let text = read(line);
            match text.split_once('=') {
                Some((name, _)) if fold_key(name) != fold_key(key) => {}
                Some((_, old)) if text::same(unquote(old.trim()), value) => is_there = true,
                Some(_) => line.insert(0, b';'),
                None => {}
            }
        }
        if !is_there {
            added += &format!("\t{key} = {value}{end}");
        }
    }
    match lines.iter().position(|line| is_global_header(&read(line))) {
        _ if added.is_empty() => {}
        Some(index) if lines[index].ends_with(b"\n") => lines.insert(index + 1, added.into()),
        _ => lines.insert(0, format!("[global]{end}{added}").into()),
    }
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_only_the_lines_that_it_has_to() {
        let options = [("security", "ads"), ("workgroup", "FIRM")];
        let options = options.map(|(key, value)| (key.into(), value.into()));
        let both = "[global]\n\tsecurity = ads\n\tworkgroup = FIRM\n";
        let cases: [(&[u8], &[u8]); 4] = [
            (b"", both.as_bytes()),
            (b"\xff\xfe[\0s\0]\0", &[both.as_bytes(), b"[s]"].concat()),
            (
                b"# J\xf6rg\r\n [Global] \r\nSecurity=USER\r\nwork group = firm\r\n",
                b"# J\xf6rg\r\n [Global] \r\n\tsecurity = ads\r\n;Security=USER\r\nwork group = firm\r\n",
            ),
            (
                b"# security = user\n[s]\n",
                &[both.as_bytes(), b"# security = user\n[s]\n"].concat(),
            ),
        ];
        for (before, after) in cases {
            assert_eq!(set_globals(before, &options), after);
            assert_eq!(set_globals(after, &options), after);
        }
    }
}
