// SPDX-License-Identifier: GPL-2.0

//! Columns of text for a terminal.

use crate::text::Escaped;
use std::io::{self, Write};

/// The cells of a row, from anything that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        vec![$($cell.to_string()),*]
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

/// Every cell is escaped here, since clients choose many of them.
pub fn print(
    title: &str,
    heading: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let escape = |row: Vec<String>| row.iter().map(|cell| Escaped(cell).to_string()).collect();
    let mut lines: Vec<Vec<String>> = rows.into_iter().map(escape).collect();
    if lines.is_empty() {
        return writeln!(out, "{title}: none\n");
    }
    lines.insert(0, heading.iter().map(|name| name.to_string()).collect());
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..heading.len()).filter_map(width).collect();
    writeln!(out, "{title}:")?;
    for line in &lines {
        let cells = line
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("  {cell:width$}"));
        writeln!(out, "{}", cells.collect::<Vec<_>>().concat().trim_end())?;
    }
    writeln!(out)
}

/// JSON escapes the ASCII controls only; the other characters that act on a terminal get it too.
pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let escape = |c: char| match c != '\n' && crate::text::is_unprintable(c) {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    let json: String = serde_json::to_string_pretty(value)?
        .chars()
        .map(escape)
        .collect();
    Ok(writeln!(io::stdout(), "{json}")?)
}
