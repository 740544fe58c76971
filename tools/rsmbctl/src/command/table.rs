// SPDX-License-Identifier: GPL-2.0

//! Columns of text for a terminal.

use crate::text::Escaped;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

/// The heading and the text of each cell in a line of a table.
pub type Row = Vec<(&'static str, String)>;

/// Makes a [`Row`] from headings and anything that can be displayed.
macro_rules! row {
    ($($heading:literal: $cell:expr),* $(,)?) => {
        vec![$(($heading, $cell.to_string())),*]
    };
}
pub(crate) use row;

pub fn or_dash(value: Option<impl ToString>) -> String {
    let text = value
        .map(|value| value.to_string())
        .filter(|text| !text.is_empty());
    text.unwrap_or("-".into())
}

pub fn yes_no(value: bool) -> &'static str {
    if value {
        "yes"
    } else {
        "no"
    }
}

pub fn print(title: &str, rows: impl IntoIterator<Item = Row>) -> io::Result<()> {
    io::stdout().write_all(lay_out(title, &Vec::from_iter(rows)).as_bytes())
}

/// Every cell is escaped here, since clients choose many of them.
fn lay_out(title: &str, rows: &[Row]) -> String {
    let Some(first) = rows.first() else {
        return format!("{title}: none\n\n");
    };
    let mut lines = vec![String::new(); rows.len() + 1];
    for (column, (heading, _)) in first.iter().enumerate() {
        let mut cells = vec![heading.to_string()];
        cells.extend(rows.iter().map(|row| Escaped(&row[column].1).to_string()));
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(&cells) {
            line.extend(["  ", cell, &" ".repeat(width - cell.width())]);
        }
    }
    let lines: Vec<_> = lines.iter().map(|line| line.trim_end()).collect();
    format!("{title}:\n{}\n\n", lines.join("\n"))
}

/// JSON escapes the ASCII controls only; the other characters that act on a terminal get it too.
pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let escape = |c: char| {
        if c != '\n' && crate::text::is_unprintable(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    let json: String = serde_json::to_string_pretty(value)?
        .chars()
        .map(escape)
        .collect();
    Ok(writeln!(io::stdout(), "{json}")?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_and_combining_characters_keep_the_columns_straight() {
        let rows = ["山田太郎", "Jose\u{301}"].map(|name| row!["USER": name, "ID": 1]);
        let expected = "T:\n  USER      ID\n  山田太郎  1\n  Jose\u{301}      1\n\n";
        assert_eq!(super::lay_out("T", &rows), expected);
    }
}
